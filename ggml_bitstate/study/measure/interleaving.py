"""The one loop in which sides are timed against each other."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")


def rotated(sides: Sequence[S], turn: int) -> list[S]:
    return [*sides[turn % len(sides) :], *sides[: turn % len(sides)]]


def interleaved(
    sides: Sequence[S],
    rounds: Iterable[int],
    measure: Callable[[S, int], T],
    before_round: Callable[[list[S], int], object] = lambda *_: None,
) -> list[list[T]]:
    """Each side's results, by round. A round measures every side once, so that a machine's drift reaches all alike, and
    each side goes first in turn. `before_round` is given the sides in the order of that round."""
    results: list[list[T]] = [[] for _ in sides]
    for turn in rounds:
        before_round(rotated(sides, turn), turn)
        for side, own in rotated(list(zip(sides, results, strict=True)), turn):
            own.append(measure(side, turn))
    return results
