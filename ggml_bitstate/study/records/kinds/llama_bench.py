"""The record of llama-bench's own speeds, and how it is shown."""

from collections.abc import Iterable

from msgspec import Struct

from ....base.isas import Isa
from ....base.kernel_names import INT8, INT8_MAPPED, MAINLINE, STOCK, Kernel
from ....base.markup import plain
from ....base.programs import BENCH
from ..columns import Column, number, side_notes, stock_note, table_of
from ..record import KernelRow, Reading, Record, dense_row
from ..statistics import Cells, Ratio, paired_speedup, timed_samples, tokens_a_second, with_interval
from .tg128 import CONTROL_COLUMNS


class BenchSettings(Struct):
    n_threads: int
    n_gen: int
    rounds: int


class BenchRow(KernelRow, kw_only=True):
    median_ts: float
    samples_ns: list[int]


class LlamaBench(Record[BenchSettings, BenchRow], tag="llama-bench"):
    TITLE = "Speed in llama-bench"

    @property
    def isa(self) -> Isa | None:
        return next((row.isa for row in self.rows if not row.kernel.is_stock), None)

    @property
    def occasion(self) -> str:
        return f"tg{self.settings.n_gen} on {self.model.name}, {self.settings.n_threads} threads, {self.isa}"

    def against(self, row: BenchRow, rival: Kernel) -> Ratio | None:
        other = dense_row(self.rows, rival)
        return paired_speedup(other.samples_ns, row.samples_ns) if other and other is not row else None

    def table(self) -> list[str]:
        own = self.settings
        columns: list[Column[BenchRow]] = [
            ("kernel", lambda r: r.label),
            ("isa", lambda r: r.isa),
            ("median t/s", lambda r: number(r.median_ts, ".1f")),
            ("vs int8-mapped (95%)", lambda r: self.against(r, INT8_MAPPED)),
            ("vs int8", lambda r: self.against(r, INT8)),
            ("vs stock", lambda r: self.against(r, STOCK)),
            ("vs mainline", lambda r: self.against(r, MAINLINE)),
            ("share", lambda r: number(r.kernel_share, ".3g")),
        ]
        command = f"{BENCH} -t {own.n_threads} -p 0 -n {own.n_gen} -r 1"
        title = f"{own.rounds} interleaved rounds of {command} on {self.model.label}."
        return [f"{plain(title)} {stock_note(self)}", table_of(self.rows, columns), *side_notes(self, self.rows)]

    def readings(self) -> Iterable[Reading]:
        for row in self.rows:
            yield Reading(row.label, "t/s", tokens_a_second(self.settings.n_gen, row.samples_ns))
            yield Reading(row.label, "speed over stock", self.against(row, STOCK))

    def derived(self, row: BenchRow) -> Cells:
        found: Cells = {}
        for name, rival in ({"speedup": STOCK, "speedup_mainline": MAINLINE} | CONTROL_COLUMNS).items():
            other = dense_row(self.rows, rival)
            found |= with_interval(name, paired_speedup(other.samples_ns, row.samples_ns) if other else None)
        return found

    def samples(self, row: BenchRow) -> Iterable[Cells]:
        return timed_samples(row.samples_ns, self.settings.n_gen)
