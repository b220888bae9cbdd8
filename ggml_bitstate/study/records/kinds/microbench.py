"""The record of the microbenchmark, and how it is shown."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from ....base.isas import Isa
from ....base.kernel_names import BASELINES, BITSTATE, INT8, INT8_MAPPED, MAINLINE, READ, STOCK, STOCK_TQ2_0, TREE_DOTS
from ....base.markup import plain, table
from ....reference.blocks import GROUP
from ..columns import Column, number, stock_note, table_of
from ..evidence import Evidence
from ..figures import Drawn, Plot, colour, legend_below, new_figure, stacked_bars
from ..record import Reading, Record, require_pairs
from ..statistics import Cells, clear_crossover, given, median_of
from .microbench_rows import REGIMES, STAGES, MicroRow, Regime, Sweep, disturbance_in


class MicroSettings(Struct):
    rounds: int
    quick: bool
    isa: Isa
    estimated_hertz: float
    attempts: int | UnsetType = UNSET  # at the headline cases


class Microbench(Record[MicroSettings, MicroRow], tag="microbench"):
    TITLE = "Microbenchmark"
    THREADS = 1

    def __post_init__(self) -> None:
        if any(len(row.stage_ns) < len(STAGES) for row in self.rows if row.kernel not in (*TREE_DOTS, READ)):
            raise ValueError("the time of a stage is missing")
        for case in {row.case for row in self.rows}:
            require_pairs(*(row.samples_ns for row in self.sweep(case.sweep, case.regime) if row.case == case))

    @property
    def occasion(self) -> str:
        return f"{self.model.name}, {self.isa}"

    @property
    def disturbance(self) -> str | None:
        return disturbance_in(self.rows)

    def sweep(self, sweep: Sweep, regime: Regime) -> list[MicroRow]:
        return [row for row in self.rows if (row.sweep, row.regime) == (sweep, regime)]

    def row(self, kernel: str, sweep: Sweep, regime: Regime = "cache", rows: int | None = None) -> MicroRow | None:
        return next((r for r in self.sweep(sweep, regime) if r.kernel == kernel and rows in (None, r.rows)), None)

    def crossover(self, kernel: str, regime: Regime, rival: str) -> int | None:
        """The number of rows from which the kernel wins for good."""
        pairs = (
            (row, self.row(rival, "reuse", regime, row.rows))
            for row in self.sweep("reuse", regime)
            if row.kernel == kernel
        )
        return clear_crossover([(row.rows, row.over(other)) for row, other in pairs if other])

    def table(self) -> list[str]:
        first = self.rows[0]
        setting = (
            f"One thread, {self.isa}, encoding included. Unless a case sets its states, the activations are from "
            f"{self.model.label}. The first case has {first.nonzero_buckets:.1f} non-zero buckets in a row. "
            f"Cycles are {first.cycles_source}."
        )
        parts = [f"{plain(setting)} {stock_note(self)}"]
        if self.disturbance:
            parts += [f"**This run was disturbed: {plain(self.disturbance)}.**"]
        ratios: list[Column[MicroRow]] = [
            ("vs stock (95%)", lambda r: self.ratio(r, "speedup")),
            ("vs Q2_0", lambda r: (own := self.ratio(r, "speedup_mainline")) and f"{own.value:.2f}"),
            ("vs TQ2_0", lambda r: (own := self.ratio(r, "speedup_tq2_0")) and f"{own.value:.2f}"),
            ("vs int8", lambda r: self.ratio(r, "speedup_int8")),
            ("of read", lambda r: (own := self.ratio(r, "roofline_share")) and f"{own.value:.0%}"),
        ]
        whole = dict.fromkeys(row.case for row in self.rows if row.sweep in ("headline", "custom"))
        for case in whole:
            rows = [row for row in self.rows if row.case == case]
            states = f"{rows[0].unique_states:.1f} states in a group{case.particulars}"
            parts += [
                f"{case.rows} x {case.cols}, {case.zeros} zero weights in {GROUP}, {states}, {case.regime}:",
                table_of(rows, _SPEED + ratios),
            ]
            if case.regime == "cache":
                parts += [f"The nanoseconds and the work for each group of {GROUP} weights:", table_of(rows, _WORK)]
        for regime in REGIMES:
            parts += _sweep_table(self.sweep("reuse", regime), lambda r: r.rows, "Row reuse N")
            parts += _crossover_table(self, regime)
            parts += _sweep_table(self.sweep("width", regime), lambda r: r.cols, "Width")
        parts += _sweep_table(self.sweep("states", "cache"), lambda r: r.states, "States in a group")
        parts += _sweep_table(self.sweep("zeros", "cache"), lambda r: r.zeros, "Zero weights of 128")
        parts += _sweep_table(
            self.sweep("precision", "cache"), lambda r: r.rows, "Fractional bits of lns, at 2048 rows"
        )
        parts += _sweep_table(self.sweep("dial", "cache"), lambda r: r.rows, "The dial of bitstate-fine, at 2048 rows")
        return parts

    def readings(self) -> Iterable[Reading]:
        for row in self.rows:
            subject = f"{row.kernel} ({row.case})"
            yield Reading(subject, "G weights/s", median_of([row.case.groups * GROUP / ns for ns in row.samples_ns]))
            yield Reading(subject, "speed over stock", self.ratio(row, "speedup"))

    def rivals_of(self, row: MicroRow) -> dict[str, MicroRow | None]:
        case = row.case
        beside = {str(own.kernel): own for own in self.sweep(row.sweep, row.regime) if own.case == case}
        return {name: beside.get(kernel) for name, kernel in _RATIOS.items()}

    def derived(self, row: MicroRow) -> Cells:
        """The rows from which a kernel overtakes each control."""
        rivals = (STOCK, INT8_MAPPED, INT8) if row.sweep == "reuse" else ()
        return {
            f"crossover_{own.replace('-', '_')}_rows": self.crossover(row.kernel, row.regime, own) for own in rivals
        }

    def samples(self, row: MicroRow) -> Iterable[Cells]:
        return ({"repetition": i, "sample_ns": ns} for i, ns in enumerate(row.samples_ns))


def best_microbench(evidence: Evidence) -> Microbench | None:
    return evidence.best(Microbench, lambda record: record.row(BITSTATE, "headline"))


_SPEED: list[Column[MicroRow]] = [
    ("kernel", lambda r: r.kernel),
    ("G weights/s", lambda r: number(r.gweights_per_s, ".1f")),
    ("ns/group", lambda r: number(r.ns_per_group, ".2f")),
    ("GB/s", lambda r: number(r.bytes_per_s, ".1f", 1e-9)),
    ("cycles/row", lambda r: number(r.cycles_per_row, ".0f")),
    ("cycles/weight", lambda r: number(r.cycles_per_weight, ".3f")),
]
_WORK: list[Column[MicroRow]] = [
    ("kernel", lambda r: r.kernel),
    ("encode", lambda r: number(r.encode_ns, ".3f")),
    ("build", lambda r: number(r.build_ns, ".3f")),
    ("route", lambda r: number(r.route_ns, ".3f")),
    ("reduce", lambda r: number(r.reduce_ns, ".3f")),
    ("materialise", lambda r: number(r.materialise_ns, ".3f")),
    ("G popcounts/s", lambda r: number(r.popcounts_per_s, ".1f", 1e-9)),
    ("table accesses", lambda r: number(r.table_accesses, ".0f")),
    ("adders", lambda r: number(given(r.adders) or None, ".0f")),
    ("depth", lambda r: number(r.depth, ".1f")),
    ("IPC", lambda r: number(r.ipc, ".2f")),
    ("uops", lambda r: number(r.uops, ".1f")),
    ("L1 misses", lambda r: number(r.l1_misses, ".2f")),
    ("LLC misses", lambda r: number(r.llc_misses, ".2f")),
]
_RATIOS = {
    "speedup": STOCK,
    "speedup_mainline": MAINLINE,
    "speedup_tq2_0": STOCK_TQ2_0,
    "speedup_int8": INT8,
    "speedup_int8_mapped": INT8_MAPPED,
    "speedup_histogram": "histogram",
    "roofline_share": READ,
}
_RIVALS: tuple[str, ...] = (MAINLINE, STOCK, INT8_MAPPED, INT8)


def _sweep_table(rows: list[MicroRow], by: Callable[[MicroRow], object], title: str) -> list[str]:
    speed = {(row.kernel, by(row)): f"{row.gweights_per_s:.3g}" for row in rows}
    kernels, values = dict.fromkeys(row.kernel for row in rows), dict.fromkeys(map(by, rows))
    lines = [[kernel, *(speed.get((kernel, value), "") for value in values)] for kernel in kernels]
    return [f"{title}, {rows[0].regime} (G weights/s):", table(["kernel", *map(str, values)], lines)] if rows else []


def _crossover_table(record: Microbench, regime: Regime) -> list[str]:
    reuse = [row for row in record.sweep("reuse", regime) if row.kernel not in BASELINES]
    rivals = [name for name in _RIVALS if record.row(name, "reuse", regime)]
    lines = [
        [
            kernel,
            *("" if kernel == name else record.crossover(kernel, regime, name) or "absent" for name in rivals),
        ]
        for kernel in sorted(dict.fromkeys(row.kernel for row in reuse), key=lambda kernel: kernel in rivals)
    ]
    return [f"Crossover N, {regime}:", table(["kernel", *(f"over {name}" for name in rivals)], lines)] if lines else []


# Plots. Two panels stand under those of tg128.


def draw_roofline(axis: Any, record: Microbench) -> None:
    everything = sorted(record.sweep("headline", "stream"), key=lambda row: row.gweights_per_s)
    speeds = {str(row.kernel): row.gweights_per_s for row in everything}
    if read := speeds.pop(READ, None):
        axis.axvline(read, color="k", linestyle="--")
    axis.bar_label(axis.barh(list(speeds), list(speeds.values()), color=[*map(colour, speeds)]), fmt="%.1f", padding=3)
    axis.set(xlabel="G weights/s, one thread", title="6144 x 2048, streaming")
    axis.margins(x=0.15)


def draw_cost_split(axis: Any, record: Microbench) -> None:
    bars = {
        f"{row.kernel} ({row.ns_per_group:.1f} ns)": {
            STAGES[stage]: 100 * ns / row.ns_per_group for stage, ns in row.stage_ns.items()
        }
        for row in record.sweep("headline", "cache")
        if row.stage_ns
    }
    stacked_bars(axis, bars)
    axis.set(xlabel="% of a group's time", title="6144 x 2048, in cache", xlim=(0, 100))


def plot_reuse(evidence: Evidence) -> Drawn:
    if not (record := best_microbench(evidence)):
        return None
    figure, axes = new_figure("Speed against the rows that share one activation", (2.1, 2.1))
    for axis, regime in zip(axes, REGIMES, strict=True):
        rows = record.sweep("reuse", regime)
        for kernel in dict.fromkeys(row.kernel for row in rows):
            points = [(row.rows, row.gweights_per_s) for row in rows if row.kernel == kernel]
            axis.loglog(*zip(*points, strict=True), markersize=3, markevery=2, color=colour(kernel), label=kernel)
        axis.set(xlabel="rows (N)", ylabel="G weights/s", title=f"{regime}, {record.isa}")
    legend_below(figure, axes[1], 3)
    return figure


PLOTS = {
    "reuse": Plot(
        plot_reuse,
        "The state domain prepares each activation once, so it gains as more rows share it. A kernel overtakes "
        "another where its curve rises above the other's.",
    )
}
