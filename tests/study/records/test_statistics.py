"""Intervals against published values, and what an estimate may claim."""

import numpy as np
import pytest
from scipy import stats

from ggml_bitstate.study.measure.interleaving import interleaved
from ggml_bitstate.study.records.statistics import (
    Estimate,
    Ratio,
    mean_of,
    mean_over_tokens,
    median_of,
    paired_speedup,
    share_of,
    tokens_a_second,
)


def test_the_intervals_of_shares_and_means_are_right():
    assert share_of(0.9, 100)[1:] == pytest.approx((0.8238, 0.9510), abs=1e-4)  # Clopper and Pearson's published table
    rng = np.random.default_rng(0)
    means = [mean_over_tokens(np.repeat(rng.exponential(1, 128), 4).tolist()) for _ in range(300)]
    assert 0.9 < np.mean([mean.low <= 1 <= mean.high for mean in means]) < 0.99


@pytest.mark.parametrize(("hits", "trials"), [(0, 9), (1, 9), (8, 9), (9, 9), (29, 100), (300, 300)])
def test_a_share_is_exact_at_its_ends(hits, trials):
    assert share_of(hits / trials, trials)[1:] == pytest.approx(stats.binomtest(hits, trials).proportion_ci())


def test_a_mean_has_students_interval_from_two_samples():
    assert mean_of([7]) == (7, None, None)
    assert mean_of([1, 3]) == pytest.approx((2, 2 - 12.706, 2 + 12.706), abs=1e-3)
    assert mean_of([1, 2, 3, 4, 5]) == pytest.approx((3, 1.0368, 4.9632), abs=1e-4)


@pytest.mark.parametrize("count", range(6, 70))
def test_a_median_has_the_sign_tests_interval_from_six_samples(count):
    outside = max(heads for heads in range(count) if stats.binom.cdf(heads, count, 0.5) < 0.025)
    assert median_of(range(count, 0, -1)) == ((count + 1) / 2, 1 + outside, count - outside)


def test_a_median_of_fewer_samples_takes_logarithms_if_it_can():
    logarithms = np.array([-2, -1, 0, 1, 7])
    ends = stats.t.interval(0.95, 4, logarithms.mean(), stats.sem(logarithms))
    assert median_of(np.exp(logarithms)) == pytest.approx((1, *np.exp(ends)))
    assert median_of([0, 1, 2]) == median_of([-1, 1, 2]) == median_of([1]) == (1, None, None)


def test_tokens_get_an_interval_from_six_runs_of_eight():
    tokens = np.repeat([1.0, 2, 3, 4, 5, 6], 8)
    assert mean_over_tokens(tokens[:-1]).low is None
    assert mean_over_tokens(tokens) == pytest.approx(mean_of([1, 2, 3, 4, 5, 6]))
    assert mean_over_tokens([0] * 47 + [9]).low == 0 and mean_over_tokens([0] * 48) == (0, 0, 0)


def test_speeds_are_paired():
    assert paired_speedup([2, 20, 200] * 2, [1, 10, 100] * 2) == (2, 2, 2)
    assert tokens_a_second(8, [2 * 10**9]).value == 4
    calls = []
    results = interleaved("abc", range(4), lambda side, turn: calls.append(side) or f"{side}{turn}")
    assert "".join(calls) == "abcbcacababc" and results[1] == ["b0", "b1", "b2", "b3"]


def test_an_estimate_without_an_interval_is_never_exact():
    bare, known = Estimate(5), Estimate(2, 1, 4)
    assert not any([bare.is_above(known), bare.is_below(9), known.is_below(bare), known.is_above(Estimate(0))])
    assert bare.times(known) == known.times(bare) == bare.times(2) == (10, None, None)
    assert bare.inverse() == Estimate(5, 0, 9).inverse() == (0.2, None, None)
    assert (
        known.times(Estimate(5, 1)) == known.times(Estimate(5, None, 9)) == Estimate(2, 1).times(5) == (10, None, None)
    )
    assert Estimate.of(float("nan"), 1, 2) is None and Estimate.of(1, float("inf"), 2) == (1, None, None)


def test_arithmetic_keeps_the_ends_in_order():
    assert Estimate(2, 1, 4).inverse() == (0.5, 0.25, 1) and Estimate(3, 2, 4).times(Estimate(6, 5, 7)) == (18, 10, 28)


@pytest.mark.parametrize(
    ("ratio", "outcome", "text"),
    [
        (Ratio(1.2, 1.1, 1.3), (True, False), "1.20x (1.10-1.30)"),
        (Ratio(0.8, 0.7, 0.9), (False, True), "0.80x (0.70-0.90)"),
        (Ratio(1.2, 1, 1.3), (False, False), "1.20x (1.00-1.30, a tie)"),
        (Ratio(0.8, 0.7, 1), (False, False), "0.80x (0.70-1.00, a tie)"),
        (Ratio(9), (False, False), "9.00x"),
        (Ratio.exact(2), (True, False), "2.00x"),
    ],
)
def test_a_ratio_wins_only_if_all_of_it_does(ratio, outcome, text):
    assert ((ratio.is_above(1), ratio.is_below(1)), str(ratio)) == (outcome, text)
