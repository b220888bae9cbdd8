"""The two tables of whole models: int8 against what a user would otherwise run, and the idea against int8."""

import pandas as pd

from ...base.cache_types import CacheTypes
from ...base.heads import DENSE, SKETCH
from ...base.kernel_names import INT8
from ...base.markup import printable, table
from ...base.setups import Setup
from ..records.columns import number
from ..records.evidence import Evidence
from ..records.kinds.tg128 import SpeedRow, Tg128
from ..records.peers import PeerSpeedRow, is_weak
from ..records.record import row_of
from .win_map import cells

MOST_LINES = 14
RIVALS_CAPTION = (
    "Speeds are median tokens a second, and ratios are of paired runs. A peer is someone else's build of llama.cpp. "
    "Brackets after its speed say how it differed: the type of a copy that it needed, an older instruction set, or "
    "another graph. The sketch head reads less of the output matrix, with the same answers."
)


def _control(record: Tg128) -> SpeedRow | None:
    """With a head that changes no answer."""
    return row_of(record.rows, Setup(INT8, SKETCH)) or row_of(record.rows, Setup(INT8, DENSE))


def as_markdown(frame: pd.DataFrame) -> str:
    return table(list(frame.columns), frame.to_numpy().tolist())


def _speed(record: Tg128, row: SpeedRow | PeerSpeedRow) -> str:
    if isinstance(row, PeerSpeedRow):
        notes = [row.copy_type, row.isa if is_weak(row, record.isa) else None, row.other_graph, "GPU" * row.uses_gpu]
    else:
        notes = [None if row.head == DENSE else f"head {row.head}"]
    note = ", ".join(filter(None, notes))
    return number(row.median_ts, ".1f") + (f" ({note})" if note else "")


def against_rivals(e: Evidence) -> pd.DataFrame:
    """A line for each model and kind of work, from a record with peers if there is one. Every cell is text."""

    def place(record: Tg128) -> tuple[str, bool, int, CacheTypes] | None:
        own = record.settings
        return (
            (record.model.name, not own.n_gen, own.n_depth, own.cache)
            if _control(record) or record.timed_peers
            else None
        )

    best = e.best_for_each(Tg128, place) | e.best_for_each(Tg128, lambda own: place(own) if own.timed_peers else None)
    lines = []
    for record in (best[own] for own in sorted(best)[:MOST_LINES]):
        ours = _control(record) or record.rows[-1]
        line = {"model": record.model.name, "test": record.rows[0].test}
        line |= {row.label: _speed(record, row) for row in record.rivals} | {str(ours.kernel): _speed(record, ours)}
        lines.append(line | {"ours over the fastest": str(record.ratio(ours, "speedup_rival") or "")})
    frame = pd.DataFrame(lines).fillna("")
    order = dict.fromkeys(["model", "test", *frame.filter(regex="^peer"), *frame.filter(regex="^(?!ours)"), *frame])
    return frame[[name for name in order if name in frame]]


def idea_against_int8(e: Evidence) -> pd.DataFrame:
    """The map's cases that ran a whole model."""
    lines: dict[tuple[str, str, str], dict[str, str]] = {}
    for cell in (cell for cell in cells(e) if cell.test):
        place = {"model": cell.record.model.name, "test": cell.test, "instructions": str(cell.isa)}
        line = lines.setdefault((cell.record.model.name, cell.test, cell.isa), place)
        line[f"{cell.kernel} over int8"] = f"{cell.ratio}, {cell.quality.value}"
    return pd.DataFrame(list(lines.values())).fillna("")


def as_latex(frame: pd.DataFrame) -> str:
    """It needs the booktabs package."""
    return str(frame.map(printable).to_latex(index=False, escape=True))
