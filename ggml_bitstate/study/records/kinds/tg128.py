"""The record of decode and prompt speed, and how it is shown."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from msgspec import UNSET, Meta, UnsetType

from ....base.cache_types import F16_CACHE
from ....base.catalogue import Q1_0
from ....base.heads import DENSE
from ....base.kernel_names import BASE_3, BITSTATE, INT8, INT8_GROUPS, INT8_MAPPED, MAINLINE, STOCK, FileKernel, Kernel
from ....base.markup import plain, printable, table
from ....base.setups import Setup
from ..columns import Column, number, side_notes, slashed, stock_note, table_of
from ..evidence import Evidence, rank
from ..figures import (
    ERROR_COLOUR,
    Drawn,
    Plot,
    colour,
    height_for,
    legend_below,
    model_name,
    new_figure,
    short_name,
    stacked_bars,
)
from ..peers import PeerSpeedRow, ours_alone, peer_notes
from ..record import (
    NOT_FINITE,
    CacheSettings,
    Count,
    KernelRow,
    Positive,
    Reading,
    Record,
    Times,
    dense_row,
    require_pairs,
    row_of,
    speed_over,
)
from ..statistics import Cells, Number, timed_samples, tokens_a_second
from .microbench import Microbench, best_microbench, draw_cost_split, draw_roofline
from .microbench_rows import STAGES

DECODE, PROMPT = "decode", "prompt"  # the main steps of a study


class SpeedSettings(CacheSettings):
    n_threads: int
    n_prompt: int
    n_gen: int
    n_depth: int
    repetitions: int
    reloaded: bool | UnsetType = UNSET  # each side was loaded again for every repetition
    timed_by: str | UnsetType = UNSET  # llama-bench, where peers took part


class SpeedRow(KernelRow, kw_only=True):
    test: str
    n_threads: int
    n_prompt: int
    n_gen: int
    n_depth: int
    avg_ts: float
    stddev_ts: float
    median_ts: Positive
    samples_ns: Times
    load_seconds: float
    peak_rss_bytes: int
    bytes_per_token: Count
    read_bytes_per_s: Positive
    multiply_adds_per_token: Count | UnsetType = UNSET  # of a prompt
    multiply_adds_per_s: Positive | UnsetType = UNSET  # the machine's peak
    latency_p50_ms: Number = None
    latency_p95_ms: Number = None
    latency_p99_ms: Number = None
    op_ms: dict[str, Annotated[float, Meta(ge=0)]] | UnsetType = UNSET
    stage_ms: dict[str, float] | UnsetType = UNSET
    logits_finite: bool | UnsetType = UNSET

    @property
    def roofline_share(self) -> float | None:
        """Decoding is set against the memory's limit, and a prompt against the arithmetic's."""
        if self.multiply_adds_per_token and self.multiply_adds_per_s:
            return self.multiply_adds_per_token * self.median_ts / self.multiply_adds_per_s
        return self.bytes_per_token * self.median_ts / self.read_bytes_per_s if self.n_gen else None

    @property
    def fault(self) -> str | None:
        return NOT_FINITE if self.logits_finite is False else None

    def token_split(self) -> dict[str, float]:
        """The median token's milliseconds, by the instrumented run's shares.

        `unsplit` is all of stock's matmuls; for our kernels, their waits.
        """
        if not (self.op_ms and any(self.op_ms.values())):
            return {}
        scale = 1000 / self.median_ts / sum(self.op_ms.values())
        ops = {op: ms * scale for op, ms in self.op_ms.items()}
        stages = {stage: (self.stage_ms or {}).get(stage, 0.0) * scale for stage in STAGES}
        unsplit = max(0.0, ops.pop("ternary", 0) - sum(stages.values()))
        return stages | {"unsplit": unsplit, "dense head": ops.pop("head", 0.0), "other ops": sum(ops.values())}


class Tg128(Record[SpeedSettings, SpeedRow], tag="tg128", kw_only=True):
    TITLE = "Speed in llama.cpp"
    IS_TIMED = True
    steps_us: list[list[list[int]]]  # [row][repetition][token]
    read_bytes_per_s: list[float]
    multiply_adds_per_s: list[float] | UnsetType = UNSET
    row_scales: bool | UnsetType = UNSET  # the model has one scale a row
    auto_kernel: Kernel | UnsetType = UNSET  # that `chat` would run on this model and machine
    peers: list[PeerSpeedRow] | UnsetType = UNSET

    def __post_init__(self) -> None:
        if len(self.steps_us) != len(self.rows):
            raise ValueError("steps_us does not have one entry for each row")
        require_pairs(*(row.samples_ns for row in self.rows), *(peer.samples_ns for peer in self.timed_peers))

    def row(self, kernel: str) -> SpeedRow | None:
        return dense_row(self.rows, kernel)

    @property
    def has_one_gain(self) -> bool:
        """Whether a kernel with a wide form ran in it."""
        return bool(self.row_scales) and self.model.types != [Q1_0.name]

    @property
    def control(self) -> Kernel:
        """What the idea is judged against: the kernel of `chat`, or int8 for its base 3, which has the same bits."""
        if self.auto_kernel is UNSET:
            return INT8_GROUPS if self.has_one_gain and not self.model.architecture.startswith("bitnet") else INT8
        is_absent = self.auto_kernel == BASE_3 and all(row.kernel != BASE_3 for row in self.rows)
        return INT8 if is_absent else self.auto_kernel

    def conclusion(self) -> str:
        """One sentence about the first kernel that was asked for."""
        asked = [row for row in self.rows if not row.kernel.is_stock]
        if self.failures or not (row := next((own for own in asked if own.kernel != self.control), [*asked, None][0])):
            return ""
        rivals = {"speedup": STOCK, "speedup_control": f"{self.control}, the ordinary kernel that chat runs"}
        found = [ratio.against(rival) for name, rival in rivals.items() if (ratio := self.ratio(row, name))]
        work = "decodes" if self.settings.n_gen else "reads"
        return plain(f"{row.label} {work} {row.median_ts:.1f} tokens a second, which is {' and '.join(found)}.")

    @property
    def is_aside(self) -> bool:
        """Attention at a depth dilutes what the kernels do. A study's other steps have other models or kernels."""
        is_main_step = self.study is UNSET or self.study.topic in (DECODE, PROMPT)
        return bool(self.settings.n_depth) or self.settings.cache != F16_CACHE or not is_main_step

    @property
    def peer_rows(self) -> list[PeerSpeedRow]:
        return self.peers or []

    @property
    def timed_peers(self) -> list[PeerSpeedRow]:
        return [peer for peer in self.peer_rows if not peer.error]

    @property
    def rivals(self) -> list[SpeedRow | PeerSpeedRow]:
        """What a user would otherwise run."""
        return [*self.timed_peers, *filter(None, [self.row(STOCK)])]

    @property
    def occasion(self) -> str:
        return f"{self.rows[0].test} on {self.model.name}, {self.settings.n_threads} threads, {self.isa}"

    def table(self) -> list[str]:
        first, settings = self.rows[0], self.settings
        limit = f"read bandwidth {first.read_bytes_per_s / 1e9:.1f} GB/s"
        if first.multiply_adds_per_s:
            limit = f"a peak of {first.multiply_adds_per_s / 1e9:.0f} G multiply-adds a second"
        title = (
            f"{first.test} on {self.model.label}, {settings.n_threads} threads, "
            f"{settings.repetitions} repetitions; {limit}."
        )
        if 0 < settings.n_gen < 128:
            title += " Fewer tokens than TG128."
        title += " Every side was loaded again for each repetition." if settings.reloaded else ""
        if settings.timed_by is not UNSET:
            title += f" Every speed is {settings.timed_by}'s, and the latency is from one more repetition."
        ratios = {f"vs {peer.label}": f"speedup_over_{printable(peer.label)}" for peer in self.timed_peers}
        ratios |= {f"vs {self.control}": "speedup_control"} | _RATIOS
        shared: list[Column[Any]] = [
            ("kernel", lambda r: r.label),
            ("isa", lambda r: r.isa),
            (
                "t/s",
                lambda r: f"{number(r.avg_ts, '.1f')} ± {number(r.stddev_ts, '.1f')}" if r.samples_ns else "no result",
            ),
            *((header, functools.partial(self.ratio, name=name)) for header, name in ratios.items()),
        ]
        return [
            f"{plain(title)} {stock_note(self)}",
            table_of([*self.rows, *self.peer_rows], shared + ours_alone(_OF_OUR_SIDES)),
            *peer_notes(self),
            *side_notes(self, self.rows),
        ]

    def appendix(self) -> list[str]:
        if not self.settings.n_gen:
            return []
        splits = {row.label: row.token_split() for row in self.rows}
        parts = [part for part in self.rows[0].token_split() if any(split.get(part) for split in splits.values())]
        lines = [
            [label, *(number(split.get(part) or None, ".2f") for part in parts)] for label, split in splits.items()
        ]
        title = (
            "Milliseconds of the median token, by thread 0's shares. Unsplit is stock's matmuls, or a kernel's waits."
        )
        return [title, table(["kernel", *parts], lines)]

    def readings(self) -> Iterable[Reading]:
        for row in self.rows:
            yield Reading(row.label, "t/s", tokens_a_second(row.n_prompt + row.n_gen, row.samples_ns))
            yield Reading(row.label, "speed over stock", self.ratio(row, "speedup"))
            yield Reading(row.label, "speed over int8", self.ratio(row, "speedup_int8"))
            yield from (
                Reading(row.label, f"speed over {peer.label}", speed_over(row, peer)) for peer in self.timed_peers
            )
        for peer in self.timed_peers:
            yield Reading(peer.label, "t/s", tokens_a_second(peer.n_prompt + peer.n_gen, peer.samples_ns))

    def derived(self, row: SpeedRow | PeerSpeedRow) -> Cells:
        found: Cells = {
            "row_scales": None if self.row_scales is UNSET else self.row_scales,
            "control": self.control,
            **self.settings.cache_cells,
        }
        if isinstance(row, SpeedRow):
            found["roofline_share"] = row.roofline_share
            found |= {f"split_{part.replace(' ', '_')}_ms": ms for part, ms in row.token_split().items()}
        return found

    def samples(self, row: SpeedRow | PeerSpeedRow) -> Iterable[Cells]:
        return timed_samples(row.samples_ns, row.n_prompt + row.n_gen)

    def rivals_of(self, row: SpeedRow | PeerSpeedRow) -> dict[str, SpeedRow | PeerSpeedRow | None]:
        """The controls are taken with the row's own head."""
        ours = row.setup if isinstance(row, SpeedRow) else None
        head = ours.head if ours else DENSE
        return {
            "speedup": self.row(STOCK),
            "speedup_mainline": self.row(MAINLINE) if ours else None,
            "speedup_head": row_of(self.rows, replace(ours, head=DENSE)) if ours and head != DENSE else None,
            "speedup_int8": row_of(self.rows, Setup(INT8, head)),
            "speedup_control": row_of(self.rows, Setup(self.control, head)),
            "speedup_int8_mapped": row_of(self.rows, Setup(INT8_MAPPED, head)),
            "speedup_peer": next(iter(self.timed_peers), None),
            "speedup_rival": max(self.rivals, key=lambda own: own.median_ts or 0, default=None) if ours else None,
            **{f"speedup_over_{printable(peer.label)}": peer for peer in self.timed_peers},
        }


