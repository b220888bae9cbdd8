"""The record of speed against the span of a scale, and how it is shown."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from msgspec import UNSET, Struct, UnsetType

from ....base.isas import Isa
from ....base.kernel_names import BITSTATE, Kernel
from ....base.markup import plain, table
from ..evidence import Evidence
from ..figures import Drawn, Plot, legend_below, new_figure, plain_ticks
from ..record import Positive, Reading, Record, Row, require_pairs
from ..statistics import Cells, Ratio, clear_crossover, paired_speedup, with_interval

BATCH, INPUTS = 32, 64
Regime = Literal["cache", "stream", "batch"]
TITLES: dict[Regime, str] = {"cache": "from cache", "stream": "from memory", "batch": f"{BATCH} tokens"}


class SpanSettings(Struct):
    rounds: int
    quick: bool
    isa: Isa


class SpanRow(Row, kw_only=True):
    kernel: Kernel
    matrix: str
    rows: int
    cols: int
    zero_inputs: float
    regime: Regime
    span: int
    wide: bool  # the wide form was the kernel's faster one
    gweights_per_s: float
    int8_gweights_per_s: float
    samples_ps: list[Positive] | UnsetType = UNSET  # by round, for a weight and token
    int8_samples_ps: list[Positive] | UnsetType = UNSET

    def __post_init__(self) -> None:
        require_pairs(self.samples_ps or (), self.int8_samples_ps or ())

    @property
    def vs_int8(self) -> Ratio | None:
        if self.samples_ps and self.int8_samples_ps:
            return paired_speedup(self.int8_samples_ps, self.samples_ps)
        return self.stored_ratio("speedup_int8")


class Spans(Record[SpanSettings, SpanRow], tag="spans"):
    TITLE = "The span of a scale"
    THREADS = 1

    @property
    def occasion(self) -> str:
        return f"{self.model.name}, {self.isa}"

    @property
    def curves(self) -> dict[tuple[Kernel, str], dict[Regime, list[SpanRow]]]:
        """By kernel and matrix."""
        found: dict[tuple[Kernel, str], dict[Regime, list[SpanRow]]] = {}
        for row in self.rows:
            found.setdefault((row.kernel, row.matrix), {}).setdefault(row.regime, []).append(row)
        return found

    def table(self) -> list[str]:
        parts = [
            plain(
                f"Speed over int8 by the columns that one scale spans. One thread, {self.settings.isa}, encoding and "
                f"wiring included, on activations from {self.model.label}."
            )
        ]
        for (kernel, _), curves in self.curves.items():
            first = next(iter(curves.values()))
            lines = [
                [
                    TITLES[regime],
                    *(row.vs_int8 for row in curve),
                    crossover_span(curve) or "absent",
                    f"{curve[-1].gweights_per_s:.0f}/{curve[-1].int8_gweights_per_s:.0f}",
                ]
                for regime, curve in curves.items()
            ]
            parts += [f"{kernel}, {_matrix_title(first[0])}:"]
            parts += [
                table(["", *(str(row.span) for row in first), "crossover", "G weights/s at a row, and int8's"], lines)
            ]
        return parts

    def readings(self) -> Iterable[Reading]:
        for row in self.rows:
            yield Reading(f"{row.kernel} ({row.matrix}, span {row.span}, {row.regime})", "speed over int8", row.vs_int8)

    def derived(self, row: SpanRow) -> Cells:
        curve = self.curves[row.kernel, row.matrix][row.regime]
        return with_interval("speedup_int8", row.vs_int8) | {"crossover_span": crossover_span(curve)}


def best_by_isa(evidence: Evidence) -> dict[Isa, Spans]:
    return evidence.best_for_each(
        Spans, lambda own: own.settings.isa if any(row.kernel == BITSTATE for row in own.rows) else None
    )


def crossover_span(curve: list[SpanRow]) -> int | None:
    return clear_crossover([(row.span, row.vs_int8) for row in curve if row.vs_int8])


def _matrix_title(row: SpanRow) -> str:
    return f"{row.rows} x {row.cols}, {row.zero_inputs:.0%} zero inputs"


def _draw(axis: Any, isa: Isa, by_regime: dict[Regime, list[SpanRow]]) -> None:
    for regime, curve in by_regime.items():
        spans = [row.span for row in curve]
        ratios, lows, highs = np.array([row.vs_int8 or [None] * 3 for row in curve], float).T
        (line,) = axis.semilogx(spans, ratios, label=TITLES[regime])
        axis.fill_between(spans, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
        plain_ticks(axis.xaxis, spans)
        axis.set_title(f"{isa}, {_matrix_title(curve[0])}")
    axis.axhline(1, color="k", linestyle="--")
    axis.set(xlabel="columns that one scale spans", ylabel="speed over int8")


def _plot(evidence: Evidence) -> Drawn:
    if not (records := best_by_isa(evidence)):
        return None
    curves = [(isa, own) for isa, r in records.items() for (kernel, _), own in r.curves.items() if kernel == BITSTATE]
    figure, axes = new_figure("Plain bitstate against the span of a scale", [1.6] * len(curves))
    for axis, (isa, by_regime) in zip(axes, curves, strict=True):
        _draw(axis, isa, by_regime)
    legend_below(figure, axes[0], 3)
    return figure


PLOTS = {
    "spans": Plot(
        _plot,
        "The eight sums are finished once for each scale, so a wider span should lift the curves. Over the dashed "
        "line plain bitstate is the faster, and the map says how accurate it is there.",
    )
}
