"""The answer in one line, and any warning that must come before it."""

from ...base.kernel_names import BITSTATE, INT8
from ...base.markup import plain
from ..records.evidence import Evidence, rank
from ..records.kinds.microbench import best_microbench
from ..records.kinds.tg128 import Tg128, best_decode
from ..records.statistics import Ratio
from .accuracy import Quality, quality_of
from .verdict import STATE_KERNELS
from .win_map import cells, has_one_gain, over_int8


def _at_equal_quality(e: Evidence) -> Ratio | None:
    """The speed over int8 of the fastest state-domain kernel that is as accurate, on the model that leads."""
    if not (lead := best_decode(e, [INT8])):
        return None
    found = []
    for kernel in {row.kernel for record in e.sound(Tg128) for row in record.rows if row.kernel.name in STATE_KERNELS}:
        record, is_equal = best_decode(e, [kernel, INT8]), quality_of(e, kernel, has_one_gain(lead)) is Quality.EQUAL
        if is_equal and record and record.model == lead.model and (ratio := over_int8(record, kernel)):
            found.append((rank(record), ratio.value, ratio))
    return max(found, key=lambda own: own[:2])[-1] if found else None


def _speed_claim(e: Evidence) -> tuple[str, str]:
    """The answer in a word or two, and its reason. A win with coarser rounding is no yes."""
    equal, plain_one = _at_equal_quality(e), best_decode(e, [BITSTATE, INT8])
    if not (ratio := equal or (plain_one and over_int8(plain_one, BITSTATE))):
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


def alarms(e: Evidence) -> list[str]:
    found = [f"**A check failed, so trust no figure here: {plain('; '.join(e.failures))}.**"] if e.failures else []
    if (micro := best_microbench(e)) and micro.disturbance:
        found.append(
            f"**The microbenchmark was disturbed, so no verdict rests on its times: {plain(micro.disturbance)}. Run "
            "`bitstate microbench` again on a quiet machine.**"
        )
    return found
