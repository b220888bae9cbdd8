"""The record of the loss in each layer, and how it is shown."""

from collections.abc import Iterable

from ....base.markup import plain
from ....base.setups import Setup
from ..columns import Column, number, side_notes, table_of
from ..record import NOT_FINITE, KernelRow, Reading, Record
from ..statistics import Estimate, Number, given
from .parity import ParitySettings

ALL = "all"


class LayerLossRow(KernelRow, kw_only=True):
    layer: str  # its number, or head, or all
    mean_kld_f32: Number
    mean_kld_f32_low: Number
    mean_kld_f32_high: Number

    @property
    def kld(self) -> Estimate | None:
        return Estimate.of(self.mean_kld_f32, self.mean_kld_f32_low, self.mean_kld_f32_high)

    @property
    def fault(self) -> str | None:
        return NOT_FINITE if given(self.mean_kld_f32) is None else None


class Layers(Record[ParitySettings, LayerLossRow], tag="layers"):
    TITLE = "Loss by layer"

    def __post_init__(self) -> None:
        if not all(self.worst_first(row.setup) for row in self.rows):
            raise ValueError("the single layers are missing")

    @property
    def occasion(self) -> str:
        return f"{self.model.name}, {self.settings.n_tokens} tokens of text {self.settings.text_id}"

    def worst_first(self, setup: Setup) -> list[LayerLossRow]:
        """The single layers."""
        rows = (row for row in self.rows if row.setup == setup and row.layer != ALL)
        return sorted(rows, key=lambda row: -(given(row.mean_kld_f32) or 0))

    def table(self) -> list[str]:
        columns: list[Column[LayerLossRow]] = [
            ("kernel", lambda r: r.label),
            ("layer", lambda r: r.layer),
            ("mean KLD from f32 (95%)", lambda r: r.kld.text(".5f") if r.kld else "failed"),
            ("share of the weights", lambda r: number(r.kernel_share, ".1%")),
        ]
        title = (
            f"The loss on {self.model.label} when one layer alone has its activations rounded, worst first, over "
            f"{self.settings.n_tokens} tokens."
        )
        rows = [row for row in self.rows if row.layer == ALL]
        rows += [row for setup in dict.fromkeys(row.setup for row in self.rows) for row in self.worst_first(setup)]
        return [plain(title), table_of(rows, columns), *side_notes(self, self.rows)]

    def readings(self) -> Iterable[Reading]:
        return (Reading(f"{r.label}, layer {r.layer}", "mean KLD from f32", r.kld) for r in self.rows)
