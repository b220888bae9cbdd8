"""Another tree is trusted only once our kernels have agreed with its stock path on tiny models."""

from collections.abc import Iterator

import numpy as np

from ..base.catalogue import PTQ1_0, Q1_0, Q2_0
from ..base.errors import CheckFailed
from ..base.kernel_names import BITSTATE, F32, INT8, STOCK, Kernel
from ..base.messages import log
from ..base.setups import Setup
from ..build.builder import Build, build
from ..models import cached_copies
from ..models.model import Model
from ..models.resolve import resolve
from ..reference.blocks import Array
from ..reference.matvec import STOCK_TOLERANCE, TOLERANCE, relative_error
from .matmuls import max_matmul_error
from .op_trial import NO_OP, try_ops
from .process import start_worker
from .worker import Worker

TRIED = (BITSTATE, INT8)
LOGITS_TOLERANCE = 0.25  # rounding gives a few percent on these models, and a misread layout about 1
_PROMPT, _DECODED = list(range(1, 9)), [9, 10]


def _models(made: Build) -> Iterator[Model]:
    """One for each ternary type that the tree has, and one with Bonsai 2's graph if it has that."""
    small = resolve("shape:qwen3-tiny")
    yield small
    yield from (resolve(f"shape:qwen3-tiny:{fmt.name}") for fmt in (PTQ1_0, Q1_0) if fmt.type_id in made.formats)
    if Q2_0.type_id in made.formats:
        yield cached_copies.as_q2_0(small, made.formats)
    if made.tree.hadamard:
        yield resolve("shape:bonsai2-tiny")


def _require(holds: bool, problem: str, made: Build, model: Model) -> None:
    if not holds:
        raise CheckFailed(
            f"the check of {made.tree.name} failed on a tiny {' and '.join(model.types)} model: {problem}. "
            "Nothing is run on that tree: use the default one, and report this with the tree's revision."
        )


def _checked_logits(made: Build, model: Model, kernel: Kernel) -> Array:
    """After a prompt, and after each of two more tokens, whose matmuls are compared with their references."""
    setup = Setup(kernel, op_on_trial=NO_OP if kernel.is_stock else "")
    with start_worker(made, model, setup, 64, 2, watch=True) as worker:
        logits = np.vstack([worker.call(Worker.prompt, _PROMPT), worker.call(Worker.logits, _DECODED)])
        share = worker.call(Worker.tally).share_of(kernel)
        error = max_matmul_error(worker.model, worker.call(Worker.watch, _DECODED), F32 if kernel.is_stock else kernel)
    _require(share == 1, f"{kernel} ran only {share:.0%} of the weights", made, model)
    tolerance = STOCK_TOLERANCE if kernel.is_stock else TOLERANCE
    _require(error <= tolerance, f"a matmul of {kernel} is {error:.2g} from its reference", made, model)
    return logits


def try_out(made: Build) -> None:
    for model in _models(made):
        stock = _checked_logits(made, model, STOCK)
        for kernel in TRIED:
            error = relative_error(_checked_logits(made, model, kernel), stock)
            _require(error <= LOGITS_TOLERANCE, f"the logits of {kernel} are {error:.2g} from stock's", made, model)


def trusted_build(source: str | None = None, tools: tuple[str, ...] = ()) -> Build:
    """Builds, and tries out any tree but the default one, once for each change to the build."""
    made = build(source, tools)
    stamp = made.bin.with_name(f"tried-{made.describe().id}")
    if not made.is_default and not stamp.exists():
        log.info(f"checking our kernels and ops against {made.tree.name}")
        try_ops(made)
        try_out(made)
        stamp.touch()
    return made
