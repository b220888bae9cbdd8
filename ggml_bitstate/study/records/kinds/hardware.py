"""The record of the hardware cores, and how it is shown."""

from collections.abc import Iterable

from msgspec import UNSET, Struct, UnsetType

from ....base.markup import plain
from ..columns import Column, number, table_of
from ..cores import ALL_BANDS, CORES, Sums, Weights
from ..evidence import Evidence
from ..figures import Drawn, Plot, legend_below, new_figure
from ..record import Count, Reading, Record, Row
from ..statistics import Cells, Estimate, OptionalNumber

STORED_COLUMNS = 2560  # the fewest activations that a core is priced with holding: BitNet 2B4T's width
BUFFER_BIT_UM2 = 5  # assumed for SRAM at 180 nm, of which the cell library has none
TIE = 0.1  # another mapping can move a ratio by this much
_WEIGHTS = {Weights.TERNARY: "ternary weights", Weights.BYTES: "8-bit weights"}


class HardwareSettings(Struct):
    quick: bool
    liberty: str
    liberty_id: str
    tools: dict[str, str]
    chip_rows: int | UnsetType = UNSET  # that share the stores; if unset, each core has its own


class HardwareRow(Row, kw_only=True):
    core: str
    lanes: Count
    span: int
    bands: int | None
    vectors: int
    mismatches: int
    multipliers: int
    cells: int
    flip_flops: int
    area_um2: float
    memory_area_um2: float
    critical_path_ns: float
    weights_per_cycle: float
    gweights_per_s_mm2: float
    gweights_per_s_mm2_with_memory: float
    toggles_per_weight: float
    rows: int | UnsetType = UNSET
    buffer_area_um2: OptionalNumber = UNSET
    gweights_per_s_mm2_gaussian: OptionalNumber = UNSET
    error: OptionalNumber = UNSET
    error_gaussian: OptionalNumber = UNSET

    def __post_init__(self) -> None:
        if self.core not in CORES:
            raise ValueError(f"the core {self.core!r} is unknown")

    @property
    def size(self) -> str:
        return f"{self.rows} x {self.lanes}" if CORES[self.core].is_array else str(self.lanes)

    @property
    def busy(self) -> float:
        """The share of lanes and beats that a dense input would need. Skipping zeros can take it past 1."""
        return self.weights_per_cycle / self.lanes / ((self.rows or 1) if CORES[self.core].is_array else 1)

    @property
    def label(self) -> str:
        return self.core + ("" if self.bands in (None, ALL_BANDS) else f", {self.bands} bands")

    @property
    def fault(self) -> str | None:
        if self.mismatches:
            return f"{self.mismatches} of its {self.vectors} results differ from the references"
        if bool(self.multipliers) != CORES[self.core].multiplies:
            return "it has a multiplier" if self.multipliers else "the check did not see its multipliers"
        return None


class Hardware(Record[HardwareSettings, HardwareRow], tag="rtl"):
    TITLE = "In hardware"

    @property
    def occasion(self) -> str:
        return self.settings.liberty

    @property
    def failures(self) -> list[str]:
        return [f"{row.label} with {row.lanes} lanes failed: {row.fault}" for row in self.rows if row.fault]

    def over_int8(self, row: HardwareRow, rate: str = "gweights_per_s_mm2") -> float | None:
        """Over the best int8 core for the same weights and span."""
        alike = (
            own for own in self.rows if own.span == row.span and CORES[own.core].weights is CORES[row.core].weights
        )
        best = max((getattr(own, rate) for own in alike if CORES[own.core].is_int8), default=None)
        return float(getattr(row, rate) / best) if best else None

    def best_showings(self) -> list[HardwareRow]:
        """The state domain's best core for each kind of weights and each span at which it has a rival."""
        rivalled = (row for row in self.rows if CORES[row.core].in_state_domain and self.over_int8(row))
        best = {(CORES[r.core].weights.value, r.span): r for r in sorted(rivalled, key=lambda r: r.gweights_per_s_mm2)}
        return [best[place] for place in sorted(best)]

    def table(self) -> list[str]:
        columns: list[Column[HardwareRow]] = [
            ("core", lambda r: r.label),
            ("eight sums", lambda r: "yes" if CORES[r.core].sums is Sums.PHASES else "no"),
            ("rows x lanes", lambda r: r.size),
            ("span", lambda r: r.span),
            ("area mm2", lambda r: number(r.area_um2, ".3f", 1e-6)),
            ("path ns", lambda r: number(r.critical_path_ns, ".2f")),
            ("busy", lambda r: number(r.busy, ".0%")),
            ("G weights/s/mm2", lambda r: number(r.gweights_per_s_mm2, ".1f")),
            ("error", lambda r: number(r.error, ".1%")),
            ("Gaussian: rate", lambda r: number(r.gweights_per_s_mm2_gaussian, ".1f")),
            ("Gaussian: error", lambda r: number(r.error_gaussian, ".1%")),
            ("over int8", lambda r: number(self.over_int8(r), ".2f")),
            ("with stores", lambda r: number(self.over_int8(r, "gweights_per_s_mm2_with_memory"), ".2f")),
            ("toggles a weight", lambda r: number(r.toggles_per_weight, ".0f")),
            ("wrong", lambda r: f"{r.mismatches} of {r.vectors}"),
        ]
        limits = (
            "An old open cell library, with no layout, cannot show wires, clock trees, SRAM, leakage or a modern "
            "process, in which the costs of a flip-flop and an adder compare differently. A difference under "
            f"{TIE:.0%} is a tie."
        )
        failures = [f"**{plain(failure)}.**" for failure in self.failures]
        return [f"**{verdict(self)}**", plain(_method(self)), table_of(self.rows, columns), limits, *failures]

    def readings(self) -> Iterable[Reading]:
        for row in self.rows:
            design = f"{row.label} ({row.size} lanes, span {row.span})"
            yield Reading(design, "area, um2", Estimate.exact(row.area_um2))
            yield Reading(design, "critical path, ns", Estimate.exact(row.critical_path_ns))
            yield Reading(design, "toggles a weight", Estimate.of(row.toggles_per_weight))

    def derived(self, row: HardwareRow) -> Cells:
        return {
            "kernel": row.core,
            "weights": CORES[row.core].weights.name.lower(),
            "in_state_domain": CORES[row.core].in_state_domain,
            "over_int8": self.over_int8(row),
        }


