"""The patched tree for Arm, from an x86-64 Linux: run under qemu for Linux, and only compiled and linked for macOS."""

import json
import os
import re
import shlex

import cross
import gguf
import numpy as np
import pytest
from conftest import ROOT

from ggml_bitstate.base.catalogue import C_SOURCES, OPS
from ggml_bitstate.build.builder import build
from ggml_bitstate.models import cached_copies
from ggml_bitstate.models.header import TERNARY
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.reference.matvec import relative_error

TOOLS = ("llama-bench", "llama-perplexity", "llama-results")
FAMILIES = ["bonsai2-tiny", "bonsai2-tiny:PTQ1_0", "qwen3-tiny:Q1_0", "qwen3-tiny+f16", "bitnet-tiny", "maple-tiny"]
TEXT = "Ternary weights are -1, 0 or +1. " * 10


@pytest.mark.native
@pytest.mark.parametrize("system", ["Linux", "Darwin"])
def test_our_own_files_compile(built, system):
    """With each system's headers and the tree's flags. Optimising and linking are left to the tests marked `arm`."""
    quick = ("-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY", "-UCMAKE_PROJECT_llama.cpp_INCLUDE")
    folder = cross.tree_for(system, built, "check", *quick, "-DBITSTATE_WITHOUT_ISAS=portable;neon;neon-dotprod")
    commands = json.loads((folder / "compile_commands.json").read_text())
    ours = [own for own in commands if re.search(r"/bitstate[/-]|/llama-model-loader|/console", own["file"])]
    names = {own["file"].rpartition("/")[2] for own in ours}
    assert {"neon_i8mm.c", "bitstate-ops.cpp", "drive.cpp", "dot.c", "llama-model-loader.cpp"} <= names
    cross.check_all([(shlex.split(own["command"]), own["directory"]) for own in ours])


@pytest.mark.native
def test_the_way_that_macos_releases_pages_frees_them_and_keeps_their_bytes(tmp_path):
    (tmp_path / "file").write_bytes(data := np.random.default_rng(0).bytes(32 << 20))
    cross.run("c++", "-O1", f"-I{C_SOURCES}", ROOT / "tests/native/map_again.cpp", "-o", tmp_path / "program")
    released, *sums = map(int, cross.run(tmp_path / "program", tmp_path / "file").stdout.split())
    assert released > 30 << 20 and sums == [np.frombuffer(data, np.uint8).sum()] * 2


@pytest.mark.arm
def test_the_whole_tree_and_the_kernels_link_for_macos(built):
    programs = cross.make(cross.tree_for("Darwin", built), "bitstate-drive", "llama-cli", "llama-server", *TOOLS)
    kernels = cross.configured("Darwin", C_SOURCES, "kernels", "-DBITSTATE_ISA=neon-i8mm")
    cross.make(kernels, "bitstate", "bitstate-neon-dotprod")
    arm64_mach_o = bytes.fromhex("cffaedfe0c000001")
    for path in (programs / "llama-server", programs / "libbitstate-drive.dylib", kernels / "libbitstate.dylib"):
        assert path.read_bytes().startswith(arm64_mach_o)
    assert (kernels / "libbitstate-neon-dotprod.so").exists()


@pytest.fixture(scope="module")
def arm(built):
    """Runs one of its programs on a stand-in."""
    programs = cross.make(cross.tree_for("Linux", built), "bitstate-drive", "llama-cli", "llama-server", *TOOLS)

    def run(tool, family, *flags, folder=programs, emulator=(*cross.QEMU, "-cpu", "max"), **settings):
        model = cached_copies.loadable(resolve(f"shape:{family}"), TERNARY)
        env = {f"GGML_BITSTATE_{name.upper()}": value for name, value in (settings | {"report": "1"}).items()}
        return cross.run(*emulator, folder / tool, "-m", model.path, "-t", 2, *flags, env=os.environ | env)

    return run


@pytest.fixture(scope="module")
def x86():
    return {"folder": build("default", TOOLS).bin, "emulator": ()}


