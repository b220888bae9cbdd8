"""What all records and rows have in common.

Each kind of record is a subclass of Record, with the kind as its tag. docs/records.md describes the fields.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType

from ...base.cache_types import F16_CACHE, CacheTypes
from ...base.encoding import DEFAULT, Encoding
from ...base.facts import BuildFacts, ModelFacts
from ...base.heads import Head
from ...base.isas import Isa
from ...base.kernel_names import F32, Kernel
from ...base.machine import MachineFacts
from ...base.setups import Setup
from .statistics import Cells, Estimate, Number, OptionalNumber, Ratio, paired_speedup

FORMAT = 2


Positive = Annotated[float, msgspec.Meta(gt=0)]
Count = Annotated[int, msgspec.Meta(gt=0)]
Times = Annotated[list[Count], msgspec.Meta(min_length=1)]  # in nanoseconds, one for each repetition


class Reading(NamedTuple):
    """One figure of a record, for `compare` to set beside the same figure of another."""

    subject: str  # such as a kernel
    name: str
    estimate: Estimate | None  # None if the record lacks it


class Row(Struct, kw_only=True):
    """One line of an experiment's results."""

    stored_ratios: dict[str, Number] | UnsetType = UNSET  # from format 1, whose samples were rounded or absent

    def stored_ratio(self, name: str) -> Ratio | None:
        return Ratio.of(*((self.stored_ratios or {}).get(name + end) for end in ("", "_low", "_high")))


class KernelRow(Row, kw_only=True):
    """A row about one side of a comparison inside llama.cpp. `isa` and `kernel_share` are what really ran."""

    kernel: Kernel
    head: Head
    isa: Isa | None
    kernel_share: float
    encoding: Encoding | UnsetType = UNSET  # only for a kernel that takes one
    ops: list[str] | UnsetType = UNSET  # those of ours that ran
    attention_share: OptionalNumber = UNSET  # that our ops ran
    rounding: str | UnsetType = UNSET  # the user's own function
    only: str | UnsetType = UNSET  # in a mixed model, the tensors that got the kernel
    rest: Kernel | UnsetType = UNSET  # and the kernel of the others

    @property
    def setup(self) -> Setup:
        encoding, only, rest = self.encoding or DEFAULT, self.only or "", self.rest or F32
        return Setup(self.kernel, self.head, encoding, only, rest=rest, rounding=self.rounding or "")

    @property
    def label(self) -> str:
        return str(self.setup)

    @property
    def fault(self) -> str | None:
        """Why the row is a wrong result, if it is. It is judged from the figures, so that older records show it too."""
        return None


class PeerRow(Row, kw_only=True):
    """A row about someone else's build of llama.cpp. With an `error`, it has no figures."""

    kernel: str  # peer, or peer:NAME
    version: int | None = None  # its build number
    commit: str | None = None
    backends: str | None = None
    cpu_features: list[str] | None = None  # those that it was compiled to use
    isa: Isa | None = None  # the best among them
    flags: list[str] = []
    uses_gpu: bool = False
    file: str | None = None
    file_is: Literal["the same", "a copy", "its own"] = "the same"
    file_bytes: int | None = None
    copy_type: str | None = None
    other_graph: str | None = None  # how what it computes differs from the model, where that is known
    error: str | None = None

    @property
    def label(self) -> str:
        return self.kernel

    @property
    def fault(self) -> str | None:
        return None


K = TypeVar("K", bound=KernelRow)


def row_of(rows: Iterable[K], setup: Setup) -> K | None:
    return next((row for row in rows if row.setup == setup), None)


def dense_row(rows: Iterable[K], kernel: str) -> K | None:
    """That kernel's row with the head and the encoding left as they are."""
    return row_of(rows, Setup(Kernel(kernel)))


class CacheSettings(Struct, kw_only=True):
    """For the settings of a record. One that lacks these had F16."""

    type_k: str | UnsetType = UNSET
    type_v: str | UnsetType = UNSET

    @property
    def cache(self) -> CacheTypes:
        return CacheTypes(self.type_k or F16_CACHE.keys, self.type_v or F16_CACHE.values)

    @property
    def cache_cells(self) -> dict[str, object]:
        return {"type_k": self.cache.keys, "type_v": self.cache.values}


