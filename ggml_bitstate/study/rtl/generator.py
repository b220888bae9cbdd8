"""Gives a core as Yosys's RTLIL: its datapath alone, or a narrow core whole, with a store and a handshake."""

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.back import rtlil
from amaranth.lib.memory import Memory

from ..records.cores import Shape
from . import materialiser
from .arithmetic import Outputs, Pipeline
from .arrays import array
from .datapaths import narrow
from .designs import STORE_COLUMNS, Design
from .sorted_arrays import sorted_array
from .stores import sorter_bank


def _datapath(pipe: Pipeline, design: Design, x_data: Value, w_data: Value) -> Outputs:
    """A beat of zero weights changes nothing. A ternary weight's planes are plus and minus."""
    w = [w_data[lane :: design.weights_a_beat] for lane in range(design.weights_a_beat)]
    rows = [w[first : first + design.lanes] for first in range(0, len(w), design.lanes)]
    if design.core.shape is Shape.SORTED:
        return sorted_array(pipe, design, x_data, rows)
    x = [x_data.word_select(column, 8) for column in range(design.columns_a_beat)]
    return array(pipe, design, x, rows) if design.core.is_array else narrow(pipe, design, x, w)


def _output_ports(m: Module, outputs: Outputs) -> list[Signal]:
    values = {name: value for name, value in vars(outputs).items() if value is not None}
    ports = {name: Signal(len(value), name=name) for name, value in values.items()}
    m.d.comb += [ports[name].eq(value) for name, value in values.items()]
    return list(ports.values())


def _store(m: Module, design: Design, x_valid: Value, x_data: Value, beat: Value) -> tuple[Value, Value]:
    """Takes activations in order from a reset on. Gives those of `beat` a cycle later, and the last beat."""
    lanes = design.columns_a_beat
    m.submodules.store = store = Memory(shape=8 * lanes, depth=STORE_COLUMNS // lanes, init=[])
    writer, reader = store.write_port(granularity=8), store.read_port()
    column, last_beat = Signal(range(STORE_COLUMNS)), Signal.like(beat)
    lane_bits = lanes.bit_length() - 1
    m.d.comb += [writer.addr.eq(column >> lane_bits), writer.data.eq(x_data.replicate(lanes)), reader.addr.eq(beat)]
    m.d.comb += writer.en.eq(x_valid << column[:lane_bits] if lane_bits else x_valid)
    with m.If(x_valid):
        m.d.sync += [column.eq(column + 1), last_beat.eq(writer.addr)]
    return reader.data, last_beat


def whole_core(design: Design) -> str:
    m = Module()
    x_valid, x_data = Signal(name="x_valid"), Signal(8, name="x_data")
    w_valid, w_ready = Signal(name="w_valid"), Signal(name="w_ready")
    w_data = Signal(design.beat_bits, name="w_data")
    beat, beat_of_span = Signal(range(STORE_COLUMNS // design.columns_a_beat)), Signal(range(design.span_beats))
    activations, last_beat = _store(m, design, x_valid, x_data, beat)

    # A row's last span may be short, and must then wait until the materialiser has done with the one before.
    busy_cycles = materialiser.steps(design) - 1 if design.core.in_state_domain else 0
    rest = design.pause or busy_cycles
    resting, taken, ends_span = Signal(range(rest + 1), init=rest), Signal(), Signal()
    m.d.comb += ends_span.eq((beat == last_beat) | (beat_of_span == design.span_beats - 1))
    m.d.comb += [w_ready.eq((resting == 0) | (0 if design.pause else ~ends_span)), taken.eq(w_valid & w_ready)]
    m.d.sync += resting.eq(Mux(taken & ends_span, rest, resting - (resting != 0)))
    with m.If(taken):
        m.d.sync += [beat.eq(Mux(beat == last_beat, 0, beat + 1)), beat_of_span.eq(Mux(ends_span, 0, beat_of_span + 1))]

    weights, closes, emits = Signal.like(w_data), Signal(init=1), Signal()
    m.d.sync += [weights.eq(Mux(taken, w_data, 0)), closes.eq(taken & ends_span), emits.eq(taken & ends_span)]
    ports = [x_valid, x_data, w_valid, w_ready, w_data]
    ports += _output_ports(m, _datapath(Pipeline(m, closes, emits), design, activations, weights))
    return str(rtlil.convert(m, name=design.name, ports=ports, emit_src=False))


def datapath_alone(design: Design) -> str:
    """Without the store and the counters around it. A sorted core takes only the signs of its activations."""
    m, is_sorted = Module(), design.core.shape is Shape.SORTED
    x_data = Signal((1 if is_sorted else 8) * design.columns_a_beat, name="x_data")
    w_data, ends = Signal(design.beat_bits, name="w_data"), Signal(name="ends")
    pipe = Pipeline(m, closes=Const(0) if is_sorted else ends, emits=ends)
    ports = [x_data, w_data, ends, *_output_ports(m, _datapath(pipe, design, x_data, w_data))]
    return str(rtlil.convert(m, name=design.name, ports=ports, emit_src=False))


def modules(design: Design) -> list[str]:
    """All that there is of a core."""
    if design.core.shape is Shape.SORTED:
        return [datapath_alone(design), sorter_bank(design.span_beats, design.places)]
    return [datapath_alone(design) if design.core.is_array else whole_core(design)]
