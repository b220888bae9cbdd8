"""The row count from which a kernel beats a baseline."""

import math

from .statistics import Ratio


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
