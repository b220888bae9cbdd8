"""The record of the rounding error of one product, and how it is shown."""

from collections.abc import Iterable

from ....base.kernel_names import BITSTATE, FINE, INT8
from ....base.markup import plain
from ..columns import Column, number, table_of
from ..record import Reading, Record, Row
from ..statistics import Estimate, Number
from .activations import TokenCount


class RoundingRow(Row, kw_only=True):
    matrix: str
    zero_inputs: float
    peak_over_rms: Number
    error_int8: Number
    error_bitstate: Number
    error_fine: Number
    error_int8_by_group: Number


class Rounding(Record[TokenCount, RoundingRow], tag="rounding"):
    TITLE = "Rounding by token"

    def table(self) -> list[str]:
        columns: list[Column[RoundingRow]] = [
            ("input of", lambda r: r.matrix),
            ("zeros", lambda r: number(r.zero_inputs, ".0%")),
            ("peak/RMS", lambda r: number(r.peak_over_rms, ".1f")),
            (INT8, lambda r: number(r.error_int8, ".2%")),
            (BITSTATE, lambda r: number(r.error_bitstate, ".2%")),
            (FINE, lambda r: number(r.error_fine, ".2%")),
            (f"{INT8} by 128", lambda r: number(r.error_int8_by_group, ".2%")),
        ]
        title = f"Relative RMS error of the activations of {self.model.label}, with one gain for a token."
        return [plain(title), table_of(self.rows, columns)]

    def readings(self) -> Iterable[Reading]:
        for row in self.rows:
            for kernel, error in {INT8: row.error_int8, BITSTATE: row.error_bitstate, FINE: row.error_fine}.items():
                yield Reading(f"{kernel} ({row.matrix})", "relative error", Estimate.of(error))
