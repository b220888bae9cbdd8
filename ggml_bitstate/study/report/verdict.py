"""The brief's seven falsification criteria. Each is judged by a 95% interval against a threshold of ours.

A criterion has one or more cases. Its first decides it: the brief's own claim, against the strongest rival.
"""

from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from ...base.catalogue import KERNELS
from ...base.encoding import BRIEF, BRIEF_GENERIC, DEFAULT
from ...base.kernel_names import BITSTATE, DIRECT8, FINE, INT8, INT8_MAPPED, STOCK, FileKernel
from ...base.markup import listed, plain, table
from ...base.setups import Setup
from ..records.evidence import Evidence
from ..records.kinds.microbench import best_microbench
from ..records.kinds.microbench_rows import STAGES, MicroRow
from ..records.kinds.parity import Parity, best_quality
from ..records.kinds.precision import Precision, Sums
from ..records.record import AnyRecord, row_of
from ..records.statistics import Estimate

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
QUESTIONS = (  # the same, as they lead their verdicts
    "Can building the state sets be amortised?",
    "Do real activations have few enough states?",
    "Is the mask work less than the existing path's?",
    "Do pure-LNS stages keep the critical path short?",
    "Is the precision that pure LNS needs affordable?",
    "Does LNS8 keep enough quality?",
    "Does a saving outlast conversion and scales?",
)
MAX_PREPARATION = 0.25
MAX_KLD, MIN_SAME_TOP = 0.025, 0.90
MAX_SUM_ERROR = 0.25  # of the encoding's own error
MIN_PRECISION_SPEED = 0.8
TOO_SLOW = 0.25  # of int8's speed
PREPARING, REDUCING = ("encode", "build"), ("route", "reduce")
SUMS: dict[Sums, str] = {"cancelling": "the 2% of sums nearest zero", "ordinary": "all sums"}
RIVALS = {INT8: "against int8", INT8_MAPPED: "against int8 without repacking", STOCK: "against stock"}
ENCODINGS = {
    Setup(BITSTATE, encoding=BRIEF): "with the brief's own encoding",
    Setup(DIRECT8, encoding=BRIEF_GENERIC): "with the brief's generic product",
    Setup(BITSTATE, encoding=DEFAULT): "with our gain for each group",
    Setup(FINE): "with our finer rounding",
}


class Verdict(Enum):
    SURVIVES = "survives"
    FALSIFIED = "falsified"
    INCONCLUSIVE = "inconclusive"


def at_most(figure: Estimate, threshold: float) -> Verdict:
    if figure.is_below(threshold):
        return Verdict.SURVIVES
    return Verdict.FALSIFIED if figure.is_above(threshold) else Verdict.INCONCLUSIVE


def at_least(figure: Estimate, threshold: float) -> Verdict:
    if figure.is_above(threshold):
        return Verdict.SURVIVES
    return Verdict.FALSIFIED if figure.is_below(threshold) else Verdict.INCONCLUSIVE


class Judged(NamedTuple):
    """A figure of one record, and the threshold that it must keep to."""

    record: AnyRecord
    value: Estimate
    unit: str
    rule: Callable[[Estimate, float], Verdict]
    threshold: float
    is_timed: bool = False


class Finding(NamedTuple):
    case: str  # a phrase, such as "against int8"
    kernel: str
    figure: str
    threshold: str
    judged: Judged
    limit: str  # what to blame, if it is falsified
    encoding: str = ""  # only where it is what is judged
    caveat: str = ""  # that the kernel is far too slow to use, if it is

    @property
    def verdict(self) -> Verdict:
        own = self.judged
        return Verdict.INCONCLUSIVE if own.is_timed and own.record.disturbance else own.rule(own.value, own.threshold)

    @property
    def verdict_text(self) -> str:
        return f"falsified by {self.limit}" if self.verdict is Verdict.FALSIFIED else self.verdict.value + self.caveat


def limiting_term(row: MicroRow, stages: Iterable[str] = STAGES) -> str:
    stage = max(stages, key=row.stage_ns.__getitem__)
    return f"{STAGES[stage]} ({row.stage_ns[stage] / row.ns_per_group:.0%} of its time)"


def _reduction_over(row: MicroRow, rival: MicroRow) -> Estimate:
    """The time of routing and reduction, over all of the rival's."""
    return row.share_in(*REDUCING).times(row.over(rival).inverse())


