"""Paired comparisons."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .records import OptionalNumber, given

_STUDENT_T = {2: 12.706204736, 3: 4.302652730, 4: 3.182446305, 5: 2.776445105}  # its 97.5% point, by number of pairs


class Ratio(NamedTuple):
    """A speed-up, with its 95% interval if there were enough repetitions."""

    value: float
    low: float | None
    high: float | None

    @classmethod
    def of(cls, value: OptionalNumber, low: OptionalNumber, high: OptionalNumber) -> "Ratio | None":
        known = given(value)
        return None if known is None else cls(known, given(low), given(high))

    @property
    def is_tie(self) -> bool:
        return self.low is None or self.high is None or self.low <= 1 <= self.high

    @property
    def outcome(self) -> str:
        return "cannot be told from" if self.is_tie else "beats" if (self.low or 0) > 1 else "loses to"

    def __str__(self) -> str:
        if self.low is None or self.low == self.high:
            return f"{self.value:.2f}x"
        return f"{self.value:.2f}x ({self.low:.2f}-{self.high:.2f}{', a tie' if self.is_tie else ''})"


def _sign_test_rank(n: int) -> int:
    """The most heads in n tosses of a coin for which that many or fewer have a chance under 2.5%, which is 1 in 40."""
    outcomes = itertools.accumulate(math.comb(n, heads) for heads in range(n))
    return next(heads for heads, count in enumerate(outcomes) if 40 * count >= 2**n) - 1


def paired_speedup(baseline: Sequence[float], times: Sequence[float]) -> Ratio:
    """The median of baseline / time over interleaved repetitions, and its 95% interval.

    From six pairs on, the interval is the sign test's, which assumes nothing of the noise. Fewer pairs cannot reach 95%
    that way, and get Student's t on the logarithms. One pair gets none.
    """
    ratios = np.sort(np.asarray(baseline, float) / np.asarray(times, float))
    n, median = len(ratios), float(np.median(ratios))
    if n >= 6:
        outside = _sign_test_rank(n)
        return Ratio(median, float(ratios[outside]), float(ratios[-1 - outside]))
    if n == 1:
        return Ratio(median, None, None)
    logs = np.log(ratios)
    half = _STUDENT_T[n] * logs.std(ddof=1) / np.sqrt(n)
    return Ratio(median, float(np.exp(logs.mean() - half)), float(np.exp(logs.mean() + half)))


def rotated(count: int, repetition: int) -> list[int]:
    """The order of the sides in one repetition; each goes first in turn."""
    return [(i + repetition) % count for i in range(count)]