def outcome(ratio: float) -> str:
    return "wins" if ratio > 1 + TIE else "loses" if ratio < 1 - TIE else "ties"


def _showing(record: Hardware, row: HardwareRow) -> str:
    alone, stored = record.over_int8(row) or 0, record.over_int8(row, "gweights_per_s_mm2_with_memory") or 0
    work = f"{_WEIGHTS[CORES[row.core].weights]} and a scale for {row.span:,} columns"
    return f"{outcome(alone)} with {work} ({row.core}: {alone:.2f}x, or {stored:.2f}x with its stores)"


def verdict(record: Hardware) -> str:
    if record.failures:
        return "There is no verdict, because a core failed its check."
    if not (parts := [_showing(record, row) for row in record.best_showings()]):
        return "There is no verdict, because no state-domain core was measured beside its rival."
    return (
        f"In weights a second for each unit of area, against the best int8 core, the state domain {'; '.join(parts)}."
    )


def _method(record: Hardware) -> str:
    start = f"Each datapath was synthesised against {record.settings.liberty}, materialising included."
    if record.settings.chip_rows is UNSET:
        stores = f"The figure with stores adds a flip-flop for each bit of {STORED_COLUMNS} activations."
    else:
        stores = (
            f"The figure with stores is for {record.settings.chip_rows:,} rows that share a store of activations in "
            "flip-flops. A sorted core has its sorter in that place, and buffers each row's weights at an assumed "
            f"{BUFFER_BIT_UM2} um2 a bit. Rates count idle beats, and errors are those of rounding the activations."
        )
    return f"{start} {stores} Toggles are a proxy for power. Real activations are from {record.model.label}."


def _plot(evidence: Evidence) -> Drawn:
    if not (record := evidence.best(Hardware)):
        return None
    kinds = [weights for weights in _WEIGHTS if any(CORES[row.core].weights is weights for row in record.rows)]
    figure, axes = new_figure(f"Hardware cores on {record.settings.liberty}".replace("$", ""), [1.9] * len(kinds))
    labels = list(dict.fromkeys(row.label for row in record.rows))
    for axis, weights in zip(axes, kinds, strict=True):
        for label in labels:  # all of them on each axis, so that a core keeps its mark
            own = [row for row in record.rows if row.label == label and CORES[row.core].weights is weights]
            toggles, rates = [row.toggles_per_weight for row in own], [row.gweights_per_s_mm2 for row in own]
            fill = "none" if label.startswith("int") else "full"
            axis.plot(toggles, rates, linestyle="", markersize=5, fillstyle=fill, label=label)
        axis.update_datalim([(0, 0)])
        axis.set(title=_WEIGHTS[weights], xlabel="toggles a weight", ylabel="G weights/s/mm2", xlim=0, ylim=0)
    legend_below(figure, axes[0])
    return figure


PLOTS = {
    "rtl": Plot(
        _plot,
        "Each mark is one simulated core, and hollow ones use ordinary integers. Higher does more for its area, "
        "and further left switches less, which stands for power.",
    )
}
