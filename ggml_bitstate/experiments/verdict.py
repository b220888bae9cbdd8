"""The answer in five lines, and the brief's seven falsification criteria, all computed from records."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..catalogue import KERNELS, Role, kernels_in
from ..display.markup import plain, table
from ..kernels.names import BITSTATE, INT8, STOCK
from ..measure.evidence import Evidence
from ..measure.stages import STAGES
from .microbench import MicroRow, Regime, best_microbench
from .parity import best_quality
from .precision import Precision
from .tg128 import best_decode

STATE_KERNELS = tuple(name for name, kernel in KERNELS.items() if kernel.in_state_domain)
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


def _headline(e: Evidence, kernel: str, regime: Regime) -> MicroRow | None:
    return record.row(kernel, "headline", regime) if (record := best_microbench(e)) else None


def _total(row: MicroRow, *stages: str) -> float:
    return sum(row.stage_ns[stage] for stage in stages)


def limiting_term(row: MicroRow, stages: Iterable[str] = STAGES) -> str:
    stage = max(stages, key=row.stage_ns.__getitem__)
    return f"{STAGES[stage]} ({row.stage_ns[stage] / row.ns_per_group:.0%} of its time)"


def _amortised(e: Evidence) -> Iterator[Finding]:
    record = best_microbench(e)
    for kernel in (BITSTATE, "histogram"):
        if record and (row := record.row(kernel, "reuse", "stream", rows=2048)):
            share = _total(row, "encode", "build") / row.ns_per_group
            figure = f"encoding and building take {share:.1%} at 2048 rows"
            limit = limiting_term(row, ("encode", "build"))
            yield Finding(kernel, figure, f"over {MAX_PREPARATION:.0%}", share > MAX_PREPARATION, limit)


def _states(e: Evidence) -> Iterator[Finding]:
    record, row, stock = best_microbench(e), _headline(e, "histogram", "cache"), _headline(e, STOCK, "cache")
    if record and row and stock:
        affordable = stock.ns_per_group / (_total(row, "route", "reduce") / row.unique_states)
        figure = f"{row.unique_states:.1f} states in a tile of {record.model.name}"
        threshold = f"over {affordable:.1f}, which stock's time would pay for"
        yield Finding("histogram", figure, threshold, row.unique_states > affordable, limiting_term(row))


def _mask_work(e: Evidence) -> Iterator[Finding]:
    for kernel in STATE_KERNELS:
        if (row := _headline(e, kernel, "cache")) and (stock := _headline(e, STOCK, "cache")):
            times = _total(row, "route", "reduce") / stock.ns_per_group
            figure = f"routing and reduction take {times:.2f}x stock's whole dot, in cache"
            yield Finding(kernel, figure, "over 1x", times > 1, limiting_term(row, ("route", "reduce")))


def _critical_path(e: Evidence) -> Iterator[Finding]:
    if (lns := _headline(e, "lns", "cache")) and (dyadic := _headline(e, "histogram", "cache")):
        times = _total(lns, "reduce", "materialise") / _total(dyadic, "reduce", "materialise")
        figure = f"{lns.depth:.1f} dependent stages against {dyadic.depth:.1f}, in {times:.1f}x the dyadic time"
        limit = f"{lns.table_accesses:.0f} table accesses a group"
        yield Finding("lns", figure, "over 1x the dyadic time", times > 1, limit)


def _precision(e: Evidence) -> Iterator[Finding]:
    if not (record := e.best(Precision)):
        return
    enough = [b for b, error in record.errors("ordinary").items() if error <= MAX_SUM_ERROR * record.encoding_error]
    threshold = f"under {MIN_PRECISION_SPEED}x, at {MAX_SUM_ERROR:.0%} of the encoding's error"
    if not enough:
        yield Finding("lns", "no precision tried is enough", threshold, True, "rounding in the sum")
    elif micro := best_microbench(e):
        coarse, needed = (micro.row(f"lns:{bits}", "precision") for bits in (0, min(enough)))
        if coarse and needed:
            speed = coarse.ns_per_group / needed.ns_per_group
            figure = f"needs {min(enough)} fractional bits, at {speed:.2f}x the speed of 0 bits"
            yield Finding("lns", figure, threshold, speed < MIN_PRECISION_SPEED, "the size of the kappa tables")


def _quality(e: Evidence) -> Iterator[Finding]:
    for kernel in (name for name in kernels_in(Role.TUNED) if name in STATE_KERNELS):
        if (record := best_quality(e, kernel)) and (row := record.row(kernel)) and row.mean_kld is not None:
            figure = f"mean KLD {row.mean_kld:.4f}, same top {row.same_top:.1%}"
            figure += f", {row.n_tokens} tokens of {record.model.name}"
            threshold = f"KLD over {MAX_KLD}, or same top under {MIN_SAME_TOP:.0%}"
            falsified = row.mean_kld > MAX_KLD or row.same_top < MIN_SAME_TOP
            yield Finding(kernel, figure, threshold, falsified, "LNS8's rounding")


def _conversion(e: Evidence) -> Iterator[Finding]:
    row, around = _headline(e, BITSTATE, "stream"), ("encode", "build", "materialise")
    for rival in (STOCK, INT8):
        if row and (other := _headline(e, rival, "stream")):
            saving, cost = other.ns_per_group - _total(row, "route", "reduce"), _total(row, *around)
            figure = f"they cost {cost:.2f} ns a group; the reduction saves {saving:.2f} ns on {rival}, streaming"
            limit = limiting_term(row, around if saving > 0 else STAGES)
            yield Finding(BITSTATE, figure, "cost over saving", cost > saving, limit)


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


def _decode_line(e: Evidence) -> str | None:
    record = best_decode(e)
    if not record or not (row := record.row(BITSTATE)) or not row.vs_stock:
        return None
    mainline = f", and runs at {row.vs_mainline} mainline's Q2_0" if row.vs_mainline else ""
    return (
        f"bitstate {row.vs_stock.outcome} stock at {row.vs_stock}{mainline}: {row.median_ts:.1f} t/s "
        f"in {row.test} on {record.model.label}, {row.n_threads} threads."
    )


def _control_line(e: Evidence) -> str | None:
    row, cached = _headline(e, BITSTATE, "stream"), _headline(e, BITSTATE, "cache")
    if not row or not cached or not row.vs_int8:
        return None
    limit = f" Its largest term is {limiting_term(cached)}." if row.vs_int8.value < 1 else ""
    return (
        f"bitstate {row.vs_int8.outcome} the ordinary int8 kernel: {row.vs_int8} streaming, "
        f"{cached.speedup_int8:.2f}x in cache.{limit}"
    )


def _region_line(e: Evidence) -> str | None:
    if not (record := best_microbench(e)):
        return None
    kernels = dict.fromkeys(row.kernel for row in record.sweep("reuse", "stream") if row.kernel in STATE_KERNELS)
    found = {kernel: record.crossover(kernel, "stream", lambda row: row.vs_stock) for kernel in kernels}
    wins = [f"{kernel} overtakes stock from {n} rows" for kernel, n in found.items() if n]
    losers = [kernel for kernel, n in found.items() if not n]
    return "; ".join([*wins, *([f"no crossover for {', '.join(losers)}"] if losers else [])]) + "." if found else None


def _lns_line(e: Evidence) -> str | None:
    lns, dyadic = _headline(e, "lns", "stream"), _headline(e, "histogram", "stream")
    if not lns or not dyadic:
        return None
    speed = dyadic.ns_per_group / lns.ns_per_group
    return (
        f"it {'improves' if speed > 1 else 'does not improve'} on the dyadic histogram: {speed:.2f}x that speed, "
        f"{lns.speedup:.2f}x stock's. Its largest term is {limiting_term(lns)}."
    )


def _quality_line(e: Evidence) -> str | None:
    if not (record := best_quality(e)):
        return None
    rows = filter(None, map(record.row, kernels_in(Role.TUNED)))
    figures = ", ".join(f"{row.kernel} {row.mean_kld:.4f}" for row in rows)
    return f"mean KLD against stock on {record.model.label}: {figures}."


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