def best_decode(evidence: Evidence, kernels: Sequence[str] = (BITSTATE,)) -> Tg128 | None:
    """Of those with all of `kernels`."""
    return evidence.best(Tg128, lambda record: record.settings.n_gen and all(map(record.row, kernels)))


def plotted_sides(evidence: Evidence) -> tuple[Tg128 | None, list[tuple[SpeedRow, list[list[int]]]]]:
    """The leading record's rows with their steps, and the user's own kernels from records of the same model."""
    if not (lead := best_decode(evidence) or best_decode(evidence, ())):
        return None, []
    sides = {row.label: (row, steps) for row, steps in zip(lead.rows, lead.steps_us, strict=True)}
    for record in sorted(evidence.sound(Tg128), key=rank, reverse=True):
        if record.settings.n_gen and (record.model, record.threads, record.isa) == (lead.model, lead.threads, lead.isa):
            own = (side for side in zip(record.rows, record.steps_us, strict=True) if not record.is_aside)
            sides = (
                sides | {row.label: (row, steps) for row, steps in own if isinstance(row.kernel, FileKernel)} | sides
            )
    return lead, list(sides.values())


_RATIOS = {
    "vs int8-mapped": "speedup_int8_mapped",
    "vs int8": "speedup_int8",
    "vs stock (95%)": "speedup",
    "vs mainline": "speedup_mainline",
    "vs dense head": "speedup_head",
}
_OF_OUR_SIDES: list[Column[SpeedRow]] = [
    ("p50/p95/p99 ms", lambda r: slashed(".1f", r.latency_p50_ms, r.latency_p95_ms, r.latency_p99_ms)),
    ("roofline", lambda r: number(r.roofline_share, ".0%")),
    ("load s", lambda r: number(r.load_seconds, ".1f")),
    ("RSS MB", lambda r: number(r.peak_rss_bytes, ".0f", 1e-6)),
    ("share", lambda r: number(r.kernel_share, ".3g") if r.kernel_share < 1 else ""),
    ("check", lambda r: "failed" if r.fault else ""),
]


