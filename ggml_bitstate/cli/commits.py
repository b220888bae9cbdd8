"""harness/commits.py. Each commit builds itself, and this checkout's worker drives both builds."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import machine, storage
from ..build.builder import Build, build
from ..build.steps import git
from ..display.markup import plain, table
from ..errors import BitStateError
from ..experiments.tg128 import Test
from ..kernels.names import Isa, Kernel
from ..measure.statistics import paired_speedup, rotated
from ..messages import track
from ..models.resolve import resolve
from ..runtime.side import Setup, Side, open_side
from ..runtime.worker import Worker
from .main import reporting_errors
from .options import number, numbers, words


@dataclass(frozen=True)
class _BuildOfCommit(Build):
    """This checkout's tree, to choose the model's file by, with another commit's libraries."""

    libraries: Path

    @property
    def drive(self) -> Path:
        return self.libraries / super().drive.name


def _build_of(commit: str) -> Build:
    here, root = build("default"), storage.PACKAGE.parent
    if commit == ".":
        return here
    found = git("rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}", cwd=root)
    if found.returncode:
        raise BitStateError(
            f"{commit} is no commit of {root}: give a hash, a branch or a tag, or . for the working tree."
        )
    folder = storage.vendor() / "commits" / found.stdout.strip()
    with storage.locked(folder):
        if not (folder / ".git").exists():
            git("clone", "--quiet", "--shared", "--no-checkout", root, folder, cwd=root)
        git("checkout", "--quiet", "--force", "--detach", folder.name, cwd=folder)
    env = os.environ | {"BITSTATE_VENDOR": str(folder / "vendor"), "PYTHONPATH": str(folder)}
    command = [sys.executable, "-m", "ggml_bitstate", "build", "--source", "default"]
    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise BitStateError(f"{commit} did not build: mend the error above, or install what that commit depends on.")
    return _BuildOfCommit(here.tree, here.home, here.bin, Path(done.stdout.strip()))


def _compare(sides: list[Side], test: Test, repetitions: int) -> list[list[float]]:
    """Each side's seconds. A deep context is filled once, and grows from one repetition to the next."""
    for side in sides:
        side.call(Worker.bench, min(test.n_prompt, 64), min(test.n_gen, 4), test.n_depth, 0)
    seconds: list[list[float]] = [[] for _ in sides]
    for repetition in track(range(repetitions), str(test), "repetitions"):
        for i in rotated(len(sides), repetition):
            if not test.n_depth:
                sides[i].call(Worker.clear)
            seconds[i].append(sum(sides[i].call(Worker.time, test.n_prompt, test.n_gen, repetition)) / 1e9)
    return seconds


def _run(options: argparse.Namespace) -> int:
    kernels, isa, model = list(map(Kernel, options.kernel)), Isa.optional(options.isa), resolve(options.model)
    lengths = [(p, 0) for p in options.n_prompt if p] + [(0, n) for n in options.n_gen if n]
    tests = [Test(options.threads, p, n, d) for d in options.n_depth for p, n in lengths]
    if not tests:
        raise BitStateError("-n and -p are both 0, so there is nothing to measure: give one a number of tokens.")
    context = 128 + max(t.n_depth + (t.n_prompt + t.n_gen) * (options.repetitions if t.n_depth else 1) for t in tests)
    builds, lines = [_build_of(options.old), _build_of(options.new)], []
    for kernel in kernels:
        with ExitStack() as stack:
            sides = [
                stack.enter_context(open_side(b, model, Setup(kernel), context, options.threads, isa)) for b in builds
            ]
            for test in tests:
                old, new = _compare(sides, test, options.repetitions)
                rates = [f"{(test.n_prompt + test.n_gen) / np.median(seconds):.1f}" for seconds in (old, new)]
                peaks = "/".join(f"{side.call(Worker.peak_rss) / 1e6:.0f}" for side in sides)
                lines.append([kernel, str(test), *rates, str(paired_speedup(old, new)), peaks])
    print(plain(f"{model.name} on {machine.cpu_name()}, {options.threads} threads, {options.repetitions} repetitions."))
    print()
    print(table(["kernel", "test", f"{options.old} t/s", f"{options.new} t/s", "speed-up (95%)", "RSS MB"], lines))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Times two commits against each other. `.` is the working tree.")
    parser.add_argument("old", metavar="OLD")
    parser.add_argument("new", metavar="NEW", nargs="?", default=".")
    parser.add_argument("-m", "--model", default="shape:bonsai2-2b")
    parser.add_argument("-k", "--kernel", type=words, default=["bitstate", "int8"])
    parser.add_argument("-n", "--n-gen", type=numbers(0), default=[128])
    parser.add_argument("-p", "--n-prompt", type=numbers(0), default=[0])
    parser.add_argument("-d", "--n-depth", type=numbers(0), default=[0])
    parser.add_argument("-r", "--repetitions", type=number(1), default=9)
    parser.add_argument("-t", "--threads", type=number(1, 512), default=machine.usable_cores())
    parser.add_argument("--isa")
    options = parser.parse_args(argv)
    return reporting_errors(lambda: _run(options))
