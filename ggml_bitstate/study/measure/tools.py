"""One of llama.cpp's own programs on our build, for a measurement that is to be theirs."""

import re

from ...base.errors import BitStateError
from ...base.isas import Isa
from ...base.kernel_names import STOCK, Kernel
from ...base.programs import PROGRAMS
from ...base.setups import Ran, Setup
from ...kernels.rounding_server import variables_for
from ...models.loadable import file_for
from .rig import Rig
from .running import Ended, run_program

_RAN = re.compile(r"(?m)^bitstate: (\S+) \((\S+)\) ran ([\d.]+)% of the ternary weights$")
_OPS = re.compile(r"(?m)^bitstate: our ops that ran: (.*)$")
_ATTENTION = re.compile(r"(?m)^bitstate: our ops ran ([\d.]+)% of the attention$")


def reported_in(log: str, kernel: Kernel) -> Ran:
    """What a program with GGML_BITSTATE_REPORT said as it ended."""
    ran = {name: (Isa(isa), float(percent) / 100) for name, isa, percent in _RAN.findall(log)}
    isa, share = ran.get(STOCK if kernel.is_stock else kernel.name, (None, 0))
    attention = next((float(percent) / 100 for percent in _ATTENTION.findall(log)), None)
    return Ran(isa, share, " ".join(_OPS.findall(log)).split(), attention)


def run_tool(rig: Rig, name: str, setup: Setup, *arguments: object) -> Ended:
    """The rig's build must hold the program."""
    shards = file_for(setup, rig.model, rig.build).paths
    with variables_for(setup, rig.isa, rig.threads, PROGRAMS[name].only_times) as variables:
        variables["GGML_BITSTATE_REPORT"] = "1"
        ended = run_program(rig.build.bin / name, shards, ["-t", rig.threads, *arguments], variables)
    if ended.problem:
        raise BitStateError(
            f"{name} {ended.problem} ({rig.model.name}, {setup}). The end of its log:\n{ended.end_of_log}"
        )
    return ended
