"""The answer in a line or two, and any warning that must come before it."""

from ...base.kernel_names import BITSTATE, Kernel
from ...base.markup import plain
from ..records.evidence import Evidence, rank
from ..records.kinds.microbench import best_microbench
from ..records.kinds.tg128 import Tg128
from ..records.statistics import TOO_NOISY, Ratio
from .accuracy import Basis, Quality, quality_of
from .verdict import STATE_KERNELS
from .win_map import over_control


def lead_record(e: Evidence) -> Tg128 | None:
    """It decodes both with bitstate and with the control."""
    return e.best(Tg128, lambda record: record.settings.n_gen and over_control(record, BITSTATE))


def fastest_as_accurate(e: Evidence, record: Tg128) -> tuple[float, Kernel] | None:
    """Of a record's state-domain kernels, with its speed over the control. The record may be another machine's."""
    found = (
        (ratio.value, row.kernel)
        for row in record.rows
        if row.kernel.name in STATE_KERNELS and (ratio := over_control(record, row.kernel))
        if quality_of(e, row.kernel, Basis.of(record)) is Quality.EQUAL
    )
    return max(found, default=None)


def at_equal_quality(e: Evidence) -> tuple[Kernel, Tg128] | None:
    """The fastest state-domain kernel that is as accurate as the control on the model that leads, and its record."""
    if not (lead := e.best(Tg128, lambda record: record.settings.n_gen and record.row(record.control))):
        return None
    found = [
        (rank(record), *fastest, record)
        for record in e.sound(Tg128)
        if record.settings.n_gen and record.model == lead.model and (fastest := fastest_as_accurate(e, record))
    ]
    return max(found, key=lambda own: own[:2])[2:] if found else None


def _word_for(ratio: Ratio, is_equal: bool) -> str:
    """A win with coarser rounding is no yes."""
    if ratio.is_below(1):
        return "No"
    if not is_equal:
        return "Not shown"
    return TOO_NOISY.capitalize() if ratio.is_unclear else "It ties" if ratio.is_tie else "Yes"


def one_line(e: Evidence) -> str:
    """It names no kernel, since none has been explained yet."""
    equal = at_equal_quality(e)
    kernel, record = equal or (BITSTATE, lead_record(e))
    if not (record and (ratio := over_control(record, kernel))):
        return (
            "**Not known:** no record decodes a whole model both in the state domain and by tuned ordinary arithmetic."
        )
    quality = "at equal quality" if equal else "with no proof of equal quality"
    text = (
        f"**{_word_for(ratio, bool(equal))}:** {quality}, the state domain decodes at {ratio.text('.2f', 'x')} the "
        "speed of ordinary 8-bit arithmetic that is tuned as hard."
    )
    speeds = {kernel: record, BITSTATE: lead_record(e) or record}
    over_stock = [own.ratio(row, "speedup") for name, own in speeds.items() if (row := own.row(name))]
    if figures := sorted({f"{own.value:.1f}x" for own in over_stock if own}):
        text += (
            f" Against the existing ternary path, which is the brief's own rival, it reaches {' to '.join(figures)}."
        )
    return text


def alarms(e: Evidence) -> list[str]:
    found = [f"**A check failed, so trust no figure here: {plain('; '.join(e.failures))}.**"] if e.failures else []
    if (micro := best_microbench(e)) and micro.disturbance:
        found.append(
            f"**The microbenchmark was disturbed, so no verdict rests on its times: {plain(micro.disturbance)}. Run "
            "`bitstate microbench` again on a quiet machine.**"
        )
    return found
