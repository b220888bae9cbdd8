"""What holds a token's activations, in flip-flops: a bank of a plain store, and a bank of the sorter."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.back import rtlil
from amaranth.lib.memory import Memory


def _memory(m: Module, depth: int, read_at: Value, write_at: Value, data: Value, writes: Value) -> Value:
    """It is read within the cycle."""
    m.submodules += (memory := Memory(shape=len(data), depth=depth, init=[]))
    writer, reader = memory.write_port(), memory.read_port(domain="comb")
    m.d.comb += [writer.addr.eq(write_at), writer.data.eq(data), writer.en.eq(writes), reader.addr.eq(read_at)]
    return reader.data


def plain_bank(depth: int) -> str:
    m = Module()
    load, column = Signal(name="load"), Signal(range(depth), name="column")
    x_data, found = Signal(8, name="x_data"), Signal(8, name="found", reset_less=True)
    m.d.sync += found.eq(_memory(m, depth, column, column, x_data, load))
    return str(rtlil.convert(m, name="store", ports=[load, column, x_data, found], emit_src=False))


def sorter_bank(depth: int, places: int) -> str:
    """A linked list of columns for each place in the order, the newest first. A reset empties them all.

    `load` adds `column`, with its sign, at `place`. `start` begins to list that place. From the next cycle on, one
    column comes each cycle while `found_valid`, and `found_more` says whether another will.
    """
    m = Module()
    load, start, negative = (Signal(name=name) for name in ("load", "start", "negative"))
    column, place = Signal(range(depth), name="column"), Signal(range(places), name="place")
    found_column = Signal(range(depth), name="found_column", reset_less=True)
    valid, more, sign = (Signal(name=f"found_{name}", reset_less=True) for name in ("valid", "more", "negative"))
    entry = Cat(found_column, sign, more)

    used = Signal(places)
    is_used = used.bit_select(place, 1)
    m.d.sync += used.eq(used | load << place)
    newest = _memory(m, places, place, place, Cat(column, negative, is_used), load)
    # A load leaves the list's former head in `entry`, and the new column is linked to it a cycle later.
    links, linked = Signal(), Signal(range(depth), reset_less=True)
    m.d.sync += [links.eq(load), linked.eq(column)]
    following = _memory(m, depth, found_column, linked, entry, links)
    m.d.sync += [entry.eq(Mux(load | start, newest, following)), valid.eq(Mux(start, is_used, valid & more))]
    ports = [load, start, negative, column, place, found_column, valid, more, sign]
    return str(rtlil.convert(m, name=f"sorter_d{depth}_p{places}", ports=ports, emit_src=False))
