"""The row count from which a kernel beats a baseline."""

import math

from .records import Row

_BASELINES = {"mainline": "speedup_mainline", "stock": "speedup", "int8": "speedup_int8"}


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


def crossovers(rows: list[Row], regime: str) -> list[Row]:
    reuse = [row for row in rows if (row["sweep"], row["regime"]) == ("reuse", regime)]
    found = []
    for kernel in dict.fromkeys(row["kernel"] for row in reuse if row["kernel"] not in ("stock", "mainline")):
        entry = {"kernel": kernel}
        for baseline, field in _BASELINES.items():
            points = [(row["rows"], row[field]) for row in reuse if row["kernel"] == kernel and field in row]
            if points and baseline != kernel:
                entry[f"over {baseline}"] = crossover(points) or "absent"
        found.append(entry)
    return sorted(found, key=len, reverse=True)
