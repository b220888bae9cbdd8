"""Paired comparisons."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

_STUDENT_T = {2: 12.706204736, 3: 4.302652730, 4: 3.182446305, 5: 2.776445105}  # its 97.5% point, by number of pairs


def _sign_test_rank(n: int) -> int:
    """The most heads in n tosses of a coin for which that many or fewer have a chance under 2.5%, which is 1 in 40."""
    outcomes = itertools.accumulate(math.comb(n, heads) for heads in range(n))
    return next(heads for heads, count in enumerate(outcomes) if 40 * count >= 2**n) - 1


def paired_speedup(baseline: Sequence[float], times: Sequence[float]) -> tuple[float, float | None, float | None]:
    """The median of baseline / time over interleaved repetitions, and its 95% interval.

    From six pairs on, the interval is the sign test's, which assumes nothing of the noise. Fewer pairs cannot reach 95%
    that way, and get Student's t on the logarithms. One pair gets none.
    """
    ratios = np.sort(np.asarray(baseline, float) / np.asarray(times, float))
    n, median = len(ratios), float(np.median(ratios))
    if n >= 6:
        outside = _sign_test_rank(n)
        return median, float(ratios[outside]), float(ratios[-1 - outside])
    if n == 1:
        return median, None, None
    logs = np.log(ratios)
    half = _STUDENT_T[n] * logs.std(ddof=1) / np.sqrt(n)
    return median, float(np.exp(logs.mean() - half)), float(np.exp(logs.mean() + half))


def rotated(count: int, repetition: int) -> list[int]:
    """The order of the sides in one repetition; each goes first in turn."""
    return [(i + repetition) % count for i in range(count)]
