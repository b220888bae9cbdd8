"""The record of the products on a GPU, and how it is shown."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

from ....base.markup import plain
from ..columns import Column, number, table_of
from ..record import Positive, Reading, Record, Row, require_pairs
from ..statistics import Cells, Number, median_of

BALLOT, DP4A, READ = "ballot", "dp4a", "plain_read"
LARGEST_ERROR = 1e-4


class GpuSettings(Struct):
    gpu: str
    capability: int
    cache_bytes: int


class GpuRow(Row, kw_only=True):
    kernel: str
    rows: int
    cols: int
    span: int
    bytes: int
    slice_groups: int
    samples_ns: Annotated[list[Positive], Meta(min_length=1)]
    integers: int
    mismatches: int
    error: Number

    @property
    def case(self) -> str:
        return f"{self.rows} x {self.cols}, span {self.span}"

    @property
    def is_right(self) -> bool:
        return not self.mismatches and self.error is not None and self.error <= LARGEST_ERROR


class GpuRecord(Record[GpuSettings, GpuRow], tag="gpu"):
    TITLE = "On a GPU"

    def __post_init__(self) -> None:
        require_pairs(*(row.samples_ns for row in self.rows))

    @property
    def occasion(self) -> str:
        return self.settings.gpu

    @property
    def failures(self) -> list[str]:
        return [f"{r.kernel} failed at {r.case}: it differs from its reference" for r in self.rows if not r.is_right]

    def rivals_of(self, row: GpuRow) -> dict[str, GpuRow | None]:
        beside = {own.kernel: own for own in self.rows if own.case == row.case and own is not row}
        return {"speedup_dp4a": beside.get(DP4A), "share_of_bandwidth": beside.get(READ)}

    def table(self) -> list[str]:
        columns: list[Column[GpuRow]] = [
            ("matrix", lambda r: r.case),
            ("kernel", lambda r: r.kernel),
            ("groups a thread", lambda r: r.slice_groups),
            ("us", lambda r: number(median_of(r.samples_ns).value, ".1f", 1e-3)),
            ("GB/s", lambda r: number(r.bytes / median_of(r.samples_ns).value, ".0f")),
            ("share of bandwidth", lambda r: (share := self.ratio(r, "share_of_bandwidth")) and share.text(".0%")),
            ("vs dp4a (95%)", lambda r: self.ratio(r, "speedup_dp4a")),
            ("wrong integers", lambda r: f"{r.mismatches} of {r.integers}"),
        ]
        title = (
            f"One product on {self.settings.gpu}, with random weights that are not in its cache, and Gaussian "
            "activations. The time of ballot includes building its state sets. The bandwidth is that of the plain read."
        )
        return [plain(title), table_of(self.rows, columns), *(f"**{plain(failure)}.**" for failure in self.failures)]

    def readings(self) -> Iterable[Reading]:
        for row in self.rows:
            yield Reading(f"{row.kernel} ({row.case})", "ns", median_of(row.samples_ns))

    def samples(self, row: GpuRow) -> Iterable[Cells]:
        return ({"repetition": i, "sample_ns": ns} for i, ns in enumerate(row.samples_ns))
