"""The study, and the report made from its records."""

import base64
import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from conftest import NOT_COMMITTED, ROOT, Command
from samples import write_small

from ggml_bitstate import BitStateError
from ggml_bitstate.base import machine
from ggml_bitstate.base.catalogue import KERNELS
from ggml_bitstate.base.markup import plain
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.study.experiments import microbench
from ggml_bitstate.study.experiments.study import Study
from ggml_bitstate.study.measure.rig import Rig
from ggml_bitstate.study.records.evidence import Evidence, by_origin
from ggml_bitstate.study.records.files import load_records
from ggml_bitstate.study.records.kinds import KINDS
from ggml_bitstate.study.records.kinds.microbench_rows import STAGES
from ggml_bitstate.study.records.kinds.spans import Spans
from ggml_bitstate.study.records.statistics import crossover
from ggml_bitstate.study.report import document
from ggml_bitstate.study.report.document import write_report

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
    return json.loads(min(folder.glob(f"{kind}-*.json")).read_text())


def test_the_report_opens_with_the_answer_and_has_seven_verdicts(folder):
    report = (folder / "README.md").read_text()
    _, answer, names, *parts = (part for part in report.split("\n\n") if "was disturbed" not in part)
    criteria = parts[parts.index("## The brief's seven criteria") + 1]
    assert re.fullmatch(r"\*\*(No|Not shown|It ties|Too noisy to tell|Yes):\*\* .+", answer) and not any(
        name in answer for name in KERNELS
    )
    assert "![map]" in report and names.startswith("A *kernel* is")
    assert [line[:2] for line in criteria.splitlines()] == [f"{n}." for n in range(1, 8)]
    assert criteria.splitlines()[5].endswith("not measured.")  # these weights are random, though nothing says so
    assert report.count(plain(record_of(folder, "tg128")["machine"]["cpu"])) == 1
    both = report + (folder / "tables/plots.md").read_text()
    assert len(re.findall(r"\.png\)\\\n\*.{40,}\*\n", both)) == len(list((folder / "plots").iterdir()))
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
    ran = {name: [stage for stage in STAGES if headline[name][f"{stage}_ns"] > 0] for name in KERNELS}
    assert ran["bitstate"] == ran["histogram"] == ran["lns"] == list(STAGES)
    assert ran["direct8"] == ["encode", "build", "route", "materialise"]
    assert (ran["int8"], ran["f32"]) == (["encode", "build", "route"], ["route"])
    histogram = next(row for row in rows if (row["kernel"], row["states"]) == ("histogram", 64))
    per_group = histogram["popcounts_per_s"] * histogram["ns_per_group"] / 1e9
    assert per_group == pytest.approx(4 * 64, rel=1e-3)
    assert headline["lns"]["table_accesses"] > 0 == headline["bitstate"]["popcounts_per_s"]
    assert (histogram["ipc"] is None) == (histogram["cycles_source"] == "estimated from time")


def test_the_span_sweep_has_every_regime_and_its_crossover(folder):
    record = Evidence(load_records(folder)[0]).best(Spans)
    curves = record.curves["bitstate", "attn_output"]
    assert {regime: [row.span for row in curve] for regime, curve in curves.items()} == {
        regime: [128, 512, 2560] for regime in ("cache", "stream", "batch")
    }
    assert not any(row.wide for row in record.rows if row.span == 128)
    for row, speedup in zip(curves["cache"], (0.5, 2, 3), strict=True):
        row.samples_ps, row.int8_samples_ps = [1] * 6, [0.9 * speedup, *[speedup] * 4, 1.1 * speedup]
    assert re.search(r"from cache .*\| 256 ", "".join(record.table()))
    row.int8_samples_ps[0] = 0.9  # the widest span is now a tie
    assert re.search(r"from cache .*\| absent ", "".join(record.table()))


def test_a_study_resumes_with_the_missing_step(studied, folder):
    next(folder.glob("precision-*.json")).unlink()
    before = {path: path.read_bytes() for path in folder.glob("*.json")}
    studied.ok("study", "m.gguf", "--quick", "--results", folder)
    assert [path.name[:9] for path in folder.glob("*.json") if path not in before] == ["precision"]
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_models_metadata_stays_text(folder):
    for name in ("README.md", "tables/tg128.md"):
        report = (folder / name).read_text()
        assert "&lt;script&gt;" in report
        assert not any(live in report for live in ("<script", "[a](", "\n# heading", "=cmd|", " $\\frac"))
    page = (folder / "report.html").read_text()
    assert "&lt;script&gt;x&lt;/script&gt; [a](http://b)" in page and "<script" not in page
    with (folder / "tables" / "tg128.csv").open() as file:
        assert next(csv.DictReader(file))["model_title"].startswith("'=cmd")


def test_the_html_report_needs_no_other_file(folder):
    page = (folder / "report.html").read_text()
    images = re.findall(r'src="([^"]*)"', page)
    plots = {path.read_bytes() for path in (folder / "plots").iterdir()}
    assert {base64.b64decode(image.removeprefix("data:image/png;base64,")) for image in images} == plots
    assert set(re.findall(r'href="([^"]*)"', page)) == {f"#{path.stem}" for path in folder.glob("tables/*.md")}
    assert all(f'id="{path.stem}"' in page for path in folder.glob("tables/*.md")) and "<table>" in page


