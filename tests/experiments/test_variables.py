"""What the environment changes in a measurement applies to all of it, and is in its record."""

import json

import pytest

SHORT = {"tg128": ("-n", 2, "-r", 1), "parity": ("-n", 20), "quality": ("-c", 32, "--chunks", 1)}


def the_record(tmp_path):
    (path,) = tmp_path.glob("results/*.json")
    return json.loads(path.read_text())


@pytest.mark.parametrize("command", ["tg128", "quality"])
def test_a_switch_reaches_every_side(bitstate, built, small, tmp_path, command):
    env = {"GGML_BITSTATE_PLAIN_NORM": "1", "GGML_BITSTATE_ISA": "portable"}
    assert "PLAIN\\_NORM=1" in bitstate.ok(command, small.path, *SHORT[command], env=env).stdout
    record = the_record(tmp_path)
    assert record["build"]["variables"] == {"GGML_BITSTATE_PLAIN_NORM": "1"} and record["build"]["id"] != built.describe().id
    assert all(row["ops"] and "rms-norm" not in row["ops"] for row in record["rows"])
    assert record["rows"][-1]["isa"] == "portable"
