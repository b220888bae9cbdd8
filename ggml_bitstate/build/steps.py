"""Running the compiler, CMake and git, with their failures put in words."""

import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..base.background import stop_if_unwanted
from ..base.errors import BitStateError
from ..base.messages import PERCENT, QUIET_START, progress

Gauge = Callable[[int, str], tuple[float, int]]  # from a step's process id and its log to how much is done, and of what
_GET_A_COMPILER = "install one (apt install build-essential, or xcode-select --install), or set CC and CXX."


def compiler_command(variable: str) -> list[str]:
    """The compiler that CMake will use for CC or CXX."""
    names = ("cc", "gcc", "clang") if variable == "CC" else ("c++", "g++", "clang++")
    command = shlex.split(os.environ.get(variable, "")) or [next(filter(shutil.which, names), names[0])]
    if not shutil.which(command[0]):
        raise _no_compiler(variable, command)
    return command


def _no_compiler(variable: str, command: list[str]) -> BitStateError:
    language = "C" if variable == "CC" else "C++"
    return BitStateError(f"no working {language} compiler ({command[0]}) was found: {_GET_A_COMPILER}")


def compiler(variable: str) -> str:
    """The first line of its `--version`."""
    command = compiler_command(variable)
    try:
        return subprocess.run([*command, "--version"], capture_output=True, text=True, check=True).stdout.split("\n")[0]
    except (OSError, subprocess.CalledProcessError):
        raise _no_compiler(variable, command) from None


def git(*arguments: str | Path, cwd: Path, feed: str = "") -> subprocess.CompletedProcess[str]:
    """Runs git blind to any repository around `cwd`, and without asking for a password."""
    if not shutil.which("git"):
        raise BitStateError("git was not found, and it applies the patches: install git.")
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    env |= {"GIT_CEILING_DIRECTORIES": str(cwd.parent), "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    return subprocess.run(
        ["git", *arguments], cwd=cwd, env=env, input=feed, capture_output=True, text=True, errors="replace"
    )


def failure(what: str, log: Path) -> BitStateError:
    text = log.read_text(errors="replace")
    if "No space left on device" in text or shutil.disk_usage(log.parent).free < 1 << 20:
        return BitStateError(f"the disk holding {log.parent} is full: free some space and run the command again.")
    lines = text.splitlines()
    first = next((i for i, line in enumerate(lines) if re.search(r"\berror\b|Error ", line)), len(lines))
    start = max(0, min(first - 3, len(lines) - 25))
    end = "\n".join(line[:300] for line in lines[start : start + 40])
    return BitStateError(f"{what} failed. Mend the error below and run the command again; the log is {log}.\n{end}")


@contextmanager
def guarded(command: Sequence[str | Path], ending: str = "TERM", **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a program. It and all that it starts get the signal `ending` when the block or this process ends."""
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
    # Its input closes however we end, even by SIGKILL.
    script = f"read -r finished || kill -{ending} -{process.pid}"
    guard = subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE, start_new_session=True)
    try:
        yield process
    finally:
        guard.communicate(b"" if process.poll() is None else b"finished\n")
        process.wait()


def run_logged(
    what: str,
    command: list[str | Path],
    log: Path,
    env: dict[str, str] | None = None,
    unit: str = PERCENT,
    gauge: Gauge = lambda *_: (0, 0),
    cwd: Path | None = None,
    shown: bool = True,
) -> None:
    """Runs a step, showing its progress as `gauge` tells it."""
    with (
        log.open("wb") as out,
        guarded(command, stdout=out, stderr=subprocess.STDOUT, env=env, cwd=cwd) as step,
        progress(what, unit, delay=QUIET_START if shown else math.inf) as advance,
    ):
        while step.poll() is None:
            time.sleep(0.05)
            stop_if_unwanted()
            advance(*gauge(step.pid, log.read_text(errors="replace")))
    if step.returncode:
        raise failure(what, log)


def signal_name(returncode: int) -> str:
    known = {number.value: number.name for number in signal.Signals}
    return known.get(-returncode, f"signal {-returncode}") if returncode < 0 else f"exit status {returncode}"
