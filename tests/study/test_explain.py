"""`bitstate explain`, against working done on paper and against the kernels."""

import numpy as np
import pytest

from ggml_bitstate import Matrix, dequantize
from ggml_bitstate.base.encoding import Encoding
from ggml_bitstate.cli.options import parser
from ggml_bitstate.reference.worked import work_through

NOTHING_BUILT = {"CC": "no-compiler"}


def test_the_briefs_working_by_hand(bitstate):
    typed = ("--weights=1,-1,0,-1,1", "--activations=1,2,-0.5,-1,1.09", "--encoding", "brief")
    (row,) = bitstate.json("explain", *typed, env=NOTHING_BUILT)
    assert row["codes"] == [74, 82, 128 + 66, 128 + 74, 75]
    assert row["payloads"] == [512, -1024, 0, 512, 512]
    assert row["phase_masks"][2:5] == ["0b01111", "0b10000", "0b00000"]
    assert row["populations"] == {"74": 2, "75": 1, "82": -1}
    assert row["phases"] == [0, 0, 0, 512, 0, 0, 0, 0]
    assert row["dot"] == pytest.approx(2 ** (1 / 8), rel=1e-12)
    assert row["paths"].pop("fp64") == pytest.approx(1.09)
    assert row["paths"] == pytest.approx(
        dict.fromkeys(["decoded", "direct8", "tile64", "histogram", "lns"], row["dot"])
    )
    shown = bitstate.ok("explain", *typed).stdout
    assert "194 = 1 1000 010" in shown and "0b01111" in shown and "1.09050773" in shown


@pytest.mark.parametrize("encoding", ["default", "brief", "phases=2,floor=90", "generic", "brief,generic"])
def test_the_working_is_what_the_kernel_does(encoding):
    rng = np.random.default_rng(0)
    trits, x, scale = rng.integers(-1, 2, 128), rng.standard_normal(128).astype(np.float32), 0.046875
    worked, matrix = (
        work_through(trits, x, scale, Encoding(encoding)),
        Matrix.from_trits([trits], scale, encoding=encoding),
    )
    for integers in worked.integers.values():
        assert np.array_equal(integers, matrix._integers(worked.codes)[0])
    assert np.array_equal(worked.phase_masks @ worked.payloads, worked.integers["direct8"])
    assert worked.results["direct8"] == pytest.approx(matrix.matvec(x)[0], abs=1e-5)
    assert worked.results["lns"] == pytest.approx(worked.results["direct8"], abs=0.01)


def test_a_models_group_has_its_weights_its_scale_and_its_own_input(built, bitstate, small):
    (row,) = bitstate.json("explain", small.path, "--tensor", "blk.1.ffn_down", "--row", 7, "--group", 2)
    stored = dequantize(next(small.chunks(small.tensors["blk.1.ffn_down.weight"]))[7], "PQ2_0")[256:384]
    assert np.array_equal(np.multiply(row["weights"], row["scale"]), stored)
    assert row["paths"]["fp64"] == pytest.approx(stored @ row["activations"]) and len(set(row["codes"])) > 20


@pytest.mark.parametrize(
    "text", ["1,-0.5,2e0", " 1, -0.5, +2, ", "[1, -0.5, 2]", "1\t\N{MINUS SIGN}0.5\t2\r\n", "1 -.5 2"]
)
def test_numbers_are_read_as_people_paste_them(text):
    assert parser().parse_args(["explain", f"--activations={text}"]).activations == [1, -0.5, 2]


@pytest.mark.parametrize("text", ["", "1,,2", "1,nan", "1e99", "one", "1,5\t2,5"])
def test_what_is_no_list_of_numbers_is_refused(text, capsys):
    with pytest.raises(SystemExit):
        parser().parse_args(["explain", f"--activations={text}"])
    assert "is not a number" in capsys.readouterr().err


def test_mistakes_are_named(bitstate, small):
    for arguments, message in [
        ([], "nothing to explain"),
        (["--weights=1,2", "--activations=1,1"], "-1, 0 or 1"),
        (["--weights=1,1", "--activations=1"], "2 weights and 1"),
        (["--weights=1"], "needs --activations"),
        ([f"--weights={'1,' * 129}"], "up to 128"),
        ([small.path, "--weights=1"], "given twice"),
        ([small.path, "--tensor", "blk.1.ffn_dwn"], "blk.1.ffn_down.weight"),
        ([small.path, "--row", 9999], "use 0 to"),
        ([small.path, "--tensor", "blk.0.attn_output", "--group", 99], "--group is 99"),
    ]:
        assert message in bitstate.refuses("explain", *arguments, env=NOTHING_BUILT)
