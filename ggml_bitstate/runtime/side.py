"""One side of a comparison: a model and a kernel, in a child process."""

import contextlib
import functools
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import IO, Concatenate, ParamSpec, TypeVar

from gguf import GGMLQuantizationType

from ..base import machine, storage
from ..base.cache_types import F16_CACHE, CacheTypes
from ..base.environment import without_settings
from ..base.errors import BitStateError
from ..base.heads import DENSE, Q8_0_HEAD, Head
from ..base.isas import Isa
from ..base.kernel_names import MAINLINE, STOCK
from ..base.messages import log, say_once
from ..base.setups import Setup
from ..build.builder import Build
from ..models import cached_copies
from ..models.footprint import Context, require_memory, weight_memory
from ..models.model import Model
from ..models.repairs import NFC, PREPEND_SCHEME, has_squared_relu
from .rounding import variables_for
from .worker import ContextOptions, Failed, Worker

P = ParamSpec("P")
T = TypeVar("T")

# Banners, that our contexts are short, and that a tree without patch 0005 has no name for a file's type.
_NO_NEWS = re.compile(
    r"^(\w+:)?[\s*]*$|n_ctx\w* \(\d+\) < n_ctx_train|unknown type (pq2_0|ptq1_0)$|full-size SWA cache"
)
_MOST_WARNINGS = 12
GRAPH_PATCH, SQUARED_RELU_PATCH, TOKENIZER_PATCH = "0003", "0008", "0016"


def file_for(setup: Setup, model: Model, build: Build) -> Model:
    """The file that a side loads on that build."""
    model.require_known_graph()
    if model.rotated and not build.tree.hadamard:
        raise BitStateError(
            f"{model.name} is Hadamard-rotated, and {build.tree.name} ignores prism.hadamard, so it would write "
            "nonsense: use the default tree or --source prism."
        )
    if has_squared_relu(model) and not build.has_patch(SQUARED_RELU_PATCH):
        raise BitStateError(
            f"{model.name} needs squared ReLU, and patch {SQUARED_RELU_PATCH} did not fit {build.tree.name}, so "
            "it would run with SiLU: use the default tree."
        )
    if setup.head.has_two_stages and not build.has_patch(GRAPH_PATCH):
        say_once(f"patch {GRAPH_PATCH} did not fit {build.tree.name}, so the head scores every row in full", None)
    if {NFC, PREPEND_SCHEME} & model.metadata.keys() and not build.has_patch(TOKENIZER_PATCH):
        say_once(f"patch {TOKENIZER_PATCH} did not fit {build.tree.name}, so some texts may get other tokens", None)
    if setup.encoding.generic and model.order:
        raise BitStateError(
            f"the generic product needs each scale in its block, and the I2_S of {model.name} has one for each "
            "tensor: leave out generic, or use a model in another type."
        )
    convert = cached_copies.as_q2_0 if setup.kernel == MAINLINE and model.types else cached_copies.loadable
    model = convert(model, build.formats)
    return cached_copies.with_q8_0_head(model) if setup.head == Q8_0_HEAD else model


def usable_heads(model: Model, heads: list[Head]) -> list[Head]:
    """`heads` after "dense", without those that would leave this model's head alone."""
    usable = []
    for head in heads:
        if head.has_two_stages and not model.takes_head(head):
            kind = "ternary already" if model.head and model.head.format else "not F16, BF16 or F32"
            log.info(f"the head of {model.name} is {kind}, so {head} would gain nothing: it is left alone")
            continue
        if head.has_two_stages:
            log.info(head.notice)
        usable.append(head)
    return list(dict.fromkeys([DENSE, *usable]))


def memory_for(model: Model, setups: list[Setup], context: Context, isa: Isa | None = None) -> int:
    """Sides that map the same file share it; the others hold a copy each."""
    mapped = {s for s in setups if s.kernel.reads_in_place}
    copies = [s for s in setups if s not in mapped] + list({s.kernel == MAINLINE: s for s in mapped}.values())
    return sum(weight_memory(model, s.kernel, isa) for s in copies) + context.memory(model) * len(setups)


def warn_of_threads(threads: int) -> None:
    if threads > (cores := machine.all_cores()):
        best = machine.usable_cores()
        log.warning(f"{threads} threads on {cores} usable cores can be many times slower; use -t {best}")


