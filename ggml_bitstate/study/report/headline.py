"""The tables of whole models: the idea against the control, and the control against what a user would otherwise run."""

from collections.abc import Sequence
from operator import attrgetter

import pandas as pd

from ...base.cache_types import CacheTypes
from ...base.heads import DENSE, SKETCH
from ...base.kernel_names import BITSTATE, INT8, STOCK
from ...base.markup import printable, table
from ...base.setups import Setup
from ..records.columns import number
from ..records.evidence import Evidence
from ..records.kinds.tg128 import SpeedRow, Tg128
from ..records.peers import PeerSpeedRow, is_weak
from ..records.record import row_of
from .answer import fastest_as_accurate, lead_record
from .win_map import cells, over_control

MOST_LINES = 14
RIVALS_CAPTION = (
    "Speeds are median tokens a second. A peer is someone else's build of llama.cpp, and brackets say how it differed."
)


def _control(record: Tg128) -> SpeedRow | None:
    """With a head that changes no answer."""
    return row_of(record.rows, Setup(record.control, SKETCH)) or record.row(record.control)


def as_markdown(frame: pd.DataFrame) -> str:
    return table(list(frame.columns), frame.to_numpy().tolist())


def _speed(record: Tg128, row: SpeedRow | PeerSpeedRow) -> str:
    if isinstance(row, PeerSpeedRow):
        notes = [row.copy_type, row.isa if is_weak(row, record.isa) else None, row.other_graph, "GPU" * row.uses_gpu]
    else:
        notes = [None if row.kernel in (INT8, STOCK) else row.kernel, None if row.head == DENSE else f"head {row.head}"]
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
        line |= {row.label: _speed(record, row) for row in record.rivals} | {"ours": _speed(record, ours)}
        lines.append(line | {"ours over the fastest": str(record.ratio(ours, "speedup_rival") or "")})
    frame = pd.DataFrame(lines).fillna("")
    order = dict.fromkeys(["model", "test", *frame.filter(regex="^peer"), *frame.filter(regex="^(?!ours)"), *frame])
    return frame[[name for name in order if name in frame]]


def idea_against_control(e: Evidence) -> pd.DataFrame:
    """The map's cases that ran a whole model."""
    lines: dict[tuple[str, str, str], dict[str, str]] = {}
    for cell in (cell for cell in cells(e) if cell.test):
        place = {"model": cell.record.model.name, "test": cell.test, "instructions": str(cell.isa)}
        place["control"] = str(cell.control)
        line = lines.setdefault((cell.record.model.name, cell.test, cell.isa), place)
        line[str(cell.kernel)] = f"{cell.ratio}, {cell.quality.value}"
    return pd.DataFrame(list(lines.values())).fillna("")


def _family(record: Tg128) -> str:
    return "AVX-512" if str(record.isa).startswith("avx512") else str(record.isa).replace("avx2", "AVX2")


def by_instruction_set(e: Evidence, others: Sequence[Evidence]) -> list[Tg128]:
    """The leading record, and the best of its model for each other kind of instruction set, from any machine."""
    if not (lead := lead_record(e)):
        return []

    def family(record: Tg128) -> str | None:
        is_alike = record.model.name == lead.model.name and record.settings.n_gen and not record.settings.n_depth
        return _family(record) if is_alike and over_control(record, BITSTATE) else None

    elsewhere = sorted(
        (own for group in others for own in group.best_for_each(Tg128, family).values()), key=attrgetter("created")
    )
    found = {_family(record): record for record in elsewhere} | e.best_for_each(Tg128, family)
    return [lead, *(record for name, record in found.items() if name != _family(lead))]


def side_by_side(e: Evidence, records: list[Tg128]) -> pd.DataFrame:
    """Decoding by stock, the control, and the idea at its fastest and at equal quality."""
    equal = [fastest[1] for record in records if (fastest := fastest_as_accurate(e, record))]
    kernels = dict.fromkeys([STOCK, *(record.control for record in records), BITSTATE, *equal])
    lines = []
    for kernel in kernels:
        line = {"kernel": str(kernel)}
        for record in records:
            name, row = _family(record), record.row(kernel)
            over_stock, over_ours = (row and record.ratio(row, own) for own in ("speedup", "speedup_control"))
            line[f"{name} t/s"] = f"{row.median_ts:.1f}" if row else ""
            line[f"{name} over stock"] = f"{over_stock.value:.2f}x" if over_stock else ""
            line[f"{name} over {record.control}"] = str(over_ours or "") if kernel != STOCK else ""
        lines.append(line)
    return pd.DataFrame(lines)


def as_latex(frame: pd.DataFrame) -> str:
    """It needs the booktabs package."""
    return str(frame.map(printable).to_latex(index=False, escape=True))
