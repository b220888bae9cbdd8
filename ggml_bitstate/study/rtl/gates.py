"""Simulates a design as simple gates, whether from the generator or from the library's cells."""

import graphlib
import os
import shlex
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from ...base.errors import BitStateError
from ...reference.blocks import Array
from . import tools

SOURCE = Path(__file__).with_name("gates.cpp")
FLOP, NOT = "$_DFF_P_", "$_NOT_"
# Each cell's inputs, and its output for each number that they spell, the first input lowest.
_CELLS = {
    FLOP: ("D", 0b10),
    NOT: ("A", 0b01),
    "$_AND_": ("AB", 0b1000),
    "$_OR_": ("AB", 0b1110),
    "$_XOR_": ("AB", 0b0110),
    "$_XNOR_": ("AB", 0b1001),
    "$_MUX_": ("ABS", 0b11001010),
}
Waves = dict[str, Array]  # bits as [cycle, bit], by port


class Cell(msgspec.Struct):
    type: str
    connections: dict[str, list[int | str]]  # Yosys numbers nets from 2, and writes constants as text


class Port(msgspec.Struct):
    direction: str
    bits: list[int | str]


class Gates(msgspec.Struct):
    """A module in Yosys's JSON."""

    cells: dict[str, Cell]
    ports: dict[str, Port]


class _Modules(msgspec.Struct):
    modules: dict[str, Gates]


def read_gates(path: Path) -> Gates:
    (gates,) = msgspec.json.decode(path.read_bytes(), type=_Modules).modules.values()
    if unknown := {cell.type for cell in gates.cells.values()} - _CELLS.keys():
        raise BitStateError(f"the design has a {min(unknown)}, which cannot be simulated: use another cell library.")
    return gates


def _net(bit: int | str) -> int:
    return bit if isinstance(bit, int) else int(bit == "1")


def _cell_rows(gates: Gates) -> tuple[list[list[int]], list[list[int]]]:
    """The flip-flops and the gates, as gates.cpp reads them. Mapping absorbs most inverters, so none is counted."""
    flops, logic = [], {}
    for cell in gates.cells.values():
        (pins, truth), nets = _CELLS[cell.type], cell.connections
        inputs = [_net(nets[pin][0]) for pin in pins] + [0] * (3 - len(pins))
        row = [_net(nets["Q" if cell.type == FLOP else "Y"][0]), *inputs, truth, int(cell.type != NOT)]
        if cell.type == FLOP:
            flops.append(row)
        else:
            logic[row[0]] = row
    order = graphlib.TopologicalSorter({out: row[1:4] for out, row in logic.items()}).static_order()
    return flops, [logic[net] for net in order if net in logic]


class Run(NamedTuple):
    outputs: Waves
    toggles: Array  # for each cycle; glitches and the clock are left out


def simulate(gates: Gates, inputs: Waves, folder: Path) -> Run:
    flops, logic = _cell_rows(gates)
    outputs = {name: port.bits for name, port in gates.ports.items() if port.direction == "output"}
    in_nets = [_net(net) for name in inputs for net in gates.ports[name].bits]
    out_nets = [_net(net) for bits in outputs.values() for net in bits]
    nets = 1 + max(*in_nets, *out_nets, *(net for row in flops + logic for net in row[:4]))
    rows = [[nets, len(flops), len(logic), len(in_nets), len(out_nets)], *flops, *logic, in_nets, out_nets]
    digits = np.concatenate(list(inputs.values()), axis=1).astype(np.uint8) + ord("0")
    lines = [*(" ".join(map(str, row)) for row in rows), *(cycle.tobytes().decode() for cycle in digits)]
    (folder / "netlist").write_text("\n".join(lines))
    if not (program := folder / "gates").exists():
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        tools.run("compiling the gate simulator", folder, *compiler, "-O2", "-Wall", "-Wextra", SOURCE, "-o", program)
    printed = tools.run("simulating gates", folder, program).split()
    bits = np.frombuffer("".join(printed[::2]).encode(), np.uint8).reshape(len(digits), -1) - ord("0")
    by_port = np.split(bits, np.cumsum([len(own) for own in outputs.values()])[:-1], axis=1)
    return Run(dict(zip(outputs, by_port, strict=True)), np.array(printed[1::2], int))


def as_bits(numbers: Array, width: int) -> Array:
    return np.asarray(np.asarray(numbers)[:, None] >> np.arange(width) & 1)


def as_numbers(bits: Array) -> Array:
    """Unsigned, along the last axis."""
    return np.asarray(bits @ (1 << np.arange(bits.shape[-1])))