def _amortised(e: Evidence) -> Iterator[Finding]:
    record = best_microbench(e)
    for kernel, case in {BITSTATE: "for bitstate", "histogram": "for counting by popcount"}.items():
        if record and (row := record.row(kernel, "reuse", "stream", rows=2048)):
            share = row.share_in(*PREPARING)
            figure = f"encoding and building take {share.text('.1%')} of a product with 2,048 rows"
            judged = Judged(record, share, "share of its time", at_most, MAX_PREPARATION, is_timed=True)
            yield Finding(case, kernel, figure, f"over {MAX_PREPARATION:.0%}", judged, limiting_term(row, PREPARING))


def _states(e: Evidence) -> Iterator[Finding]:
    record = best_microbench(e)
    if record and (row := record.row("histogram", "headline")) and (stock := record.row(STOCK, "headline")):
        affordable = _reduction_over(row, stock).inverse().times(row.unique_states)
        figure = f"counting is slower than stock once a group has more than {affordable.text('.1f')} distinct states"
        threshold = f"under the {row.unique_states:.0f} that real groups have"
        judged = Judged(record, affordable, "states", at_least, row.unique_states, is_timed=True)
        yield Finding("for counting by popcount", row.kernel, figure, threshold, judged, limiting_term(row))


def _mask_work(e: Evidence) -> Iterator[Finding]:
    record = best_microbench(e)
    for kernel, rival in [(BITSTATE, INT8), *((kernel, STOCK) for kernel in STATE_KERNELS)]:
        if record and (row := record.row(kernel, "headline")) and (other := record.row(rival, "headline")):
            times = _reduction_over(row, other)
            figure = f"routing and reduction alone take {times.text('.2f', 'x')} the time of {rival}'s whole product"
            judged = Judged(record, times, f"times {rival}'s time", at_most, 1, is_timed=True)
            is_tuned = kernel in (BITSTATE, FINE)
            case = RIVALS[rival] if is_tuned else "for the brief's own variants against stock"
            yield Finding(case, kernel, figure, "over 1x", judged, limiting_term(row, REDUCING))


def _critical_path(e: Evidence) -> Iterator[Finding]:
    record = best_microbench(e)
    lns, int8 = (record and record.row(kernel, "headline") for kernel in ("lns", INT8))
    if record and lns and int8 and lns.chain and int8.chain:
        figure = f"the longest chain of logarithmic additions has {lns.chain.value:.0f} steps"
        threshold = f"over int8's {int8.chain.value:.0f}"
        judged = Judged(record, lns.chain, "stages", at_most, int8.chain.value)
        yield Finding("by depth", lns.kernel, figure, threshold, judged, "the depth of its trees")


def _enough_bits(errors: dict[int, Estimate], allowed: float) -> int | None:
    return min((bits for bits, error in errors.items() if error.is_below(allowed)), default=None)


def _precision(e: Evidence) -> Iterator[Finding]:
    if not (record := e.best(Precision)):
        return
    micro, allowed = best_microbench(e), MAX_SUM_ERROR * record.encoding_error
    for sums, words in SUMS.items():
        errors = record.errors(sums)
        if (bits := _enough_bits(errors, allowed)) is None:
            most = max(errors)
            figure = f"they are off by {errors[most].text('.2%')} with {most} fractional bits, the most tried"
            judged = Judged(record, errors[most], "relative error", at_most, allowed)
            yield Finding(f"for {words}", "lns", figure, f"over {allowed:.2%}", judged, "rounding in the sum")
        elif micro and (coarse := micro.row("lns:0", "precision")) and (fine := micro.row(f"lns:{bits}", "precision")):
            speed = Estimate(*fine.over(coarse))
            figure = f"they need {bits} fractional bits, which leave {speed.text('.2f', 'x')} of the speed with none"
            judged = Judged(micro, speed, "times the speed of 0 bits", at_least, MIN_PRECISION_SPEED, is_timed=True)
            yield Finding(
                f"for {words}", "lns", figure, f"under {MIN_PRECISION_SPEED}x", judged, "the size of the kappa tables"
            )


def _loss(record: Parity | None, setup: Setup, case: str) -> Iterator[Finding]:
    if not (record and (row := row_of(record.rows, setup)) and (kld := record.mean_kld(row))):
        return
    figure = f"over {row.n_tokens} tokens of {record.model.name}, the KLD from stock is {kld.text('.4f')}"
    judged, limit, encoding = Judged(record, kld, "nats", at_most, MAX_KLD), "LNS8's rounding", row.encoding or ""
    yield Finding(case, setup.kernel, figure, f"over {MAX_KLD}", judged, limit, encoding)
    figure = f"it makes stock's first choice for {row.same_top_share.text('.1%')} of tokens"
    judged = Judged(record, row.same_top_share, "share of top tokens", at_least, MIN_SAME_TOP)
    yield Finding(case, setup.kernel, figure, f"under {MIN_SAME_TOP:.0%}", judged, limit, encoding)


