"""What the report's plots share. Each is one column of a paper wide, and needs no colour to be read.

matplotlib is imported only when one is drawn, since that is slow.
"""

import itertools
import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ...base.catalogue import Role, kernels_in
from ...base.kernel_names import BASELINES, FINEST, INT8_MAPPED, MATCHED
from .evidence import Evidence
from .record import AnyRecord

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Drawn: TypeAlias = "Figure | None"  # None if no record has what the plot needs
COLUMN_INCHES, TITLE_LETTERS, BAR_INCHES = 3.4, 56, 0.15
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 7.5,
    "figure.titlesize": 7.5,
    "font.size": 7,
    "hatch.linewidth": 0.5,
    "legend.frameon": False,
    "legend.columnspacing": 1,
    "legend.handlelength": 2.4,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "svg.hashsalt": "",  # the same records then give the same bytes
}
_MARKERS, _DASHES = "os^vDPX<>*ph", ("-", "--", "-.", ":")
_INKS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000", "#e69f00")
_FILLS = ("#ffffff", "#56b4e9", "#0b3d5c", "#e69f00", "#f0e442", "#bbbbbb", "#009e73", "#ffffff")
_HATCHES = ("", "////", "", "....", "\\" * 4, "", "xxxx", "||||")
ERROR_COLOUR = "#d55e00"
_PALETTES = {
    tuple(BASELINES): ("#000000", "#888888"),
    kernels_in(Role.TUNED): ("#0072b2", "#56b4e9", "#b36b00"),
    (MATCHED, FINEST, INT8_MAPPED): ("#1b2a6b", "#5e4fa2", "#a65628"),
    kernels_in(Role.PHASE_B): ("#009e73", "#cc79a7", "#17becf", "#d55e00", "#bcbd22", "#7b3fa0"),
}
_COLOURS = {name: own for names, palette in _PALETTES.items() for name, own in zip(names, palette, strict=False)}


class Plot(NamedTuple):
    draw: Callable[[Evidence], Drawn]
    caption: str  # what to see in it, whatever the records say


def colour(kernel: str) -> str:
    return _COLOURS.get(kernel) or _COLOURS.get(kernel.partition(":")[0], "#bbbbbb")


def model_name(record: AnyRecord) -> str:
    """A dollar sign would start mathematics."""
    return "".join(c if c.isprintable() and c not in "$\\" else " " for c in record.model.label)[:60]


def short_name(record: AnyRecord) -> str:
    """For the title of one panel."""
    return model_name(record).partition(" (")[0][:32]


def new_figure(title: str, heights: Sequence[float] = (2.2,)) -> tuple["Figure", Any]:
    """With an axis for each height in inches, one above another. Each line drawn on them gets a mark of its own."""
    from matplotlib.figure import Figure

    lines = textwrap.wrap(title[:200], TITLE_LETTERS)
    figure = Figure(figsize=(COLUMN_INCHES, sum(heights) + 0.13 * len(lines)), layout="constrained")
    figure.suptitle("\n".join(lines))
    axes = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    looks = zip(_MARKERS, itertools.cycle(_DASHES), itertools.cycle(_INKS))
    cycle = dict(zip(("marker", "linestyle", "color"), zip(*looks, strict=True), strict=True))
    for axis in axes:
        axis.set_prop_cycle(**cycle)
    return figure, axes


def height_for(bars: int) -> float:
    return 0.6 + BAR_INCHES * bars


def legend_below(figure: "Figure", axis: Any, columns: int = 2) -> None:
    """The figure grows by the legend's height."""
    handles, labels = axis.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)
    figure.set_figheight(figure.get_figheight() + 0.1 + BAR_INCHES * -(-len(labels) // columns))


def plain_ticks(scale: Any, values: Sequence[float]) -> None:
    """For the x or the y of an axis that is logarithmic."""
    scale.set_ticks(values, [f"{value:g}" for value in values])
    scale.set_ticks([], minor=True)


def stacked_bars(axis: Any, bars: dict[str, dict[str, float]]) -> None:
    """One horizontal bar for each item, the first on top, made of its named parts."""
    ends = np.zeros(len(bars))
    for part, fill, hatch in zip(next(iter(bars.values()), {}), _FILLS, _HATCHES, strict=False):
        widths = [parts[part] for parts in bars.values()]
        axis.barh(list(bars), widths, left=ends, label=part, color=fill, hatch=hatch, edgecolor="k", linewidth=0.4)
        ends = ends + widths
    axis.invert_yaxis()
