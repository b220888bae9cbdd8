"""How far a build has got, in time. Counting its steps misleads, since a few take a hundred times as long as most."""

import contextlib
import re
import subprocess
import time
from pathlib import Path

import psutil

# Typical seconds to compile an object, by the first pattern in its path. Only the ratios matter for long.
_COSTS = {
    r"/generated/": 24.0,  # the kernels for one instruction set
    r"/together/(server-context|llama-(context|loading|tokens))": 30.0,
    r"/together/(bitstate|llama-cli|mtmd-media)": 7.0,
    r"/together/": 18.0,
    r"/unity_|/(ops|repack|httplib|llama-bench|perplexity|arg|chat|server-[a-z]+|llama-model)\.cpp|ggml-quants": 9.0,
    r"\.cpp\.o$": 3.0,
    r"": 1.0,
}
_PRIOR = 10.0  # seconds of work that are taken to have gone at the typical speed
_OVERDUE = 0.25  # a step is taken to need at least this share of its age again
_OBJECT = re.compile(r"(?m)^\[\d+/\d+\] Building \w+ object (.+)$")


def cost_of(step: str) -> float:
    return next(cost for pattern, cost in _COSTS.items() if re.search(pattern, step))


def planned_objects(ninja: str, folder: Path, targets: tuple[str, ...]) -> list[str]:
    """Ninja's dry run would stop at checking its own file, so it is given another that includes that one."""
    (folder / "plan.ninja").write_text("include build.ninja\n")
    command = [ninja, "-n", "-f", "plan.ninja", *targets]
    plan = subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True, errors="replace")
    return _OBJECT.findall(plan.stdout)


def seconds_left(waiting: list[str], running: dict[str, float], finished: dict[str, float], jobs: int) -> float:
    """`running` has each step's age, and `finished` the time that each took."""
    slowness = (_PRIOR + sum(finished.values())) / (_PRIOR + sum(map(cost_of, finished)))
    rest = [slowness * cost_of(step) for step in waiting]
    rest += [max(slowness * cost_of(step) - age, _OVERDUE * age) for step, age in running.items()]
    return max([sum(rest) / jobs, *rest])


class Forecast:
    def __init__(self, objects: list[str], jobs: int) -> None:
        self._objects = set(objects)
        self._starts: dict[str, float] = {}  # when each was first seen running
        self._lengths: dict[str, float] = {}  # of those that have finished
        self._jobs, self._start = jobs, time.monotonic()

    def _note_starts(self, ninja_pid: int, now: float) -> None:
        with contextlib.suppress(psutil.Error):  # a step ended as it was looked at
            for child in psutil.Process(ninja_pid).children():
                for step in self._objects.intersection(" ".join(child.cmdline()).split()):
                    self._starts.setdefault(step, now)

    def percent_done(self, ninja_pid: int, log: str) -> tuple[float, int]:
        self._note_starts(ninja_pid, now := time.monotonic())
        for step in _OBJECT.findall(log):
            self._lengths.setdefault(step, now - self._starts.get(step, now))
        running = {step: now - start for step, start in self._starts.items() if step not in self._lengths}
        waiting = [step for step in self._objects if step not in self._lengths and step not in running]
        spent = now - self._start
        return 100 * spent / (spent + seconds_left(waiting, running, self._lengths, self._jobs)), 100