def _quality(e: Evidence) -> Iterator[Finding]:
    def best_for(setup: Setup) -> Parity | None:
        return best_quality(e, lambda record: row_of(record.rows, setup))

    own_work = {
        row.setup: f"with your {'rounding' if row.rounding else 'kernel'} {row.rounding or row.kernel}"
        for record in e.sound(Parity)
        for row in (() if record.study else record.rows)
        if row.rounding or isinstance(row.kernel, FileKernel)
    }
    for setup, case in (ENCODINGS | own_work).items():
        yield from _loss(best_for(setup), setup, case)


def _conversion(e: Evidence) -> Iterator[Finding]:
    """The cost exceeds the saving exactly when the whole product is slower than the rival's."""
    record, around = best_microbench(e), (*PREPARING, "materialise")
    for rival, case in RIVALS.items():
        row, other = (record and record.row(kernel, "headline", "stream") for kernel in (BITSTATE, rival))
        if record and row and other:
            times, cost = Estimate(*row.over(other)).inverse(), row.share_in(*around).value
            figure = (
                f"they are {cost:.0%} of bitstate's time, and the whole takes {times.text('.2f', 'x')} {rival}'s time"
            )
            has_saving = _reduction_over(row, other).value < 1
            limit = limiting_term(row, around if has_saving else STAGES)
            judged = Judged(record, times, f"times {rival}'s time", at_most, 1, is_timed=True)
            yield Finding(case, BITSTATE, figure, "over 1x", judged, limit)


def _caveat(e: Evidence, finding: Finding) -> str:
    record = best_microbench(e)
    row, control = (record and record.row(kernel, "headline") for kernel in (finding.kernel, INT8))
    if not (row and control and finding.verdict is Verdict.SURVIVES) or (speed := row.over(control).value) > TOO_SLOW:
        return ""
    return f", though {finding.kernel} runs at {speed:.2g}x of int8's speed"


def findings(e: Evidence) -> list[list[Finding]]:
    tests = (_amortised, _states, _mask_work, _critical_path, _precision, _quality, _conversion)
    return [[own._replace(caveat=_caveat(e, own)) for own in test(e)] for test in tests]


def worst(found: Iterable[Finding]) -> Verdict:
    """A case must pass every one of its tests."""
    verdicts = {finding.verdict for finding in found}
    return next(own for own in (Verdict.FALSIFIED, Verdict.INCONCLUSIVE, Verdict.SURVIVES) if own in verdicts)


def _line(found: list[Finding]) -> str:
    by_case = {case: [own for own in found if own.case == case] for case in dict.fromkeys(own.case for own in found)}
    (case, deciding), *rest = by_case.items()
    figures = [f"{own.figure}, and our limit is {own.threshold.partition(' ')[2]}" for own in deciding]
    sentences = [f"**{worst(deciding).value.capitalize()}** {plain(case)}{deciding[0].caveat}."]
    sentences += [plain(f"{figure[0].upper()}{figure[1:]}.") for figure in figures]
    for verdict in Verdict:
        if cases := [plain(other + own[0].caveat) for other, own in rest if worst(own) is verdict]:
            sentences.append(f"It {'' if verdict is Verdict.SURVIVES else 'is '}{verdict.value} {listed(cases)}.")
    return " ".join(sentences)


def criteria_lines(e: Evidence) -> str:
    """One line and one verdict for each."""
    each = enumerate(zip(QUESTIONS, findings(e), strict=True), 1)
    return "\n".join(f"{n}. {text} {_line(found) if found else 'This was not measured.'}" for n, (text, found) in each)


def criteria_table(e: Evidence) -> str:
    rows = []
    for number, (criterion, found) in enumerate(zip(CRITERIA, findings(e), strict=True), 1):
        cells = [[f.case, f.kernel, f.figure, f.threshold, f.verdict_text] for f in found]
        for i, own in enumerate(cells or [["", "", "", "", "not measured"]]):
            rows.append([f"{number}. {criterion}" if i == 0 else "", *own])
    return table(["criterion", "case", "kernel", "figure (95%)", "falsified if", "verdict"], rows)
