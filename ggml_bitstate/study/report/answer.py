"""The answer in one line, then in five, and the explanations that go with it. A claim of speed says its quality."""

from ...base.kernel_names import BITSTATE, INT8, INT8_MAPPED, MAINLINE, STOCK, Kernel
from ...base.markup import listed, plain
from ..records.evidence import Evidence, standing
from ..records.kinds.corpus import best_corpus
from ..records.kinds.layers import Layers
from ..records.kinds.microbench import best_microbench
from ..records.kinds.microbench_rows import Regime
from ..records.kinds.parity import best_quality
from ..records.kinds.scaling import ASSUMED_BANDWIDTHS, Scaling
from ..records.kinds.tg128 import SpeedRow, Tg128, best_decode
from ..records.record import AnyRecord, speed_over
from ..records.statistics import Ratio
from .accuracy import Accuracy, Quality, accuracy, quality_of
from .verdict import STATE_KERNELS
from .win_map import cells, has_one_gain

CONTROLS = (INT8_MAPPED, INT8)
_REGIMES: dict[Regime, str] = {"cache": "From cache", "stream": "From memory"}
_ROUNDS = {
    Quality.EQUAL: "is as accurate as int8",
    Quality.COARSER: "rounds more coarsely than int8",
    Quality.UNKNOWN: "no record scores beside int8",
}


def _on(record: AnyRecord) -> str:
    return f"With {record.isa}"


def _test(record: Tg128) -> str:
    return f"in {record.rows[0].test} on {record.model.label} with {record.settings.n_threads} threads"


def _outcomes(ratios: dict[Kernel, Ratio | None]) -> str:
    return listed([f"{ratio.outcome} {rival} at {ratio}" for rival, ratio in ratios.items() if ratio])


def _against(record: Tg128, row: SpeedRow, rivals: tuple[Kernel, ...]) -> str:
    return _outcomes({rival: speed_over(row, record.row(rival)) for rival in rivals})


def _beside_controls(e: Evidence, kernel: Kernel) -> tuple[Tg128, SpeedRow] | None:
    """From the record that has the most of them."""
    for controls in (CONTROLS, [INT8], [INT8_MAPPED]):
        if (record := best_decode(e, [kernel, *controls])) and (row := record.row(kernel)):
            return record, row
    return None


def _at_equal_quality(e: Evidence) -> tuple[Tg128, SpeedRow, Accuracy] | None:
    """The fastest state-domain kernel that is as accurate as int8, on the model that leads."""
    if not (lead := best_decode(e, [INT8]) or best_decode(e, [INT8_MAPPED])):
        return None
    kernels = {row.kernel for record in e.sound(Tg128) for row in record.rows if row.kernel.name in STATE_KERNELS}
    equals = []
    for kernel in sorted(kernels):
        timed, own = _beside_controls(e, kernel), accuracy(e, kernel, has_one_gain(lead))
        if timed and timed[0].model == lead.model and own and own.quality is Quality.EQUAL:
            equals.append((*timed, own))
    return max(equals, key=lambda found: (standing(found[0]), found[1].median_ts), default=None)


def _speed_claim(e: Evidence) -> tuple[str, str]:
    """The answer in a word or two, and its reason. A win with coarser rounding is no yes."""
    equal = _at_equal_quality(e)
    timed = equal[:2] if equal else _beside_controls(e, BITSTATE)
    if not timed or not (ratio := timed[0].ratio(timed[1], "speedup_int8")):
        return "Not known", "no record decodes a whole model both in the state domain and by tuned ordinary arithmetic"
    word = "No" if ratio.is_below(1) else "Not shown" if not equal else "It ties" if ratio.is_tie else "Yes"
    return word, (
        f"{'at equal quality' if equal else 'with no proof of equal quality'}, the state domain decodes a whole model "
        f"at {ratio.text('.2f', 'x')} the speed of ordinary 8-bit arithmetic that is tuned as hard"
    )


