"""Installing, building, and other people's trees."""

import re
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
from samples import logits

from ggml_bitstate import BitStateError
from ggml_bitstate.base import machine, storage
from ggml_bitstate.build import builder, sources, steps, tree
from ggml_bitstate.build.patches import Patch
from ggml_bitstate.build.sources import Source
from ggml_bitstate.cli.main import main
from ggml_bitstate.reference.matvec import TOLERANCE, relative_error
from ggml_bitstate.verify import tree_trial
from ggml_bitstate.verify.process import WorkerProcess
from ggml_bitstate.verify.worker import Worker

NEIGHBOUR = ("0.3.36", "832db0699007f1be95a7e41ef12e88926b02ba836461e36a36372db2760c1a2e")


def git(folder, *arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def unpacked(folder, version=sources.PINNED_VERSION, sha256=sources.PINNED_SHA256):
    sources.unpack_package(sources.download_package(version, sha256), folder)
    return folder / "llama.cpp"


def as_fork(folder):
    """Makes a tree into a git repository that has the two types, as PrismML's has."""
    git(folder, "init", "-q")
    git(folder, "apply", next(storage.PATCHES.glob("0001-*")))
    git(folder, "add", "-Af")
    git(folder, "commit", "-qm", "types")
    git(folder, "tag", "v1")
    return f"file://{folder}@v1"


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    """Only the parts of the default tree that patches touch."""
    folder = unpacked(tmp_path_factory.mktemp("pristine"))
    kept = (
        "include/*",
        "src/llama-*",
        "src/models/*",
        "ggml/include/*",
        "ggml/src/*.*",
        "ggml/src/ggml-cpu/*.*",
        "common/common.*",
        "common/speculative.*",
        "common/console.cpp",
        "common/chat-auto-parser-generator.cpp",
        "common/parsers/*",
        "common/sampling.cpp",
        "tools/cli/*",
        "tools/completion/*",
        "tools/server/*",
        "tools/perplexity/*",
    )
    part = folder.with_name("part")
    for path in (path for pattern in kept for path in folder.glob(pattern) if path.is_file()):
        (part / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        path.rename(part / path.relative_to(folder))
    return part


@pytest.fixture
def theirs(pristine, tmp_path, monkeypatch):
    monkeypatch.setenv("BITSTATE_VENDOR", str(tmp_path / "vendor"))
    return shutil.copytree(pristine, tmp_path / "their tree")


def prepared(text):
    source = Source.parse(str(text))
    source.home.mkdir(parents=True, exist_ok=True)
    return tree.prepare(source)


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def dates(folder):
    return {path: path.stat().st_mtime_ns for path in storage.files_under(folder)}


def test_a_repeat_compiles_nothing(built):
    before = dates(built.bin)
    assert builder.build("default") == built and dates(built.bin) == before
    assert built.tree.hadamard and not built.tree.skipped
    assert {id: fmt.name for id, fmt in built.formats.items()} == {
        34: "TQ1_0",
        35: "TQ2_0",
        41: "Q1_0",
        42: "Q2_0",
        142: "PQ2_0",
        143: "PTQ1_0",
    }


@pytest.mark.parametrize("missing", ["nothing", "a tool", "a change"])
def test_another_build_is_waited_for_only_if_something_is_missing(built, monkeypatch, missing):
    def give_up():
        raise TimeoutError

    monkeypatch.setattr(storage, "stop_if_unwanted", give_up)
    if missing == "a change":
        monkeypatch.setattr(builder, "FLAGS", ())
    with storage.lock_for(built.home / "llama.cpp"):
        if missing == "nothing":
            assert builder.build("default") == built
        else:
            with pytest.raises(TimeoutError):
                builder.build("default", ("llama-tts",) if missing == "a tool" else ())


def test_a_folder_is_copied_and_only_changes_are_carried_over(theirs):
    before, copy = dates(theirs), Source.parse(str(theirs)).home / "llama.cpp"
    first = prepared(theirs)
    assert (first.name, first.own_types, first.skipped) == ("their tree", False, []) and dates(theirs) == before
    copied = dates(copy)
    edit(theirs / "src/llama-arch.cpp", "#include", "# include")
    assert prepared(theirs).revision != first.revision
    assert [path.name for path, date in dates(copy).items() if copied[path] != date] == ["llama-arch.cpp"]


def test_a_git_tree_with_the_types_skips_patch_0001(theirs):
    found = prepared(as_fork(theirs))
    assert found.own_types and [name[:4] for name in found.skipped] == ["0001", "0005", "0006"]
    assert found.name == "their tree@v1" and found.revision.startswith("commit:")
    assert prepared(f"{theirs}@{found.revision[7:]}").revision == found.revision
    with pytest.raises(BitStateError, match="check the URL, the ref"):
        prepared(f"file://{theirs}@v2")


def test_an_optional_patch_is_skipped_and_a_required_one_names_its_hunk(theirs, capsys):
    edit(theirs / "ggml/src/ggml-cpu/ggml-cpu.cpp", "graph_optimize", "graph_order")
    assert [name[:4] for name in prepared(theirs).skipped] == ["0003"]
    assert "skipping the optional patch 0003" in capsys.readouterr().err
    edit(theirs / "ggml/src/ggml-cpu/ggml-cpu.cpp", "> bufts;", "> list;")
    with pytest.raises(BitStateError, match=r"0002.*hunk for ggml/src/ggml-cpu/ggml-cpu.cpp near line \d+ looks for"):
        prepared(theirs)


def test_a_file_types_name_is_not_required(theirs):
    edit(theirs / "src/llama-model-loader.cpp", "name = LLAMA_FTYPE_PREFIX", "return")
    assert [name[:4] for name in prepared(theirs).skipped] == ["0005"]


def test_the_types_are_added_to_row_lookup_wherever_it_lies_and_without_q2_0(theirs):
    ops = theirs / "ggml/src/ggml-cpu/ops.cpp"
    edit(ops, "        case GGML_TYPE_Q2_0:\n", "")
    edit(
        ops, "static void ggml_compute_forward_get_rows_q(", "\n" * 900 + "static void ggml_compute_forward_get_rows_q("
    )
    prepared(theirs)
    patched = (Source.parse(str(theirs)).home / "llama.cpp" / ops.relative_to(theirs)).read_text()
    assert re.search(r"case GGML_TYPE_PTQ1_0:\s+{\s+ggml_compute_forward_get_rows_q", patched)


def test_a_hunk_that_fits_twice_is_not_guessed_at(theirs):
    edit(theirs / "ggml/src/ggml-common.h", "#define QK4_0 32\n", "#define QK4_0 32\n" * 2)
    with pytest.raises(BitStateError, match=r"0001.*QK4_0 32`, which is there 2 times"):
        prepared(theirs)


def test_a_patch_that_fits_is_still_skipped_where_what_it_relies_on_differs(theirs, capsys):
    edit(theirs / "src/llama-mmap.cpp", "int flags = MAP_SHARED;", "int flags = MAP_PRIVATE;")
    assert [name[:4] for name in prepared(theirs).skipped] == ["0004"]
    assert "not what it was proved on" in capsys.readouterr().err


def test_the_patches_are_few_and_none_needs_another(theirs):
    backwards = [Patch.read(path, theirs) for path in sorted(storage.PATCHES.iterdir(), reverse=True)]
    assert len(backwards) <= 26 and not any(hunk.misfit(theirs) for own in backwards for hunk in own.hunks())
    assert not any(own.apply(theirs) for own in backwards)


def test_a_rotated_model_is_refused_without_the_hadamard_contract(built, tiny, theirs):
    for path in theirs.glob("src/llama-*.cpp"):
        edit(path, "prism.hadamard", "other")
    with pytest.raises(BitStateError, match="Hadamard-rotated"):
        logits(replace(built, tree=prepared(theirs)), tiny)


def test_another_tree_is_tried_out_once_and_refused_if_wrong(built, tmp_path, monkeypatch, capsys):
    other = replace(built, home=tmp_path, bin=shutil.copytree(built.bin, tmp_path / "bin", symlinks=True))
    monkeypatch.setattr(tree_trial, "build", lambda *_: other)
    monkeypatch.setattr(tree_trial, "try_ops", lambda _: None)
    real = WorkerProcess.call

    def wrong_in_batches(side, method, *arguments):
        value = real(side, method, *arguments)
        return (
            -value if (method, side.setup.kernel.name, side.model.types) == (Worker.prompt, "int8", ["Q2_0"]) else value
        )

    with monkeypatch.context() as patch:
        patch.setattr(WorkerProcess, "call", wrong_in_batches)
        assert main(["build"]) == 1
    assert "failed on a tiny Q2_0 model: the logits of int8" in capsys.readouterr().err
    for checks in (1, 0):
        assert tree_trial.trusted_build() == other and capsys.readouterr().err.count("checking our kernels") == checks


def test_plug_in_builds_are_refused_and_gpu_builds_warned_of(bitstate):
    assert "plug-in" in bitstate.refuses("build", env={"BITSTATE_CMAKE_FLAGS": "-DGGML_BACKEND_DL=ON"})
    done = bitstate("build", env={"BITSTATE_CMAKE_FLAGS": "-DGGML_METAL=ON -DGGML_CUDA=OFF", "CC": "none"})
    assert "layers that METAL takes" in done.stderr and "CUDA" not in done.stderr


def test_source_names():
    assert Source.parse("prism") == Source("https://github.com/PrismML-Eng/llama.cpp", "prism-b12232-f702476", True)
    assert Source.parse("git@example.invalid:a/b.git@fix/x") == Source("git@example.invalid:a/b.git", "fix/x", True)
    assert Source.parse("https://me:secret@example.invalid/a/b@v1").name == "https://example.invalid/a/b@v1"
    with pytest.raises(BitStateError, match="neither a folder nor a git URL"):
        Source.parse("no/such/folder")


def test_builds_are_kept_apart_by_cpu(monkeypatch):
    here = builder._key("CC")
    monkeypatch.setattr(machine, "_cpuinfo", lambda real=machine._cpuinfo(): real | {"flags": "sse2"})  # noqa: B008
    assert builder._key("CC") != here


@pytest.mark.llama
def test_no_compiler_and_no_network(bitstate, tmp_path):
    env = {"BITSTATE_VENDOR": tmp_path / "vendor", "BITSTATE_CACHE": tmp_path / "cache"}
    assert "install one" in bitstate.refuses("build", env=env | {"CXX": "no-such-compiler"})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        index = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "check the network" in bitstate.refuses("build", env=env | {"PIP_INDEX_URL": index, "PIP_RETRIES": 0})


@pytest.mark.parametrize(
    ("output", "message"), [("a.c:3: error: oops", "a.c:3: error: oops"), ("No space left on device", "is full")]
)
def test_a_failed_step_shows_the_relevant_end_of_its_log(tmp_path, output, message):
    script = f"print('fine\\n' * 99 + {output!r} + '\\nlater' * 99); exit(1)"
    with pytest.raises(BitStateError, match=message):
        steps.run_logged("building", [sys.executable, "-c", script], tmp_path / "log")


def test_a_library_in_the_working_folder_is_never_loaded(built, tmp_path):
    (tmp_path / "libc.so.6").write_text("not a library")
    assert subprocess.run([built.bin / "bitstate-blocks"], cwd=tmp_path, capture_output=True).returncode == 0


@pytest.mark.llama
def test_a_neighbouring_release_loses_only_patches_for_its_tools_and_drafters(tmp_path, monkeypatch):
    monkeypatch.setenv("BITSTATE_VENDOR", str(tmp_path / "vendor"))
    skipped = prepared(unpacked(tmp_path, *NEIGHBOUR)).skipped
    assert [int(name[:4]) for name in skipped] == [12, 13, 14, 17, 18, 19, 21, 22, 25, 26]


@pytest.mark.trees
def test_a_fork_whose_delta_net_means_something_else_keeps_its_own(built, tiny, tmp_path, monkeypatch):
    """As in PrismML's, whose delta net applies its gates' activations itself."""
    monkeypatch.setenv("BITSTATE_VENDOR", str(tmp_path / "vendor"))
    folder = unpacked(tmp_path)
    edit(folder / "ggml/src/ggml-cpu/ops.cpp", "- sum) * beta_val;", "- sum) / (1 + expf(-beta_val));")
    edit(folder / "src/models/qwen35.cpp", "    beta = ggml_sigmoid(ctx0, beta);", "    beta = ggml_cont(ctx0, beta);")
    other = tree_trial.trusted_build(as_fork(folder))
    assert other.describe().ops_off == ["delta-net-in-place", "delta-net"]
    assert relative_error(logits(other, tiny, "f32"), logits(built, tiny, "f32")) < 1e-3


@pytest.mark.trees
def test_a_neighbouring_release_runs_every_op_that_its_graphs_have(bitstate, tmp_path):
    source, env = unpacked(tmp_path, *NEIGHBOUR), {"BITSTATE_VENDOR": tmp_path / "vendor"}
    (row,) = bitstate.json("parity", "shape:qwen35-tiny", "-n", 16, "--source", source, env=env)
    assert row["max_matmul_error"] < TOLERANCE and row["kernel_share"] == 1
    assert {"products", "row-ops", "convolution", "delta-net-in-place", "rms-norm"} == set(row["ops"])
