"""Each of our ops against a tree's own, node by node, on the graphs that the tree builds for tiny models."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..base.cache_types import F16_CACHE, CacheTypes
from ..base.catalogue import OPS, Op
from ..base.errors import BitStateError
from ..base.kernel_names import INT8
from ..base.messages import log
from ..base.setups import Setup
from ..build.builder import Build
from ..models.resolve import resolve
from ..reference.blocks import Array
from .process import start_worker
from .worker import Tally, Worker

NO_OP = "none"  # on trial, so that none of ours runs
_CONTEXT, _DEEP, _THREADS = 768, 540, 2  # tokens: deep enough to pass the window of maple-tiny


class Session(NamedTuple):
    model: str
    slots: int = 1
    drafts: int = 0
    shared: bool = False
    cache: CacheTypes = F16_CACHE

    def run(self, made: Build, op_on_trial: str) -> tuple[Array, Tally]:
        """Prompts, short batches and single tokens; then the slots together, out of order and alone."""
        setup, every = Setup(INT8, op_on_trial=op_on_trial), list(range(self.slots))
        model, (slots, drafts, shared, cache) = resolve(self.model), self[1:]
        with start_worker(
            made, model, setup, _CONTEXT, _THREADS, slots=slots, drafts=drafts, shared=shared, cache=cache
        ) as worker:
            logits = [worker.call(Worker.prompt, list(range(length))) for length in (1, _DEEP, 3, 1, 1)]
            logits += [worker.call(Worker.in_slots, own, 7) for own in (every, every, every[::-2], every[-1:], every)]
            return np.stack(logits), worker.call(Worker.tally)


def sessions_for(made: Build) -> Iterator[Session]:
    """Those that the tree can run by itself."""
    hybrid = "shape:bonsai2-tiny" if made.tree.hadamard else "shape:qwen35-tiny"
    small, mixture = "shape:qwen3-tiny", "shape:maple-tiny"
    for session in (
        Session(small, cache=CacheTypes("bf16", "bf16")),
        Session(small, slots=4, shared=True, cache=CacheTypes("q8_0", "q4_0")),
        Session(hybrid, slots=4),
        Session(hybrid, drafts=2, cache=CacheTypes("q4_0", "q8_0")),
        Session(mixture, slots=2, shared=True),
    ):
        with contextlib.suppress(BitStateError):
            session.run(made, NO_OP)
            yield session


def objection(made: Build, op: Op, sessions: list[Session]) -> str | None:
    """Why the op is not to be trusted on that tree, if it is not."""
    try:
        tallies = [session.run(made, op.name)[1] for session in sessions]
    except BitStateError as crash:
        return str(crash).partition(". ")[0]
    if not any(tally.ops for tally in tallies):
        return "the tree built no graph to try it on"
    if (error := max(tally.trial_error for tally in tallies)) > op.tolerance:
        return f"it is {error:.2g} from the tree's own, and may be {op.tolerance:g}"
    return None


def try_ops(made: Build) -> None:
    """Turns off, for every program of that build, each op that does not pass."""
    sessions = list(sessions_for(made))
    reasons = {op.name: reason for op in OPS.values() if (reason := objection(made, op, sessions))}
    made.ops_off_file.write_text("".join(f"{name}\n" for name in reasons))
    for name, reason in reasons.items():
        log.info(f"our op {name} is off on {made.tree.name}: {reason}")
