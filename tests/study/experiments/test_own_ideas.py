"""A rounding or a kernel of the user's own, from a file."""

import codecs
import hashlib
import json
import re

import numpy as np
import pytest
from conftest import ROOT
from samples import TOKENS, gaussian, random_raw

import ggml_bitstate
from ggml_bitstate import BitStateError, Matrix, load_results
from ggml_bitstate.base import machine
from ggml_bitstate.kernels.rounding import Rounding
from ggml_bitstate.reference import lns8
from ggml_bitstate.reference.matvec import int8_groups, relative_error
from ggml_bitstate.study.experiments.study import STUDIED_ROUNDINGS
from ggml_bitstate.study.records.evidence import by_origin
from ggml_bitstate.study.records.files import records_at
from ggml_bitstate.study.records.kinds.tg128 import plotted_sides

BANDS = ROOT / "examples/bands.h"
ROUNDINGS = """
import numpy as np
from ggml_bitstate.reference import lns8

def same(x):
    assert x.dtype == np.float32 and x.ndim == 2
    return x

def ours(x):
    return lns8.encode_groups(x).values().reshape(x.shape)

def only_down(x, tensor):
    return ours(x) if tensor == "blk.1.ffn_down.weight" else x

def divides(x, tensor):
    return 1 / 0 if "blk.1" in tensor else x

def flat(x):
    return x.ravel()

def broken(x, tensor):
    return x * np.nan if "ffn_up" in tensor else x

def forgets(x):
    x *= 2
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "my idea.py").write_bytes(codecs.BOM_UTF8 + ROUNDINGS.replace("\n", "\r\n").encode())
    return lambda *names: [word for name in names for word in ("--rounding", f"my idea.py:{name}")]


def test_the_identity_is_f32_and_our_encoder_is_bitstate(built, bitstate, small, own, tmp_path):
    rows = bitstate.json("parity", small.path, "-k", "bitstate", *own("same", "ours", "only_down"), "-n", 64)
    kld = {row.get("rounding"): row["mean_kld_f32"] for row in rows}
    assert kld["same"] == 0 < kld["only_down"] < kld["ours"] == pytest.approx(kld[None], rel=0.2)
    assert [row["check"] for row in rows] == ["passed", "skipped", "skipped", "skipped"]
    assert all(row["mean_kld_low"] < row["mean_kld"] < row["mean_kld_high"] for row in rows)
    assert json.loads(next(tmp_path.glob("results/*")).read_bytes())["rounding_sources"]["ours"] == ROUNDINGS
    assert list(load_results(tmp_path / "results", "parity").rounding[1:]) == ["same", "ours", "only_down"]


def test_experts_are_rounded_too(built, bitstate, own):
    same, ours = bitstate.json("parity", "shape:maple-tiny", *own("same", "ours"), "-n", 20)
    assert same["mean_kld_f32"] == 0 < ours["mean_kld_f32"] and same["kernel_share"] == 1


def test_llama_perplexity_takes_a_rounding(built, bitstate, small, own):
    _, plain, same, ours = bitstate.json(
        "quality", small.path, "-k", "f32", *own("same", "ours"), "-c", 64, "--chunks", 2
    )
    assert plain["chunk_nll"] == same["chunk_nll"] != ours["chunk_nll"] and ours["rounding"] == "ours"


@pytest.mark.parametrize(
    ("command", "name", "message"),
    [
        ("parity", "divides", 'File "my idea.py", line 16, in divides'),
        ("quality", "divides", "ZeroDivisionError"),
        ("parity", "flat", "for blk.0.attn_"),
        ("parity", "broken", "NaN or an infinity for blk.0.ffn_up.weight"),
        ("parity", "forgets", "gave a NoneType"),
        ("parity", "absent", "those that it has (same, ours,"),
    ],
)
def test_a_faulty_rounding_is_explained(built, bitstate, small, own, command, name, message):
    done = bitstate(command, small.path, *own(name))
    assert done.returncode == 2 and message in done.stderr and "ggml_bitstate/" not in done.stderr


def test_what_a_users_code_prints_stays_out_of_the_results(built, bitstate, small, tmp_path):
    (tmp_path / "r.py").write_text("import os\nprint('one')\ndef f(x):\n print('two'); os.write(1, b'three'); return x")
    (tmp_path / "k.h").write_text(
        "#include <stdio.h>\n"
        + BANDS.read_text().replace("int count = 0;", 'int count = 0; static int said; if (!said++) puts("four");')
    )
    done = bitstate.ok("parity", small.path, "-n", 20, "--rounding", "r.py:f", "--kernel-file", "k.h", "-o", "json")
    assert len(json.loads(done.stdout)) == 2 and all(word in done.stderr for word in ("one", "two", "three", "four"))


def test_the_examples_round_as_they_say():
    x, examples = gaussian(64, 1024), {own.name: own for own in map(Rounding.load, STUDIED_ROUNDINGS)}
    x[0] = 0
    rounded = {name: own(x, "") for name, own in examples.items()}
    errors = {name: np.linalg.norm(values - x) / np.linalg.norm(x) for name, values in rounded.items()}
    assert np.mean(np.isclose(rounded["eight_phases"], lns8.encode_groups(x).values().reshape(x.shape))) > 0.999
    assert np.allclose(rounded["int8"], np.multiply(*int8_groups(x)).reshape(x.shape), atol=0.04)
    assert errors["sixteen_phases"] == pytest.approx(errors["eight_phases"] / 2, rel=0.05)
    assert errors["stochastic"] == pytest.approx(errors["eight_phases"] * 2**0.5, rel=0.05)
    mean = np.mean([examples["stochastic"](x[:2], "") for _ in range(400)], axis=0)
    assert np.linalg.norm(mean - x[:2]) < 0.004 * np.linalg.norm(x[:2])


def test_a_matrix_takes_a_rounding():
    raw, x = random_raw(70, 256), gaussian(3, 256)
    matrix = Matrix(raw, "PQ2_0", 256, rounding=np.round)
    assert matrix.kernel == "f32" and np.array_equal(
        matrix.matvec(x[0]), Matrix(raw, "PQ2_0", 256, "f32").matvec(x[0].round())
    )
    with pytest.raises(BitStateError, match="leave out kernel"):
        Matrix(raw, "PQ2_0", 256, "bitstate", rounding=np.round)
    with pytest.raises(BitStateError, match="pass a function"):
        Matrix(raw, "PQ2_0", 256, rounding="round")


def test_each_llama_keeps_its_own_rounding(built, small):
    def logits(llama):
        llama.eval(TOKENS)
        return llama.scores[: len(TOKENS)].copy()

    options = ({"kernel": "f32"}, {"rounding": lambda x: x}, {"rounding": np.sign}, {"rounding": lambda x: 1 / 0})
    plain, same, coarse, broken = (ggml_bitstate.Llama(small.path, logits_all=True, **own) for own in options)
    expected = logits(plain)
    assert np.array_equal(logits(same), expected) and relative_error(logits(coarse), expected) > 0.1
    with pytest.raises(BitStateError, match="ZeroDivisionError"):
        logits(broken)
    with pytest.raises(BitStateError, match="gave a tuple"):
        logits(ggml_bitstate.Llama(small.path, rounding=lambda x: (x, 1.0)))
    with pytest.raises(GeneratorExit):
        logits(ggml_bitstate.Llama(small.path, rounding=lambda x: (_ for _ in ()).throw(GeneratorExit)))


@pytest.mark.parametrize("isa", machine.isas())
def test_the_example_kernel_gives_the_bits_of_direct8(isa):
    raw, x = random_raw(70, 384), gaussian(3, 384)
    matrix = Matrix(raw, "PQ2_0", 384, isa=isa, kernel_file=BANDS)
    assert matrix.kernel == "bands" and np.array_equal(
        matrix.matvec(x, 2), Matrix(raw, "PQ2_0", 384, "direct8").matvec(x)
    )


def test_a_kernel_file_runs_in_llama_cpp_and_its_records_open(built, bitstate, small, tmp_path):
    (path := tmp_path / "my kernel.h").write_text(BANDS.read_text(), "utf-16", newline="\r\n")
    timed = bitstate.json("tg128", small.path, "--kernel-file", path, "-n", 1, "-r", 1)[1]
    (scored,) = bitstate.json("parity", small.path, "--kernel-file", path, "-n", 20)
    assert (timed["kernel"], timed["kernel_share"], scored["kernel_share"], scored["check"]) == (
        "bands",
        1,
        1,
        "passed",
    )
    hashes = [json.loads(record.read_bytes())["kernel_files"] for record in tmp_path.glob("results/*")]
    assert hashes == [{"bands": hashlib.sha256(path.read_bytes()).hexdigest()}] * 2
    assert list(load_results(tmp_path / "results").kernel) == ["stock", "bands", "int8"]
    assert re.search("Your own work\\s+- bands: in tg1 it is .* int8", bitstate.ok("report").stdout)
    (group,) = by_origin(records_at(tmp_path / "results"))
    assert "bands" in [row.kernel for row, _ in plotted_sides(group)[1]]


@pytest.mark.parametrize(
    ("old", "new", "status", "message"),
    [
        ("band_of(own))", "band_of(own) + 1)", 1, "from its reference, so it is not timed: mend its file"),
        ("int count = 0;", "int count = oops;", 2, "k.h:17:"),
        ("BS_KERNEL(", "// (", 2, "has no BS_KERNEL entry"),
        ('"bands"', '"int8"', 2, "give it a new name"),
        ("bands_kernel =", "other_kernel =", 2, "define ID_kernel"),
    ],
)
def test_a_faulty_kernel_is_never_timed(built, bitstate, small, tmp_path, old, new, status, message):
    (tmp_path / "k.h").write_text(BANDS.read_text().replace(old, new))
    for command in (["microbench", "--rows", 64], ["tg128", small.path], ["parity", small.path]):
        done = bitstate(*command, "--kernel-file", "k.h")
        assert done.returncode == status and message in done.stderr and not (tmp_path / "results").exists()
    with pytest.raises(BitStateError):
        Matrix(random_raw(70, 384), "PQ2_0", 384, kernel_file=tmp_path / "k.h")


def test_a_kernel_that_crashes_is_named(built, bitstate, small, tmp_path):
    (tmp_path / "k.h").write_text(BANDS.read_text().replace("int count = 0;", "int count = *(volatile int *) 8;"))
    for command in (["microbench", "--rows", 64], ["parity", small.path]):
        done = bitstate(*command, "--kernel-file", "k.h")
        assert done.returncode == 1 and "a kernel crashed: check the pointers and sizes in k.h" in done.stderr


def test_given_sizes_need_no_tree_or_model_and_compile_one_instruction_set(bitstate, tmp_path):
    env = {"BITSTATE_VENDOR": tmp_path / "v", "BITSTATE_CACHE": tmp_path / "c", "BITSTATE_SOURCE": ""}
    env["BITSTATE_CMAKE_FLAGS"] = "-DCMAKE_C_FLAGS_RELEASE=-O1"
    rows = bitstate.json("microbench", "--rows", 64, "--width", 256, "-r", 1, "--kernel-file", BANDS, env=env)
    assert {row["kernel"] for row in rows} == {"bands", "int8", "bitstate", "read"}
    assert len(list(tmp_path.glob("v/kernels-*/build/**/generated/*.o"))) == 1
    assert not (tmp_path / "c").exists() and not (tmp_path / "v/llama.cpp").exists()
    assert set(load_results(tmp_path / "results", "microbench").model) == {"Gaussian noise"}
    bitstate.ok("report")
