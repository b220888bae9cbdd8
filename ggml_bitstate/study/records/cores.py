"""The hardware cores by name. rtl/ generates them."""

from dataclasses import dataclass
from enum import Enum

ALL_BANDS = 16


class Weights(Enum):
    """The value is the number of bit planes."""

    TERNARY = 2
    BYTES = 8


class Sums(Enum):
    """What a row adds up."""

    INTEGERS = "integers"
    DECODED = "LNS8, decoded to integers first"
    PHASES = "the brief's eight sums"


class Shape(Enum):
    """What a beat holds."""

    ONE_ROW = "many columns of one row"
    ONE_COLUMN = "one column of many rows"
    ARRAY = "many columns of many rows"
    SORTED = "columns of many rows, whose activations are all equal but for their signs"


@dataclass(frozen=True)
class Core:
    name: str
    weights: Weights
    sums: Sums
    shape: Shape
    lead: int = 0  # cycles by which activations come before their weights, so that all rows share the work on them
    top: int = 127  # of integer activations
    multiplies: bool = False  # with Verilog's operator, so the check for multipliers must fail it

    @property
    def in_state_domain(self) -> bool:
        return self.sums is not Sums.INTEGERS

    @property
    def is_int8(self) -> bool:
        return self.sums is Sums.INTEGERS and self.top == 127

    @property
    def is_array(self) -> bool:
        return self.shape in (Shape.ARRAY, Shape.SORTED)


INT8_SHARED = Core("int8-shared", Weights.TERNARY, Sums.INTEGERS, Shape.ARRAY, lead=1)
LNS_DECODED = Core("lns-decoded", Weights.TERNARY, Sums.DECODED, Shape.ARRAY, lead=2)
BITSTATE_SORTED = Core("bitstate-sorted", Weights.TERNARY, Sums.PHASES, Shape.SORTED, lead=1)
INT8_SORTED = Core("int8-sorted", Weights.TERNARY, Sums.INTEGERS, Shape.SORTED, lead=1)
# On Gaussian values, integers up to 43 err as much as LNS8 does.
INT43_SORTED = Core("int43-sorted", Weights.TERNARY, Sums.INTEGERS, Shape.SORTED, lead=1, top=43)
INT8_BOOTH = Core("int8-booth", Weights.BYTES, Sums.INTEGERS, Shape.ARRAY, lead=1)
LNS_TREE = Core("lns-mac-tree", Weights.BYTES, Sums.DECODED, Shape.ARRAY, lead=1)
INT8 = Core("int8", Weights.TERNARY, Sums.INTEGERS, Shape.ONE_ROW)
BITSTATE = Core("bitstate", Weights.TERNARY, Sums.PHASES, Shape.ONE_ROW)
BITSTATE_COLUMN = Core("bitstate-column", Weights.TERNARY, Sums.PHASES, Shape.ONE_COLUMN)
INT8_MAC = Core("int8-mac", Weights.BYTES, Sums.INTEGERS, Shape.ONE_ROW, multiplies=True)
INT8_ARRAY = Core("int8-mac-array", Weights.BYTES, Sums.INTEGERS, Shape.ONE_ROW)
LNS_MAC = Core("lns-mac", Weights.BYTES, Sums.PHASES, Shape.ONE_ROW)
LNS_COLUMN = Core("lns-mac-column", Weights.BYTES, Sums.PHASES, Shape.ONE_COLUMN)

_NARROW = (INT8, BITSTATE, BITSTATE_COLUMN, INT8_MAC, INT8_ARRAY, LNS_MAC, LNS_COLUMN)
_ARRAYS = (INT8_SHARED, LNS_DECODED, BITSTATE_SORTED, INT8_SORTED, INT43_SORTED, INT8_BOOTH, LNS_TREE)
CORES = {core.name: core for core in (*_NARROW, *_ARRAYS)}
