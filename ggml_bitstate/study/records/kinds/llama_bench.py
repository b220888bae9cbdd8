"""The record of llama-bench's own speeds, and how it is shown."""

from collections.abc import Iterable

from msgspec import Struct

from ....base.kernel_names import INT8, INT8_MAPPED, MAINLINE, STOCK
from ....base.markup import plain
from ....base.programs import BENCH
from ..columns import Column, number, side_notes, stock_note, table_of
from ..record import KernelRow, Reading, Record, Times, dense_row, require_pairs
from ..statistics import Cells, timed_samples, tokens_a_second


class BenchSettings(Struct):
    n_threads: int
    n_gen: int
    rounds: int


class BenchRow(KernelRow, kw_only=True):
    median_ts: float
    samples_ns: Times


class LlamaBench(Record[BenchSettings, BenchRow], tag="llama-bench"):
    TITLE = "Speed in llama-bench"
    IS_TIMED = True

    def __post_init__(self) -> None:
        require_pairs(*(row.samples_ns for row in self.rows))

    @property
    def occasion(self) -> str:
        return f"tg{self.settings.n_gen} on {self.model.name}, {self.settings.n_threads} threads, {self.isa}"

    def rivals_of(self, row: BenchRow) -> dict[str, BenchRow | None]:
        rivals = {
            "speedup": STOCK,
            "speedup_mainline": MAINLINE,
            "speedup_int8": INT8,
            "speedup_int8_mapped": INT8_MAPPED,
        }
        return {name: dense_row(self.rows, kernel) for name, kernel in rivals.items()}

    def table(self) -> list[str]:
        own = self.settings
        columns: list[Column[BenchRow]] = [
            ("kernel", lambda r: r.label),
            ("isa", lambda r: r.isa),
            ("median t/s", lambda r: number(r.median_ts, ".1f")),
            ("vs int8-mapped (95%)", lambda r: self.ratio(r, "speedup_int8_mapped")),
            ("vs int8", lambda r: self.ratio(r, "speedup_int8")),
            ("vs stock", lambda r: self.ratio(r, "speedup")),
            ("vs mainline", lambda r: self.ratio(r, "speedup_mainline")),
            ("share", lambda r: number(r.kernel_share, ".3g")),
        ]
        command = f"{BENCH} -t {own.n_threads} -p 0 -n {own.n_gen} -r 1"
        title = f"{own.rounds} interleaved rounds of {command} on {self.model.label}."
        return [f"{plain(title)} {stock_note(self)}", table_of(self.rows, columns), *side_notes(self, self.rows)]

    def readings(self) -> Iterable[Reading]:
        for row in self.rows:
            yield Reading(row.label, "t/s", tokens_a_second(self.settings.n_gen, row.samples_ns))
            yield Reading(row.label, "speed over stock", self.ratio(row, "speedup"))

    def samples(self, row: BenchRow) -> Iterable[Cells]:
        return timed_samples(row.samples_ns, self.settings.n_gen)
