"""The headline table: a line for each model and kind of work, starting with what a user would otherwise run."""

import pandas as pd

from ...base.cache_types import CacheTypes
from ...base.heads import DENSE, SKETCH
from ...base.kernel_names import INT8, STOCK
from ...base.markup import printable, table
from ...base.setups import Setup
from ..records.evidence import Evidence, standing
from ..records.kinds.tg128 import SpeedRow, Tg128
from ..records.peer_notes import is_weak
from ..records.peer_rows import PeerSpeedRow
from ..records.record import row_of
from .accuracy import quality_of
from .win_map import MAPPED, has_one_gain, over_int8

MOST_LINES = 14
CAPTION = (
    "Speeds are median tokens a second, and ratios are of paired runs. The gain is int8's over the fastest side to its "
    "left. A peer is someone else's build of llama.cpp. Brackets after its speed name what held it back: the type of a "
    "copy that it needed, or an older instruction set. The sketch head reads less of the output matrix, with the same "
    "answers."
)


def _control(record: Tg128) -> SpeedRow | None:
    """With a head that changes no answer."""
    return row_of(record.rows, Setup(INT8, SKETCH)) or row_of(record.rows, Setup(INT8, DENSE))


def _place(record: Tg128) -> tuple[str, bool, int, CacheTypes]:
    return record.model.name, not record.settings.n_gen, record.settings.n_depth, record.settings.cache


def _records(e: Evidence) -> list[Tg128]:
    """One with peers speaks before one without, and then one with more of the idea's kernels."""

    def rank(record: Tg128) -> tuple[int, int, tuple[int, bool, int, str]]:
        return len(record.timed_peers), sum(bool(over_int8(record, kernel)) for kernel in MAPPED), standing(record)

    fitting = sorted((record for record in e.sound(Tg128) if _control(record)), key=rank)
    best = {_place(record): record for record in fitting}
    return [best[place] for place in sorted(best)][:MOST_LINES]


def _speed(record: Tg128, row: SpeedRow | PeerSpeedRow) -> str:
    if isinstance(row, PeerSpeedRow):
        notes = [row.copy_type, row.isa if is_weak(row, record.isa) else None]
    else:
        notes = [None if row.head == DENSE else f"head {row.head}"]
    note = ", ".join(filter(None, notes))
    return f"{row.median_ts:.1f}" + (f" ({note})" if note else "")


def _line(e: Evidence, record: Tg128) -> dict[str, str]:
    line = {"model": record.model.name, "test": record.rows[0].test}
    line |= {row.label: _speed(record, row) for row in record.rivals}
    if (control := _control(record)) and (gain := record.ratio(control, "speedup_rival")):
        line |= {INT8: _speed(record, control), "gain": str(gain)}
    for kernel in reversed(MAPPED):
        if ratio := over_int8(record, kernel):
            line[f"{kernel} over int8"] = f"{ratio}, {quality_of(e, kernel, has_one_gain(record)).value}"
    return line


def headline(e: Evidence) -> pd.DataFrame:
    """Every cell is text."""
    records = _records(e)
    frame = pd.DataFrame([_line(e, record) for record in records])
    peers = dict.fromkeys(peer.label for record in records for peer in record.timed_peers)
    order = ["model", "test", *peers, STOCK, INT8, "gain", *(f"{kernel} over int8" for kernel in reversed(MAPPED))]
    return frame[[name for name in order if name in frame]].fillna("")


def as_markdown(frame: pd.DataFrame) -> str:
    return table(list(frame.columns), frame.to_numpy().tolist())


def as_latex(frame: pd.DataFrame) -> str:
    """It needs the booktabs package."""
    return str(frame.map(printable).to_latex(index=False, escape=True))
