"""Starts a Worker in a child process, and calls it."""

import contextlib
import functools
import multiprocessing
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import IO, Concatenate, ParamSpec, TypeVar

from gguf import GGMLQuantizationType

from ..base.cache_types import F16_CACHE, CacheTypes
from ..base.environment import without_settings
from ..base.errors import BitStateError
from ..base.isas import Isa
from ..base.kernel_names import STOCK
from ..base.messages import log
from ..base.python import calling
from ..base.setups import Setup
from ..build.builder import Build
from ..build.steps import signal_name
from ..kernels.rounding_server import variables_for
from ..models.loadable import file_for
from ..models.model import Model
from .worker import ContextOptions, Failed, Worker, serve

P = ParamSpec("P")
T = TypeVar("T")

# Banners, that our contexts are short, and that a tree without patch 0005 has no name for a file's type.
_NO_NEWS = re.compile(
    r"^(\w+:)?[\s*]*$|n_ctx\w* \(\d+\) < n_ctx_train|unknown type (pq2_0|ptq1_0)$|full-size SWA cache"
)
_MOST_WARNINGS = 12


class WorkerProcess:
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


def _pass_on_warnings(worker: WorkerProcess) -> None:
    """What llama.cpp warned of while loading. Every comparison has a plain stock side, which speaks for all."""
    lines = worker.log()
    if fallbacks := [line.removeprefix("bitstate: ") for line in lines if " runs on int8" in line]:
        log.info(fallbacks[0] + (f" (and {len(fallbacks) - 1} more tensors)" if fallbacks[1:] else ""))
    if worker.setup != Setup(STOCK):
        return
    warnings = [" ".join(line.split()) for line in lines if not _NO_NEWS.search(line)]
    for line in warnings[:_MOST_WARNINGS]:
        log.info(f"llama.cpp: {line}")
    if len(warnings) > _MOST_WARNINGS:
        log.info(f"llama.cpp gave {len(warnings) - _MOST_WARNINGS} more warnings")


@contextlib.contextmanager
def start_worker(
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
) -> Iterator[WorkerProcess]:
    model = file_for(setup, model, build)
    # multiprocessing's own Process would run the user's main script again, and cannot be given an environment or a log.
    ours, theirs = multiprocessing.Pipe()
    command = [*calling(serve), str(os.getpid()), str(theirs.fileno())]
    with variables_for(setup, isa, threads, timed=True) as own, tempfile.TemporaryFile() as output, ours:
        env = without_settings() | own
        env |= {"OPENBLAS_NUM_THREADS": "1", "GGML_NO_BACKTRACE": "1"}  # a backtrace would bury the assertion's text
        with theirs:
            process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, pass_fds=[theirs.fileno()]
            )
        try:
            worker = WorkerProcess(setup, model, process, ours, output)
            more = ContextOptions(slots, drafts, shared, *(GGMLQuantizationType[name.upper()].value for name in cache))
            worker.load_seconds = worker.call(
                Worker.open, str(build.drive), str(model.path), context, threads, watch, more
            )
            _pass_on_warnings(worker)
            yield worker
        finally:
            process.kill()
            process.wait()
