"""The record of llama-bench's own speeds, and how it is shown."""

from collections.abc import Iterator

from msgspec import Struct

from ....base.isas import Isa
from ....base.kernel_names import INT8, INT8_MAPPED, MAINLINE, STOCK, Kernel
from ....base.markup import plain
from ....base.programs import BENCH
from ..columns import Column, number, side_notes, stock_note, table_of
from ..experiment import Cells, Experiment, Reading, timed_samples, with_interval
from ..record import KernelRow, Record, dense_row
from ..statistics import Ratio, paired_speedup, tokens_a_second
from .tg128 import CONTROL_COLUMNS


class BenchSettings(Struct):
    n_threads: int
    n_gen: int
    rounds: int


class BenchRow(KernelRow, kw_only=True):
    median_ts: float
    samples_ns: list[int]


class LlamaBench(Record[BenchSettings, BenchRow], tag="llama-bench"):
    @property
    def isa(self) -> Isa | None:
        return next((row.isa for row in self.rows if not row.kernel.is_stock), None)

    @property
    def occasion(self) -> str:
        return f"tg{self.settings.n_gen} on {self.model.name}, {self.settings.n_threads} threads, {self.isa}"

    def against(self, row: BenchRow, rival: Kernel) -> Ratio | None:
        other = dense_row(self.rows, rival)
        return paired_speedup(other.samples_ns, row.samples_ns) if other and other is not row else None


def _table(record: LlamaBench) -> list[str]:
    own = record.settings
    columns: list[Column[BenchRow]] = [
        ("kernel", lambda r: r.label),
        ("isa", lambda r: r.isa),
        ("median t/s", lambda r: number(r.median_ts, ".1f")),
        ("vs int8-mapped (95%)", lambda r: record.against(r, INT8_MAPPED)),
        ("vs int8", lambda r: record.against(r, INT8)),
        ("vs stock", lambda r: record.against(r, STOCK)),
        ("vs mainline", lambda r: record.against(r, MAINLINE)),
        ("share", lambda r: number(r.kernel_share, ".3g")),
    ]
    command = f"{BENCH} -t {own.n_threads} -p 0 -n {own.n_gen} -r 1"
    title = f"{own.rounds} interleaved rounds of {command} on {record.model.label}."
    return [f"{plain(title)} {stock_note(record)}", table_of(record.rows, columns), *side_notes(record, record.rows)]


def _readings(record: LlamaBench) -> Iterator[Reading]:
    for row in record.rows:
        yield Reading(row.label, "t/s", tokens_a_second(record.settings.n_gen, row.samples_ns))
        yield Reading(row.label, "speed over stock", record.against(row, STOCK))


def _derived(record: LlamaBench, row: BenchRow) -> Cells:
    found: Cells = {}
    for name, rival in ({"speedup": STOCK, "speedup_mainline": MAINLINE} | CONTROL_COLUMNS).items():
        other = dense_row(record.rows, rival)
        found |= with_interval(name, paired_speedup(other.samples_ns, row.samples_ns) if other else None)
    return found


EXPERIMENT = Experiment(
    record=LlamaBench,
    title="Speed in llama-bench",
    table=_table,
    readings=_readings,
    derived=_derived,
    samples=lambda record, row: timed_samples(row.samples_ns, record.settings.n_gen),
)
