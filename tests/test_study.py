"""The study, and the report made from its records."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, Command
from samples import gaussian, write_small

from ggml_bitstate import BitStateError
from ggml_bitstate.catalogue import KERNELS
from ggml_bitstate.experiments import EXPERIMENTS, load_records, microbench, spans, verdict
from ggml_bitstate.measure import contenders
from ggml_bitstate.measure.crossover import crossover
from ggml_bitstate.measure.evidence import Evidence
from ggml_bitstate.measure.stages import STAGES
from ggml_bitstate.report import document
from ggml_bitstate.report.document import write_report

TITLE = "=cmd|' /C calc'!A0 <script>x</script> [a](http://b) $\\frac$\n# heading"


@pytest.fixture(scope="module")
def studied(built, tmp_path_factory):
    bitstate = Command(tmp_path_factory.mktemp("study"))
    write_small(bitstate.folder / "m.gguf", metadata={"general.name": TITLE})
    bitstate.ok("study", "m.gguf", "--quick")
    return bitstate


@pytest.fixture
def folder(studied, tmp_path):
    return shutil.copytree(studied.folder / "results", tmp_path / "results")


def record_of(folder, kind):
    return json.loads(next(folder.glob(f"{kind}-*.json")).read_text())


def test_the_report_opens_with_five_lines_and_seven_criteria(folder):
    lines = (folder / "README.md").read_text().splitlines()
    assert [line[:2] for line in lines[2:8]] == ["1.", "2.", "3.", "4.", "5.", ""]
    assert all(any(criterion in line for line in lines) for criterion in verdict.CRITERIA)
    assert lines[6].endswith("not measured.")  # quality: these weights are random, though nothing says so
    assert {path.stem for path in (folder / "plots").iterdir()} >= {
        "1-roofline",
        "1-reuse",
        "1-spans",
        "1-cost-split",
        "1-latency",
    }


def test_the_microbenchmark_has_every_kernel_sweep_and_metric(folder):
    rows = record_of(folder, "microbench")["rows"]
    headline = {row["kernel"]: row for row in rows if (row["sweep"], row["regime"]) == ("headline", "cache")}
    assert headline.keys() == set(microbench.EVERY_KERNEL)
    assert {row["sweep"] for row in rows} == {"headline", "reuse", "width", "states", "zeros", "precision", "dial"}
    assert all(row["unique_states"] == row["states"] for row in rows if row["states"])
    for name in KERNELS:
        stages = sum(headline[name][f"{stage}_ns"] for stage in STAGES)
        assert stages == pytest.approx(headline[name]["ns_per_group"], rel=1e-3)
    histogram = next(row for row in rows if (row["kernel"], row["states"]) == ("histogram", 64))
    per_group = histogram["popcounts_per_s"] * histogram["ns_per_group"] / 1e9
    assert per_group == pytest.approx(4 * 64, rel=1e-3)
    assert headline["lns"]["table_accesses"] > 0 == headline["bitstate"]["popcounts_per_s"]
    assert (histogram["ipc"] is None) == (histogram["cycles_source"] == "estimated from time")


def test_the_span_sweep_has_every_regime_and_its_crossover(folder):
    record = Evidence(load_records(folder)[0]).best(spans.Spans)
    (curves,) = record.curves.values()
    assert {regime: [row.span for row in curve] for regime, curve in curves.items()} == {
        regime: [128, 512, 2560] for regime in ("cache", "stream", "batch")
    }
    assert not any(row.wide for row in record.rows if row.span == 128)
    for row, speedup in zip(curves["cache"], (0.5, 2, 3), strict=True):
        row.speedup_int8 = speedup
    assert re.search(r"from cache .*\| 256 ", "".join(spans.EXPERIMENT.table(record)))


def test_the_microbenchmark_refuses_to_time_a_wrong_kernel(monkeypatch):
    problem, real = microbench._problem(microbench.Case("", "cache", 64), gaussian(8, 128)), contenders.Matrix
    monkeypatch.setattr(contenders, "Matrix", lambda raw, type, cols, *_: real(raw, type, cols, "int8"))
    with pytest.raises(BitStateError, match="not timed"):
        contenders.Contender("bitstate", problem, None, None, None)


def test_a_study_resumes_with_the_missing_step(studied, folder):
    next(folder.glob("precision-*.json")).unlink()
    before = {path: path.read_bytes() for path in folder.glob("*.json")}
    studied.ok("study", "m.gguf", "--quick", "--results", folder)
    assert [path.name[:9] for path in folder.glob("*.json") if path not in before] == ["precision"]
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_models_metadata_stays_text(folder):
    report = (folder / "README.md").read_text()
    assert "&lt;script&gt;" in report
    assert not any(live in report for live in ("<script", "[a](", "\n# heading", "=cmd|", " $\\frac"))
    with (folder / "tables" / "tg128.csv").open() as file:
        assert next(csv.DictReader(file))["model_title"].startswith("'=cmd")


def test_damaged_records_are_named_and_machines_are_kept_apart(folder):
    answer, good = write_report(folder), record_of(folder, "tg128")
    (folder / "cut.json").write_text(json.dumps(good)[:500])
    (folder / "future.json").write_text(json.dumps(good | {"format": 2}))
    (folder / "hollow.json").write_text(json.dumps(good | {"rows": [{"kernel": "stock"}]}))
    (folder / "other.json").write_text(
        json.dumps(good | {"machine": good["machine"] | {"id": "b", "cpu": "Other CPU"}})
    )
    assert write_report(folder) == answer
    first, second = (folder / "README.md").read_text().split("# Machine and build 2")
    assert "other.json" not in first and "Other CPU" in second
    assert all(f"- {name}.json" in second for name in ("cut", "future", "hollow"))


def test_a_readme_of_the_users_is_kept(folder):
    (folder / "README.md").write_text("mine")
    with pytest.raises(BitStateError, match="is kept"):
        write_report(folder)
    assert (folder / "README.md").read_text() == "mine"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["tables/tg128.csv", "plots/1-roofline.png"])
@pytest.mark.parametrize("reported", [True, False], ids=["edited", "never reported"])
def test_a_table_or_plot_of_the_users_is_kept(folder, name, reported):
    if not reported:
        (folder / "README.md").unlink()
    (folder / name).write_text("mine")
    before = contents(folder)
    with pytest.raises(BitStateError, match=f"{name}.*is kept"):
        write_report(folder)
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["README.md", "tables/parity.csv", "plots"])
def test_a_study_refuses_a_folder_before_it_measures(bitstate, small, tmp_path, name):
    (tmp_path / "results" / name).parent.mkdir(parents=True)
    (tmp_path / "results" / name).write_text("mine")
    assert "is kept" in bitstate.refuses("study", small.path, env={"CC": "no-compiler"})


def test_the_old_report_stays_until_the_new_one_is_whole(folder, monkeypatch):
    next(folder.glob("microbench-*.json")).unlink()
    before, real = contents(folder), Path.write_bytes

    def fill_the_disk(path, content):
        if "README" in path.name:
            raise OSError("full")
        return real(path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(Path, "write_bytes", fill_the_disk)
        write_report(folder)
    assert contents(folder) == before
    write_report(folder)
    assert not (folder / "tables/microbench.csv").exists() and (folder / "tables/tg128.csv").exists()


def test_no_missing_field_stops_the_report(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(document, "_PLOTS", {})
    good, mixed = record_of(folder, "tg128"), tmp_path / "mixed"
    mixed.mkdir()
    for part in ("machine", "build", "model", "settings"):
        for key in good[part]:
            lacking = good | {part: {name: value for name, value in good[part].items() if name != key}}
            (mixed / f"{part}-{key}.json").write_text(json.dumps(lacking))
    write_report(mixed)
    report = (mixed / "README.md").read_text()
    assert "### [model-title.json]" in report and "- machine-cpu.json" in report


def test_the_verdict_follows_the_records(folder):
    record = Evidence(load_records(folder)[0]).best(microbench.Microbench)
    for stock_ns, falsified in ((1e-6, True), (1e6, False)):
        for row in record.rows:
            row.ns_per_group = stock_ns if row.kernel == "stock" else row.ns_per_group
        assert {finding.falsified for finding in verdict.findings(Evidence({"r": record}))[2]} == {falsified}


def test_the_crossover_is_interpolated_or_absent():
    assert crossover([(8, 0.5), (32, 2.0)]) == 16
    assert crossover([(1, 1.2), (8, 0.5), (32, 2.0)]) == 16
    assert crossover([(1, 1.2), (8, 2)]) == 1
    assert crossover([(1, 1.2), (8, 0.9)]) is None


def test_the_committed_records_open_whole_and_give_a_full_report(tmp_path):
    copy = shutil.copytree(ROOT / "results", tmp_path / "results")
    found, damaged = load_records(copy)
    assert not damaged and {r.kind() for r in found.values()} >= {"tg128", "parity", "microbench", "head-bounds"}
    assert "not measured" not in write_report(copy)
    assert {path.stem for path in (copy / "plots").glob("1-*")} == {
        f"1-{name}" for e in EXPERIMENTS for name in e.plots if e.record in map(type, found.values())
    }
