"""The cores and their settings. This needs none of the hardware tools."""

from dataclasses import dataclass

from ...base.catalogue import PHASES
from ...base.encoding import FLOOR
from ...reference import lns8
from ..records.cores import ALL_BANDS, Core, Shape, Sums, Weights

ENCODER_BANDS = ALL_BANDS - FLOOR // PHASES  # the kernels' encoder makes no state under its floor
STORE_COLUMNS = 8192  # the most activations that a core holds
FACTORS = [round(256 * factor) for factor in lns8.F]  # F[p], to a tenth of LNS8's own error


@dataclass(frozen=True)
class Design:
    core: Core
    lanes: int  # weights in a beat, or in each row of an array's
    span: int  # columns that one scale spans, and so one result
    bands: int = ALL_BANDS  # from the top; a ternary state-domain core takes lower states as zero
    rows: int = 1  # of an array

    @property
    def name(self) -> str:
        rows = f"_r{self.rows}" if self.core.is_array else ""
        bands = f"_b{self.bands}" if self.bands != ALL_BANDS else ""
        return f"{self.core.name.replace('-', '_')}{rows}_l{self.lanes}_s{self.span}{bands}"

    @property
    def columns_a_beat(self) -> int:
        return 1 if self.core.shape is Shape.ONE_COLUMN else self.lanes

    @property
    def weights_a_beat(self) -> int:
        return self.rows * self.lanes

    @property
    def rows_a_beat(self) -> int:
        return self.weights_a_beat // self.columns_a_beat

    @property
    def beat_bits(self) -> int:
        return self.core.weights.value * self.weights_a_beat

    @property
    def span_beats(self) -> int:
        """If no lane is idle."""
        return self.span // self.columns_a_beat

    @property
    def pause(self) -> int:
        """Cycles without a beat after each span, while the rows' integers leave one by one."""
        return self.lanes if self.core.shape is Shape.ONE_COLUMN else 0

    @property
    def places(self) -> int:
        """The magnitudes by which a sorted core takes its columns."""
        return PHASES * self.bands if self.core.in_state_domain else self.core.top

    @property
    def integers(self) -> int:
        """In the reference."""
        return PHASES if self.core.in_state_domain else 1

    @property
    def largest_term(self) -> int:
        """That one column adds to an integer."""
        if self.core.in_state_domain:
            return 1 << (self.bands - 1)
        if self.core.weights is Weights.BYTES:
            return 128 * 128
        return self.core.top if self.core.is_array else 128

    @property
    def largest_product(self) -> int:
        """That one column adds to a result."""
        return self.largest_term * (1 if self.core.sums is Sums.INTEGERS else max(FACTORS))

    @property
    def integer_bits(self) -> int:
        """With the sign."""
        return (self.largest_term * self.span).bit_length() + 1

    @property
    def result_bits(self) -> int:
        if self.core.is_array:
            return (self.largest_product * self.span).bit_length() + 1
        return self.integer_bits + (max(FACTORS).bit_length() if self.core.in_state_domain else 0)
