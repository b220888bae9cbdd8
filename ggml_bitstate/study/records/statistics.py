"""Figures with their 95% intervals. scipy is imported where it is needed, since that is slow."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import UnsetType

TAIL = 0.025  # of the chance, on each side of an interval
LEAST_FOR_SIGN_TEST = 6
WIDEST_TIE, TOO_NOISY = 1.5, "too noisy to tell"  # the upper end of an interval over its lower
RUN_TOKENS, LEAST_RUNS = 8, 6
E = TypeVar("E", bound="Estimate")


Number = float | None  # null in a file if it does not apply, or was not finite
OptionalNumber = float | UnsetType | None  # the same, and absent from the rows that have no such figure


def given(figure: OptionalNumber) -> float | None:
    return figure if isinstance(figure, int | float) and math.isfinite(figure) else None


class Estimate(NamedTuple):
    """A figure, with its 95% interval if there were enough samples."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls: type[E], value: OptionalNumber, low: OptionalNumber = None, high: OptionalNumber = None) -> E | None:
        known, ends = given(value), (given(low), given(high))
        return None if known is None else cls(known) if None in ends else cls(known, *ends)

    @classmethod
    def exact(cls: type[E], value: float) -> E:
        return cls(value, value, value)

    def is_above(self, other: "Estimate | float") -> bool:
        """All of it is: an interval that touches the other is neither above it nor below."""
        top = other.high if isinstance(other, Estimate) else other
        return self.low is not None and top is not None and self.low > top

    def is_below(self, other: "Estimate | float") -> bool:
        return (other if isinstance(other, Estimate) else Estimate.exact(other)).is_above(self)

    def times(self: E, other: "Estimate | float") -> E:
        """For figures that are not negative. The ends are multiplied, which errs on the wide side."""
        other = other if isinstance(other, Estimate) else Estimate.exact(other)
        if self.low is None or self.high is None or other.low is None or other.high is None:
            return type(self)(self.value * other.value)
        return type(self)(self.value * other.value, self.low * other.low, self.high * other.high)

    def inverse(self: E) -> E:
        return (
            type(self)(1 / self.value, 1 / self.high, 1 / self.low)
            if self.low and self.high
            else type(self)(1 / self.value)
        )

    def text(self, spec: str, unit: str = "") -> str:
        interval = "" if self.low is None or self.low == self.high else f" ({self.low:{spec}}-{self.high:{spec}})"
        return f"{self.value:{spec}}{unit}{interval}"


class Ratio(Estimate):
    """A speed-up."""

    @property
    def is_unclear(self) -> bool:
        """Its interval holds 1, and is too wide to call that a tie."""
        is_narrow = self.low and self.high and self.high <= WIDEST_TIE * self.low
        return not (self.is_above(1) or self.is_below(1) or is_narrow)

    @property
    def is_tie(self) -> bool:
        return not (self.is_above(1) or self.is_below(1) or self.is_unclear)

    def __str__(self) -> str:
        ending = ", a tie)" if self.is_tie else f", {TOO_NOISY})" if self.is_unclear else ")"
        return self.text(".2f", "x").replace(")", ending)

    def against(self, rival: str) -> str:
        """To follow "is" in a sentence."""
        if self.is_unclear:
            return f"{self.value:.2f}x the speed of {rival} ({TOO_NOISY})"
        relation = "as fast as" if self.is_tie else "faster than" if self.is_above(1) else "slower than"
        return f"{relation} {rival} ({self.value:.2f}x)"


Cells = dict[str, object]  # a line of a frame, by column


def with_interval(name: str, estimate: Estimate | None) -> Cells:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or (None,) * 3, strict=True))


def timed_samples(samples_ns: Iterable[int], tokens: int) -> Iterator[Cells]:
    return ({"repetition": i, "sample_ns": ns, "sample_ts": tokens * 1e9 / ns} for i, ns in enumerate(samples_ns))


def _sign_test_rank(n: int) -> int:
    """The most heads in n tosses of a coin for which that many or fewer have a chance under 2.5%, which is 1 in 40."""
    outcomes = itertools.accumulate(math.comb(n, heads) for heads in range(n))
    return next(heads for heads, count in enumerate(outcomes) if 40 * count >= 2**n) - 1


def mean_of(samples: Sequence[float]) -> Estimate:
    """Of independent samples, by Student's t."""
    from scipy.special import stdtrit

    count, mean = len(samples), float(np.mean(samples))
    if count == 1:
        return Estimate(mean)
    half = float(stdtrit(count - 1, 1 - TAIL) * np.std(samples, ddof=1) / math.sqrt(count))
    return Estimate(mean, mean - half, mean + half)


def exponential(logarithm: Estimate) -> Estimate:
    return Estimate(math.exp(logarithm.value), *(None if end is None else math.exp(end) for end in logarithm[1:]))


def median_of(samples: Sequence[float]) -> Estimate:
    """From six samples on, the interval is the sign test's, which assumes nothing of the noise. Fewer cannot reach 95%
    that way, and get Student's t on the logarithms. One sample gets none."""
    ordered = sorted(map(float, samples))
    median = float(np.median(ordered))
    if len(ordered) >= LEAST_FOR_SIGN_TEST:
        outside = _sign_test_rank(len(ordered))
        return Estimate(median, ordered[outside], ordered[-1 - outside])
    if ordered[0] <= 0:
        return Estimate(median)
    return exponential(mean_of([math.log(sample) for sample in ordered]))._replace(value=median)


def tokens_a_second(tokens: int, samples_ns: Sequence[int]) -> Estimate:
    return median_of([tokens * 1e9 / ns for ns in samples_ns])


def paired_speedup(baseline: Sequence[float], times: Sequence[float]) -> Ratio:
    """The median of baseline / time over interleaved repetitions."""
    return Ratio(*median_of((np.asarray(baseline, float) / np.asarray(times, float)).tolist()))


def mean_over_tokens(values: Sequence[float]) -> Estimate:
    """Of a figure that is not negative. Neighbouring tokens are alike, so the samples are runs of them."""
    mean, runs = float(np.mean(values)), len(values) // RUN_TOKENS
    if runs < LEAST_RUNS:
        return Estimate(mean)
    of_runs = mean_of([float(run.mean()) for run in np.array_split(np.asarray(values), runs)])
    half = (of_runs.high or 0) - of_runs.value
    return Estimate(mean, max(0.0, mean - half), mean + half)


def share_of(share: float, trials: int) -> Estimate:
    """With Clopper and Pearson's exact interval."""
    from scipy.special import betaincinv

    hits = round(share * trials)
    low = float(betaincinv(hits, trials - hits + 1, TAIL)) if hits else 0.0
    high = float(betaincinv(hits + 1, trials - hits, 1 - TAIL)) if hits < trials else 1.0
    return Estimate(share, low, high)


def crossover(points: list[tuple[int, float]]) -> int | None:
    """From (rows, speed-up): where the speed-up passes 1 for good, interpolated on log scales; else None."""
    points = sorted(points)
    losses = [i for i, (_, speedup) in enumerate(points) if speedup <= 1]
    if not losses:
        return points[0][0]
    if losses[-1] == len(points) - 1:
        return None
    (few, below), (many, above) = points[losses[-1] : losses[-1] + 2]
    return round(few * math.pow(many / few, math.log(below) / math.log(below / above)))


def clear_crossover(points: list[tuple[int, Ratio]]) -> int | None:
    """The same, if the largest size is a win beyond the noise."""
    if not points or not max(points, key=lambda point: point[0])[1].is_above(1):
        return None
    return crossover([(size, ratio.value) for size, ratio in points])
