"""Every verdict, from records on each side of its threshold and on the line."""

import re

import pytest
from made_up import (
    NOISE,
    RELEASED,
    changed,
    disturbed,
    evidence,
    micro,
    micro_row,
    parity,
    precision,
    steady,
)
from msgspec import UNSET

from ggml_bitstate.base.encoding import BRIEF, BRIEF_GENERIC
from ggml_bitstate.study.records.statistics import Estimate
from ggml_bitstate.study.report import summary, verdict
from ggml_bitstate.study.report.answer import alarms
from ggml_bitstate.study.report.verdict import Verdict

SURVIVES, FALSIFIED, INCONCLUSIVE = Verdict


def sides(threshold, falsified_above=True):
    """A figure on each side, and three whose intervals hold the threshold wherever their medians lie."""
    below, above = (SURVIVES, FALSIFIED) if falsified_above else (FALSIFIED, SURVIVES)
    factors = {0.9: below, 0.99: INCONCLUSIVE, 1: INCONCLUSIVE, 1.01: INCONCLUSIVE, 1.1: above}
    return pytest.mark.parametrize(("figure", "expected"), [(f * threshold, v) for f, v in factors.items()])


def found(criterion, *records):
    return verdict.findings(evidence(*records))[criterion - 1]


def verdicts(criterion, *records, kernel=None):
    return [own.verdict for own in found(criterion, *records) if kernel in (None, own.kernel)]


@sides(0.25)
@pytest.mark.parametrize("kernel", ["bitstate", "histogram"])
def test_1_amortising(kernel, figure, expected):
    shares = [(share / 2, share / 2, 1 - share, 0, 0) for share in figure * NOISE]
    assert verdicts(1, micro(micro_row(kernel, sweep="reuse", regime="stream", shares=shares))) == [expected]


@sides(1000)
def test_2_states(figure, expected):
    assert verdicts(2, micro(steady("stock"), micro_row("histogram", figure))) == [expected]


@sides(2000)
@pytest.mark.parametrize(("kernel", "rival"), [("bitstate", "int8"), *((k, "stock") for k in verdict.STATE_KERNELS)])
def test_3_mask_work_counts_only_routing_and_reduction(kernel, rival, figure, expected):
    row = micro_row(kernel, figure, shares=(0.1, 0.1, 0.25, 0.25, 0.3))
    assert verdicts(3, micro(steady(rival), row), kernel=kernel) == [expected]


@sides(19)
@pytest.mark.parametrize("ns", [1, 1e9])
def test_4_is_judged_on_depth_whatever_the_time(ns, figure, expected):
    lns = micro_row("lns", ns, depth=figure, depth_low=0.97 * figure, depth_high=1.03 * figure)
    assert verdicts(4, micro(lns, steady("int8", depth=19, depth_low=19, depth_high=19))) == [expected]


@sides(0.8, falsified_above=False)
def test_5_cancelling_sums_need_more_bits_and_are_judged_at_those(figure, expected):
    errors = precision({0: 0.1, 4: 0.005, 10: 1e-4}, {0: 1, 4: 0.117, 10: 0.002})
    times = micro(
        *(steady(f"lns:{b}", sweep="precision") for b in (0, 4)), micro_row("lns:10", 1000 / figure, "precision")
    )
    assert verdicts(5, errors, times) == [expected, SURVIVES]
    assert "need 10 fractional bits" in found(5, errors, times)[0].figure


@sides(0.01)
def test_5_when_the_finest_precision_may_not_be_enough(figure, expected):
    times = micro(*(steady(f"lns:{bits}", sweep="precision") for bits in (0, 12)))
    assert verdicts(5, precision({0: 1, 12: 1e-5}, {0: 1, 12: figure}), times) == [expected, SURVIVES]


@sides(0.025)
def test_6_kld(figure, expected):
    assert verdicts(6, parity(512, kld=figure)) == [expected, SURVIVES]


@pytest.mark.parametrize(
    ("tokens", "same_top", "expected"),
    [(2048, 0.92, SURVIVES), (2048, 0.88, FALSIFIED), (2048, 0.9, INCONCLUSIVE), (512, 0.922, INCONCLUSIVE)],
)
def test_6_same_top(tokens, same_top, expected):
    assert verdicts(6, parity(tokens, same_top=same_top)) == [SURVIVES, expected]


@pytest.mark.parametrize("agreeing", range(25, 33))
def test_6_is_not_decided_by_32_tokens(agreeing):
    assert verdicts(6, parity(32, kld=0.03, same_top=agreeing / 32)) == [INCONCLUSIVE] * 2


@sides(1000)
@pytest.mark.parametrize("rival", ["int8-mapped", "int8", "stock"])
def test_7_conversion(rival, figure, expected):
    own = micro_row("bitstate", figure, regime="stream", shares=(0.1, 0.1, 0.3, 0.1, 0.4))
    (finding,) = found(7, micro(own, steady(rival, regime="stream")))
    assert finding.verdict is expected and finding.limit.startswith("materialising (40%")


@pytest.mark.parametrize(("cache_ns", "expected"), [(1050, FALSIFIED), (1300, INCONCLUSIVE)])
def test_no_verdict_rests_on_a_run_in_which_cache_was_slower_than_memory(cache_ns, expected):
    rows = [steady(kernel, ns=times * ns, regime=regime) for kernel, times in (("stock", 1), ("histogram", 30))
            for regime, ns in (("cache", cache_ns), ("stream", 1000))]  # fmt: skip
    assert verdicts(2, micro(*rows)) == verdicts(3, micro(*rows), kernel="histogram") == [expected]
    assert ("was disturbed" in "".join(alarms(evidence(micro(*rows))))) == (expected is INCONCLUSIVE)


