"""One run of a llama.cpp program, ours or someone else's, with none of the user's settings and nothing left behind."""

import contextlib
import math
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from ...base.environment import without_settings
from ...build.steps import guarded, signal_name

LOOK_SECONDS = 2  # between looks at a running program, which must not disturb its timing
MOST_IDLE_SECONDS = 20
MOST_OUTPUT = 64 << 20  # bytes
_LOG_LINES, _LINE_LENGTH = 8, 300

Client = Callable[[Callable[[], bool]], None]  # it is given a way to ask whether its server is still running


@dataclass(frozen=True)
class Ended:
    results: str  # its standard output
    log: str
    problem: str | None  # such as "ended with SIGSEGV"
    hung: bool = False

    @property
    def end_of_log(self) -> str:
        lines = [line[:_LINE_LENGTH] for line in (self.log.strip() or self.results).splitlines() if line.strip()]
        return "\n".join(lines[-_LOG_LINES:]) or "(empty)"


def _cpu_seconds(pid: int) -> float:
    """With its children's, since it may be a script."""
    with contextlib.suppress(psutil.Error):
        top = psutil.Process(pid)
        return sum(sum(process.cpu_times()[:4]) for process in (top, *top.children(recursive=True)))
    return math.nan  # one of them has just ended


def _watch(process: subprocess.Popen[bytes], outputs: list[Path], most_seconds: float) -> str | None:
    """Waits for it to end, or returns why it should be stopped."""
    waited = idle = used = 0.0
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(LOOK_SECONDS)
        if sum(path.stat().st_size for path in outputs) > MOST_OUTPUT:
            return "printed without end"
        if process.returncode is not None:
            return None
        before, used = used, _cpu_seconds(process.pid)
        waited, idle = waited + LOOK_SECONDS, idle + LOOK_SECONDS if used == before else 0
        if idle >= MOST_IDLE_SECONDS:
            return f"hung, doing nothing for {idle:.0f} s"
        if waited >= most_seconds:
            return f"hung, or needs more than {waited:.0f} s"


def _serve(client: Client, server: subprocess.Popen[bytes]) -> None:
    try:
        client(lambda: server.returncode is None)
    finally:
        if server.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)  # it may be a script


def run_program(
    program: Path,
    shards: Sequence[Path],
    arguments: Sequence[object],
    variables: dict[str, str],
    most_seconds: float = math.inf,
    client: Client | None = None,
) -> Ended:
    """It runs in a scratch folder, where `-m` names a link: llama-bench would split a path at its commas.

    With a `client` it is a server, which is told to end when that returns. What the client raises is raised here.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        links = [f"./{shard.name.replace(',', '-')}" for shard in shards]
        for link, shard in zip(links, shards, strict=True):
            (folder / link).symlink_to(shard.absolute())
        command = [str(word) for word in (program, *(["-m", links[0]] if links else []), *arguments)]
        env = without_settings() | variables | {"XDG_CONFIG_HOME": scratch, "GGML_NO_BACKTRACE": "1"}
        outputs = [folder / ".stdout", folder / ".stderr"]
        with (
            ThreadPoolExecutor(1) as beside,
            outputs[0].open("wb") as stdout,
            outputs[1].open("wb") as stderr,
            guarded(command, "KILL", stdout=stdout, stderr=stderr, env=env, cwd=folder) as process,
        ):
            served = client and beside.submit(_serve, client, process)
            stopped = _watch(process, outputs, most_seconds)
        if served:
            served.result()
        if stopped:
            return Ended("", _text_of(outputs[1]), f"{stopped}, and was stopped", hung=True)
        problem = f"ended with {signal_name(process.returncode)}" if process.returncode else None
        return Ended(_text_of(outputs[0]), _text_of(outputs[1]), problem)


def _text_of(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(MOST_OUTPUT)