def warn_of_busy_cores(threads: int) -> None:
    """Just before timing, when no work of our own is running."""
    usable = machine.usable_cores()
    if (idle := machine.idle_cores(least=0)) < min(threads, usable):
        log.warning(
            f"other programs keep {usable - idle} of the {usable} cores busy, so speeds will be low and ratios "
            "unreliable: stop those programs, or use fewer threads with -t"
        )


def check_fit(model: Model, setups: list[Setup], threads: list[int], context: Context, isa: Isa | None = None) -> None:
    what = f"running {model.name} on {len(setups)} sides at once, each with a context of {context.tokens} tokens,"
    remedy = "close other programs, name fewer kernels with -k, ask for fewer tokens, or use a smaller model"
    require_memory(memory_for(model, setups, context, isa), what, remedy)
    warn_of_threads(max(threads))


def signal_name(returncode: int) -> str:
    known = {number.value: number.name for number in signal.Signals}
    return known.get(-returncode, f"signal {-returncode}") if returncode < 0 else f"exit status {returncode}"


class Side:
    """A Worker in a child process."""

    def __init__(
        self, setup: Setup, model: Model, process: subprocess.Popen[bytes], connection: Connection, log: IO[bytes]
    ) -> None:
        self.setup, self.model, self.process, self._connection, self._log = setup, model, process, connection, log
        self.load_seconds = 0.0

    def log(self) -> list[str]:
        descriptor = self._log.fileno()  # whose position the child shares
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace").splitlines()

    def call(self, method: Callable[Concatenate[Worker, P], T], *arguments: P.args, **named: P.kwargs) -> T:
        try:
            self._connection.send((functools.partial(method, **named), arguments))
            value: T | Failed = self._connection.recv()
        except (EOFError, OSError):
            death = signal_name(self.process.wait())
            hint = "; the system may have run out of memory" if death == "SIGKILL" else ""
            problem = f"the {self.setup} process crashed with {death}{hint}"
        else:
            if not isinstance(value, Failed):
                return value
            problem = f"llama.cpp could not {value} ({self.model.name}, {self.setup})"
        raise BitStateError(f"{problem}. The end of its log:\n" + ("\n".join(self.log()[-15:]) or "(empty)"))


def _pass_on_warnings(side: Side) -> None:
    """What llama.cpp warned of while loading. Every comparison has a plain stock side, which speaks for all."""
    lines = side.log()
    if fallbacks := [line.removeprefix("bitstate: ") for line in lines if " runs on int8" in line]:
        log.info(fallbacks[0] + (f" (and {len(fallbacks) - 1} more tensors)" if fallbacks[1:] else ""))
    if side.setup != Setup(STOCK):
        return
    warnings = [" ".join(line.split()) for line in lines if not _NO_NEWS.search(line)]
    for line in warnings[:_MOST_WARNINGS]:
        log.info(f"llama.cpp: {line}")
    if len(warnings) > _MOST_WARNINGS:
        log.info(f"llama.cpp gave {len(warnings) - _MOST_WARNINGS} more warnings")


@contextlib.contextmanager
def open_side(
    build: Build,
    model: Model,
    setup: Setup,
    context: int,
    threads: int,
    isa: Isa | None = None,
    watch: bool = False,
    slots: int = 1,
    drafts: int = 0,
    shared: bool = False,
    cache: CacheTypes = F16_CACHE,
) -> Iterator[Side]:
    model = file_for(setup, model, build)
    # multiprocessing's own Process would run the user's main script again, and cannot be given an environment or a log.
    ours, theirs = multiprocessing.Pipe()
    start = f"import sys; sys.path[0] = {str(storage.PACKAGE.parent)!r}; from {Worker.__module__} import serve; "
    command = [sys.executable, "-c", f"{start}serve({os.getpid()}, {theirs.fileno()})"]
    with variables_for(setup, isa, timed=True) as own, tempfile.TemporaryFile() as output, ours:
        env = without_settings() | own
        env |= {"OPENBLAS_NUM_THREADS": "1", "GGML_NO_BACKTRACE": "1"}  # a backtrace would bury the assertion's text
        with theirs:
            process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, pass_fds=[theirs.fileno()]
            )
        try:
            side = Side(setup, model, process, ours, output)
            more = ContextOptions(slots, drafts, shared, *(GGMLQuantizationType[name.upper()].value for name in cache))
            side.load_seconds = side.call(Worker.open, str(build.drive), str(model.path), context, threads, watch, more)
            _pass_on_warnings(side)
            yield side
        finally:
            process.kill()
            process.wait()