def test_the_first_releases_run_is_seen_to_be_disturbed():
    assert "as long from cache as from memory" in RELEASED["microbench.json"].disturbance


def test_a_figure_without_an_interval_or_exactly_on_the_threshold_decides_nothing():
    for figure in (Estimate(0.1), Estimate(9), Estimate.exact(1), Estimate(0.5, 0.2, 1), Estimate(2, 1, 3)):
        assert verdict.at_most(figure, 1) is verdict.at_least(figure, 1) is INCONCLUSIVE


def line(criterion, *records):
    return verdict.criteria_lines(evidence(*records)).splitlines()[criterion - 1]


def test_6_judges_each_encoding_and_the_briefs_own_decides():
    ours, briefs = parity(2048), parity(1024, kld=0.05, encoding=BRIEF)
    generic = parity(1024, kld=0.025, kernel="direct8", encoding=BRIEF_GENERIC)
    assert re.fullmatch(
        r"6\. .*\*\*Falsified\*\* with the brief's own encoding\. Over 1024 tokens .* 0\.0500 .*\. "
        r"It survives with our gain for each group\. It is inconclusive with the brief's generic product\.",
        line(6, ours, briefs, generic),
    )
    assert [own.encoding for own in found(6, ours, briefs, generic)][::2] == ["brief", "brief,generic", ""]
    assert "**Survives** with our gain for each group" in line(6, ours)


def test_6_judges_the_users_own_rounding_and_the_report_names_it():
    record = parity(1024, kernel="f32")
    record = changed(record, rows=[changed(record.rows[0], rounding="mine")], study=UNSET)
    assert "**Survives** with your rounding mine." in line(6, record)
    assert any(part.startswith("- mine: over 1024 tokens") for part in summary.opening(evidence(record)))


@pytest.mark.parametrize(
    ("kld", "same_top", "word"), [(0.01, 0.5, "Falsified"), (0.01, 0.9, "Inconclusive"), (0.05, 0.9, "Falsified")]
)
def test_a_case_must_pass_all_of_its_tests(kld, same_top, word):
    assert f"**{word}**" in line(6, parity(1024, kld, same_top))


@pytest.mark.parametrize(("criterion", "regime"), [(3, "cache"), (7, "stream")])
def test_the_tuned_control_decides_and_a_win_over_stock_is_an_aside(criterion, regime):
    rows = [steady(name, ns=ns, regime=regime) for name, ns in {"stock": 4000, "bitstate": 2000, "int8": 1000}.items()]
    assert re.search(r"\*\*Falsified\*\* against int8\. .* It survives against stock\.$", line(criterion, micro(*rows)))


def test_there_are_always_seven_lines_and_the_table_blames_only_what_is_falsified():
    e = evidence(parity(1024, kld=0.05))
    lines, table = verdict.criteria_lines(e).splitlines(), verdict.criteria_table(e).splitlines()[2:]
    assert [(own[0], own.endswith("not measured.")) for own in lines] == [(str(n), n != 6) for n in range(1, 8)]
    assert [row[2] for row in table] == list("123456 7")
    assert [row.split("|")[-2].strip() for row in table[4:7]] == [
        "not measured",
        "falsified by LNS8's rounding",
        "survives",
    ]


def test_every_timed_verdict_is_dropped_in_a_disturbed_run_and_no_other():
    depth = {"depth": 9, "depth_low": 9, "depth_high": 9}
    quiet = micro(
        steady("bitstate", sweep="reuse", regime="stream"),
        *(steady(name, ns=ns, regime=regime) for name, ns in {"bitstate": 9, "stock": 99, "histogram": 9}.items()
          for regime in ("cache", "stream")),
        *(steady(f"lns:{bits}", sweep="precision") for bits in (0, 4)),
    )  # fmt: skip
    errors = precision({4: 1e-4}, {4: 1e-4})
    for criterion in (1, 2, 3, 5, 7):
        assert set(verdicts(criterion, quiet, errors)) == {SURVIVES}
        assert set(verdicts(criterion, disturbed(quiet), errors)) == {INCONCLUSIVE}
    deep = disturbed(micro(steady("lns", **depth), steady("int8", ns=2000, depth=19)))
    assert deep.disturbance and verdicts(4, deep) == [SURVIVES]


@pytest.mark.parametrize(("rival_ns", "blamed"), [(610, "materialising (30%"), (600, "routing or popcount (60%")])
def test_7_blames_conversion_only_where_there_was_a_saving_to_cancel(rival_ns, blamed):
    own = steady("bitstate", regime="stream", shares=(0.05, 0.05, 0.6, 0, 0.3))
    (finding,) = found(7, micro(own, steady("int8", ns=rival_ns, regime="stream")))
    assert finding.limit.startswith(blamed) and "they are 40%" in finding.figure


def test_1_is_judged_at_2048_rows_alone():
    assert not found(1, micro(*(steady("bitstate", sweep="reuse", regime="stream", rows=n) for n in (2047, 2049))))


def test_a_kernel_that_survives_but_is_far_too_slow_says_so_in_the_same_sentence():
    def opening(ns):
        lns = steady("lns", ns=ns, depth=6, depth_low=6, depth_high=6)
        return line(4, micro(lns, steady("int8", ns=1, depth=20, depth_low=20, depth_high=20))).partition("? ")[2]

    assert opening(100).startswith("**Survives** by depth, though lns runs at 0.01x of int8's speed. ")
    assert opening(2).startswith("**Survives** by depth. ")


def test_5_without_times_judges_only_what_no_precision_can_mend():
    assert verdicts(5, precision({0: 1, 12: 1e-4}, {0: 1, 12: 0.5})) == [FALSIFIED]
