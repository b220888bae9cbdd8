"""The sum of A[p] * F[p] with no multiplier, by distributed arithmetic.

One bit from each of four integers chooses a sum of their factors from a table. Those sums are added at that bit's
weight, from the top down. The more cycles there are between results, the fewer bits each cycle needs to take.
"""

from amaranth import Cat, Const, Signal, Value

from .arithmetic import Pipeline, accumulate, compress
from .designs import FACTORS, Design

TABLE_PHASES = 4


def digit_bits(design: Design) -> int:
    """Of each integer, in one cycle. With rows in lanes, one materialiser serves a row a cycle."""
    return -(-design.integer_bits // (1 if design.core.rows_in_lanes else design.span_beats))


def steps(design: Design) -> int:
    return -(-design.integer_bits // digit_bits(design))


def _looked_up(pipe: Pipeline, bits: list[Value], factors: list[int]) -> Signal:
    found = Signal(sum(factors).bit_length(), name="factors")
    with pipe.m.Switch(Cat(bits)):
        for chosen in range(1 << len(bits)):
            with pipe.m.Case(chosen):
                pipe.m.d.comb += found.eq(sum(factor for i, factor in enumerate(factors) if chosen >> i & 1))
    return found


def _digit_by_digit(pipe: Pipeline, integers: list[Value], bits: int, count: int) -> list[Value]:
    """Holds the integers when the pipeline emits them, and then gives `count` digits of each, the top one first."""
    left = Signal(range(count + 1))
    held = [Signal(bits * count, name="held", reset_less=True) for _ in integers]
    with pipe.m.If(pipe.emits):
        pipe.m.d.sync += [left.eq(count), *(own.eq(a) for own, a in zip(held, integers, strict=True))]
    with pipe.m.Else():
        pipe.m.d.sync += [left.eq(left - (left != 0)), *(own.eq(own << bits) for own in held)]
    pipe.closes, pipe.emits = left <= 1, left == 1
    return [own[-bits:] for own in held]


def materialise(pipe: Pipeline, design: Design, integers: list[Value]) -> Signal:
    """The result is there when the pipeline next emits."""
    bits, count, width = digit_bits(design), steps(design), design.result_bits
    # Turning the sign bit over adds a constant, which the sum starts without.
    extended = [Cat(a, a[-1].replicate(bits * count - len(a))) for a in integers]
    unsigned = [pipe.wire(Cat(a[:-1], ~a[-1])) for a in extended]
    digits = unsigned if count == 1 else _digit_by_digit(pipe, unsigned, bits, count)
    halves = [slice(first, first + TABLE_PHASES) for first in range(0, len(FACTORS), TABLE_PHASES)]
    words = [
        Cat(Const(0, bit), _looked_up(pipe, [digit[bit] for digit in digits[half]], FACTORS[half]))[:width]
        for bit in range(bits)
        for half in halves
    ]
    if count == 1:
        pipe.closes = Const(1)
    sums = compress(pipe, [(words, [])], width)
    return accumulate(pipe, sums, width, shift=bits, start=-sum(FACTORS) << (bits - 1))[0]