@pytest.mark.parametrize(("kind", "start"), [("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_plots_for_a_paper_are_a_column_wide_and_the_same_every_time(bitstate, tmp_path, kind, start):
    (folder := tmp_path / "results").mkdir()
    shutil.copy(ROOT / "tests/study/records/format-1/tg128-prompt.json", folder)
    bitstate.ok("report", "--figures", kind)
    before, picture = contents(folder), (folder / f"plots/1-map.{kind}").read_bytes()
    assert picture.startswith(start) and b"244.8" in picture  # points, which are 3.4 inches
    assert (folder / "tables/headline.tex").read_text().startswith("\\begin{tabular}")
    write_report(folder, kind)
    assert contents(folder) == before


def test_damaged_records_are_named_and_machines_are_kept_apart(folder):
    answer, good = write_report(folder), record_of(folder, "tg128")
    (folder / "cut.json").write_text(json.dumps(good)[:500])
    (folder / "future.json").write_text(json.dumps(good | {"format": 3}))
    (folder / "hollow.json").write_text(json.dumps(good | {"rows": [{"kernel": "stock"}]}))
    (folder / "other.json").write_text(
        json.dumps(good | {"machine": good["machine"] | {"id": "b", "cpu": "Other CPU"}})
    )
    assert write_report(folder) == answer
    first, second = ((folder / name).read_text() for name in ("README.md", "machine-2.md"))
    assert "[Other CPU](machine-2.md)" in first and first.count("Other CPU") == 1 and "Measured on: Other CPU" in second
    assert all(f"{name}.json: " in first for name in ("cut", "future", "hollow"))
    (folder / "other.json").unlink()
    write_report(folder)
    assert not list(folder.glob("machine-*")) and not list(folder.glob("plots/2-*"))


def test_a_readme_of_the_users_is_kept(folder):
    (folder / "README.md").write_text("mine")
    with pytest.raises(BitStateError, match="is kept"):
        write_report(folder)
    assert (folder / "README.md").read_text() == "mine"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["tables/tg128.csv", "tables/tg128.md", "plots/1-roofline.png", "report.html"])
@pytest.mark.parametrize("reported", [True, False], ids=["edited", "never reported"])
def test_a_table_or_plot_of_the_users_is_kept(folder, name, reported):
    if not reported:
        (folder / "README.md").unlink()
    (folder / name).write_text("mine")
    before = contents(folder)
    with pytest.raises(BitStateError, match=f"{name}.*is kept"):
        write_report(folder)
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["README.md", "report.html", "tables/parity.csv", "plots"])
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
    assert "[model-title.json]" in (mixed / "tables/tg128.md").read_text() and "machine-cpu.json: " in report


def test_the_crossover_is_interpolated_or_absent():
    assert crossover([(8, 0.5), (32, 2.0)]) == 16
    assert crossover([(1, 1.2), (8, 0.5), (32, 2.0)]) == 16
    assert crossover([(1, 1.2), (8, 2)]) == 1
    assert crossover([(1, 1.2), (8, 0.9)]) is None


def test_the_committed_records_open_whole_and_give_a_full_report(committed, tmp_path):
    copy = shutil.copytree(committed, tmp_path / "results")
    found, damaged = load_records(copy)
    assert not damaged and {r.kind() for r in found.values()} == {kind.kind() for kind in KINDS} - NOT_COMMITTED
    _, other = by_origin(found)
    assert [record.isa[:6] for record in other.records.values()] in (["avx2"], ["avx512"])
    assert not any(record.disturbance for record in found.values())
    assert "not measured" not in write_report(copy)
    assert {path.stem for path in (copy / "plots").glob("1-*")} == {"1-map"} | {f"1-{name}" for name in document.PLOTS}
    report = (copy / "README.md").read_text()
    assert len(report.splitlines()) <= 120 and "not measured" not in report
    assert all((copy / link).exists() for link in re.findall(r"\]\(([^)]*)\)", report))
    assert report.partition("<!--")[0] == (committed / "README.md").read_text().partition("<!--")[0]


def test_a_full_study_has_the_steps_of_the_committed_one(built, small, committed, monkeypatch):
    monkeypatch.setattr(Study, "on", lambda own, _: own.rig)
    monkeypatch.setattr(machine, "isas", lambda: ["portable", "avx2"])
    monkeypatch.setattr(machine, "usable_cores", lambda: 2)
    leading = by_origin(load_records(committed)[0])[0]
    recorded = [record.study.step for record in leading.records.values() if record.study]
    assert sorted(step.name for step in Study(Rig(built, small, 2), quick=False).steps()) == sorted(recorded)


@pytest.mark.parametrize(("quick", "quality"), [(True, "bitstate-fine"), (False, "bitstate-fine:1")])
def test_a_study_times_and_scores_the_kernel_that_chat_runs(built, monkeypatch, quick, quality):
    monkeypatch.setattr(Study, "on", lambda own, _: own.rig)
    steps = Study(Rig(built, resolve("shape:maple-tiny"), 2), quick).steps()
    kernels = {topic: names.split(", ") for topic, _, names in (step.name.partition(": ") for step in steps)}
    assert {"int8-groups", "bitstate-fine:1"} <= set(kernels["decode"])
    assert {"int8-groups", quality} <= set(kernels["quality"]) and "int8-groups" not in kernels["slow kernels"]