def logits(arm, tmp_path, family, *flags, **options):
    """Of a prompt, and then of a short batch."""
    (tmp_path / "out").unlink(missing_ok=True)
    done = arm(
        "llama-results", family, "-p", TEXT[:44], "-ub", 40, "-c", 256, "-o", tmp_path / "out", *flags, **options
    )
    return np.array(gguf.GGUFReader(tmp_path / "out").tensors[1].data), done.stderr


@pytest.mark.arm
@pytest.mark.parametrize("family", FAMILIES)
def test_logits_agree_with_those_of_x86(arm, x86, tmp_path, family):
    """`f32` rounds no activation. With a kernel that does, an op's last bit can move a code by a whole step."""
    exact, _ = logits(arm, tmp_path, family, kernel="f32", **x86)
    found, _ = logits(arm, tmp_path, family, kernel="f32")
    assert relative_error(found, exact) <= max(op.tolerance for op in OPS.values())
    for kernel in ("stock", "int8", "bitstate"):
        found, said = logits(arm, tmp_path, family, kernel=kernel)
        rounding = relative_error(logits(arm, tmp_path, family, kernel=kernel, **x86)[0], exact)
        assert relative_error(found, exact) < 2 * rounding and f"{kernel} (neon-i8mm) ran 100.0%" in said


@pytest.mark.arm
@pytest.mark.parametrize("family", FAMILIES)
def test_bench_and_perplexity_run_and_every_instruction_set_gives_the_same_bits(arm, x86, tmp_path, family):
    for kernel in ("int8", "int8-mapped", "bitstate"):
        bench = arm("llama-bench", family, "-p", 19, "-n", 2, "-r", 1, "--no-warmup", kernel=kernel, head="sketch")
        assert f"{kernel} (neon-i8mm) ran 100.0%" in bench.stderr
    scoring = ("llama-perplexity", family, "-p", TEXT, "-c", 32, "-b", 64, "--chunks", 2)
    runs = (arm(*scoring, kernel="int8"), arm(*scoring, kernel="int8", **x86))
    ours, theirs = (float(re.search(r"PPL = ([\d.]+)", own.stdout + own.stderr)[1]) for own in runs)
    assert ours == pytest.approx(theirs, rel=0.02)
    by_pairs, by_dots = (
        logits(arm, tmp_path, family, kernel="int8", isa=isa)[0] for isa in ("neon-i8mm", "neon-dotprod")
    )
    assert np.array_equal(by_pairs, by_dots)


@pytest.mark.arm
@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_each_op_passes_its_trial(arm, op):
    bench = ("-p", "19,3", "-n", 2, "-r", 1, "--no-warmup")
    sessions = [
        ("llama-bench", "bonsai2-tiny", *bench, "-ctk", "q8_0", "-ctv", "q4_0", "-fa", "on"),
        ("llama-bench", "maple-tiny", *bench),
        ("llama-perplexity", "bonsai2-tiny", "-p", TEXT, "-c", 16, "-b", 32, "--chunks", 2, "--no-warmup"),
    ]
    said = "".join(arm(*session, kernel="int8", try_op=op.name).stderr for session in sessions)
    errors = [float(error) for error in re.findall(r"on trial was at most (\S+)", said)]
    assert f"our ops that ran: {op.name}\n" in said and len(errors) == len(sessions) and max(errors) <= op.tolerance


@pytest.mark.arm
def test_ggmls_own_threads_give_the_same_logits_as_openmp(arm, built, tmp_path):
    """Apple's compiler has no OpenMP."""
    plain = cross.make(cross.tree_for("Linux", built, "plain-threads", "-DGGML_OPENMP=OFF"), "ggml-cpu")
    without = (*cross.QEMU, "-cpu", "max", "-E", f"LD_PRELOAD={plain / 'libggml-cpu.so'}")
    usual, _ = logits(arm, tmp_path, FAMILIES[0], kernel="int8")
    found, said = logits(arm, tmp_path, FAMILIES[0], kernel="int8", emulator=(*without, "-E", "LD_DEBUG=libs"))
    assert np.array_equal(found, usual) and b"GOMP_parallel" not in (plain / "libggml-cpu.so").read_bytes()
    assert re.findall(r"calling init: (.*)/libggml-cpu", said) == [str(plain)]
