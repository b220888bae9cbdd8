"""load_results, and the CSV files that are its frames."""

import io
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import NOT_COMMITTED, ROOT
from made_up import evidence, span_row, spans

from ggml_bitstate import BitStateError, load_results
from ggml_bitstate.base.markup import csv_text
from ggml_bitstate.study.records.evidence import by_origin
from ggml_bitstate.study.records.files import records_at
from ggml_bitstate.study.report.frames import NAMES, frame_of

RELEASED = ROOT / "tests/study/records/format-1"


@pytest.mark.parametrize("name", [name for name in NAMES if name not in NOT_COMMITTED])
def test_every_frame_is_tidy_and_is_its_csv_file(committed, name):
    frame = load_results(committed, name)
    assert (
        frame[["cpu", "isa", "model", "kernel", "head", "encoding", "tree"]].notna().all(axis=None)
        and "n_threads" in frame
    )
    assert not frame.map(lambda cell: isinstance(cell, list | dict)).any(axis=None)
    figures = frame.filter(regex=r"(_ts|_ns|_ms|_bytes|_per_s|_low|_high)$|^speedup|kld")
    assert all(map(pd.api.types.is_numeric_dtype, figures.dtypes))
    written = pd.read_csv(committed / f"tables/{name}.csv")
    assert list(written.columns) == list(frame.columns)
    pd.testing.assert_frame_equal(written[figures.columns], figures, check_dtype=False)


@pytest.mark.parametrize(
    "name", ["tg128", "parity", "microbench", "precision", "activations", "head-bounds", "verdicts"]
)
def test_the_first_releases_records_load(name):
    assert set(load_results(RELEASED, name).tree) == {"llama-cpp-python 0.3.38"}


def test_samples_give_back_the_paired_ratio(committed):
    record = RELEASED / "tg128-prompt.json"
    rows = load_results(str(record)).set_index("kernel")
    times = load_results(record, samples=True).pivot(index="repetition", columns="kernel", values="sample_ns")
    assert len(times) == rows.repetitions["int8"]
    assert rows.speedup_int8["bitstate"] == pytest.approx((times.int8 / times.bitstate).median())
    assert (rows.encoding["bitstate"], rows.encoding["int8"], rows.speedup_int8["int8"]) == ("default", "none", 1)
    assert set(load_results(committed, "scaling", samples=True).n_threads) == {1, 2}


def test_the_verdicts_and_the_map_are_the_reports(committed):
    page = (committed / "tables/verdicts.md").read_text()
    leading = by_origin(records_at(committed))[:1]
    verdicts, cases = frame_of(leading, "verdicts"), frame_of(leading, "map")
    assert list(verdicts.verdict) == re.findall(r"\| (survives|falsified(?= by)|inconclusive)", page)
    assert set(verdicts.criterion) == set(range(1, 8)) and (verdicts.value_low <= verdicts.value).all()
    shown = [f"{c.outcome}: {c.speedup_int8:.2f}x ({c.speedup_int8_low:.2f}-" for c in cases.itertuples()]
    assert sorted(shown) == sorted(re.findall(r"(?:wins|loses|tie|too noisy to tell): [\d.]+x \([\d.]+-", page.lower()))


def test_every_ratio_with_an_interval_is_in_a_frame(committed):
    known, groups = set(), by_origin(records_at(committed))
    for frame in (frame_of(groups, name) for name in NAMES):
        for low in frame.filter(regex="_low$"):
            triples = frame[[low.removesuffix("_low"), low, low.replace("_low", "_high")]].dropna().to_numpy()
            known |= {tuple(f"{value:.{digits}f}" for value in triple) for triple in triples for digits in (2, 3)}
    for pages in ([ROOT / "README.md"], [committed / "README.md", committed / "tables/verdicts.md"]):
        stated = set(re.findall(r"([\d.]+)x \(([\d.]+)-([\d.]+)", "".join(page.read_text() for page in pages)))
        assert len(stated) > 8 and not stated - known


def test_instruction_sets_are_kept_apart():
    both = evidence(*(spans(isa, span_row(128, "cache", 0.5, 0.7)) for isa in ("avx2", "avx512vnni")))
    assert set(frame_of([both], "spans").isa) == {"avx2", "avx512vnni"}


def test_parity_has_intervals(committed):
    page = (committed / "tables/verdicts.md").read_text()
    long = load_results(committed, "parity").query("step == 'long text'").iloc[0]
    assert f"{long.mean_kld:.4f} ({long.mean_kld_low:.4f}-{long.mean_kld_high:.4f})" in page
    assert f"{long.same_top:.1%} ({long.same_top_low:.1%}-{long.same_top_high:.1%})" in page


def test_it_needs_no_compiler_and_builds_nothing(tmp_path):
    script = "import sys, ggml_bitstate; print(len(ggml_bitstate.load_results(sys.argv[1])))"
    env = {"HOME": tmp_path, "BITSTATE_VENDOR": tmp_path, "PATH": ""}
    done = subprocess.run([sys.executable, "-c", script, RELEASED], env=env, cwd=ROOT, capture_output=True, text=True)
    assert int(done.stdout) > 0 and not list(tmp_path.iterdir())


def test_a_damaged_record_is_named_and_left_out(tmp_path, capsys):
    shutil.copy(RELEASED / "tg128-decode.json", tmp_path)
    (tmp_path / "cut.json").write_text("{")
    assert set(load_results(tmp_path).record) == {"tg128-decode.json"} and "cut.json" in capsys.readouterr().err
    with pytest.raises(BitStateError, match="not readable JSON"):
        load_results(tmp_path / "cut.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None,), "pass the path"),
        (("absent",), "does not exist"),
        ((RELEASED, "speed"), "choose from tg128"),
        ((RELEASED, "map", True), "has no samples"),
        ((RELEASED / "precision.json",), "holds precision"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(BitStateError, match=message):
        load_results(*arguments)


def test_csv_keeps_whole_numbers_and_makes_no_formula():
    text = csv_text([{"n": 1, "name": "=1+1\n", "x": -0.1, "times": [1, 2]}, {"x": np.pi}])
    assert text == f'n,name,x,times\n1,\'=1+1 ,-0.1,"[1, 2]"\n,,{np.pi},\n'
    assert pd.read_csv(io.StringIO(csv_text(pd.DataFrame({"name": ["@x", None]})))).name[0] == "'@x"
