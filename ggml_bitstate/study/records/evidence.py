"""The records of one machine and one build, and which of them speaks for each question.

Nothing is pooled: every figure comes from one record. Where several could answer, the best instruction set wins, then
a record that nothing disturbed. After that a full study's wins over a single command's, which wins over a quick one's;
then the newest. A record with a failed check answers nothing, and nor does one with a mixed model, whose figures are no
one kernel's.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from msgspec import UNSET

from ...base.catalogue import ISAS
from .record import AnyRecord

T = TypeVar("T", bound=AnyRecord)


def standing(record: AnyRecord) -> tuple[int, bool, int, str]:
    isa = ISAS.index(record.isa) if record.isa else 0
    return isa, not record.disturbance, (0 if record.is_quick else 1 if record.study is UNSET else 2), record.created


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
        found = (record for record in self.records.values() if isinstance(record, kind))
        return [record for record in found if not (record.failures or record.is_mixed)]

    def best(self, kind: type[T], fits: Callable[[T], object] = lambda _: True) -> T | None:
        return max(filter(fits, self.sound(kind)), key=standing, default=None)


def by_origin(records: dict[str, AnyRecord]) -> list[Evidence]:
    """By machine and build. Those with the most kinds of record come first, and then the newest."""
    groups: dict[tuple[str, str], dict[str, AnyRecord]] = defaultdict(dict)
    for name, record in records.items():
        groups[record.machine.id, record.build.id][name] = record

    def rank(group: dict[str, AnyRecord]) -> tuple[int, str]:
        return len({r.kind() for r in group.values()}), max(r.created for r in group.values())

    return [Evidence(group) for group in sorted(groups.values(), key=rank, reverse=True)]
