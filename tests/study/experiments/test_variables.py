"""What the environment changes in a measurement applies to all of it, and is in its record."""

import json
import re

import pytest

from ggml_bitstate.study.records.evidence import Evidence
from ggml_bitstate.study.records.files import records_at
from ggml_bitstate.study.records.record import Record

SHORT = {"tg128": ("-n", 2, "-r", 1), "parity": ("-n", 20), "quality": ("-c", 32, "--chunks", 1)}


def the_record(tmp_path):
    (path,) = tmp_path.glob("results/*.json")
    return json.loads(path.read_text())


@pytest.mark.parametrize("command", ["tg128", "quality"])
def test_a_switch_reaches_every_side(bitstate, built, small, tmp_path, command):
    env = {"GGML_BITSTATE_PLAIN_NORM": "1", "GGML_BITSTATE_ISA": "portable"}
    assert "PLAIN_NORM=1" in bitstate.ok(command, small.path, *SHORT[command], env=env).stdout
    record = the_record(tmp_path)
    assert (
        record["build"]["variables"] == {"GGML_BITSTATE_PLAIN_NORM": "1"}
        and record["build"]["id"] != built.describe().id
    )
    assert all(row["ops"] and "rms-norm" not in row["ops"] for row in record["rows"])
    assert record["rows"][-1]["isa"] == "portable"


@pytest.mark.parametrize("command", SHORT)
def test_a_mixed_model_is_run_and_recorded_as_one(bitstate, built, small, tmp_path, command):
    rows = bitstate.json(command, small.path, *SHORT[command], "-k", "bitstate,int8", "--only", "ffn_down",
                         env={"GGML_BITSTATE_REST": "int8"})  # fmt: skip
    mixed, whole = rows[-2:]
    ternary = [tensor for tensor in small.decoded_with if tensor.format]
    share = sum(t.weights for t in ternary if "ffn_down" in t.name) / sum(t.weights for t in ternary)
    assert (mixed["only"], mixed["rest"], mixed["kernel_share"]) == ("ffn_down", "int8", pytest.approx(share, abs=0.1))
    assert whole["kernel_share"] == 1 and "only" not in whole
    assert not Evidence(records_at(tmp_path / "results")).sound(Record)


def test_a_tool_runs_the_manuals_mixed_model(bitstate, built, small):
    env = {"GGML_BITSTATE_ONLY": "ffn_down", "GGML_BITSTATE_REST": "int8", "GGML_BITSTATE_KERNEL": "f32"}
    said = bitstate.ok("run", "--", "llama-bench", "-m", small.path, "-p", 0, "-n", 1, env=env).stderr
    assert set(re.findall(r"bitstate: (\S+) \(\S+\) ran", said)) == {"bitstate", "int8"}
    assert "GGML_BITSTATE_KERNEL has no effect" in said


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--rest", "int8"), "add --only"),
        (("--only", "fn_down"), "no ternary tensor"),
        (("--only", "ffn_down", "--rest", "stock"), "cannot share a model"),
        (("--only", "ffn_down", "--layers"), "chooses the tensors itself"),
    ],
)
def test_a_mix_that_would_not_be_one_is_refused(bitstate, built, small, flags, message):
    assert message in bitstate.refuses("quality", small.path, *flags)
