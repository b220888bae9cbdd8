"""The records of one machine and one build, and the one rule for which of them answers a question."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeVar

from msgspec import UNSET

from ...base.catalogue import ISAS
from .record import AnyRecord

T = TypeVar("T", bound=AnyRecord)
Q = TypeVar("Q", bound=Hashable)


def rank(record: AnyRecord) -> tuple[bool, int, bool, int, int, str]:
    """Nothing is pooled. Of the records that have a figure, the one that ranks highest gives it."""
    return (
        not record.is_aside,
        ISAS.index(record.isa) if record.isa else 0,
        not record.disturbance,
        getattr(record.settings, "n_tokens", 0),  # of text that was scored
        0 if record.is_quick else 1 if record.study is UNSET else 2,
        record.created,
    )


@dataclass(frozen=True)
class Evidence:
    records: dict[str, AnyRecord]  # by file name

    @property
    def cpu(self) -> str:
        return next(iter(self.records.values())).machine.cpu

    @property
    def failures(self) -> list[str]:
        return list(dict.fromkeys(failure for record in self.records.values() for failure in record.failures))

    def name_of(self, record: AnyRecord) -> str:
        return next(name for name, own in self.records.items() if own is record)

    def sound(self, kind: type[T]) -> list[T]:
        """Without a record that failed a check, or has a mixed model, whose figures are no one kernel's."""
        found = (record for record in self.records.values() if isinstance(record, kind))
        return [record for record in found if not (record.failures or record.is_mixed)]

    def best(self, kind: type[T], fits: Callable[[T], object] = lambda _: True) -> T | None:
        return max(filter(fits, self.sound(kind)), key=rank, default=None)

    def best_for_each(self, kind: type[T], question: Callable[[T], Q | None]) -> dict[Q, T]:
        """`question` says which one a record answers, if any."""
        asked = dict.fromkeys(filter(None, map(question, self.sound(kind))))
        return {own: max((r for r in self.sound(kind) if question(r) == own), key=rank) for own in asked}


def by_origin(records: dict[str, AnyRecord]) -> list[Evidence]:
    """By machine and build. Those with the most kinds of record come first, and then the newest."""
    groups: dict[tuple[str, str], dict[str, AnyRecord]] = defaultdict(dict)
    for name, record in records.items():
        groups[record.machine.id, record.build.id][name] = record

    def fullness(group: dict[str, AnyRecord]) -> tuple[int, str]:
        return len({r.kind() for r in group.values()}), max(r.created for r in group.values())

    return [Evidence(group) for group in sorted(groups.values(), key=fullness, reverse=True)]
