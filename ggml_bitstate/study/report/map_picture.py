"""The map of wins and losses, as one picture."""

import math

from ..records.evidence import Evidence
from ..records.figures import Drawn, Plot, colour, height_for, legend_below, new_figure, plain_ticks
from .accuracy import Quality
from .win_map import cells

_MARKERS = "os^vDPX<>"
_FILLS = {Quality.EQUAL: "full", Quality.COARSER: "none", Quality.UNKNOWN: "left"}
_SHORTER = {
    " in llama.cpp": "",
    "one matrix, from": "a matrix in",
    "one matrix,": "a matrix,",
    " inputs": "s",
    "with ": "",
}


def _label(work: str) -> str:
    for long, short in _SHORTER.items():
        work = work.replace(long, short)
    return work


def _draw(e: Evidence) -> Drawn:
    if not (found := cells(e)):
        return None
    places = list(dict.fromkeys((cell.scale_span, work) for cell in found for work in ("", cell.work)))
    series = list(dict.fromkeys((cell.kernel, cell.isa) for cell in found))
    figure, (axis,) = new_figure("Where the state domain wins and loses", [height_for(len(places))])
    named = set()
    for cell in sorted(found, key=lambda cell: (cell.isa, cell.kernel)):
        own = series.index((cell.kernel, cell.isa))
        y = places.index((cell.scale_span, cell.work)) + 0.7 * ((own + 0.5) / len(series) - 0.5)
        label = f"{cell.kernel}, {cell.isa}: {cell.quality.value}"
        look = {"marker": _MARKERS[own % len(_MARKERS)], "fillstyle": _FILLS[cell.quality], "linestyle": ""}
        axis.plot(
            cell.ratio.value,
            y,
            color=colour(cell.kernel),
            markersize=4.5,
            label="" if label in named else label,
            **look,
        )
        axis.hlines(y, cell.ratio.low or cell.ratio.value, cell.ratio.high or cell.ratio.value, "k", linewidth=0.5)
        named.add(label)
    axis.set_yticks(range(len(places)), [_label(work) or f"A scale for {span}" for span, work in places])
    for text, (_, work) in zip(axis.get_yticklabels(), places, strict=True):
        text.set(fontweight="normal" if work else "bold", fontsize=6.5)
    ratios = [1, *(cell.ratio.value for cell in found)]
    low, high = min(ratios) / 1.3, max(ratios) * 1.3
    axis.set(xscale="log", ylim=(len(places) - 0.4, -0.6), xlabel="speed over the control")
    plain_ticks(axis.xaxis, [2.0**n for n in range(math.ceil(math.log2(low)), math.ceil(math.log2(high)) + 1)])
    axis.set_xlim(low, high)
    axis.axvspan(1, high, color="0.9", zorder=0)
    axis.axvline(1, color="k", linewidth=0.8)
    axis.tick_params(axis="y", length=0)
    axis.grid(axis="y", color="0.9", linewidth=0.4)
    legend_below(figure, axis, 1)
    return figure


MAP = Plot(
    _draw,
    "The state domain wins where a whole line lies in the shade. Only a filled mark is known to be as accurate as the "
    "control.",
)
