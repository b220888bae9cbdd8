"""Arrays whose columns come sorted by their activations' magnitudes, so that a row only counts its signed weights.

The pipeline emits on the last beat of each magnitude, and closes only after a reset. order.py has the order.
"""

from amaranth import Cat, Const, Mux, Signal, Value

from ...base.catalogue import PHASES
from .arithmetic import (
    Heap,
    Outputs,
    Pipeline,
    accumulate,
    add_booth_ones,
    add_booth_rows,
    booth_digits,
    looked_up,
    signed_bits,
    spread,
    summed,
)
from .arrays import FACTOR_BITS, Rows
from .designs import FACTORS, Design


def _populations(pipe: Pipeline, design: Design, signs: Value, rows: Rows) -> list[Value]:
    """A lane gives its signed weight and one more, which is a bit worth one or a bit worth two."""
    negatives = pipe.delayed(signs)
    heaps = [Heap(signed_bits(design.lanes)) for _ in rows]
    for heap, row in zip(heaps, rows, strict=True):
        for negative, (plus, minus) in zip(negatives, row, strict=True):
            heap.add(pipe.wire(Cat(~(plus | minus), Mux(negative, minus, plus))))
        heap.constant -= design.lanes
    return summed(pipe, heaps)


def _ends_round(pipe: Pipeline, length: int) -> Signal:
    """Whether the pipeline emits for the last time of every `length`."""
    done, is_last = Signal(range(length)), Signal()
    with pipe.m.If(pipe.emits):
        pipe.m.d.sync += [done.eq(Mux(is_last, 0, done + 1)), is_last.eq(done == length - 2)]
    return pipe.wire(pipe.emits & is_last)


def _by_falling_magnitude(pipe: Pipeline, design: Design, populations: list[Value]) -> Outputs:
    """A running count goes into the result after each magnitude, so a column counts as often as its magnitude says."""
    ends_magnitude, ends_span = pipe.emits, _ends_round(pipe, design.core.top)
    pipe.closes, pipe.emits = pipe.closes | ends_span, ends_span
    counts = accumulate(pipe, populations, signed_bits(design.span))
    is_due = pipe.delayed(ends_magnitude)
    due = pipe.register([Mux(is_due, count, 0) for count in counts])
    totals = accumulate(pipe, due, design.result_bits)
    return Outputs(pipe.emits, Cat(totals))


def _phase_sum(pipe: Pipeline, design: Design, population: Value, ends_phase: Value) -> Signal:
    """A[p] of the phase that ended last. Bands rise, so the count is halved after each, and keeps the bit it sheds."""
    count = Signal(signed_bits(design.span), name="count", reset_less=True)
    shed = Signal(design.bands - 1, name="shed", reset_less=True)
    finished = Signal(design.integer_bits, name="integer", reset_less=True)
    total = pipe.wire((count + population)[: len(count)].as_signed())
    pipe.m.d.sync += [
        count.eq(Mux(pipe.closes | ends_phase, 0, Mux(pipe.emits, total >> 1, total))),
        shed.eq(Mux(pipe.emits, Cat(shed[1:], total[0]), shed)),
        finished.eq(Mux(ends_phase, Cat(shed, total), finished)),
    ]
    return finished


def _materialise(pipe: Pipeline, design: Design, integers: list[Signal], ends_phase: Value) -> Outputs:
    """One multiplier takes a row a cycle. The rows' results circle in a ring, which needs no enables."""
    m = pipe.m
    turn = Signal(range(design.rows))
    left = Signal(range(design.rows))
    phase = Signal(range(PHASES), init=PHASES - 1)
    is_taking, a_valid = Signal(), Signal()
    will_take = pipe.wire(ends_phase | left.any())
    m.d.sync += [turn.eq(turn + 1), left.eq(left - will_take), is_taking.eq(will_take), a_valid.eq(is_taking)]
    with m.If(ends_phase):
        m.d.sync += phase.eq(phase + 1)
    chosen: Value = Const(0)
    for row, integer in enumerate(integers):
        chosen |= integer & spread(pipe.delayed(will_take & (turn == row)), len(integer))

    ring = Pipeline(m, closes=Const(0), emits=is_taking & (phase == PHASES - 1))
    factor = Cat(looked_up(pipe, phase, FACTORS), 0)[:FACTOR_BITS]
    a_data, starts, *digits = ring.register([chosen, is_taking & (phase == 0), *booth_digits(pipe, factor)])
    heap, earlier = Heap(design.result_bits), Signal(design.result_bits, name="earlier")
    heap.add(pipe.wire(Mux(starts, 0, earlier)))
    add_booth_ones(heap, digits)
    add_booth_rows(ring, heap, digits, a_data)
    (result,) = summed(ring, [heap], levels_used=2)
    circling = result
    for _ in range(design.rows - (ring.stage - 1)):
        circling = ring.delayed(circling)
    m.d.comb += earlier.eq(circling)
    a_row, y_row = ((turn - 1 - stage)[: len(turn)] for stage in (1, ring.stage))
    return Outputs(ring.emits, result, a_valid, a_data, y_row, a_row)


def sorted_array(pipe: Pipeline, design: Design, signs: Value, rows: Rows) -> Outputs:
    populations = _populations(pipe, design, signs, rows)
    if not design.core.in_state_domain:
        return _by_falling_magnitude(pipe, design, populations)
    ends_phase = _ends_round(pipe, design.bands)
    return _materialise(pipe, design, [_phase_sum(pipe, design, own, ends_phase) for own in populations], ends_phase)
