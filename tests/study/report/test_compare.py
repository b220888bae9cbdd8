"""`bitstate compare`, on the first release's records and on changed copies of them."""

import json
import os
import re
import shutil

import pytest
from conftest import ROOT

from ggml_bitstate import load_results
from ggml_bitstate.study.report import summary
from ggml_bitstate.study.report.document import write_report

RELEASED = ROOT / "tests/study/records/format-1"
DECODE = RELEASED / "tg128-decode.json"


def slowed(path, kernel, factor, source=DECODE, **top):
    stored = json.loads(source.read_text())
    for row in stored["rows"]:
        row["samples_ns"] = [round(ns * (factor if row["kernel"] == kernel else 1.001)) for ns in row["samples_ns"]]
    for part, fields in top.items():
        stored[part] |= fields
    path.write_text(json.dumps(stored), encoding="utf-8-sig")
    return path


@pytest.mark.parametrize(("factor", "verdict"), [(2, "lower in B"), (0.5, "higher in B"), (1.01, "not significant")])
def test_only_a_change_beyond_the_noise_is_called_one(bitstate, tmp_path, factor, verdict):
    rows = bitstate.json("compare", DECODE, slowed(tmp_path / "b.json", "bitstate", factor))
    speeds = {row["subject"]: row for row in rows if row["figure"] == "t/s"}
    own = speeds.pop("bitstate")
    assert (own["verdict"], own["ratio"]) == (verdict, pytest.approx(1 / factor)) and own["a_low"] < own["a"] < own[
        "a_high"
    ]
    assert {row["verdict"] for row in speeds.values()} == {"not significant"}


def test_a_folder_is_the_same_as_itself_in_every_kind_of_record(bitstate, committed):
    for folder in (RELEASED, committed):
        rows = bitstate.json("compare", folder, folder)
        assert {row["verdict"] for row in rows} == {"same"}
        assert {row["kind"] for row in rows} == {json.loads(path.read_text())["kind"] for path in folder.glob("*.json")}


def test_studies_on_other_machines_pair_by_step_and_what_one_lacks_is_counted(bitstate, tmp_path):
    (other := tmp_path / "other").mkdir()
    slowed(
        other / "a.json",
        "int8",
        3,
        RELEASED / "tg128-prompt.json",
        settings={"n_threads": 8},
        machine={"id": "b", "cpu": "<b>Big\x1b[31m CPU"},
    )
    (other / "cut.json").write_text("{")
    done = bitstate.ok("compare", RELEASED, other)
    assert "cut.json" in done.stderr and "\x1b" not in done.stdout and "<b>" not in done.stdout
    assert "2 threads" in done.stdout and "8 threads" in done.stdout and "lower in B" in done.stdout
    assert "only in A" in done.stdout and "| only in A" not in done.stdout
    assert "| only in A" in bitstate.ok("compare", RELEASED, other, "--all").stdout


def test_a_folder_of_two_machines_is_not_mixed(bitstate, tmp_path):
    mixed = shutil.copytree(RELEASED, tmp_path / "mixed")
    slowed(mixed / "z.json", "int8", 3, machine={"id": "b"})
    done = bitstate.ok("compare", RELEASED, mixed)
    assert "mixes machines" in done.stderr and done.stdout.count("**0 of") == 1


def test_what_cannot_be_compared_is_named(bitstate, tmp_path):
    (tmp_path / "notes.json").write_text("[]")
    (tmp_path / "empty").mkdir()
    assert "does not exist" in bitstate.refuses("compare", DECODE, "absent")
    assert "not a BitState record" in bitstate.refuses("compare", "notes.json", DECODE)
    assert "no usable record" in bitstate.refuses("compare", DECODE, "empty")
    assert "A holds tg128, and B precision" in bitstate.refuses("compare", DECODE, RELEASED / "precision.json")


def test_records_that_cannot_be_paired_are_told_apart_by_what_differs(bitstate):
    for rows in (32, 64):
        bitstate.ok("microbench", "--rows", rows, "--width", 256, "-k", "int8", "--quick", "--results", rows)
    said = bitstate.refuses("compare", 32, 64)
    assert re.search("they differ in cases .A: custom, 32 x 256.* B: custom, 64 x 256", said) and "model" not in said


def test_every_reader_agrees_on_what_is_damaged(bitstate, tmp_path):
    folder, stored = shutil.copytree(RELEASED, tmp_path / "r"), json.loads(DECODE.read_text())
    stored["rows"][-1]["samples_ns"].pop()
    (folder / "short.json").write_text(json.dumps(stored))
    assert "is missing" in bitstate.refuses("compare", DECODE, "r/short.json")
    for command in (("compare", RELEASED, folder), ("report", folder)):
        assert re.search("damaged record .*short.json", bitstate.ok(*command).stderr)
    assert "short.json" not in set(load_results(folder).record)


@pytest.mark.parametrize("name", ["format-1/precision.json", "second-release/layers.json"])
def test_a_record_that_lacks_the_rows_of_its_kind_is_damaged(bitstate, tmp_path, name):
    stored = json.loads((RELEASED.parent / name).read_text())
    (tmp_path / "cut.json").write_text(json.dumps(stored | {"rows": stored["rows"][:1]}))
    assert "missing" in bitstate.refuses("compare", "cut.json", "cut.json")


def test_a_fault_in_our_prose_is_not_blamed_on_a_record(tmp_path, monkeypatch):
    def opening(*_):
        raise KeyError("ours")

    monkeypatch.setattr(summary, "opening", opening)
    with pytest.raises(KeyError, match="ours"):
        write_report(shutil.copytree(RELEASED, tmp_path / "r"))


def test_a_record_may_have_any_name(bitstate, tmp_path):
    (folder := tmp_path / os.fsdecode(b"r\xe9sultats")).mkdir()
    shutil.copy(DECODE, folder / os.fsdecode(b"caf\xe9.json"))
    bitstate.ok("report", folder)
    assert "(../caf%E9.json)" in (folder / "tables/tg128.md").read_text()
    assert bitstate.json("compare", folder, DECODE) and load_results(folder).to_csv().encode()