def _two_panels(title: str, sides: int, micro: Microbench | None) -> tuple[Drawn, Any, Any]:
    """An axis with a bar for each side of a whole model, and one for a single matrix. Each is None without a record."""
    bars = [sides, len(micro.sweep("headline", "cache")) if micro else 0]
    if not any(bars):
        return None, None, None
    figure, axes = new_figure(title, [height_for(count) for count in bars if count])
    return figure, axes[0] if sides else None, axes[-1] if micro else None


def _plot_roofline(evidence: Evidence) -> Drawn:
    (decode, sides), micro = plotted_sides(evidence), best_microbench(evidence)
    figure, upper, lower = _two_panels("Speed against the memory's limit", len(sides), micro)
    if decode:
        rows = sorted((row for row, _ in sides), key=lambda row: row.median_ts)
        style = {"xerr": [row.stddev_ts for row in rows], "color": [colour(row.kernel) for row in rows]}
        bars = upper.barh([row.label for row in rows], [row.median_ts for row in rows], ecolor=ERROR_COLOUR, **style)
        upper.bar_label(bars, [number(row.roofline_share, ".0%") for row in rows], padding=3)
        upper.axvline(max(row.read_bytes_per_s / row.bytes_per_token for row in rows), color="k", linestyle="--")
        upper.set(xlabel=f"tokens/s, {decode.settings.n_threads} threads, {decode.isa}", title=short_name(decode))
        upper.margins(x=0.15)
    if micro:
        draw_roofline(lower, micro)
    return figure


