"""The brief's Phase B: one-thread matrix-vector products, encoding and state-set building included."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import numpy as np
from msgspec import UNSET, Struct, UnsetType

from ..build.builder import Build
from ..catalogue import KERNELS, Role, kernels_in
from ..display.columns import Column, number, stock_note, table_of
from ..display.figures import colour, new_figure, stacked_bars
from ..display.markup import plain, table
from ..kernels import native
from ..kernels.names import BASELINES, BITSTATE, INT8, MAINLINE, STOCK, Isa
from ..kernels.native import ffi
from ..measure import counters
from ..measure.capture import pooled
from ..measure.contenders import READ, TQ2_0, TREE_DOTS, Contender, ContenderName, Problem, is_in
from ..measure.crossover import crossover
from ..measure.evidence import Evidence
from ..measure.experiment import Experiment, Step, Study
from ..measure.race import Race, Timing
from ..measure.records import OptionalNumber, Record, Row, given, provenance
from ..measure.stages import STAGES
from ..measure.statistics import Ratio, paired_speedup
from ..messages import log, track
from ..models.model import Model
from ..models.shapes import random_codes
from ..reference import lns8
from ..reference.blocks import GROUP, Array
from .precision import BITS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EVERY_KERNEL = (*TREE_DOTS, *KERNELS)
SWEPT_KERNELS = (STOCK, MAINLINE, INT8, BITSTATE, *kernels_in(Role.PHASE_B))
SAMPLE_SECONDS = 0.004
INPUTS = 64

Sweep = Literal["headline", "reuse", "width", "states", "zeros", "precision", "dial"]
Regime = Literal["cache", "stream"]  # one matrix again and again, or copy after copy from memory
REGIMES: tuple[Regime, ...] = ("stream", "cache")


@dataclass(frozen=True)
class Case:
    sweep: Sweep
    regime: Regime
    rows: int = 2048
    cols: int = 2048
    zeros: int = 42  # of 128 weights
    states: int | None = None  # in a tile; None for the captured activations

    @property
    def groups(self) -> int:
        return self.rows * self.cols // GROUP


class MicroSettings(Struct):
    rounds: int
    quick: bool
    isa: Isa
    estimated_hertz: float


class MicroRow(Row, kw_only=True):
    sweep: Sweep
    regime: Regime
    rows: int
    cols: int
    zeros: int
    states: int | None
    unique_states: float
    nonzero_buckets: float
    kernel: ContenderName
    ns_per_group: float
    gweights_per_s: float
    bytes_moved: int
    bytes_per_s: float
    samples_ns: list[int]
    speedup: OptionalNumber = UNSET
    speedup_low: OptionalNumber = UNSET
    speedup_high: OptionalNumber = UNSET
    speedup_mainline: OptionalNumber = UNSET
    speedup_mainline_low: OptionalNumber = UNSET
    speedup_mainline_high: OptionalNumber = UNSET
    speedup_tq2_0: OptionalNumber = UNSET
    speedup_tq2_0_low: OptionalNumber = UNSET
    speedup_tq2_0_high: OptionalNumber = UNSET
    speedup_int8: OptionalNumber = UNSET
    speedup_int8_low: OptionalNumber = UNSET
    speedup_int8_high: OptionalNumber = UNSET
    roofline_share: OptionalNumber = UNSET
    roofline_share_low: OptionalNumber = UNSET
    roofline_share_high: OptionalNumber = UNSET
    # A plain read has none of the rest.
    isa: str | UnsetType = UNSET  # an Isa, or "native" for a tree's dot product
    error: OptionalNumber = UNSET
    encode_ns: OptionalNumber = UNSET
    build_ns: OptionalNumber = UNSET
    route_ns: OptionalNumber = UNSET
    reduce_ns: OptionalNumber = UNSET
    materialise_ns: OptionalNumber = UNSET
    popcounts_per_s: OptionalNumber = UNSET
    table_accesses: OptionalNumber = UNSET
    adders: OptionalNumber = UNSET
    depth: OptionalNumber = UNSET
    cycles_source: Literal["counted", "estimated from time"] | UnsetType = UNSET
    cycles_per_row: OptionalNumber = UNSET
    cycles_per_weight: OptionalNumber = UNSET
    ipc: OptionalNumber = UNSET
    uops: OptionalNumber = UNSET
    l1_misses: OptionalNumber = UNSET
    llc_misses: OptionalNumber = UNSET

    @property
    def vs_stock(self) -> Ratio | None:
        return Ratio.of(self.speedup, self.speedup_low, self.speedup_high)

    @property
    def vs_mainline(self) -> Ratio | None:
        return Ratio.of(self.speedup_mainline, self.speedup_mainline_low, self.speedup_mainline_high)

    @property
    def vs_int8(self) -> Ratio | None:
        return Ratio.of(self.speedup_int8, self.speedup_int8_low, self.speedup_int8_high)

    @property
    def stage_ns(self) -> dict[str, float]:
        """Empty unless the kernel is one of ours."""
        times = (self.encode_ns, self.build_ns, self.route_ns, self.reduce_ns, self.materialise_ns)
        return {stage: ns for stage, ns in zip(STAGES, map(given, times), strict=True) if ns is not None}


class Microbench(Record[MicroSettings, MicroRow], tag="microbench"):
    @property
    def is_quick(self) -> bool:
        return self.settings.quick

    def sweep(self, sweep: Sweep, regime: Regime) -> list[MicroRow]:
        return [row for row in self.rows if (row.sweep, row.regime) == (sweep, regime)]

    def row(self, kernel: str, sweep: Sweep, regime: Regime = "cache", rows: int | None = None) -> MicroRow | None:
        return next((r for r in self.sweep(sweep, regime) if r.kernel == kernel and rows in (None, r.rows)), None)

    def crossover(self, kernel: str, regime: Regime, against: Callable[[MicroRow], Ratio | None]) -> int | None:
        """The number of rows from which the kernel wins for good."""
        ratios = ((row.rows, against(row)) for row in self.sweep("reuse", regime) if row.kernel == kernel)
        points = [(rows, ratio.value) for rows, ratio in ratios if ratio]
        return crossover(points) if points else None


def best_microbench(evidence: Evidence) -> Microbench | None:
    return evidence.best(Microbench, lambda record: any(row.kernel == BITSTATE.name for row in record.rows))


# Measuring


def cases(quick: bool) -> list[Case]:
    both = REGIMES[::-1]
    widths = (4096, 5120) if quick else (512, 4096, 5120, 17408)
    found = [Case("headline", regime, 6144) for regime in both]
    found += [Case("reuse", regime, n) for regime in both for n in (1, 8, 32, 128, 256, 512, 2048, 8192)]
    found += [Case("width", regime, cols=k) for regime in both if regime == "stream" or not quick for k in widths]
    found += [Case("states", "cache", states=n) for n in ((4, 64) if quick else (1, 2, 4, 8, 16, 32, 64))]
    found += [Case("zeros", "cache", zeros=n) for n in ((0, 115) if quick else (0, 42, 64, 96, 115))]
    return [*found, Case("precision", "cache"), Case("dial", "cache")]


def _contenders(case: Case, kernels: list[str] | None) -> list[str]:
    dials = {"precision": ("lns", BITS), "dial": ("bitstate-fine", range(KERNELS["bitstate-fine"].max_dial + 1))}
    if case.sweep in dials:
        name, settings = dials[case.sweep]
        return [STOCK, *(f"{name}:{dial}" for dial in settings)] if not kernels or name in kernels else []
    return list(dict.fromkeys([STOCK, *(kernels or (EVERY_KERNEL if case.sweep == "headline" else SWEPT_KERNELS))]))


def _problem(case: Case, tiles: Array) -> Problem:
    rng, groups = np.random.default_rng(0), case.cols // GROUP
    codes = random_codes(rng, 4096, case.zeros)[rng.integers(0, 4096, case.rows * groups)].reshape(case.rows, -1)
    scales = rng.uniform(0.01, 0.02, (case.rows, groups // 2)).astype(np.float16).astype(np.float32)
    x = np.resize(tiles, (INPUTS * groups, GROUP))
    if case.states:
        states = rng.permuted(np.broadcast_to(lns8.TOP - np.arange(GROUP) % case.states, x.shape), axis=1)
        x = lns8.decode(states) * rng.choice([-1, 1], x.shape)
    return Problem(codes, scales, x.astype(np.float32).reshape(INPUTS, case.cols))


def _timed_row(case: Case, problem: Problem, name: str, timings: dict[str, Timing]) -> MicroRow:
    own = timings[name]
    row = MicroRow(
        **asdict(case),
        unique_states=problem.unique_states,
        nonzero_buckets=problem.nonzero_buckets,
        kernel=ContenderName(name),
        ns_per_group=own.seconds * 1e9 / case.groups,
        gweights_per_s=case.groups * GROUP / own.seconds / 1e9,
        bytes_moved=own.side.bytes,
        bytes_per_s=own.side.bytes / own.seconds,
        samples_ns=[round(sample * 1e9) for sample in own.samples],
    )

    def against(base: str) -> Ratio | tuple[UnsetType, UnsetType, UnsetType]:
        return paired_speedup(timings[base].samples, own.samples) if base in timings else (UNSET, UNSET, UNSET)

    row.speedup, row.speedup_low, row.speedup_high = against(STOCK)
    row.speedup_mainline, row.speedup_mainline_low, row.speedup_mainline_high = against(MAINLINE)
    row.speedup_tq2_0, row.speedup_tq2_0_low, row.speedup_tq2_0_high = against(TQ2_0)
    row.speedup_int8, row.speedup_int8_low, row.speedup_int8_high = against(INT8)
    row.roofline_share, row.roofline_share_low, row.roofline_share_high = against(READ)
    return row


def _add_stages(row: MicroRow, case: Case, contender: Contender, timing: Timing, rounds: int) -> None:
    """The stages' shares come from the instrumented compilation, and are scaled to the plain one's time."""
    shares = []
    for _ in range(max(3, rounds // 3)):
        probe = ffi.new("bs_probe *", {"trace_adders": 1})
        contender.run(timing.repetitions, probe)
        shares.append(np.array(list(probe.ticks)) / sum(probe.ticks))
    share = np.median(shares, axis=0)
    stage_ns = (share / share.sum() * row.ns_per_group).tolist()
    row.encode_ns, row.build_ns, row.route_ns, row.reduce_ns, row.materialise_ns = stage_ns
    row.popcounts_per_s = probe.popcounts / timing.repetitions / timing.seconds
    row.table_accesses = probe.lookups / timing.repetitions / case.groups
    row.adders = probe.adders / probe.blocks
    row.depth = probe.depth / probe.blocks or None


def _add_counters(row: MicroRow, case: Case, contender: Contender, timing: Timing, hertz: float) -> None:
    found = counters.count(lambda: contender.run(timing.repetitions), counters.hardware_events())
    cycles = found["cycles"] / timing.repetitions if "cycles" in found else timing.seconds * hertz
    row.cycles_source = "counted" if "cycles" in found else "estimated from time"
    row.cycles_per_row = cycles / case.rows
    row.cycles_per_weight = cycles / case.rows / case.cols
    row.ipc = found["instructions"] / found["cycles"] if {"instructions", "cycles"} <= found.keys() else None
    groups = timing.repetitions * case.groups
    events = ("uops", "l1_misses", "llc_misses")
    row.uops, row.l1_misses, row.llc_misses = (found[name] / groups if name in found else None for name in events)


def _rounded(row: MicroRow) -> MicroRow:
    """To five figures, which halves the record."""
    floats = {name: value for name, value in msgspec.structs.asdict(row).items() if isinstance(value, float)}
    return msgspec.structs.replace(row, **{name: float(f"{value:.5g}") for name, value in floats.items()})


def measure(
    build: Build, model: Model, tiles: Array, kernels: list[str] | None, rounds: int, quick: bool, isa: Isa | None
) -> Microbench:
    """`tiles` are activations captured from `model`; the weights are random."""
    race, hertz, rows = Race(build, isa), counters.estimated_hertz(), []
    if absent := [name for name in kernels or TREE_DOTS if not is_in(build, name)]:
        log.info(f"{build.tree.name} lacks the type for {', '.join(absent)}, so that is left out")
    for case in track(cases(quick), "microbench", "cases"):
        if not (names := [name for name in _contenders(case, kernels) if name not in absent]):
            continue
        problem, headline, streaming = _problem(case, tiles), case.sweep == "headline", case.regime == "stream"
        timings = race.run(names, problem, rounds * (3 if headline else 1), streaming, with_read=streaming and headline)
        for name, timing in timings.items():
            row = _timed_row(case, problem, name, timings)
            if isinstance(contender := timing.side, Contender):
                row.isa, row.error = contender.matrix.isa if contender.matrix else "native", contender.error
                if contender.matrix:
                    _add_stages(row, case, contender, timing, rounds)
                _add_counters(row, case, contender, timing, hertz)
            rows.append(_rounded(row))
    settings = MicroSettings(rounds, quick, isa or native.best_isa(), hertz)
    return Microbench(**provenance(build, model), settings=settings, rows=rows)


def default_rounds(quick: bool) -> int:
    return 3 if quick else 15


def _steps(study: Study) -> Iterator[Step]:
    def run() -> Microbench:
        rounds = default_rounds(study.quick)
        return measure(study.build, study.trained, pooled(study.layers), None, rounds, study.quick, study.isa)

    yield Step("microbench", study.trained, run)


# Tables

_NO_COUNTERS = "not available"
_SPEED: list[Column[MicroRow]] = [
    ("kernel", lambda r: r.kernel),
    ("G weights/s", lambda r: number(r.gweights_per_s, ".1f")),
    ("ns/group", lambda r: number(r.ns_per_group, ".2f")),
    ("vs stock (95%)", lambda r: r.vs_stock),
    ("vs Q2_0", lambda r: number(r.speedup_mainline, ".2f")),
    ("vs TQ2_0", lambda r: number(r.speedup_tq2_0, ".2f")),
    ("vs int8", lambda r: number(r.speedup_int8, ".2f")),
    ("of read", lambda r: number(r.roofline_share, ".0%")),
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
    ("depth", lambda r: number(r.depth, ".1f")),
    ("IPC", lambda r: number(r.ipc, ".2f", missing=_NO_COUNTERS)),
    ("uops", lambda r: number(r.uops, ".1f", missing=_NO_COUNTERS)),
    ("L1 misses", lambda r: number(r.l1_misses, ".2f", missing=_NO_COUNTERS)),
    ("LLC misses", lambda r: number(r.llc_misses, ".2f", missing=_NO_COUNTERS)),
]
_RIVALS: dict[str, Callable[[MicroRow], Ratio | None]] = {
    MAINLINE: lambda r: r.vs_mainline,
    STOCK: lambda r: r.vs_stock,
    INT8: lambda r: r.vs_int8,
}


def _sweep_table(rows: list[MicroRow], by: Callable[[MicroRow], object], title: str) -> list[str]:
    speed = {(row.kernel, by(row)): f"{row.gweights_per_s:.3g}" for row in rows}
    kernels, values = dict.fromkeys(row.kernel for row in rows), dict.fromkeys(map(by, rows))
    lines = [[kernel, *(speed.get((kernel, value), "") for value in values)] for kernel in kernels]
    return [f"{title}, {rows[0].regime} (G weights/s):", table(["kernel", *map(str, values)], lines)] if rows else []


def _crossover_table(record: Microbench, regime: Regime) -> list[str]:
    reuse = [row for row in record.sweep("reuse", regime) if row.kernel not in BASELINES]
    rivals = {name: against for name, against in _RIVALS.items() if any(map(against, reuse))}
    lines = [
        [
            kernel,
            *("" if kernel == name else record.crossover(kernel, regime, a) or "absent" for name, a in rivals.items()),
        ]
        for kernel in sorted(dict.fromkeys(row.kernel for row in reuse), key=lambda kernel: kernel in rivals)
    ]
    return [f"Crossover N, {regime}:", table(["kernel", *(f"over {name}" for name in rivals)], lines)] if lines else []


def _table(record: Microbench) -> list[str]:
    first = record.rows[0]
    setting = (
        f"One thread, {record.settings.isa}, encoding included, on activations from {record.model.label}: "
        f"{first.unique_states:.1f} states in a tile, {first.nonzero_buckets:.1f} non-zero buckets in a row. "
        f"Cycles are {first.cycles_source}."
    )
    parts = [f"{plain(setting)} {stock_note(record)}"]
    for regime in REGIMES:
        parts += [f"6144 x 2048, {regime}:", table_of(record.sweep("headline", regime), _SPEED)]
    parts += ["Nanoseconds and work for each group of 128 weights, 6144 x 2048, cache:"]
    parts += [table_of(record.sweep("headline", "cache"), _WORK)]
    for regime in REGIMES:
        parts += _sweep_table(record.sweep("reuse", regime), lambda r: r.rows, "Row reuse N")
        parts += _crossover_table(record, regime)
        parts += _sweep_table(record.sweep("width", regime), lambda r: r.cols, "Width")
    parts += _sweep_table(record.sweep("states", "cache"), lambda r: r.states, "States in a tile")
    parts += _sweep_table(record.sweep("zeros", "cache"), lambda r: r.zeros, "Zero weights of 128")
    parts += _sweep_table(record.sweep("precision", "cache"), lambda r: r.rows, "Fractional bits of lns, at 2048 rows")
    parts += _sweep_table(record.sweep("dial", "cache"), lambda r: r.rows, "The dial of bitstate-fine, at 2048 rows")
    return parts


# Plots. Two panels stand beside those of tg128.


def draw_roofline(axis: Any, record: Microbench) -> None:
    everything = sorted(record.sweep("headline", "stream"), key=lambda row: row.gweights_per_s)
    speeds = {str(row.kernel): row.gweights_per_s for row in everything}
    if read := speeds.pop(READ, None):
        axis.axvline(read, color="k", linestyle="--")
    axis.bar_label(axis.barh(list(speeds), list(speeds.values()), color=[*map(colour, speeds)]), fmt="%.1f", padding=3)
    axis.set(xlabel="G weights/s, one thread", title="6144 x 2048, streaming")
    axis.margins(x=0.1)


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


def _plot_reuse(evidence: Evidence) -> "Figure | None":
    if not (record := best_microbench(evidence)):
        return None
    figure, axes = new_figure("The reuse crossover: a kernel wins where it rises above stock", 2)
    for axis, regime in zip(axes, REGIMES, strict=True):
        rows = record.sweep("reuse", regime)
        for kernel in dict.fromkeys(row.kernel for row in rows):
            points = [(row.rows, row.gweights_per_s) for row in rows if row.kernel == kernel]
            axis.loglog(*zip(*points, strict=True), "o-", markersize=3, color=colour(kernel), label=kernel)
        axis.set(xlabel="rows that share one activation (N)", ylabel="G weights/s", title=regime)
    axes[1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


EXPERIMENT = Experiment(
    record=Microbench, title="Microbenchmark", steps=_steps, table=_table, plots={"reuse": _plot_reuse}
)
