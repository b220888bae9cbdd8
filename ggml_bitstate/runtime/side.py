"""One side of a comparison: a model and a kernel, in a child process."""

import contextlib
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from .. import machine, storage
from ..build.builder import Build
from ..errors import BitStateError
from ..kernels import names
from ..kernels.names import Kernel
from ..messages import log
from ..models import twins
from ..models.footprint import Context, require_memory, weight_memory
from ..models.model import DENSE_TYPES, Model

# Banners, that our contexts are short, and that a tree without patch 0010 has no name for a file's type.
_NO_NEWS = re.compile(r"^(\w+:)?[\s*]*$|n_ctx\w* \(\d+\) < n_ctx_train|unknown type (pq2_0|ptq1_0)$")
_MOST_WARNINGS = 12


@dataclass(frozen=True)
class Setup:
    """`head` is dense, planes, planes:CAP, or q8_0 for a copy of the model with its head in that type."""

    kernel: Kernel
    head: str = "dense"

    def __str__(self) -> str:
        return str(self.kernel) if self.head == "dense" else f"{self.kernel} + {self.head}"

    @property
    def runtime_head(self) -> str:
        return "dense" if self.head == "q8_0" else self.head

    def model_for(self, model: Model, build: Build) -> Model:
        """The file that this side loads on that build."""
        if model.rotated and not build.tree.hadamard:
            raise BitStateError(
                f"{model.name} is Hadamard-rotated, and {build.tree.name} ignores prism.hadamard, so it would write "
                "nonsense: use the default tree or --source prism."
            )
        convert = twins.as_q2_0 if self.kernel.name == names.MAINLINE and model.types else twins.loadable
        model = convert(model, build.formats)
        return twins.with_q8_0_head(model) if self.head == "q8_0" else model


def usable_heads(model: Model, heads: list[str]) -> list[str]:
    """`heads` after "dense", without the planes modes if this model's head would be left alone."""
    planes = [head for head in heads if head.startswith("planes")]
    if planes and not (model.head and model.head.type_name in DENSE_TYPES):
        kind = "ternary already" if model.head and model.head.format else "not F16, BF16 or F32"
        log.info(f"the head of {model.name} is {kind}, so planes would gain nothing: it is left alone")
        heads, planes = [head for head in heads if head not in planes], []
    for head in planes:
        log.info(names.head_notice(head))
    return list(dict.fromkeys(["dense", *heads]))


def memory_for(model: Model, setups: list[Setup], tokens: int) -> int:
    """Sides that map the same file share it; the others hold a copy each."""
    mapped = {s for s in setups if s.kernel.is_stock}
    copies = [s for s in setups if s not in mapped] + list({s.kernel: s for s in mapped}.values())
    return sum(weight_memory(model, s.kernel) for s in copies) + Context(tokens).memory(model) * len(setups)


def warn_of_threads(threads: int) -> None:
    if threads > (cores := machine.all_cores()):
        best = machine.usable_cores()
        log.warning(f"{threads} threads on {cores} usable cores can be many times slower; use -t {best}")


def check_fit(model: Model, setups: list[Setup], threads: list[int], tokens: int) -> None:
    what = f"running {model.name} on {len(setups)} sides at once, each with a context of {tokens} tokens,"
    remedy = "close other programs, name fewer kernels with -k, ask for fewer tokens, or use a smaller model"
    require_memory(memory_for(model, setups, tokens), what, remedy)
    warn_of_threads(max(threads))


def signal_name(returncode: int) -> str:
    known = {number.value: number.name for number in signal.Signals}
    return known.get(-returncode, f"signal {-returncode}") if returncode < 0 else f"exit status {returncode}"


class Side:
    """Calls the methods of worker.Worker."""

    def __init__(self, setup: Setup, model: Model, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
        self.setup, self.model, self.process, self._log = setup, model, process, log
        self.load_seconds = 0.0

    def log(self) -> list[str]:
        descriptor = self._log.fileno()  # whose position the child shares
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace").splitlines()

    def call(self, method: str, *arguments: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump((method, arguments), self.process.stdin)
            self.process.stdin.flush()
            done, value = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            death = signal_name(self.process.wait())
            hint = "; the system may have run out of memory" if death == "SIGKILL" else ""
            problem = f"the {self.setup} process crashed with {death}{hint}"
        else:
            if done:
                return value
            problem = f"llama.cpp could not {value} ({self.model.name}, {self.setup})"
        raise BitStateError(f"{problem}. The end of its log:\n" + ("\n".join(self.log()[-15:]) or "(empty)"))


def kernel_facts(setup: Setup, tally: dict[str, Any]) -> dict[str, Any]:
    """What a row says of the code that really ran."""
    name, weights = names.STOCK if setup.kernel.is_stock else setup.kernel.name, tally["weights"]
    return {
        "kernel": str(setup.kernel),
        "head": setup.head,
        "isa": tally["isa"].get(name) or next(iter(tally["isa"].values()), None),
        "kernel_share": weights.get(name, 0) / max(1, sum(weights.values())),
    }


def _pass_on_warnings(side: Side) -> None:
    """What llama.cpp warned of while loading. Every comparison has a plain stock side, which speaks for all."""
    lines = side.log()
    if detours := [line.removeprefix("bitstate: ") for line in lines if " runs on int8" in line]:
        log.info(detours[0] + (f" (and {len(detours) - 1} more tensors)" if detours[1:] else ""))
    if side.setup != Setup(Kernel(names.STOCK)):
        return
    warnings = [" ".join(line.split()) for line in lines if not _NO_NEWS.search(line)]
    for line in warnings[:_MOST_WARNINGS]:
        log.info(f"llama.cpp: {line}")
    if len(warnings) > _MOST_WARNINGS:
        log.info(f"llama.cpp gave {len(warnings) - _MOST_WARNINGS} more warnings")


@contextlib.contextmanager
def open_side(
    build: Build, model: Model, setup: Setup, context: int, threads: int, isa: str | None = None, watch: bool = False
) -> Iterator[Side]:
    model = setup.model_for(model, build)
    env = os.environ | names.environment(setup.kernel, setup.runtime_head, isa)
    env |= {"OPENBLAS_NUM_THREADS": "1", "GGML_NO_BACKTRACE": "1"}  # a backtrace would bury the assertion's text
    start = f"import sys; sys.path[0] = {str(storage.PACKAGE.parent)!r}; import {__package__}.worker as w"
    start += f"; w.serve({os.getpid()})"
    with tempfile.TemporaryFile() as log:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        process = subprocess.Popen([sys.executable, "-c", start], env=env, **pipes)
        try:
            side = Side(setup, model, process, log)
            side.load_seconds = side.call("open", str(build.drive), str(model.path), context, threads, watch)
            _pass_on_warnings(side)
            yield side
        finally:
            process.kill()
            with contextlib.suppress(BrokenPipeError):
                process.communicate()
