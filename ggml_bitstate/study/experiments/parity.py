"""Logits against stock's and against the f32 kernel's, with every side fed the same tokens."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from msgspec import Struct

from ...base import storage
from ...base.cache_types import F16_CACHE, CacheTypes
from ...base.errors import BitStateError
from ...base.heads import DENSE, HEAD_TOP_K
from ...base.kernel_names import F32, STOCK
from ...base.messages import log, track
from ...base.setups import Setup
from ...kernels.rounding import Rounding
from ...models.weight_bytes import has_row_scales
from ...reference.blocks import Array
from ...run.order_trial import ABSURD_PERPLEXITY
from ...verify.matmuls import checked_tokens, max_matmul_error
from ...verify.process import WorkerProcess
from ...verify.worker import Worker
from ..measure.rig import Rig, what_ran
from ..records.kinds.parity import Parity, ParityRow, ParitySettings

CONTEXT = 512  # tokens between clearings of the cache, which bounds memory
STEP = 32  # tokens whose logits are held at once
MIN_TOKENS = 16
CHARACTERS_PER_TOKEN = 32  # at most, for deciding how much of a text to read
MOST_CHARACTERS = 1 << 26
BASELINE, YARDSTICK = Setup(STOCK), Setup(F32)


def rounding_setups(texts: Iterable[str]) -> list[Setup]:
    """For each FILE.py:FUNCTION."""
    setups = [Setup(F32, rounding=own.name, function=own) for own in map(Rounding.load, dict.fromkeys(texts))]
    if len(set(setups)) < len(setups):
        raise BitStateError("two roundings have the same name, which is all that a row shows: rename one function.")
    return setups


def characters_for(n_tokens: int) -> int:
    return min(CHARACTERS_PER_TOKEN * (n_tokens + 64), MOST_CHARACTERS)


def sides_for(setups: list[Setup], with_f32: bool = True) -> list[Setup]:
    """With the references, and the dense head of each kernel."""
    return list(dict.fromkeys([BASELINE, *[YARDSTICK] * with_f32, *(replace(s, head=DENSE) for s in setups), *setups]))


def log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def divergence(base: Array, other: Array) -> Array:
    """KL(base || other) for each row of log-probabilities."""
    return np.asarray(np.einsum("ij,ij->i", np.exp(base), base - other))


def _recall(base: Array, other: Array) -> Array:
    k = min(HEAD_TOP_K, base.shape[1])
    tops = [np.argpartition(-side, k - 1, axis=1)[:, :k] for side in (base, other)]
    shares = [np.isin(wanted, got).mean() for wanted, got in zip(*tops, strict=True)]
    return np.where(_can_be_ranked(base, other), shares, 0)


class _Scores(Struct):
    """Of one side, for each token."""

    nll: list[float] = []
    kld: list[float] = []
    kld_f32: list[float] = []
    same_top: list[bool] = []
    same_top_f32: list[bool] = []
    head_top1: list[bool] = []
    head_recall: list[float] = []

    def extend(self, setup: Setup, logs: dict[Setup, Array], following: list[int]) -> None:
        own = logs[setup]
        self.nll.extend(-own[np.arange(len(own)), following])
        self.kld.extend(divergence(logs[BASELINE], own))
        self.same_top.extend(same_top(logs[BASELINE], own))
        if YARDSTICK in logs:
            self.kld_f32.extend(divergence(logs[YARDSTICK], own))
            self.same_top_f32.extend(same_top(logs[YARDSTICK], own))
        if setup.head != DENSE:  # the same kernel gives the same hidden states
            self.head_top1.extend(same_top(logs[replace(setup, head=DENSE)], own))
            self.head_recall.extend(_recall(logs[replace(setup, head=DENSE)], own))

    @property
    def perplexity(self) -> float:
        return float(np.exp(np.mean(self.nll)))


def logits_of(worker: WorkerProcess, tokens: list[int]) -> Array:
    """A token at a time, as decoding is judged. But f32 is slow that way, and has no path for one token to test."""
    is_batched = worker.setup.kernel == F32 and worker.setup.head == DENSE
    return worker.call(Worker.batch_logits if is_batched else Worker.logits, tokens)


def _score(workers: list[WorkerProcess], tokens: list[int]) -> dict[Setup, _Scores]:
    scores = {worker.setup: _Scores() for worker in workers}
    count = len(tokens) - 1
    for first in track(range(0, count, STEP), f"scoring {count} tokens", f"runs of {STEP}"):
        last = min(first + STEP, count)
        logs = {}
        for worker in workers:
            if first % CONTEXT == 0:
                worker.call(Worker.clear)
            logs[worker.setup] = log_softmax(logits_of(worker, tokens[first:last]))
        for setup, own in scores.items():
            own.extend(setup, logs, tokens[first + 1 : last + 1])
    return scores


def _matmul_error(worker: WorkerProcess, tokens: list[int]) -> float | None:
    if (kernel := worker.setup.kernel).is_stock:
        return None
    log.info(f"checking each matmul of {worker.setup} against its reference")
    worker.call(Worker.clear)
    products = worker.call(Worker.watch, tokens[: checked_tokens(kernel, worker.setup.encoding)])
    picked = [product for product in products if worker.setup.picks(product.name)]
    errors = [max_matmul_error(worker.model, picked, kernel, worker.setup.encoding)]
    rest = [product for product in products if not worker.setup.picks(product.name)]
    if any(worker.model.tensors[product.name].format for product in rest):
        errors.append(max_matmul_error(worker.model, rest, worker.setup.rest))
    return float(np.max(errors))


def _row(worker: WorkerProcess, scores: dict[Setup, _Scores], tokens: list[int], check_matmuls: bool) -> ParityRow:
    own, tally, kernel = scores[worker.setup], worker.call(Worker.tally), worker.setup.kernel
    with_f32 = YARDSTICK in scores
    check_matmuls &= not worker.setup.rounding  # which may be random, and so has no reference
    row = ParityRow(
        **what_ran(worker.setup, tally.ran(kernel)),
        n_tokens=len(own.nll),
        mean_kld=float(np.mean(own.kld)),
        max_kld=float(np.max(own.kld)),
        median_kld=float(np.percentile(own.kld, 50)),
        p99_kld=float(np.percentile(own.kld, 99)),
        mean_kld_f32=float(np.mean(own.kld_f32)) if with_f32 else None,
        max_kld_f32=float(np.max(own.kld_f32)) if with_f32 else None,
        median_kld_f32=float(np.percentile(own.kld_f32, 50)) if with_f32 else None,
        p99_kld_f32=float(np.percentile(own.kld_f32, 99)) if with_f32 else None,
        same_top=float(np.mean(own.same_top)),
        same_top_f32=float(np.mean(own.same_top_f32)) if with_f32 else None,
        ppl=own.perplexity,
        ppl_stock=scores[BASELINE].perplexity,
        ppl_f32=scores[YARDSTICK].perplexity if with_f32 else None,
        stock_kld_f32=float(np.mean(scores[BASELINE].kld_f32)) if with_f32 else None,
        quality_meaningful=worker.model.stand_in != "random" and scores[BASELINE].perplexity < ABSURD_PERPLEXITY,
        max_matmul_error=_matmul_error(worker, tokens) if check_matmuls else None,
        matmuls_checked=check_matmuls,
    )
    if own.head_top1:
        row.head_top1, row.head_recall = float(np.mean(own.head_top1)), float(np.mean(own.head_recall))
    if decoded := tally.head_tokens:
        row.head_rescored, row.head_cut = tally.head_rescored / decoded, tally.head_cut / decoded
    row.check = row.outcome
    return row


def measure(
    rig: Rig,
    setups: list[Setup],
    text: str,
    n_tokens: int,
    with_f32: bool = True,
    check_matmuls: bool = True,
    cache: CacheTypes = F16_CACHE,
) -> Parity:
    """The f32 side is the slowest, so a long text may do without it."""
    with ExitStack() as stack:

        def start(setup: Setup) -> WorkerProcess:
            return stack.enter_context(rig.worker(setup, CONTEXT, watch=True, cache=cache))

        workers = [start(BASELINE)]
        tokens = workers[0].call(Worker.tokenize, text)[: n_tokens + 1]
        if len(tokens) <= min(n_tokens, MIN_TOKENS):
            raise BitStateError(f"the text is too short to score ({len(tokens)} tokens): give more than {MIN_TOKENS}.")
        if len(tokens) <= n_tokens:
            log.info(f"the text has {len(tokens) - 1} tokens to score, not {n_tokens}")
        workers += [start(setup) for setup in sides_for(setups, with_f32)[1:]]
        scores = _score(workers, tokens)
        worker_of = {worker.setup: worker for worker in workers}
        rows = [_row(worker_of[setup], scores, tokens, check_matmuls) for setup in setups]
    if rig.model.stand_in == "random":
        log.warning("on random weights KLD, same top and perplexity are not meaningful; only max_matmul_error is")
    elif (perplexity := scores[BASELINE].perplexity) >= ABSURD_PERPLEXITY:
        log.warning(
            f"stock's perplexity of {perplexity:.4g} is absurd, so the sides may agree on nonsense: check that the "
            "model is trained as ternary, that its rotation keys are intact, and that the text is prose"
        )
    return Parity(
        **rig.provenance(setups),
        settings=ParitySettings(
            len(tokens) - 1, rig.threads, storage.digest(repr(tokens)), type_k=cache.keys, type_v=cache.values
        ),
        rows=rows,
        kld=[[float(f"{value:.3g}") for value in scores[setup].kld] for setup in setups],
        row_scales=has_row_scales(rig.model),
    )


def _can_be_ranked(base: Array, other: Array) -> Array:
    """numpy would put NaNs in one order on both sides, and so find them alike."""
    return np.asarray(~(np.isnan(base) | np.isnan(other)).any(axis=1))


def same_top(base: Array, other: Array) -> Array:
    return np.asarray((base.argmax(axis=1) == other.argmax(axis=1)) & _can_be_ranked(base, other))