def one_line(e: Evidence) -> str:
    """It names no kernel, since none has been explained yet."""
    word, reason = _speed_claim(e)
    if measured := cells(e):
        won = [cell for cell in measured if cell.ratio.is_above(1)]
        fairly = sum(cell.quality is Quality.EQUAL for cell in won)
        reason += f"; it wins {len(won)} of the map's {len(measured)} cases"
        if won:
            reason += ", at equal quality" if fairly == len(won) else f", {fairly or 'none'} of them at equal quality"
    return f"**{word}:** {reason}."


def _decode_line(e: Evidence) -> str | None:
    if equal := _at_equal_quality(e):
        timed, fastest, own = equal
        return (
            f"{_on(timed)}, {fastest.kernel} {_against(timed, fastest, CONTROLS)}, {_test(timed)}. It is the fastest "
            f"state-domain kernel that is as accurate as those ordinary ones: its mean KLD from f32 is {own.kld:.4f}, "
            f"and int8's is {own.int8_kld:.4f}."
        )
    if not (record := best_decode(e)) or not (row := record.row(BITSTATE)):
        return None
    outcomes = _against(record, row, (*CONTROLS, STOCK))
    return (
        f"{_on(record)}, bitstate {outcomes or 'ran alone'}, {_test(record)}. No record sets it beside int8 "
        "at equal quality, and stock, which has no prefetch and no huge pages, is a weak baseline."
    )


def _control_line(e: Evidence) -> str | None:
    if found := _beside_controls(e, BITSTATE):
        record, row = found
        rounds = _ROUNDS[quality_of(e, BITSTATE, has_one_gain(record))]
        weak = _against(record, row, (STOCK, MAINLINE))
        return (
            f"{_on(record)}, plain bitstate, which {rounds}, decodes a median of {row.median_ts:.1f} t/s "
            f"{_test(record)}. It {_against(record, row, CONTROLS)}."
        ) + (f" It {weak}, but that is against no prefetch and no huge pages." if weak else "")
    if (micro := best_microbench(e)) and (own := micro.row(BITSTATE, "headline", "stream")):
        rivals = {rival: micro.row(rival, "headline", "stream") for rival in CONTROLS}
        if outcomes := _outcomes({rival: own.over(other) for rival, other in rivals.items() if other}):
            rounds = _ROUNDS[quality_of(e, BITSTATE, row_scales=False)]
            return f"{_on(micro)}, plain bitstate, which {rounds}, {outcomes}, in one product from memory."
    return None


def _wins(e: Evidence) -> list[str]:
    sentences = []
    measured = cells(e)
    for kernel in dict.fromkeys(cell.kernel for cell in measured):
        own = [cell for cell in measured if cell.kernel == kernel]
        won = [cell for cell in own if cell.ratio.is_above(1)]
        sentences.append(f"In the map, {kernel} beats int8 in {len(won)} of {len(own)} cases.")
        if won:
            where = listed([*dict.fromkeys(f"{cell.scale_span} ({cell.quality.value})" for cell in won)])
            whole_models = sum(bool(cell.test) for cell in won) or "none"
            sentences.append(f"Its wins need one scale for {where}, and {whole_models} of them ran a whole model.")
    return sentences


def _crossovers(e: Evidence) -> list[str]:
    if not (record := best_microbench(e)):
        return []
    sentences = []
    for regime, words in _REGIMES.items():
        found = {r: record.crossover(BITSTATE, regime, r) for r in CONTROLS if record.row(r, "reuse", regime)}
        steps = [f"overtakes {r} from {n} rows" if n else f"does not clearly overtake {r}" for r, n in found.items()]
        sentences += [f"{words} plain bitstate {listed(steps)}."] if steps else []
    opening = f"With a scale for each 128 weights, single matrices were timed with {record.isa}."
    return [opening, *sentences] if sentences else []


def _region_line(e: Evidence) -> str | None:
    return " ".join(_wins(e) + _crossovers(e)) or None


def _lns_line(e: Evidence) -> str | None:
    record = best_microbench(e)
    lns, dyadic, int8 = (record and record.row(kernel, "headline", "stream") for kernel in ("lns", "histogram", INT8))
    if not record or not lns or not dyadic:
        return None
    line = f"{_on(record)}, it {lns.over(dyadic).outcome} the dyadic histogram at {lns.over(dyadic)}."
    if int8:
        line += (
            f" Both count states by popcount, and the histogram {dyadic.over(int8).outcome} int8 at "
            f"{dyadic.over(int8)}."
        )
    return line


