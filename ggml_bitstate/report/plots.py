"""The report's plots. Each draws from one record, or from one for each axis, and names its model."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..experiments.microbench import STAGES
from ..experiments.verdict import STAGE_NAMES
from ..kernels.names import DIALS, OWN
from ..measure.evidence import Evidence, row_of
from ..measure.records import Record
from .tables import label, model_label, token_split

_COLOURS = {
    "bitstate": "#0072b2",
    "bitstate-fine": "#56b4e9",
    "int8": "#e69f00",
    "stock": "#000000",
    "mainline": "#888888",
}
_COLOURS |= dict(zip(OWN[4:10], ("#009e73", "#cc79a7", "#8c564b", "#d55e00", "#bcbd22", "#7b3fa0"), strict=True))


def _colour(kernel: str) -> str:
    return _COLOURS.get(kernel.partition(":")[0], "#bbbbbb")


def _name(record: Record) -> str:
    """A dollar sign would start mathematics."""
    return "".join(c if c.isprintable() and c not in "$\\" else " " for c in model_label(record))[:60]


def _figure(title: str, panels: int = 1, height: float = 4.4) -> tuple[Figure, Any]:
    figure = Figure(figsize=(7 if panels == 1 else 11, height), layout="constrained")
    figure.suptitle(title[:200], fontsize=11, wrap=True)
    return figure, figure.subplots(1, panels)


def _sweep(record: Record, sweep: str, regime: str) -> pd.DataFrame:
    return pd.DataFrame([row for row in record["rows"] if (row["sweep"], row["regime"]) == (sweep, regime)])


def roofline(e: Evidence) -> Figure | None:
    decode, micro = e.decode(), e.microbench
    if not decode and not micro:
        return None
    figure, axes = _figure("Speed against the roofline (dashed: the measured read bandwidth)", 2, 5.2)
    if decode:
        rows = pd.DataFrame(decode["rows"]).assign(name=list(map(label, decode["rows"]))).sort_values("median_ts")
        bars = axes[0].barh(
            rows.name, rows.median_ts, xerr=rows.stddev_ts, color=rows.kernel.map(_colour), ecolor="#d55e00"
        )
        axes[0].bar_label(bars, [f"{share:.0%}" for share in rows.roofline_share], padding=3)
        axes[0].axvline((rows.median_ts / rows.roofline_share).max(), color="k", linestyle="--")
        axes[0].set(xlabel=f"tokens/s, {decode['settings']['n_threads']} threads", title=_name(decode))
    if micro:
        rows = _sweep(micro, "headline", "stream").sort_values("gweights_per_s")
        read, rows = rows[rows.kernel == "read"], rows[rows.kernel != "read"]
        axes[1].bar_label(
            axes[1].barh(rows.kernel, rows.gweights_per_s, color=rows.kernel.map(_colour)), fmt="%.1f", padding=3
        )
        axes[1].axvline(read.gweights_per_s.max(), color="k", linestyle="--")
        axes[1].set(xlabel="G weights/s, one thread", title="6144 x 2048, streaming")
        axes[1].margins(x=0.1)
    for axis, shown in zip(axes, (decode, micro), strict=True):
        axis.set_visible(bool(shown))
    return figure


def reuse(e: Evidence) -> Figure | None:
    if not e.microbench:
        return None
    figure, axes = _figure("The reuse crossover: a kernel wins where it rises above stock", 2)
    for axis, regime in zip(axes, ("stream", "cache"), strict=True):
        for kernel, rows in _sweep(e.microbench, "reuse", regime).groupby("kernel", sort=False):
            axis.loglog(rows["rows"], rows.gweights_per_s, "o-", markersize=3, color=_colour(str(kernel)), label=kernel)
        axis.set(xlabel="rows that share one activation (N)", ylabel="G weights/s", title=regime)
    axes[1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def cost_split(e: Evidence) -> Figure | None:
    decode, micro = e.decode(), e.microbench
    if not decode and not micro:
        return None
    figure, axes = _figure("Where the time goes", 2, 5.2)
    if micro:
        rows = _sweep(micro, "headline", "cache").dropna(subset="route_ns")
        rows.index = pd.Index([f"{k} ({ns:.1f} ns)" for k, ns in zip(rows.kernel, rows.ns_per_group, strict=True)])
        shares = 100 * rows[[f"{stage}_ns" for stage in STAGES]].div(rows.ns_per_group, axis=0)
        shares[::-1].plot.barh(stacked=True, ax=axes[0], legend=False, width=0.8)
        axes[0].set(xlabel="% of a group's time", title="6144 x 2048, in cache", xlim=(0, 100))
    if decode:
        split = pd.DataFrame({label(row): token_split(row) for row in decode["rows"]}).T
        split = split.rename(
            columns={**STAGE_NAMES, "route": "routing, popcount or dot", "unsplit": "stock matmul, or waits"}
        )
        split[::-1].plot.barh(stacked=True, ax=axes[1], legend=False, width=0.8)
        axes[1].set(xlabel="ms a token", title=_name(decode))
    handles, names = axes[1 if decode else 0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False)
    for axis, shown in zip(axes, (micro, decode), strict=True):
        axis.set_visible(bool(shown))
    return figure


def precision(e: Evidence) -> Figure | None:
    if not (record := e.best("precision")):
        return None
    figure, axis = _figure(f"Pure-LNS error against precision, on activations of {_name(record)}")
    rows = pd.DataFrame(record["rows"])
    for case, name in (("ordinary", "all sums"), ("cancelling", "the 2% of sums nearest zero")):
        axis.semilogy(rows[rows.case == case].bits, rows[rows.case == case].error, "o-", label=name)
    axis.axhline(rows[rows.case == "encoding"].error.max(), color="k", linestyle="--", label="LNS8 encoding alone")
    axis.set(xlabel="fractional bits", ylabel="relative RMS error")
    axis.legend(frameon=False)
    return figure


def latency(e: Evidence) -> Figure | None:
    if not (record := e.decode()):
        return None
    figure, axis = _figure(f"Latency of each token, {_name(record)}")
    for row, steps in zip(record["rows"], record["steps_us"], strict=True):
        ms = np.sort(np.ravel(steps)) / 1000
        axis.step(
            ms, 100 * np.arange(1, len(ms) + 1) / len(ms), where="post", color=_colour(row["kernel"]), label=label(row)
        )
    axis.set(
        xlabel="ms", ylabel="% of tokens at or under", xlim=(0, 1.1 * max(r["latency_p99_ms"] for r in record["rows"]))
    )
    axis.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def _quality_points(quality: Record, speed: Callable[[str], float | None]) -> Iterator[tuple[str, float, float]]:
    for row in quality["rows"]:
        if row["head"] == "dense" and row["mean_kld_f32"] and (rate := speed(row["kernel"])):
            yield row["kernel"], rate, row["mean_kld_f32"]


def quality(e: Evidence) -> Figure | None:
    decode, scored = e.decode(), e.quality()
    if not decode or not scored:
        return None
    figure, axis = _figure(f"Quality on {_name(scored)} against speed on {_name(decode)}")
    points = [("stock", decode["rows"][0]["median_ts"], scored["rows"][0]["stock_kld_f32"])]
    points += _quality_points(scored, lambda kernel: (row_of(decode, kernel) or {}).get("median_ts"))
    for kernel, rate, kld in points:
        axis.semilogy(rate, kld, "o", color=_colour(kernel), markersize=8)
        axis.annotate(kernel, (rate, kld), xytext=(0, 8), textcoords="offset points", ha="center")
    axis.set(xlabel="tokens/s (right is faster)", ylabel="mean KLD from the f32 kernel (lower is better)")
    axis.margins(0.15)
    return figure


def dial(e: Evidence) -> Figure | None:
    scored, fine = e.quality("bitstate-fine"), "bitstate-fine"
    if not scored or not e.microbench:
        return None
    settings = {"bitstate": f"{fine}:0", fine: f"{fine}:{DIALS[fine][0]}"}

    def speed(kernel: str) -> float | None:
        return (row_of(e.microbench, settings.get(kernel, kernel), sweep="dial") or {}).get("speedup")

    points = sorted((settings.get(k, k), rate, kld) for k, rate, kld in _quality_points(scored, speed))
    figure, axis = _figure(f"The dial of bitstate-fine, on {_name(scored)}")
    axis.semilogy([p[1] for p in points], [p[2] for p in points], "o-", color=_colour("bitstate"))
    for kernel, rate, kld in points:
        axis.annotate(kernel, (rate, kld), xytext=(6, -12), textcoords="offset points")
    axis.axhline(scored["rows"][0]["stock_kld_f32"], color="k", linestyle="--", label="stock")
    axis.set(xlabel="paired speed-up over stock, 2048 x 2048 in cache", ylabel="mean KLD from the f32 kernel")
    axis.margins(0.2)
    axis.legend(frameon=False)
    return figure


PLOTS = {
    plot.__name__.replace("_", "-"): plot for plot in (roofline, reuse, cost_split, precision, latency, quality, dial)
}


STYLE: Any = {"axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": 10}
