"""The answer in five lines, and the brief's seven falsification criteria, all computed from records."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..display.markup import plain, table
from ..measure.crossover import crossover
from ..measure.evidence import Evidence, row_of
from ..measure.records import Row
from ..report.tables import model_label, ratio
from .microbench import STAGES

STAGE_NAMES = {
    "encode": "encoding",
    "build": "state-set building",
    "route": "routing or popcount",
    "reduce": "reduction",
    "materialise": "materialising",
}
STATE_KERNELS = ("bitstate", "bitstate-fine", "direct8", "tile64", "histogram", "histogram-local", "lns")
CRITERIA = (
    "State-set construction cannot be amortised",
    "Real activations have too many unique states",
    "Mask or popcount work exceeds the existing ternary path",
    "Pure-LNS stages recreate a long critical path",
    "The precision needed makes pure LNS too expensive",
    "LNS8 loses too much quality",
    "Conversion and scales cancel the saving",
)
MAX_PREPARATION = 0.25
MAX_KLD, MIN_SAME_TOP = 0.025, 0.90
MAX_SUM_ERROR = 0.25  # of the encoding's own error
MIN_PRECISION_SPEED = 0.8


@dataclass(frozen=True)
class Finding:
    kernel: str
    figure: str
    threshold: str
    falsified: bool
    limit: str = ""


def _total(row: Row, *stages: str) -> float:
    return float(sum(row[f"{stage}_ns"] for stage in stages))


def limiting_term(row: Row, stages: tuple[str, ...] = STAGES) -> str:
    stage = max(stages, key=lambda s: row[f"{s}_ns"])
    return f"{STAGE_NAMES[stage]} ({row[f'{stage}_ns'] / row['ns_per_group']:.0%} of its time)"


def _amortised(e: Evidence) -> Iterator[Finding]:
    for kernel in ("bitstate", "histogram"):
        if row := row_of(e.microbench, kernel, sweep="reuse", regime="stream", rows=2048):
            share = _total(row, "encode", "build") / row["ns_per_group"]
            figure = f"encoding and building take {share:.1%} at 2048 rows"
            limit = limiting_term(row, ("encode", "build"))
            yield Finding(kernel, figure, f"over {MAX_PREPARATION:.0%}", share > MAX_PREPARATION, limit)


def _states(e: Evidence) -> Iterator[Finding]:
    row, stock = e.headline("histogram", "cache"), e.headline("stock", "cache")
    if row and stock and e.microbench:
        affordable = stock["ns_per_group"] / (_total(row, "route", "reduce") / row["unique_states"])
        figure = f"{row['unique_states']:.1f} states in a tile of {e.microbench['model']['name']}"
        threshold = f"over {affordable:.1f}, which stock's time would pay for"
        yield Finding("histogram", figure, threshold, row["unique_states"] > affordable, limiting_term(row))


def _mask_work(e: Evidence) -> Iterator[Finding]:
    for kernel in STATE_KERNELS:
        if (row := e.headline(kernel, "cache")) and (stock := e.headline("stock", "cache")):
            times = _total(row, "route", "reduce") / stock["ns_per_group"]
            figure = f"routing and reduction take {times:.2f}x stock's whole dot, in cache"
            yield Finding(kernel, figure, "over 1x", times > 1, limiting_term(row, ("route", "reduce")))


def _critical_path(e: Evidence) -> Iterator[Finding]:
    if (lns := e.headline("lns", "cache")) and (dyadic := e.headline("histogram", "cache")):
        times = _total(lns, "reduce", "materialise") / _total(dyadic, "reduce", "materialise")
        figure = f"{lns['depth']:.1f} dependent stages against {dyadic['depth']:.1f}, in {times:.1f}x the dyadic time"
        limit = f"{lns['table_accesses']:.0f} table accesses a group"
        yield Finding("lns", figure, "over 1x the dyadic time", times > 1, limit)


def _precision(e: Evidence) -> Iterator[Finding]:
    record = e.best("precision")
    if not record:
        return
    allowed = MAX_SUM_ERROR * next(row["error"] for row in record["rows"] if row["case"] == "encoding")
    enough = [row["bits"] for row in record["rows"] if row["case"] == "ordinary" and row["error"] <= allowed]
    threshold = f"under {MIN_PRECISION_SPEED}x, at {MAX_SUM_ERROR:.0%} of the encoding's error"
    if not enough:
        yield Finding("lns", "no precision tried is enough", threshold, True, "rounding in the sum")
        return
    coarse, needed = (row_of(e.microbench, f"lns:{bits}", sweep="precision") for bits in (0, min(enough)))
    if coarse and needed:
        speed = coarse["ns_per_group"] / needed["ns_per_group"]
        figure = f"needs {min(enough)} fractional bits, at {speed:.2f}x the speed of 0 bits"
        yield Finding("lns", figure, threshold, speed < MIN_PRECISION_SPEED, "the size of the kappa tables")


def _quality(e: Evidence) -> Iterator[Finding]:
    for kernel in ("bitstate", "bitstate-fine"):
        if (record := e.quality(kernel)) and (row := row_of(record, kernel)):
            kld = float("inf") if row["mean_kld"] is None else row["mean_kld"]
            figure = f"mean KLD {kld:.4f}, same top {row['same_top']:.1%}"
            figure += f", {row['n_tokens']} tokens of {record['model']['name']}"
            threshold = f"KLD over {MAX_KLD}, or same top under {MIN_SAME_TOP:.0%}"
            yield Finding(kernel, figure, threshold, kld > MAX_KLD or row["same_top"] < MIN_SAME_TOP, "LNS8's rounding")


def _conversion(e: Evidence) -> Iterator[Finding]:
    row = e.headline("bitstate", "stream")
    for rival in ("stock", "int8"):
        if row and (other := e.headline(rival, "stream")):
            saving, cost = (
                other["ns_per_group"] - _total(row, "route", "reduce"),
                _total(row, "encode", "build", "materialise"),
            )
            figure = f"they cost {cost:.2f} ns a group; the reduction saves {saving:.2f} ns on {rival}, streaming"
            limit = limiting_term(row, ("encode", "build", "materialise") if saving > 0 else STAGES)
            yield Finding("bitstate", figure, "cost over saving", cost > saving, limit)


def findings(e: Evidence) -> list[list[Finding]]:
    tests = (_amortised, _states, _mask_work, _critical_path, _precision, _quality, _conversion)
    return [list(test(e)) for test in tests]


def criteria_table(e: Evidence) -> str:
    rows = []
    for number, (criterion, found) in enumerate(zip(CRITERIA, findings(e), strict=True), 1):
        cells = [
            [f.kernel, f.figure, f.threshold, f"falsified; limit: {f.limit}" if f.falsified else "survives"]
            for f in found
        ] or [["", "", "", "not measured"]]
        rows += [[f"{number}. {criterion}" if i == 0 else "", *own] for i, own in enumerate(cells)]
    return table(["criterion", "kernel", "figure", "falsified if", "verdict"], rows)


def _outcome(row: Row, field: str) -> str:
    low, high = row[f"{field}_low"], row[f"{field}_high"]
    return "cannot be told from" if low is None or low <= 1 <= high else "beats" if low > 1 else "loses to"


def _decode_line(e: Evidence) -> str | None:
    record = e.decode()
    if not record or not (row := row_of(record, "bitstate")):
        return None
    mainline = f", and runs at {ratio('speedup_mainline')(row)} mainline's Q2_0" if "speedup_mainline" in row else ""
    return (
        f"bitstate {_outcome(row, 'speedup')} stock at {ratio('speedup')(row)}{mainline}: {row['median_ts']:.1f} t/s "
        f"in {row['test']} on {model_label(record)}, {row['n_threads']} threads."
    )


def _control_line(e: Evidence) -> str | None:
    row, cached = e.headline("bitstate", "stream"), e.headline("bitstate", "cache")
    if not row or not cached or "speedup_int8" not in row:
        return None
    limit = f" Its largest term is {limiting_term(cached)}." if row["speedup_int8"] < 1 else ""
    return (
        f"bitstate {_outcome(row, 'speedup_int8')} the ordinary int8 kernel: {ratio('speedup_int8')(row)} streaming, "
        f"{cached['speedup_int8']:.2f}x in cache.{limit}"
    )


def _region_line(e: Evidence) -> str | None:
    rows = e.microbench["rows"] if e.microbench else []
    reuse = [r for r in rows if (r["sweep"], r["regime"]) == ("reuse", "stream") and r["kernel"] in STATE_KERNELS]
    found = {
        k: crossover([(r["rows"], r["speedup"]) for r in reuse if r["kernel"] == k])
        for k in (r["kernel"] for r in reuse)
    }
    wins = [f"{kernel} overtakes stock from {n} rows" for kernel, n in found.items() if n]
    losers = [kernel for kernel, n in found.items() if not n]
    return "; ".join([*wins, *([f"no crossover for {', '.join(losers)}"] if losers else [])]) + "." if found else None


def _lns_line(e: Evidence) -> str | None:
    lns, dyadic = e.headline("lns", "stream"), e.headline("histogram", "stream")
    if not lns or not dyadic:
        return None
    speed = dyadic["ns_per_group"] / lns["ns_per_group"]
    return (
        f"it {'improves' if speed > 1 else 'does not improve'} on the dyadic histogram: {speed:.2f}x that speed, "
        f"{lns['speedup']:.2f}x stock's. Its largest term is {limiting_term(lns)}."
    )


def _quality_line(e: Evidence) -> str | None:
    record = e.quality()
    rows = [
        row for k in ("bitstate", "bitstate-fine", "int8") if (row := row_of(record, k)) and row["mean_kld"] is not None
    ]
    figures = ", ".join(f"{row['kernel']} {row['mean_kld']:.4f}" for row in rows)
    return f"mean KLD against stock on {model_label(record)}: {figures}." if record and rows else None


def answer(e: Evidence) -> str:
    lines = {
        "In llama.cpp": _decode_line(e),
        "Against the control": _control_line(e),
        "The competitive region": _region_line(e),
        "Pure fractional LNS": _lns_line(e),
        "Quality": _quality_line(e),
    }
    numbered = (
        f"{i}. **{topic}:** {plain(text or 'not measured.')}" for i, (topic, text) in enumerate(lines.items(), 1)
    )
    alarms = [f"**A check failed, so trust no figure here: {plain(failure)}.**" for failure in e.failures]
    return "\n\n".join([*alarms, "\n".join(numbered)])