def _quality_line(e: Evidence) -> str | None:
    parts = []
    scored = best_quality(e, lambda record: record.row(BITSTATE))
    if scored and (row := scored.row(BITSTATE)) and (kld := scored.mean_kld(row)):
        parts.append(
            f"On {scored.model.label}, with our gain for each group, the mean KLD of bitstate from stock is "
            f"{kld.text('.4f')}."
        )
    if (corpus := best_corpus(e, BITSTATE)) and (own := corpus.row(BITSTATE)) and (ratio := corpus.over_stock(own)):
        parts.append(
            f"By llama-perplexity on {corpus.model.name}, its perplexity is {ratio.text('.3f', 'x')} stock's, "
            f"and it gets {sum(own.right)} of {len(own.right)} tasks right where stock gets "
            f"{sum(corpus.rows[0].right)}."
        )
    if layers := e.best(Layers, lambda record: record.model.stand_in != "random"):
        first = layers.rows[0]
        worst = ["the head" if row.layer == "head" else f"layer {row.layer}" for row in layers.outliers(first.setup)]
        parts.append(
            f"Layer by layer, {first.label} loses most in {listed(worst[:3])}."
            if worst
            else "No layer loses clearly most."
        )
    return " ".join(parts) or None


def answer(e: Evidence) -> str:
    lines = {
        "In llama.cpp": _decode_line(e),
        "Against the control": _control_line(e),
        "The competitive region": _region_line(e),
        "Pure fractional LNS": _lns_line(e),
        "Quality": _quality_line(e),
    }
    return "\n".join(f"- **{topic}:** {plain(text or 'not measured.')}" for topic, text in lines.items())


def alarms(e: Evidence) -> list[str]:
    found = [f"**A check failed, so trust no figure here: {plain('; '.join(e.failures))}.**"] if e.failures else []
    if (micro := best_microbench(e)) and micro.disturbance:
        found.append(
            f"**The microbenchmark was disturbed, so no verdict rests on its times: {plain(micro.disturbance)}. Run "
            "`bitstate microbench` again on a quiet machine.**"
        )
    return found


def more_states(e: Evidence) -> str | None:
    record = best_microbench(e)
    sweep = sorted(record.sweep("states", "cache") if record else [], key=lambda row: row.unique_states)
    own, counted = ([row for row in sweep if row.kernel == kernel] for kernel in (BITSTATE, "histogram"))
    if not record or len(own) < 2:
        return None
    few, many = own[0], own[-1]
    text = (
        "The brief expects more states to cost more, since each needs a popcount. But bitstate counts nothing: each "
        "of its adders turns three digits of one state into two, and stops when no state has more than two. The more "
        f"states there are, the more digits may stay, and the fewer adders it needs. {_on(record)}, from {few.states} "
        f"to {many.states} states in a tile, its adders go from {few.adders:.0f} to {many.adders:.0f} and its speed "
        f"from {few.gweights_per_s:.1f} to {many.gweights_per_s:.1f} G weights/s."
    )
    if counted:
        text += (
            f" The popcount histogram goes from {counted[0].gweights_per_s:.1f} to {counted[-1].gweights_per_s:.1f}."
        )
    return plain(text)


def more_cores(e: Evidence) -> str | None:
    if not (record := e.best(Scaling)):
        return None
    checks = [record.check(row).value for row in record.rows]
    bandwidth = ASSUMED_BANDWIDTHS[0]
    limits = listed([f"{row.label} from {row.cores_at_limit(bandwidth):.0f} cores" for row in record.rows])
    return "**This is a projection, not a measurement.** " + plain(
        f"It assumes that each core adds the rate that one has on {record.model.name}, as measured "
        f"with {record.isa}. A memory of {bandwidth / 1e9:.0f} GB/s would then be the limit for "
        f"{limits}. From there on, kernels that read the same bytes decode equally fast, so the arithmetic only "
        f"decides how many cores that takes. From one thread to two, the measured speeds were {min(checks):.2f}x to "
        f"{max(checks):.2f}x the projected ones."
    )
