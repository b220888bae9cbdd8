"""harness/commits.py. Each commit builds itself, and this checkout's worker drives both builds."""

import argparse
import itertools
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...base import machine, storage
from ...base.errors import BitStateError
from ...base.heads import DENSE, Head
from ...base.isas import Isa
from ...base.kernel_names import Kernel
from ...base.markup import plain, table
from ...base.messages import track
from ...base.setups import Setup, setups_of
from ...build.builder import Build, build
from ...build.steps import git
from ...cli.main import reporting_errors
from ...cli.options import number, numbers, words
from ...models.model import Model
from ...run.order_trial import resolve_in_order
from ...verify.process import WorkerProcess, start_worker
from ...verify.worker import Worker
from ..measure.bench import Test
from ..measure.interleaving import interleaved, rotated
from ..records.statistics import paired_speedup
from .inputs import tests_of

TOKENS_A_PAIR = 32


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
        storage.hold(folder)
    env = os.environ | {"BITSTATE_VENDOR": str(folder / "vendor"), "PYTHONPATH": str(folder)}
    command = [sys.executable, "-m", "ggml_bitstate", "build", "--source", "default"]
    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise BitStateError(f"{commit} did not build: mend the error above, or install what that commit depends on.")
    return _BuildOfCommit(here.tree, here.home, here.bin, Path(done.stdout.strip()))


def _pair(workers: list[WorkerProcess], test: Test, first: int) -> list[float]:
    """Each side's median seconds, over turns that come to about TOKENS_A_PAIR."""
    turns = max(1, TOKENS_A_PAIR // (test.n_prompt + test.n_gen))

    def seconds(worker: WorkerProcess, seed: int) -> float:
        if not test.n_depth:
            worker.call(Worker.clear)
        return sum(worker.call(Worker.time, test.n_prompt, test.n_gen, seed)) / 1e9

    return [float(np.median(own)) for own in interleaved(workers, range(first, first + turns), seconds)]


def _compare(
    builds: list[Build], model: Model, setup: Setup, tests: list[Test], repetitions: int, isa: Isa | None
) -> Iterator[list[str]]:
    """A line for each of `tests`, which have one depth.

    Where a process's weights happen to lie can move its speed by a fifth, so the workers are loaded again for every
    repetition. A deep context takes too long to fill for that: it is filled once, and grows.
    """
    depth, threads = tests[0].n_depth, tests[0].n_threads
    context = depth + sum(max(t.n_prompt + t.n_gen, TOKENS_A_PAIR) for t in tests) * (repetitions if depth else 1) + 8
    pairs: dict[Test, list[list[float]]] = {test: [] for test in tests}
    loads: list[list[float]] = []
    with ExitStack() as stack:
        for repetition in track(range(repetitions), f"{setup} at depth {depth}", "repetitions"):
            if not (depth and repetition):
                stack.close()
                order = rotated(range(len(builds)), repetition)
                opened = {
                    i: stack.enter_context(start_worker(builds[i], model, setup, context, threads, isa)) for i in order
                }
                workers = [opened[i] for i in sorted(opened)]
                loads.append([worker.load_seconds for worker in workers])
                for worker in workers:
                    worker.call(Worker.fill, depth)
                    worker.call(Worker.time, 4, 4, 0)
            for test in tests:
                pairs[test].append(_pair(workers, test, repetition))
        peaks = "/".join(f"{worker.call(Worker.peak_rss) / 1e6:.0f}" for worker in workers)
    loading = "/".join(f"{seconds:.2f}" for seconds in np.median(loads, axis=0))
    for test, own in pairs.items():
        old, new = zip(*own, strict=True)
        rates = [f"{(test.n_prompt + test.n_gen) / np.median(seconds):.1f}" for seconds in (old, new)]
        yield [str(setup), str(test), *rates, str(paired_speedup(old, new)), loading, peaks]


def _run(options: argparse.Namespace) -> int:
    setups, isa = setups_of(map(Kernel, options.kernel), [Head(options.head)]), Isa.optional(options.isa)
    tests, model = tests_of(options, [options.threads]), resolve_in_order(options.model, "default")
    builds = [_build_of(options.old), _build_of(options.new)]
    lines: list[list[str]] = []
    for setup, depth in itertools.product(setups, options.n_depth):
        lines += _compare(builds, model, setup, [t for t in tests if t.n_depth == depth], options.repetitions, isa)
    print(plain(f"{model.name} on {machine.cpu_name()}, {options.threads} threads, {options.repetitions} repetitions."))
    print()
    speeds = [f"{options.old} t/s", f"{options.new} t/s", "speed-up (95%)"]
    print(table(["kernel", "test", *speeds, "load s", "RSS MB"], lines))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Times two commits against each other. `.` is the working tree.")
    parser.add_argument("old", metavar="OLD")
    parser.add_argument("new", metavar="NEW", nargs="?", default=".")
    parser.add_argument("-m", "--model", default="shape:bonsai2-2b")
    parser.add_argument("-k", "--kernel", type=words, default=["bitstate", "int8"])
    parser.add_argument("--head", default=DENSE)
    parser.add_argument("-n", "--n-gen", type=numbers(0), default=[128])
    parser.add_argument("-p", "--n-prompt", type=numbers(0), default=[0])
    parser.add_argument("-d", "--n-depth", type=numbers(0), default=[0])
    parser.add_argument("-r", "--repetitions", type=number(1), default=9)
    parser.add_argument("-t", "--threads", type=number(1, 512), default=machine.usable_cores())
    parser.add_argument("--isa")
    options = parser.parse_args(argv)
    return reporting_errors(lambda: _run(options))
