"""Arrays in which all rows share the work on an activation, and each row has one tree and one integer."""

from collections.abc import Callable, Iterator

from amaranth import Cat, Mux, Value

from ..records.cores import ALL_BANDS, INT8_BOOTH, INT8_SHARED, LNS_DECODED, LNS_TREE, Core
from .arithmetic import (
    LEVELS_A_STAGE,
    Heap,
    Outputs,
    Pipeline,
    accumulate,
    add_booth_ones,
    add_booth_rows,
    add_level,
    booth_digits,
    looked_up,
    signed_bits,
    spread,
    summed,
)
from .datapaths import PHASE_BITS, STATE_BITS, generic_product, lowered
from .designs import FACTORS, Design

FACTOR_BITS = signed_bits(max(FACTORS))
Rows = list[list[Value]]  # the weights of a beat, by row and lane


def _heaps(design: Design) -> list[Heap]:
    return [Heap(signed_bits(design.largest_product * design.lanes)) for _ in range(design.rows)]


def _choose_signs(pipe: Pipeline, design: Design, values: list[tuple[Value, Value]], rows: Rows) -> list[Value]:
    """Each value comes with its negation, so a lane only picks one."""
    shared = [(pipe.delayed(value), pipe.delayed(negation)) for value, negation in values]
    heaps = _heaps(design)
    for heap, row in zip(heaps, rows, strict=True):
        for (value, negation), (plus, minus) in zip(shared, row, strict=True):
            heap.add_signed(pipe.wire(value & spread(plus, len(value)) | negation & spread(minus, len(value))))
    return summed(pipe, heaps)


def _int8_shared(pipe: Pipeline, design: Design, x: list[Value], rows: Rows) -> list[Value]:
    """The encoder never makes -128, whose negation would need a ninth bit."""
    return _choose_signs(pipe, design, [(value, (-value)[:8]) for value in x], rows)


def _decoded_once(pipe: Pipeline, design: Design, x: list[Value], rows: Rows) -> list[Value]:
    width = signed_bits(design.largest_product)
    values = []
    for code in x:
        band = pipe.wire(code[PHASE_BITS:STATE_BITS] - (ALL_BANDS - design.bands))
        shifted = looked_up(pipe, code[:PHASE_BITS], FACTORS) << band[: (design.bands - 1).bit_length()]
        is_term = (band >= 0) & code[:STATE_BITS].any()
        magnitude = pipe.delayed(Mux(is_term, shifted, 0)[: width - 1])
        negative = pipe.delayed(code[STATE_BITS])
        up, down = Cat(magnitude, 0), pipe.wire((-magnitude)[:width])
        values.append((Mux(negative, down, up), Mux(negative, up, down)))
    return _choose_signs(pipe, design, values, rows)


def _booth(pipe: Pipeline, design: Design, x: list[Value], rows: Rows) -> list[Value]:
    """The activations are recoded, and the ones that finish their negations are mostly summed, once for all rows."""
    recoded = [booth_digits(pipe, value) for value in x]
    heaps = _heaps(design)
    ones = Heap(len(heaps[0].places))
    for digits in recoded:
        add_booth_ones(ones, digits)
    for _ in range(LEVELS_A_STAGE):
        if ones.height > 2:
            add_level(pipe, ones)
    shared_ones = [(pipe.delayed(bit), place) for place, bits in enumerate(ones.places) for bit in bits]
    shared_digits = [[pipe.delayed(digit) for digit in digits] for digits in recoded]
    for heap, row in zip(heaps, rows, strict=True):
        for bit, place in shared_ones:
            heap.add(bit, place)
        for held, weight in zip(shared_digits, row, strict=True):
            add_booth_rows(pipe, heap, held, weight)
    return summed(pipe, heaps)


def _half_decoded(pipe: Pipeline, product: Value) -> Iterator[Value]:
    """Its signed factor, moved up by the low two bits of its band; then the two bits that are left."""
    code, live = product[:-1], product[-1]
    signed_factors = [sign * factor % (1 << FACTOR_BITS) for sign in (1, -1) for factor in FACTORS]
    factor = looked_up(pipe, Cat(code[:PHASE_BITS], code[STATE_BITS]), signed_factors)
    band = code[PHASE_BITS:STATE_BITS]
    yield (factor & spread(live & code[:STATE_BITS].any(), FACTOR_BITS)).as_signed() << band[:2]
    yield band[2:]


def _products_in_one_tree(pipe: Pipeline, design: Design, x: list[Value], rows: Rows) -> list[Value]:
    """Each lane decodes its own product, in two stages."""
    shared = [pipe.delayed(lowered(code)) for code in x]
    codes = pipe.register([generic_product(pipe, a, b) for row in rows for a, b in zip(shared, row, strict=True)])
    halves = iter(pipe.register([half for code in codes for half in _half_decoded(pipe, code)]))
    heaps = _heaps(design)
    for heap in heaps:
        for _ in range(design.lanes):
            factor, high_band = next(halves), next(halves)
            heap.add_signed(pipe.wire(factor << Cat(0, 0, high_band))[: signed_bits(design.largest_product)])
    return summed(pipe, heaps)


_BEAT_SUMS: dict[Core, Callable[[Pipeline, Design, list[Value], Rows], list[Value]]] = {
    INT8_SHARED: _int8_shared,
    LNS_DECODED: _decoded_once,
    INT8_BOOTH: _booth,
    LNS_TREE: _products_in_one_tree,
}


def array(pipe: Pipeline, design: Design, x: list[Value], rows: Rows) -> Outputs:
    totals = accumulate(pipe, _BEAT_SUMS[design.core](pipe, design, x, rows), design.result_bits)
    return Outputs(pipe.emits, Cat(totals))
