"""Two records, or two folders of them, side by side. A difference counts only if the two 95% intervals do not meet."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import UNSET

from ...base.errors import BitStateError
from ...base.markup import listed
from ...base.messages import log
from ..records.evidence import by_origin, rank
from ..records.files import records_at
from ..records.record import AnyRecord
from ..records.statistics import Estimate

_NOT_OF_THE_OCCASION = {"repetitions", "rounds", "estimated_hertz", "attempts", "reloaded", "timed_by", "quick"}
_MOST_NAMED = 4
HIGHER, LOWER = "higher in B", "lower in B"


@dataclass
class Occasion:
    """The records of one kind that were asked for alike. Where several have a figure, the best one speaks."""

    kind: str
    name: str
    steps: set[str] = field(default_factory=set)  # of a study
    figures: dict[tuple[str, str], Estimate] = field(default_factory=dict)  # by subject and name


@dataclass(frozen=True)
class Difference:
    kind: str
    occasion: str
    subject: str
    figure: str
    a: Estimate | None
    b: Estimate | None

    @property
    def ratio(self) -> float | None:
        return self.b.value / self.a.value if self.a and self.b and self.a.value else None

    @property
    def verdict(self) -> str:
        if not self.a or not self.b:
            return f"only in {'A' if self.a else 'B'}"
        if self.b.is_above(self.a) or self.b.is_below(self.a):
            return HIGHER if self.b.value > self.a.value else LOWER
        if self.a.value == self.b.value:
            return "same"
        return "no interval" if self.a.low is None or self.b.low is None else "not significant"

    @property
    def is_significant(self) -> bool:
        return self.verdict in (HIGHER, LOWER)


def read_side(path: Path) -> list[AnyRecord]:
    """Those of a folder must be of one machine and build, or its figures would be a mixture."""
    found = records_at(path)
    for name, record in found.items():
        if record.failures:
            log.warning(f"{name} is left out, because {record.failures[0]}")
        elif record.disturbance:
            log.warning(f"{name} was disturbed ({record.disturbance}), so its times say little")
    if not (origins := by_origin({name: record for name, record in found.items() if not record.failures})):
        raise BitStateError(f"{path} holds no usable record: make some with `bitstate study`.")
    chosen = list(origins[0].records.values())
    if len(origins) > 1:
        log.warning(
            f"{path} mixes machines or builds, so only the {len(chosen)} records that lead its report are compared"
        )
    return chosen


def _occasions(side: list[AnyRecord]) -> list[Occasion]:
    found: dict[tuple[str, str], Occasion] = {}
    for record in sorted(side, key=rank):
        own = found.setdefault((record.kind(), record.occasion), Occasion(record.kind(), record.occasion))
        own.steps |= set() if record.study is UNSET else {record.study.topic}
        own.figures |= {(r.subject, r.name): r.estimate for r in record.readings() if r.estimate}
    return list(found.values())


def _paired(first: list[Occasion], second: list[Occasion]) -> Iterator[tuple[Occasion, Occasion]]:
    """Those that were asked for alike; then those of one step of a study; then a kind of which each side has one."""

    def is_alone(own: Occasion, side: list[Occasion]) -> bool:
        return sum(other.kind == own.kind for other in side) == 1

    matches: list[Callable[[Occasion, Occasion], object]] = [
        lambda a, b: a.name == b.name,
        lambda a, b: a.steps & b.steps,
        lambda a, b: is_alone(a, first) and is_alone(b, second),
    ]
    left, right = list(first), list(second)
    for match in matches:
        for a in list(left):
            if b := next((b for b in right if a.kind == b.kind and match(a, b)), None):
                left.remove(a)
                right.remove(b)
                yield a, b
    yield from ((a, Occasion(a.kind, a.name)) for a in left)
    yield from ((Occasion(b.kind, b.name), b) for b in right)


def _traits(records: list[AnyRecord]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = defaultdict(set)
    for record in records:
        own = {"model": record.model.name, "isa": record.isa} | msgspec.structs.asdict(record.settings)
        for name in own.keys() - _NOT_OF_THE_OCCASION:
            found[name] |= set() if own[name] is UNSET else {str(own[name])}
        for reading in record.readings():
            side, _, case = reading.subject.removesuffix(")").partition(" (")
            found["sides"].add(side)
            found["cases"] |= {case} - {""}
    return found


def _why_apart(first: list[AnyRecord], second: list[AnyRecord]) -> str:
    def shown(values: set[str]) -> str:
        return "; ".join(sorted(values)[:_MOST_NAMED]) + "; and more" * (len(values) > _MOST_NAMED) or "none"

    in_a, in_b = ({record.kind() for record in side} for side in (first, second))
    if not in_a & in_b:
        return f"A holds {shown(in_a)}, and B {shown(in_b)}: give records of one kind"
    a, b = (_traits([record for record in side if record.kind() in in_a & in_b]) for side in (first, second))
    names = sorted(name for name in a | b if a[name] != b[name])
    names = [name for name in names if not a[name] & b[name]] or names
    parts = [f"{name} (A: {shown(a[name])}. B: {shown(b[name])})" for name in names] or ["how their settings combine"]
    return f"they differ in {listed(parts)}: measure one again with the other's flags, or name two files"


def differences(first: list[AnyRecord], second: list[AnyRecord]) -> list[Difference]:
    found = [
        Difference(
            a.kind,
            a.name if a.name == b.name else f"A: {a.name}; B: {b.name}",
            *key,
            a.figures.get(key),
            b.figures.get(key),
        )
        for a, b in _paired(_occasions(first), _occasions(second))
        for key in a.figures | b.figures
    ]
    if not any(own.a and own.b for own in found):
        raise BitStateError(f"the two have no figure in common, because {_why_apart(first, second)}.")
    return found
