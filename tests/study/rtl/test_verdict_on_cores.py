"""What is said of the cores, from made-up rows."""

import pytest
from conftest import ROOT
from msgspec.structs import replace

from ggml_bitstate.study.records.files import load
from ggml_bitstate.study.records.kinds.hardware import verdict

RELEASED = load(ROOT / "tests/study/records/second-release/rtl.json")


def row(core, rate, with_stores=None, span=128, **more):
    rates = {"gweights_per_s_mm2": rate, "gweights_per_s_mm2_with_memory": with_stores or rate}
    return replace(RELEASED.rows[0], core=core, span=span, **rates, **more)


def said_of(*rows):
    return verdict(replace(RELEASED, rows=list(rows)))


@pytest.mark.parametrize(("rate", "outcome"), [(89, "loses"), (91, "ties"), (109, "ties"), (111, "wins")])
def test_a_difference_under_a_tenth_is_a_tie(rate, outcome):
    said = said_of(row("int8-shared", 100), row("bitstate-sorted", rate, 50))
    assert f"{outcome} with ternary weights" in said and f"{rate / 100:.2f}x, or 0.50x with its stores" in said


def test_the_best_of_each_side_meet_at_one_span_and_one_kind_of_weights():
    rivals = [row("int8", 50), row("int8-shared", 100, 80), row("int8-sorted", 200, 40)]
    others = [row("int43-sorted", 900), row("int8-booth", 900), row("int8-shared", 900, span=2560)]
    said = said_of(*rivals, *others, row("bitstate-sorted", 100, 20), row("bitstate", 10))
    assert "(bitstate-sorted: 0.50x, or 0.25x with its stores)" in said and ";" not in said


@pytest.mark.parametrize("fault", [{"mismatches": 1}, {"multipliers": 1}])
def test_a_failed_or_a_lonely_core_gives_no_verdict(fault):
    assert "a core failed" in said_of(row("int8", 1), row("bitstate", 2, **fault))
    assert "beside its rival" in said_of(row("bitstate", 2))


def test_a_released_record_keeps_its_ratios():
    assert "loses with ternary weights" in verdict(RELEASED) and "loses with 8-bit weights" in verdict(RELEASED)
