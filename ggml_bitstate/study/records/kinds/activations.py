"""The record of how LNS8 fits real activations, and how it is shown."""

from collections.abc import Iterable

from msgspec import Struct

from ....base.markup import plain
from ..columns import Column, number, table_of
from ..record import Reading, Record, Row
from ..statistics import Estimate, Number


class TokenCount(Struct):
    n_tokens: int


class LayerRow(Row, kw_only=True):
    layer: str
    tiles: int  # groups of 128; stored records and frames keep this name
    states_fixed: float
    saturation_fixed: float
    underflow_fixed: float
    error_fixed: Number
    states_gain: float
    saturation_gain: float
    underflow_gain: float
    error_gain: Number


class Activations(Record[TokenCount, LayerRow], tag="activations"):
    TITLE = "Activations"

    def table(self) -> list[str]:
        columns: list[Column[LayerRow]] = [
            ("layer", lambda r: r.layer),
            ("states, base 74", lambda r: number(r.states_fixed, ".1f")),
            ("saturation, base 74", lambda r: number(r.saturation_fixed, ".2%")),
            ("underflow, base 74", lambda r: number(r.underflow_fixed, ".2%")),
            ("error, base 74", lambda r: number(r.error_fixed, ".2%")),
            ("states, gain", lambda r: number(r.states_gain, ".1f")),
            ("saturation, gain", lambda r: number(r.saturation_gain, ".2%")),
            ("underflow, gain", lambda r: number(r.underflow_gain, ".2%")),
            ("error, gain", lambda r: number(r.error_gain, ".2%")),
        ]
        title = f"Inputs of the ternary matrices of {self.model.label}, by group of 128."
        return [plain(title), table_of(self.rows, columns)]

    def readings(self) -> Iterable[Reading]:
        for row in self.rows:
            yield Reading(f"layer {row.layer}", "states in a tile", Estimate.of(row.states_gain))
            yield Reading(f"layer {row.layer}", "relative error", Estimate.of(row.error_gain))
