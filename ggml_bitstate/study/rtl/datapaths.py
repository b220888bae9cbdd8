"""The cores whose beat is one row or one column: from weights and activations to each span's result."""

from dataclasses import dataclass

from amaranth import Cat, Const, Mux, Signal, Value

from ...base.catalogue import PHASES
from ...reference import lns8
from ..records.cores import ALL_BANDS, Shape, Weights
from .arithmetic import Heap, Outputs, Pipeline, accumulate, signed_bits, spread, summed
from .designs import Design
from .materialiser import materialise

PHASE_BITS, STATE_BITS = 3, 7


@dataclass(frozen=True)
class Product:
    """In the state domain. Its phase and its payload are one-hot, and it counts only if it is `live`."""

    live: Value
    negative: Value
    phase: Value
    payload: Value


def _add_selected(pipe: Pipeline, heap: Heap, value: Value, live: Value, negative: Value) -> None:
    """Plus or minus a two's-complement value, or nothing."""
    heap.add_signed(pipe.wire((value ^ spread(negative, len(value))) & spread(live, len(value))))
    heap.add(live & negative)


def _beat_heap(design: Design) -> Heap:
    return Heap(signed_bits(design.largest_term * design.lanes))


# The rivals


def _add_partial_products(pipe: Pipeline, heap: Heap, a: Value, b: Value) -> None:
    """Baugh and Wooley's array, with every lane's rows in one tree, so that no product is ever summed alone."""
    for row in range(8):
        of_negative_weight = 0x7F if row == 7 else 0x80
        heap.add(pipe.wire((a & spread(b[row], 8)) ^ of_negative_weight), row)
    heap.constant -= 2**15 - 2**8


def _int8(pipe: Pipeline, design: Design, x: list[Value], w: list[Value]) -> Value:
    heap = _beat_heap(design)
    if design.core.weights is Weights.TERNARY:
        for value, (plus, minus) in zip(x, w, strict=True):
            _add_selected(pipe, heap, value, plus | minus, minus)
    elif design.core.multiplies:
        for product in pipe.register([a.as_signed() * b.as_signed() for a, b in zip(x, w, strict=True)]):
            heap.add_signed(product)
    else:
        for a, b in zip(x, w, strict=True):
            _add_partial_products(pipe, heap, a, b)
    return accumulate(pipe, summed(pipe, [heap]), design.integer_bits)[0]


# The state domain


def _decoded(pipe: Pipeline, design: Design, code: Value, live: Value) -> Product:
    """An LNS8 code. State 0 has no phase, so it goes nowhere."""
    state, lowest = code[:STATE_BITS], ALL_BANDS - design.bands
    is_term = state[PHASE_BITS:] >= lowest if lowest else state.any()
    phase = Cat(state[:PHASE_BITS] == own for own in range(PHASES))
    payload = Cat(state[PHASE_BITS:] == band for band in range(lowest, ALL_BANDS))
    return Product(pipe.wire(is_term & live), code[STATE_BITS], pipe.wire(phase), pipe.wire(payload))


def lowered(x: Value) -> Value:
    """What the generic product needs of an activation: its state less that of 1.0, whether it is zero, and its sign."""
    return Cat((x[:STATE_BITS] - lns8.ONE)[: STATE_BITS + 1], x[:STATE_BITS].any(), x[STATE_BITS])


def generic_product(pipe: Pipeline, lowered_x: Value, w: Value) -> Value:
    """The brief's add and XOR, as in reference/scales.py: a code that saturates, and a bit that says if it counts."""
    x_is_live, x_sign = lowered_x[-2:]
    state = pipe.wire(lowered_x[:-2].as_signed() + w[:STATE_BITS])
    is_over, is_under = state[STATE_BITS], state[STATE_BITS + 1]
    live = x_is_live & w[:STATE_BITS].any() & ~is_under
    return Cat(state[:STATE_BITS] | spread(is_over, STATE_BITS), x_sign ^ w[STATE_BITS], live)


def _products(pipe: Pipeline, design: Design, x: list[Value], w: list[Value]) -> list[Product]:
    """One for each lane. With rows in lanes and ternary weights, one decoded state serves them all."""
    if design.core.weights is Weights.BYTES:
        shared = [pipe.wire(lowered(code)) for code in x] * design.rows_a_beat
        codes = [generic_product(pipe, a, b) for a, b in zip(shared, w, strict=True)]
        return [_decoded(pipe, design, code[:-1], code[-1]) for code in pipe.register(codes)]
    states = [_decoded(pipe, design, code, Const(1)) for code in x] * design.rows_a_beat
    return [
        Product(pipe.wire(own.live & (plus | minus)), pipe.wire(own.negative ^ minus), own.phase, own.payload)
        for own, (plus, minus) in zip(states, w, strict=True)
    ]


def _columns_in_lanes(pipe: Pipeline, design: Design, products: list[Product]) -> list[Value]:
    """Any lane may have any phase, so each phase has a whole tree."""
    heaps = [_beat_heap(design) for _ in range(PHASES)]
    for phase, heap in enumerate(heaps):
        for p in products:
            _add_selected(pipe, heap, Cat(p.payload, 0), pipe.wire(p.live & p.phase[phase]), p.negative)
    return accumulate(pipe, summed(pipe, heaps, levels_used=2), design.integer_bits)


def _rows_in_lanes(pipe: Pipeline, design: Design, products: list[Product]) -> list[Value]:
    """A row has eight integers and one adder. After a span they move along to lane 0, and zeros follow them in."""
    m, width = pipe.m, design.integer_bits
    fields = iter(pipe.register([field for p in products for field in (p.live, p.negative, p.phase, p.payload)]))
    held = [Product(next(fields), next(fields), next(fields), next(fields)) for _ in products]
    left, wanted, draining = Signal(range(design.lanes + 1), init=design.lanes), Signal(), Signal(init=1)
    with m.If(pipe.emits):
        m.d.sync += [left.eq(design.lanes), wanted.eq(1), draining.eq(1)]
    with m.Elif(draining):
        m.d.sync += [left.eq(left - 1), draining.eq(left != 1)]

    rows = [[Signal(width, name="integer", reset_less=True) for _ in range(PHASES)] for _ in held]
    for p, integers, following in zip(held, rows, [*rows[1:], [0] * PHASES], strict=True):
        chosen = Const(0, width)
        for phase, integer in enumerate(integers):
            chosen |= integer & spread(p.phase[phase], width)
        subtracts = pipe.wire(p.live & p.negative)
        addend = (p.payload & spread(p.live, design.bands)) ^ spread(subtracts, width)
        total = pipe.wire((Cat(1, chosen) + Cat(subtracts, addend))[1 : width + 1])  # the low bit is the carry in
        for phase, (integer, moved_in) in enumerate(zip(integers, following, strict=True)):
            m.d.sync += integer.eq(Mux(draining, moved_in, Mux(p.phase[phase], total, integer)))
    pipe.emits = draining & wanted
    return [*rows[0]]


def narrow(pipe: Pipeline, design: Design, x: list[Value], w: list[Value]) -> Outputs:
    if not design.core.in_state_domain:
        total = _int8(pipe, design, x, w)
        return Outputs(pipe.emits, total, pipe.emits, total)
    reduce = _rows_in_lanes if design.core.shape is Shape.ONE_COLUMN else _columns_in_lanes
    integers = reduce(pipe, design, _products(pipe, design, x, w))
    a_valid = pipe.emits
    result = materialise(pipe, design, integers)
    return Outputs(pipe.emits, result, a_valid, Cat(integers))
