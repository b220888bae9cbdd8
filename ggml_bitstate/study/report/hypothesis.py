"""The brief's central question, about the chain of additions, and what would have to change for the idea to win."""

from ...base.kernel_names import BASE_3, BITSTATE, INT8, READ
from ...base.markup import listed, table
from ...reference.blocks import GROUP
from ..records.evidence import Evidence, rank
from ..records.kinds.microbench import best_microbench
from ..records.kinds.microbench_rows import STAGES
from ..records.kinds.spans import BATCH, Regime, SpanRow, Spans, best_by_isa
from ..records.kinds.tg128 import Tg128
from ..records.statistics import given
from .answer import lead_record
from .win_map import MANY_ZEROS

CHAINS = {  # the kernels whose chains are shown
    "f32": "a plain loop",
    INT8: "the control",
    BITSTATE: "eight phase sums",
    "histogram": "counting by popcount",
    "lns": "adding logarithms",
}
_STAGES = STAGES | {"build": "building the state sets", "route": "routing", "materialise": "scaling the sums"}
_WORK: dict[Regime, str] = {
    "cache": "one token from cache",
    "stream": "one token from memory",
    "batch": f"{BATCH} tokens",
}


def chain_of_additions(e: Evidence) -> list[str]:
    """A chain cannot take fewer cycles than it has steps, so a kernel that is quicker than that is not bound by it."""
    record = best_microbench(e)
    rows = {name: row for name in CHAINS if record and (row := record.row(name, "headline")) and row.chain}
    control, ours = rows.get(INT8), rows.get(BITSTATE)
    if not (record and control and ours and control.chain and ours.chain) or record.disturbance:
        return []
    depth, shortest = control.chain.value, min(rows.values(), key=lambda row: given(row.depth) or 0)
    text = (
        f"**{'Yes' if shortest is not control else 'No'}.** For {GROUP} weights, the longest chain has {depth:.0f} "
        f"additions in int8, and {ours.chain.value:.0f} in bitstate."
    )
    if shortest is not control and shortest is not ours:
        speed = shortest.over(control).value
        text += f" It has {shortest.depth:.0f} in {shortest.kernel}, but that runs at {speed:.2g}x of int8's speed."
    if cycles := GROUP * (given(control.cycles_per_weight) or 0):
        text += (
            f" **That chain was never the limit.** The CPU works on many rows at once, so int8 finishes a chain "
            f"every {cycles:.1f} cycles, where one alone would take at least {depth:.0f}."
            if cycles < depth
            else f" That chain may be the limit here, since int8 finishes one only every {cycles:.0f} cycles."
        )
    streamed, read = (record.row(name, "headline", "stream") for name in (INT8, READ))
    if streamed and read:
        text += f" From memory it reaches {streamed.over(read).value:.0%} of the speed of only reading the weights."
    lines = [
        [f"{name}, {CHAINS[name]}", f"{row.depth:.0f}", f"{row.over(control).value:.2g}x"] for name, row in rows.items()
    ]
    return [text, table(["kernel", "longest chain", "speed over int8"], lines)]


def _if_stages_were_free(record: Tg128) -> str:
    """Other ops take their time all the same."""
    row = record.row(BITSTATE)
    if not (row and (ratio := record.ratio(row, "speedup_control")) and (split := row.token_split())):
        return ""
    whole = sum(split.values())
    gains = [
        f"{ratio.value * whole / (whole - split[stage]):.2f}x without {name}"
        for stage, name in _STAGES.items()
        if split[stage] < whole
    ]
    return (
        f"**Cheaper stages.** bitstate decodes at {ratio.value:.2f}x of {record.control}'s speed. If one stage were "
        f"free, that would be {listed(gains)}. Routing includes waiting for the weights, so it cannot be free."
    )


def _worth_of_bytes(e: Evidence, record: Tg128 | None) -> str:
    control, micro = record and record.row(record.control), best_microbench(e)
    if not (control and (share := control.roofline_share)):
        return ""
    text = (
        f"**Fewer bytes.** {control.kernel} already uses {share:.0%} of the memory's bandwidth, so no kernel that "
        f"reads as many bytes can gain more than {max(1 / share, 1):.2f}x."
    )
    narrow, usual = (micro and micro.row(name, "headline", "stream") for name in (BASE_3, INT8))
    if narrow and usual:
        text += (
            f" Five weights a byte save {1 - narrow.bytes_moved / usual.bytes_moved:.0%} of them, and with their "
            f"unpacking run here at {narrow.over(usual).value:.2f}x of int8's speed."
        )
    return text


def level_span(record: Spans, matrix: str, regime: Regime) -> int | None:
    """The narrowest from which bitstate ties or wins at every wider one."""
    found = None
    for row in reversed(record.curves[BITSTATE, matrix].get(regime, [])):
        if not (row.vs_int8 and (row.vs_int8.is_tie or row.vs_int8.is_above(1))):
            break
        found = row.span
    return found


def _case(row: SpanRow) -> str:
    return _WORK[row.regime] + (f" with {row.zero_inputs:.0%} zero inputs" if row.zero_inputs > MANY_ZEROS else "")


def _wider_scales(e: Evidence) -> str:
    if not (record := max(best_by_isa(e).values(), key=rank, default=None)):
        return ""
    spans = {_case(row): level_span(record, row.matrix, row.regime) for row in record.rows if row.kernel == BITSTATE}
    text = (
        f"**Wider scales.** Bonsai has a scale for every {GROUP} weights, and the eight sums are finished that often."
    )
    if not (level := [f"from a span of {span:,} weights for {case}" for case, span in spans.items() if span]):
        return f"{text} On one matrix, bitstate draws level with int8 at no span that was measured."
    text += f" On one matrix, bitstate draws level with int8 {listed(level)}."
    return text + " In the other cases, it does so at no span that was measured." * (len(level) < len(spans))


def what_would_have_to_change(e: Evidence) -> list[str]:
    record = lead_record(e)
    parts = (record and _if_stages_were_free(record), _worth_of_bytes(e, record), _wider_scales(e))
    return [part for part in parts if part]
