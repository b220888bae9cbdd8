"""Maps a datapath to one cell library with Yosys, and times it with OpenSTA. Every design gets the same script."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ...base.errors import BitStateError
from . import tools
from .gates import FLOP, Gates, read_gates

_MAPPING = "+&get,-n;&st;&dch;&nf;&put;topo;buffer,-p,-N,8;upsize;dnsize"
_CLOCK_NS = 100
_TIMING = f"""
read_liberty cells.lib
read_verilog mapped.v
link_design core
set_cmd_units -time ns
create_clock -name clk -period {_CLOCK_NS} clk
set_input_delay 0 -clock clk [delete_from_list [all_inputs] [get_ports clk]]
report_worst_slack -digits 4
"""


@dataclass(frozen=True)
class Synthesis:
    cells: int
    flip_flops: int
    area_um2: float
    critical_path_ns: float
    gates: Gates  # before mapping
    mapped: Gates  # each of the library's cells as the gates that its function names


def count_multipliers(rtlil: str, folder: Path) -> int:
    """Before `alumacc` or `techmap`, after which a multiplier would be gates like any others."""
    printed = tools.yosys("looking for multipliers", folder, rtlil, "opt", "select -count t:$mul")
    return int(_figure(r"(\d+) objects\.", printed, "count of multipliers"))


def _figure(pattern: str, printed: str, what: str) -> float:
    if not (found := re.findall(pattern, printed)):
        end = "\n".join(printed.splitlines()[-8:])
        raise BitStateError(f"the tools gave no {what}: check the cell library and their versions. They ended:\n{end}")
    return float(found[-1])


def first_buffer(liberty: Path) -> str:
    """Unless ABC is told what drives a register's output, it lets one flip-flop drive any number of gates."""
    if not (found := re.search(r'(?i)\bcell\s*\(\s*"?(\w*buf\w*)', liberty.read_text(errors="replace"))):
        raise BitStateError(f"{liberty} has no buffer cell: give --liberty the .lib file of a standard-cell library.")
    return found[1]


def synthesise(name: str, rtlil: str, liberty: Path, folder: Path) -> Synthesis:
    shutil.copyfile(liberty, folder / "cells.lib")
    (folder / "drive.txt").write_text(f"set_driving_cell {first_buffer(liberty)}\nset_load 0.01\n")
    to_gates = (
        "rename -top core",
        "synth -flatten -noabc -nofsm",
        "dffunmap",
        "opt_clean -purge",
        "write_json gates.json",
    )
    to_cells = (
        "dfflibmap -liberty cells.lib",
        f"abc -liberty cells.lib -constr drive.txt -script {_MAPPING}",
        "splitnets",
        "opt_clean -purge",
        "tee -o area.txt stat -liberty cells.lib",
        "write_verilog -noattr -noexpr -simple-lhs mapped.v",
    )
    back_to_gates = (
        "read_liberty -ignore_miss_func cells.lib",
        "hierarchy -top core",
        "flatten",
        "hierarchy -top core -purge_lib",
        "opt_clean -purge",
        "write_json mapped.json",
    )
    tools.yosys(f"synthesising {name}", folder, rtlil, *to_gates, *to_cells, *back_to_gates)
    (folder / "timing.tcl").write_text(_TIMING)
    timing = tools.run(f"timing {name}", folder, "sta", "-no_init", "-no_splash", "-exit", "timing.tcl")
    gates = read_gates(folder / "gates.json")
    return Synthesis(
        cells=len(re.findall(r"(?m)^ +\S+ +\S+ +\($", (folder / "mapped.v").read_text())),
        flip_flops=sum(cell.type == FLOP for cell in gates.cells.values()),
        area_um2=_figure(r"Chip area for module .*: ([\d.]+)", (folder / "area.txt").read_text(), "area"),
        critical_path_ns=_CLOCK_NS - _figure(r"worst slack (?:max )?(-?[\d.]+)", timing, "critical path"),
        gates=gates,
        mapped=read_gates(folder / "mapped.json"),
    )
