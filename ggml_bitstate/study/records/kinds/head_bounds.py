"""The record of the planes head's bounds, and how it is shown."""

from collections.abc import Iterable

from ....base.heads import HEAD_TOP_K
from ....base.markup import plain
from ..columns import Column, number, table_of
from ..record import Reading, Record, Row
from ..statistics import Estimate, Number
from .activations import TokenCount


class BoundRow(Row, kw_only=True):
    bound: str
    in_deviations: Number
    passed_top1: float
    passed_top40: float
    head_rows: int


class HeadBounds(Record[TokenCount, BoundRow], tag="head-bounds"):
    TITLE = "Bounds of the planes head"

    def table(self) -> list[str]:
        columns: list[Column[BoundRow]] = [
            ("bound", lambda r: r.bound),
            ("in deviations of the logits", lambda r: number(r.in_deviations, ".2f")),
            ("rows passed, k = 1", lambda r: number(r.passed_top1, ".0f")),
            ("k = 40", lambda r: number(r.passed_top40, ".0f")),
        ]
        title = f"Of the {self.rows[0].head_rows} head rows of {self.model.label}, on its own hidden states."
        return [plain(title), table_of(self.rows, columns)]

    def readings(self) -> Iterable[Reading]:
        for row in self.rows:
            yield Reading(row.bound, f"rows passed at k = {HEAD_TOP_K}", Estimate.of(row.passed_top40))
