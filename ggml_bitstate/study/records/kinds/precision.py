"""The record of the precision of pure-LNS sums, and how it is shown."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import UNSET, Struct

from ....base.markup import plain
from ..columns import Column, number, table_of
from ..evidence import Evidence
from ..figures import Drawn, Plot, legend_below, model_name, new_figure
from ..record import Reading, Record, Row
from ..statistics import Cells, Estimate, Number, OptionalNumber

Sums = Literal["encoding", "ordinary", "cancelling", "whole rows", "whole rows, as LNS8"]


class PrecisionSettings(Struct):
    tiles: int  # groups of 128; stored records keep this name
    rows: int


class PrecisionRow(Row, kw_only=True):
    case: Sums
    bits: int | None  # None for the encoding's own error
    error: Number
    wrong_sign: float
    sums: int
    error_low: OptionalNumber = UNSET
    error_high: OptionalNumber = UNSET


class Precision(Record[PrecisionSettings, PrecisionRow], tag="precision"):
    TITLE = "Pure-LNS error"

    def __post_init__(self) -> None:
        if not (
            self.errors("ordinary") and self.errors("cancelling") and "encoding" in {row.case for row in self.rows}
        ):
            raise ValueError("a kind of sum is missing")

    def errors(self, case: Sums) -> dict[int, Estimate]:
        """By fractional bits."""
        found = ((r.bits, Estimate.of(r.error, r.error_low, r.error_high)) for r in self.rows if r.case == case)
        return {bits: error for bits, error in found if bits is not None and error}

    @property
    def encoding_error(self) -> float:
        return max(row.error or 0 for row in self.rows if row.case == "encoding")

    def table(self) -> list[str]:
        columns: list[Column[PrecisionRow]] = [
            ("sums", lambda r: r.case),
            ("fractional bits", lambda r: r.bits),
            ("relative RMS error", lambda r: number(r.error, ".3g")),
            ("wrong sign", lambda r: number(r.wrong_sign, ".2%")),
        ]
        title = (
            f"Pure-LNS sums of one group against exact sums of the same codes, on activations from {self.model.label}. "
            "Cancelling sums are the 2% nearest zero. The encoding row is LNS8's own error against FP64. "
            "Whole rows stay logarithms through their scales and across 16 groups, and are then rounded to LNS8."
        )
        return [plain(title), table_of(sorted(self.rows, key=lambda row: get_args(Sums).index(row.case)), columns)]

    def readings(self) -> Iterable[Reading]:
        for row in self.rows:
            subject = f"{row.case} sums, {row.bits} bits" if row.bits is not None else "the encoding"
            yield Reading(subject, "relative error", Estimate.of(row.error, row.error_low, row.error_high))

    def derived(self, row: PrecisionRow) -> Cells:
        return {"kernel": "lns"}


_CURVES: dict[Sums, str] = {
    "cancelling": "a group, nearest zero",
    "whole rows, as LNS8": "a row, as LNS8",
    "whole rows": "a row",
    "ordinary": "a group",
}


def _plot(evidence: Evidence) -> Drawn:
    if not (record := evidence.best(Precision)):
        return None
    figure, (axis,) = new_figure(f"Pure-LNS error against precision, on activations of {model_name(record)}")
    for case, name in _CURVES.items():
        if errors := record.errors(case):
            axis.semilogy(list(errors), [error.value for error in errors.values()], label=name)
    axis.axhline(record.encoding_error, color="k", linestyle="--", label="LNS8 encoding alone")
    axis.set(xlabel="fractional bits", ylabel="relative RMS error")
    legend_below(figure, axis)
    return figure


PLOTS = {
    "precision": Plot(
        _plot,
        "Adding as logarithms has an error of its own. It stops mattering where a curve falls well under the flat "
        "line, and sums that nearly cancel need the most bits for that.",
    )
}
