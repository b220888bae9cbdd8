"""The record of how speed grows with threads, and how it is shown."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from ....base.isas import Isa
from ....base.markup import plain, table
from ..columns import Column, number, side_notes, table_of
from ..evidence import Evidence
from ..experiment import Cells, Experiment, Plot, Reading, timed_samples, with_interval
from ..figures import colour, legend_below, model_name, new_figure, plain_ticks
from ..record import NOT_FINITE, KernelRow, Record
from ..statistics import Estimate, paired_speedup, tokens_a_second

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHECKED_THREADS = 2
CORES = (4, 8, 16, 32)
ASSUMED_BANDWIDTHS = (100e9, 300e9)  # bytes a second: about a desktop's two channels of DDR5, and a server's eight


class ScalingSettings(Struct):
    n_gen: int
    repetitions: int
    probe_threads: int
    read_bytes_per_s: float  # on all the usable cores
    two_thread_read_bytes_per_s: float


class ScalingRow(KernelRow, kw_only=True):
    bytes_per_token: int
    one_thread_ts: float
    two_thread_ts: float
    one_thread_ns: list[int]
    two_thread_ns: list[int]
    logits_finite: bool

    @property
    def fault(self) -> str | None:
        return None if self.logits_finite else NOT_FINITE

    def projected_ts(self, cores: float, bandwidth: float) -> float:
        return min(cores * self.one_thread_ts, bandwidth / self.bytes_per_token)

    def cores_at_limit(self, bandwidth: float) -> float:
        return bandwidth / self.bytes_per_token / self.one_thread_ts


class Scaling(Record[ScalingSettings, ScalingRow], tag="scaling"):
    @property
    def isa(self) -> Isa | None:
        return self.rows[-1].isa

    @property
    def threads(self) -> int:
        return CHECKED_THREADS

    @property
    def occasion(self) -> str:
        return f"tg{self.settings.n_gen} on {self.model.name}, {self.isa}"

    @property
    def bandwidths(self) -> dict[str, float]:
        own = self.settings
        measured = f"{own.read_bytes_per_s / 1e9:.0f} GB/s, as measured on {own.probe_threads} cores"
        return {measured: own.read_bytes_per_s} | {f"{b / 1e9:.0f} GB/s, assumed": b for b in ASSUMED_BANDWIDTHS}

    def check(self, row: ScalingRow) -> Estimate:
        """The measured speed on two threads, over the one projected from one thread."""
        projected = row.projected_ts(CHECKED_THREADS, self.settings.two_thread_read_bytes_per_s)
        return Estimate(*paired_speedup(row.one_thread_ns, row.two_thread_ns)).times(row.one_thread_ts / projected)


def _table(record: Scaling) -> list[str]:
    measured: list[Column[ScalingRow]] = [
        ("kernel", lambda r: r.label),
        ("isa", lambda r: r.isa),
        ("MB a token", lambda r: number(r.bytes_per_token, ".0f", 1e-6)),
        ("t/s on 1 thread", lambda r: number(r.one_thread_ts, ".1f")),
        ("projected for 2", lambda r: number(r.projected_ts(2, record.settings.two_thread_read_bytes_per_s), ".1f")),
        ("measured on 2", lambda r: number(r.two_thread_ts, ".1f")),
        ("measured over projected (95%)", lambda r: record.check(r).text(".2f", "x")),
    ]
    parts = [plain(f"The check, measured on {record.model.label}:"), table_of(record.rows, measured)]
    parts += [
        "**The rest is a projection, not a measurement.** Each core adds the rate of the first, up to the memory's "
        "limit. Barriers, shared caches and small matrices will all make real speeds lower."
    ]
    for title, bandwidth in record.bandwidths.items():
        lines = [
            [
                row.label,
                *(f"{row.projected_ts(n, bandwidth):.0f}" for n in CORES),
                f"{row.cores_at_limit(bandwidth):.1f}",
            ]
            for row in record.rows
        ]
        header = ["kernel", *(f"{n} cores" for n in CORES), "cores at the limit"]
        parts += [f"Projected t/s with {title}:", table(header, lines)]
    return parts + side_notes(record, record.rows)


def _readings(record: Scaling) -> Iterator[Reading]:
    for row in record.rows:
        for name, times in (("t/s on 1 thread", row.one_thread_ns), ("t/s on 2 threads", row.two_thread_ns)):
            yield Reading(row.label, name, tokens_a_second(record.settings.n_gen, times))


def _derived(record: Scaling, row: ScalingRow) -> Cells:
    found = with_interval("measured_over_projected", record.check(row))
    assumed = {f"{bandwidth / 1e9:.0f}_gb_per_s": bandwidth for bandwidth in ASSUMED_BANDWIDTHS}
    for name, bandwidth in ({"measured_bandwidth": record.settings.read_bytes_per_s} | assumed).items():
        found[f"cores_at_{name}"] = row.cores_at_limit(bandwidth)
        found |= {f"projected_{cores}_cores_at_{name}_ts": row.projected_ts(cores, bandwidth) for cores in CORES}
    return found


def _samples(record: Scaling, row: ScalingRow) -> Iterator[Cells]:
    for threads, times in ((1, row.one_thread_ns), (CHECKED_THREADS, row.two_thread_ns)):
        yield from (sample | {"n_threads": threads} for sample in timed_samples(times, record.settings.n_gen))


def _plot(evidence: Evidence) -> "Figure | None":
    if not (record := evidence.best(Scaling)):
        return None
    title = f"A projection to more cores on {model_name(record)}. Only the marks were measured"
    figure, axes = new_figure(title, [1.5] * len(record.bandwidths))
    cores, ticks = np.geomspace(1, CORES[-1], 100), (1, CHECKED_THREADS, *CORES)
    for axis, (name, bandwidth) in zip(axes, record.bandwidths.items(), strict=True):
        for row in record.rows:
            own = colour(row.kernel)
            (marks,) = axis.semilogx(ticks[:2], (row.one_thread_ts, row.two_thread_ts), color=own, label=row.label)
            projected = [row.projected_ts(n, bandwidth) for n in cores]
            axis.plot(cores, projected, color=own, marker="", linestyle=marks.get_linestyle())
        plain_ticks(axis.xaxis, ticks)
        axis.set(xlabel="cores", ylabel="tokens/s", title=name, ylim=(0, 1.1 * axis.dataLim.ymax))
    legend_below(figure, axes[0], 3)
    return figure


EXPERIMENT = Experiment(
    record=Scaling,
    title="More cores",
    table=_table,
    plots={
        "scaling": Plot(
            _plot,
            "This is a projection, and not a measurement. Each curve flattens where memory binds, and from there "
            "kernels that read the same bytes are equally fast.",
        )
    },
    readings=_readings,
    derived=_derived,
    samples=_samples,
)
