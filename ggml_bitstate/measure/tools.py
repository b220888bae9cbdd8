"""One run of one of llama.cpp's own programs, for a measurement that is to be theirs."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass

from ..build.builder import Build
from ..errors import BitStateError
from ..kernels.names import STOCK, Isa
from ..models.model import Model
from ..runtime.side import Setup, signal_name

_RAN = re.compile(r"(?m)^bitstate: (\S+) \((\S+)\) ran ([\d.]+)% of the ternary weights$")
_LOG_LINES = 8


@dataclass(frozen=True)
class Output:
    results: str
    log: str
    isa: Isa | None
    kernel_share: float

    @property
    def end_of_log(self) -> str:
        return "\n".join(self.log.splitlines()[-_LOG_LINES:]) or "(empty)"


@dataclass(frozen=True)
class Tool:
    """`build` must hold the program."""

    name: str
    build: Build
    model: Model
    threads: int
    isa: Isa | None

    def run(self, setup: Setup, *arguments: object) -> Output:
        """The user's own settings for llama.cpp are kept out, since no record would name them."""
        path = setup.model_for(self.model, self.build).path
        command = [str(word) for word in (self.build.bin / self.name, "-m", path, "-t", self.threads, *arguments)]
        env = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
        with tempfile.TemporaryDirectory() as no_config:
            env |= setup.variables(self.isa) | {"GGML_BITSTATE_REPORT": "1", "XDG_CONFIG_HOME": no_config}
            done = subprocess.run(
                command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
            )
        ran = {name: (Isa(isa), float(percent) / 100) for name, isa, percent in _RAN.findall(done.stderr)}
        output = Output(
            done.stdout, done.stderr, *ran.get(STOCK if setup.kernel.is_stock else setup.kernel.name, (None, 0))
        )
        if done.returncode:
            raise BitStateError(
                f"{self.name} ended with {signal_name(done.returncode)} ({self.model.name}, {setup}). The end of its "
                f"log:\n{output.end_of_log}"
            )
        return output
