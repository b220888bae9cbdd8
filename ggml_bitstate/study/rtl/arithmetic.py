"""Adder trees and pipeline registers. Every core is built from these, so none has better adders than another."""

from collections.abc import Sequence
from dataclasses import dataclass

from amaranth import Cat, Const, Module, Mux, Signal, Value

LEVELS_A_STAGE = 4  # of full adders: of 3, 4 and 6, the most throughput for the area, in int8 and bitstate alike


@dataclass
class Pipeline:
    """Data needs neither a reset nor an enable: an idle beat adds zero, and a reset closes every stage's sum unseen."""

    m: Module
    closes: Value  # this stage holds the last beat of a sum
    emits: Value  # and that sum is wanted
    stage: int = 0

    def wire(self, value: Value) -> Signal:
        """Amaranth would build an expression again for each use."""
        self.m.d.comb += (named := Signal(value.shape(), name="net")).eq(value)
        return named

    def delayed(self, value: Value) -> Signal:
        """By a cycle, while the pipeline stays at its stage."""
        self.m.d.sync += (held := Signal(value.shape(), name="stage", reset_less=True)).eq(value)
        return held

    def register(self, values: Sequence[Value]) -> list[Signal]:
        """Moves on by one stage."""
        closes, emits = Signal(init=1), Signal()
        self.m.d.sync += [closes.eq(self.closes), emits.eq(self.emits)]
        self.closes, self.emits = closes, emits
        self.stage += 1
        return [self.delayed(value) for value in values]


@dataclass(frozen=True)
class Outputs:
    """Each field is a port. The first integer or row is lowest."""

    y_valid: Value
    y_data: Value
    a_valid: Value | None = None
    a_data: Value | None = None
    y_row: Value | None = None  # where rows leave one at a time, in no fixed order
    a_row: Value | None = None


def spread(bit: Value, width: int) -> Value:
    return bit.replicate(width)


def signed_bits(largest: int) -> int:
    return largest.bit_length() + 1


class Heap:
    """A sum that is still to be made, as loose bits by place and a constant, modulo 2^width."""

    def __init__(self, width: int) -> None:
        self.places: list[list[Value]] = [[] for _ in range(width)]
        self.constant = 0

    @property
    def height(self) -> int:
        return max(map(len, self.places))

    def add(self, word: Value, place: int = 0) -> None:
        for bits, bit in zip(self.places[place:], word, strict=False):
            bits.append(bit)

    def add_signed(self, word: Value, place: int = 0) -> None:
        """Turning the sign bit over adds a constant, and saves extending it."""
        top = place + len(word) - 1
        self.add(word[:-1], place)
        self.add(~word[-1], top)
        self.constant -= 1 << top

    def add_if(self, flag: Value, number: int) -> None:
        for place, bits in enumerate(self.places):
            if number >> place & 1:
                bits.append(flag)


def _next_height(height: int) -> int:
    """Dadda's sequence: a level of full adders can bring 3 bits to 2, 4 to 3, 6 to 4, 9 to 6, and so on."""
    reached = 2
    while reached * 3 // 2 < height:
        reached = reached * 3 // 2
    return reached


def add_level(pipe: Pipeline, heap: Heap) -> None:
    """One level of full adders. A place's bits lie in the order in which they arrive, and the last input is fastest."""
    goal = _next_height(heap.height)
    adders: list[tuple[int, Value, Value, Value]] = []
    carried = 0
    for place, bits in enumerate(heap.places):
        count = len(bits) // 3
        own = [(place, bits[i], bits[count + i], bits[2 * count + i]) for i in range(count)]
        del bits[: 3 * count]
        if len(bits) == 2 and count + carried + 2 > goal:
            own.append((place, bits.pop(), bits.pop(), Const(0, 1)))
        adders += own
        carried = len(own)
    places, *inputs = zip(*adders, strict=True)
    a, b, c = (pipe.wire(Cat(own)) for own in inputs)
    differ = pipe.wire(a ^ b)
    for place, carry in zip(places, pipe.wire(a & b | differ & c), strict=True):
        heap.add(carry, place + 1)
    for place, total in zip(places, pipe.wire(differ ^ c), strict=True):
        heap.add(total, place)


def _register(pipe: Pipeline, heaps: Sequence[Heap]) -> None:
    pipe.register([])
    for heap in heaps:
        heap.places = [list(pipe.delayed(Cat(bits))) if bits else [] for bits in heap.places]


def _carry_levels(width: int) -> int:
    """How many levels of full adders take as long as an adder that passes its carries along."""
    return (width - 1).bit_length() - 1


def summed(pipe: Pipeline, heaps: Sequence[Heap], levels_used: int = 1) -> list[Value]:
    """Each heap's signed sum, in a register. Making the bits has taken `levels_used` of this stage."""
    for heap in heaps:
        heap.add_if(Const(1), heap.constant)
    while tall := [heap for heap in heaps if heap.height > 2]:
        if levels_used >= LEVELS_A_STAGE:
            _register(pipe, heaps)
            levels_used = 0
        for heap in tall:
            add_level(pipe, heap)
        levels_used += 1
    width = len(heaps[0].places)
    if levels_used and levels_used + _carry_levels(width) > LEVELS_A_STAGE:
        _register(pipe, heaps)

    def word(heap: Heap, number: int) -> Value:
        return Cat(bits[number] if number < len(bits) else Const(0, 1) for bits in heap.places)

    return [*pipe.register([(word(heap, 0) + word(heap, 1))[:width].as_signed() for heap in heaps])]


def accumulate(pipe: Pipeline, addends: Sequence[Value], width: int, shift: int = 0) -> list[Value]:
    """Adds each to a total, which first moves up by `shift`. After a beat that closes, the total starts anew."""
    pipe.register([])
    totals = [Signal(width, name="total", reset_less=True) for _ in addends]
    for total, addend in zip(totals, addends, strict=True):
        pipe.m.d.sync += total.eq(Mux(pipe.closes, addend, (total << shift) + addend))
    return [total.as_signed() for total in totals]


def looked_up(pipe: Pipeline, index: Value, table: Sequence[int]) -> Signal:
    found = Signal(max(table).bit_length(), name="entry")
    with pipe.m.Switch(index):
        for number, entry in enumerate(table):
            with pipe.m.Case(number):
                pipe.m.d.comb += found.eq(entry)
    return found


def booth_digits(pipe: Pipeline, factor: Value) -> list[Value]:
    """A signed factor in base 4 with digits from -2 to 2. A digit's bits say: one, two, negative."""
    bits = pipe.wire(Cat(0, factor))
    digits: list[Value] = []
    for first in range(0, len(factor), 2):
        low, middle, high = bits[first : first + 3]
        is_one = pipe.wire(low ^ middle)
        digits.append(Cat(is_one, (high ^ middle) & ~is_one, high))
    return digits


def add_booth_rows(pipe: Pipeline, heap: Heap, digits: Sequence[Value], value: Value) -> None:
    """The product, less the one that finishes each negation: `add_booth_ones` has those."""
    width = len(value) + 1
    for number, (is_one, is_two, negative) in enumerate(digits):
        multiple = Cat(value, value[-1]) & spread(is_one, width) | Cat(0, value) & spread(is_two, width)
        heap.add_signed(pipe.wire(multiple ^ spread(negative, width)), 2 * number)


def add_booth_ones(heap: Heap, digits: Sequence[Value]) -> None:
    for number, digit in enumerate(digits):
        heap.add(digit[-1], 2 * number)