class StudyMark(Struct, frozen=True):
    """The step of a study that a record answers, by which the study resumes."""

    step: str
    quick: bool
    threads: int
    isa: Isa | None

    @property
    def topic(self) -> str:
        """The step's name without its list of sides."""
        return self.step.partition(":")[0]


S = TypeVar("S", bound=Struct)
R = TypeVar("R", bound=Row)


class Record(Struct, Generic[S, R], kw_only=True, tag_field="kind"):
    TITLE: ClassVar[str]  # of its section in the report
    IS_TIMED: ClassVar[bool] = False  # inside llama.cpp
    THREADS: ClassVar[int | None] = None  # if no setting says

    format: int = FORMAT
    created: str
    machine: MachineFacts
    build: BuildFacts
    model: ModelFacts
    settings: S
    rows: Annotated[list[R], msgspec.Meta(min_length=1)]
    study: StudyMark | UnsetType = UNSET
    rounding_sources: dict[str, str] | UnsetType = UNSET  # by the function's name
    kernel_files: dict[str, str] | UnsetType = UNSET  # each SHA-256, by the kernel's name

    @classmethod
    def kind(cls) -> str:
        return str(cls.__struct_config__.tag)

    @property
    def peer_rows(self) -> Sequence[PeerRow]:
        return []

    @property
    def is_mixed(self) -> bool:
        return any(isinstance(row, KernelRow) and row.only for row in self.rows)

    @property
    def is_quick(self) -> bool:
        return getattr(self.settings, "quick", self.study is not UNSET and self.study.quick)

    @property
    def is_aside(self) -> bool:
        """Whether it is of another model or condition than the report's main questions are about."""
        return False

    @property
    def isa(self) -> Isa | None:
        """The instruction set that its times depend on: that of our kernels, since --isa leaves stock alone."""
        sides = [row for row in self.rows if isinstance(row, KernelRow) and self.IS_TIMED]
        ours = [row.isa for row in sides if not row.kernel.is_stock] or [row.isa for row in sides]
        return ours[0] if ours else getattr(self.settings, "isa", None)

    @property
    def threads(self) -> int | None:
        """None if no figure depends on them, and they were not recorded."""
        return getattr(self.settings, "n_threads", self.THREADS)

    @property
    def occasion(self) -> str:
        """What was asked for, in words. Records of one kind and occasion have figures that can be compared."""
        return self.model.name

    @property
    def disturbance(self) -> str | None:
        """The sign that something else held the machine while it was timed, if there is one."""
        return None

    @property
    def failures(self) -> list[str]:
        """One sentence for each kind of fault."""
        faults = {row.label: row.fault for row in (*self.rows, *self.peer_rows) if isinstance(row, KernelRow | PeerRow)}
        return [
            f"{', '.join(side for side, own in faults.items() if own == fault)} failed on {self.model.name}: {fault}"
            for fault in dict.fromkeys(filter(None, faults.values()))
        ]

    def rivals_of(self, row: Any) -> dict[str, Any]:
        """The rows whose samples are paired with that one's, or None, by the name of its speed over each."""
        return {}

    def ratio(self, row: Any, name: str) -> Ratio | None:
        """None if the record lacks that rival, or the row is the rival itself."""
        rival = self.rivals_of(row).get(name)
        return None if rival is row else row.stored_ratio(name) or speed_over(row, rival)

    def table(self) -> list[str]:
        """Paragraphs of Markdown, for the terminal and the report."""
        raise NotImplementedError

    def appendix(self) -> list[str]:
        """More of them, for the report alone."""
        return []

    def readings(self) -> Iterable[Reading]:
        raise NotImplementedError

    def derived(self, row: Any) -> Cells:
        """The figures of a row that are computed, and not stored."""
        return {}

    def samples(self, row: Any) -> Iterable[Cells]:
        """A row's repetitions, in the kinds that store them."""
        return [{}]


def speed_over(row: Any, rival: Any) -> Ratio | None:
    return paired_speedup(rival.samples_ns, row.samples_ns) if rival and row.samples_ns else None


def require_pairs(*samples: Sequence[object]) -> None:
    """For a record's own check. Sides that were interleaved have as many samples each."""
    if len(set(map(len, samples))) > 1:
        raise ValueError("a sample is missing")


AnyRecord = Record[Any, Any]


NOT_FINITE = "its logits are not finite"