def _plot_cost_split(evidence: Evidence) -> Drawn:
    (decode, sides), micro = plotted_sides(evidence), best_microbench(evidence)
    figure, upper, lower = _two_panels("Where the time goes", len(sides), micro)
    if decode:
        names = STAGES | {"route": "routing, popcount or dot", "unsplit": "stock matmul, or waits"}
        stacked_bars(upper, {r.label: {names.get(k, k): ms for k, ms in r.token_split().items()} for r, _ in sides})
        upper.set(xlabel="ms a token", title=short_name(decode))
    if micro:
        draw_cost_split(lower, micro)
    if figure:
        legend_below(figure, upper or lower)
    return figure


def _plot_latency(evidence: Evidence) -> Drawn:
    record, sides = plotted_sides(evidence)
    if not record:
        return None
    figure, (axis,) = new_figure(f"Latency of each token, {model_name(record)}")
    for row, steps in sides:
        ms = np.sort(np.ravel(steps)) / 1000
        shares = 100 * np.arange(1, len(ms) + 1) / len(ms)
        axis.step(ms, shares, where="post", color=colour(row.kernel), label=row.label, markevery=0.2)
    slowest = max(row.latency_p99_ms or 0 for row, _ in sides)
    axis.set(xlabel="ms", ylabel="% of tokens at or under", xlim=(0, 1.1 * slowest))
    legend_below(figure, axis, 3)
    return figure


PLOTS = {
    "roofline": Plot(
        _plot_roofline,
        "The dashed line is how fast memory can deliver the weights. A bar that nears it is bound by memory, and "
        "no arithmetic can make it much longer.",
    ),
    "cost-split": Plot(
        _plot_cost_split,
        "Each bar splits one kernel's time by stage. Compare what the state domain spends around its routing with "
        "int8, which is nearly all dot product.",
    ),
    "latency": Plot(
        _plot_latency,
        "A curve further left is faster, and a steeper one is steadier. A long tail at the top means slow tokens.",
    ),
}
