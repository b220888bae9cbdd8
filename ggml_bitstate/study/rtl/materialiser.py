"""The sum of A[p] * F[p] with no multiplier, by distributed arithmetic.

One bit from each of four integers chooses a sum of their factors from a table. Those sums are added at that bit's
weight, from the top down. The more cycles there are between results, the fewer bits each cycle needs to take.
"""

from amaranth import Cat, Const, Signal, Value

from ..records.cores import Shape
from .arithmetic import Heap, Pipeline, accumulate, looked_up, signed_bits, summed
from .designs import FACTORS, Design

TABLE_PHASES = 4


def digit_bits(design: Design) -> int:
    """Of each integer, in one cycle. With rows in lanes, one materialiser serves a row a cycle."""
    return -(-design.integer_bits // (1 if design.core.shape is Shape.ONE_COLUMN else design.span_beats))


def steps(design: Design) -> int:
    return -(-design.integer_bits // digit_bits(design))


def _subset_sums(factors: list[int]) -> list[int]:
    return [sum(f for i, f in enumerate(factors) if chosen >> i & 1) for chosen in range(1 << len(factors))]


def _digit_by_digit(pipe: Pipeline, integers: list[Value], bits: int, count: int) -> tuple[list[Value], Value]:
    """Holds the integers when the pipeline emits them. Gives `count` digits of each, and whether this is the top."""
    left = Signal(range(count + 1))
    held = [Signal(bits * count, name="held", reset_less=True) for _ in integers]
    with pipe.m.If(pipe.emits):
        pipe.m.d.sync += [left.eq(count), *(own.eq(a) for own, a in zip(held, integers, strict=True))]
    with pipe.m.Else():
        pipe.m.d.sync += [left.eq(left - (left != 0)), *(own.eq(own << bits) for own in held)]
    is_top = pipe.delayed(pipe.emits)
    pipe.closes, pipe.emits = left <= 1, left == 1
    return [own[-bits:] for own in held], is_top


def materialise(pipe: Pipeline, design: Design, integers: list[Value]) -> Value:
    """The result is there when the pipeline next emits."""
    bits, count = digit_bits(design), steps(design)
    # Turning the sign bit over adds a constant, which goes again with the top digit.
    extended = [Cat(a, a[-1].replicate(bits * count - len(a))) for a in integers]
    unsigned: list[Value] = [pipe.wire(Cat(a[:-1], ~a[-1])) for a in extended]
    digits, is_top = (unsigned, Const(1)) if count == 1 else _digit_by_digit(pipe, unsigned, bits, count)
    heap = Heap(min(design.result_bits, signed_bits(sum(FACTORS) << bits)))
    heap.add_if(is_top, -sum(FACTORS) << (bits - 1))
    for first in range(0, len(FACTORS), TABLE_PHASES):
        phases = slice(first, first + TABLE_PHASES)
        for bit in range(bits):
            heap.add(looked_up(pipe, Cat(digit[bit] for digit in digits[phases]), _subset_sums(FACTORS[phases])), bit)
    sums = summed(pipe, [heap], levels_used=2)
    return sums[0] if count == 1 else accumulate(pipe, sums, design.result_bits, shift=bits)[0]
