"""The record of the planes head's bounds, and how it is shown."""

from collections.abc import Iterator

from ....base.heads import HEAD_TOP_K
from ....base.markup import plain
from ..columns import Column, number, table_of
from ..experiment import Experiment, Reading
from ..record import Number, Record, Row
from ..statistics import Estimate
from .activations import TokenCount


class BoundRow(Row, kw_only=True):
    bound: str
    in_deviations: Number
    passed_top1: float
    passed_top40: float
    head_rows: int


class HeadBounds(Record[TokenCount, BoundRow], tag="head-bounds"):
    pass


def _table(record: HeadBounds) -> list[str]:
    columns: list[Column[BoundRow]] = [
        ("bound", lambda r: r.bound),
        ("in deviations of the logits", lambda r: number(r.in_deviations, ".2f")),
        ("rows passed, k = 1", lambda r: number(r.passed_top1, ".0f")),
        ("k = 40", lambda r: number(r.passed_top40, ".0f")),
    ]
    title = f"Of the {record.rows[0].head_rows} head rows of {record.model.label}, on its own hidden states."
    return [plain(title), table_of(record.rows, columns)]


def _readings(record: HeadBounds) -> Iterator[Reading]:
    for row in record.rows:
        yield Reading(row.bound, f"rows passed at k = {HEAD_TOP_K}", Estimate.of(row.passed_top40))


EXPERIMENT = Experiment(record=HeadBounds, title="Bounds of the planes head", table=_table, readings=_readings)
