"""One of llama.cpp's own programs on our build, for a measurement that is to be theirs."""

import re
from dataclasses import asdict, dataclass

from ...base.errors import BitStateError
from ...base.isas import Isa
from ...base.kernel_names import STOCK, Kernel
from ...base.programs import PROGRAMS
from ...base.setups import Ran, Setup
from ...build.builder import Build
from ...kernels.rounding_server import variables_for
from ...models.loadable import file_for
from ...models.model import Model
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


@dataclass(frozen=True, kw_only=True)
class Output(Ended):
    ran: Ran


@dataclass(frozen=True)
class Tool:
    """`build` must hold the program."""

    name: str
    build: Build
    model: Model
    threads: int
    isa: Isa | None

    def run(self, setup: Setup, *arguments: object) -> Output:
        shards = file_for(setup, self.model, self.build).paths
        with variables_for(setup, self.isa, PROGRAMS[self.name].only_times) as variables:
            variables["GGML_BITSTATE_REPORT"] = "1"
            ended = run_program(self.build.bin / self.name, shards, ["-t", self.threads, *arguments], variables)
        if ended.problem:
            raise BitStateError(
                f"{self.name} {ended.problem} ({self.model.name}, {setup}). The end of its log:\n{ended.end_of_log}"
            )
        return Output(**asdict(ended), ran=reported_in(ended.log, setup.kernel))
