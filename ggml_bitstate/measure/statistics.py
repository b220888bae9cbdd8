"""Paired comparisons."""

from collections.abc import Sequence

import numpy as np


def paired_speedup(baseline: Sequence[float], times: Sequence[float]) -> tuple[float, float | None, float | None]:
    """The median of baseline / time over interleaved repetitions, and its 95% interval.

    From six pairs on, the interval is the sign test's, which assumes nothing of the noise. Fewer pairs cannot reach 95%
    that way, and get Student's t on the logarithms. One pair gets none.
    """
    from scipy import stats  # slow to import

    ratios = np.sort(np.asarray(baseline, float) / np.asarray(times, float))
    n, median = len(ratios), float(np.median(ratios))
    if n >= 6:
        outside = int(stats.binom.ppf(0.025, n, 0.5)) - 1
        return median, float(ratios[outside]), float(ratios[-1 - outside])
    if n == 1:
        return median, None, None
    logs = np.log(ratios)
    half = stats.t.ppf(0.975, n - 1) * logs.std(ddof=1) / np.sqrt(n)
    return median, float(np.exp(logs.mean() - half)), float(np.exp(logs.mean() + half))


def rotated(count: int, repetition: int) -> list[int]:
    """The order of the sides in one repetition; each goes first in turn."""
    return [(i + repetition) % count for i in range(count)]
