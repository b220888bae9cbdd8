"""What a kind of record declares. The report knows no more of any than this."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .evidence import Evidence
from .files import cells
from .record import AnyRecord, Row
from .statistics import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T", bound=AnyRecord)


@dataclass(frozen=True)
class Reading:
    """One figure of a record, for `compare` to set beside the same figure of another."""

    subject: str  # such as a kernel
    name: str
    estimate: Estimate | None  # None if the record lacks it


Cells = dict[str, object]  # a line of a frame, by column


def with_interval(name: str, estimate: Estimate | None) -> Cells:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or (None,) * 3, strict=True))


def timed_samples(samples_ns: Iterable[int], tokens: int) -> Iterator[Cells]:
    return ({"repetition": i, "sample_ns": ns, "sample_ts": tokens * 1e9 / ns} for i, ns in enumerate(samples_ns))


@dataclass(frozen=True)
class Plot:
    draw: Callable[[Evidence], "Figure | None"]  # None if no record has what it needs
    caption: str  # what to see in it, whatever the records say


@dataclass(frozen=True)
class Experiment(Generic[T]):
    record: type[T]
    title: str  # of its section in the report
    table: Callable[[T], list[str]]  # paragraphs of Markdown, for the terminal and the report
    appendix: Callable[[T], list[str]] = lambda _: []  # more of them, for the report alone
    plots: dict[str, Plot] = field(default_factory=dict)  # by file name
    readings: Callable[[T], Iterable[Reading]] = lambda _: ()
    derived: Callable[[T, Any], Cells] = lambda *_: {}  # the figures of a row that are computed, and not stored
    samples: Callable[[T, Any], Iterable[Cells]] | None = None  # a row's repetitions, if they are stored

    def cells(self, record: T, row: Row) -> Cells:
        return cells(row) | self.derived(record, row)
