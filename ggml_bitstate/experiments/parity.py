"""Logits against stock's and against the f32 kernel's, with every side fed the same tokens one at a time."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from .. import storage
from ..build.builder import Build
from ..errors import BitStateError
from ..kernels.names import HEAD_TOP_K, STOCK, Kernel
from ..measure.checks import fault
from ..measure.records import Record, Row, new_record
from ..messages import log, track
from ..models.model import Model
from ..reference.blocks import Array
from ..runtime.matmuls import checked_tokens, max_matmul_error
from ..runtime.side import Setup, Side, kernel_facts, open_side

CONTEXT = 512  # tokens between clearings of the cache, which bounds memory
STEP = 16  # tokens whose logits are held at once
MIN_TOKENS = 16
CHARACTERS_PER_TOKEN = 32  # at most, for deciding how much of a text to read
MOST_CHARACTERS = 1 << 26
ABSURD_PERPLEXITY = 300
BASELINE, YARDSTICK = Setup(Kernel(STOCK)), Setup(Kernel("f32"))


def characters_for(n_tokens: int) -> int:
    return min(CHARACTERS_PER_TOKEN * (n_tokens + 64), MOST_CHARACTERS)


def sides_for(setups: list[Setup]) -> list[Setup]:
    """With the two references, and the dense head of each kernel."""
    return list(dict.fromkeys([BASELINE, YARDSTICK, *(Setup(s.kernel) for s in setups), *setups]))


def log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def divergence(base: Array, other: Array) -> Array:
    """KL(base || other) for each row of log-probabilities."""
    return np.asarray(np.einsum("ij,ij->i", np.exp(base), base - other))


def _recall(base: Array, other: Array) -> Array:
    k = min(HEAD_TOP_K, base.shape[1])
    tops = [np.argpartition(-side, k - 1, axis=1)[:, :k] for side in (base, other)]
    return np.array([np.isin(wanted, got).mean() for wanted, got in zip(*tops, strict=True)])


def _compare(logs: dict[Setup, Array], setup: Setup, following: list[int]) -> Iterator[tuple[str, Array]]:
    own = logs[setup]
    yield "nll", -own[np.arange(len(own)), following]
    for suffix, base in (("", logs[BASELINE]), ("_f32", logs[YARDSTICK])):
        yield f"kld{suffix}", divergence(base, own)
        yield f"same_top{suffix}", base.argmax(axis=1) == own.argmax(axis=1)
    if setup.head != "dense":  # the same kernel gives the same hidden states
        dense = logs[Setup(setup.kernel)]
        yield "head_top1", dense.argmax(axis=1) == own.argmax(axis=1)
        yield "head_recall", _recall(dense, own)


def _score(sides: list[Side], tokens: list[int]) -> dict[Setup, dict[str, list[float]]]:
    scores: dict[Setup, dict[str, list[float]]] = {side.setup: defaultdict(list) for side in sides}
    count = len(tokens) - 1
    for first in track(range(0, count, STEP), f"scoring {count} tokens", f"runs of {STEP}"):
        last = min(first + STEP, count)
        logs = {}
        for side in sides:
            if first % CONTEXT == 0:
                side.call("clear")
            logs[side.setup] = log_softmax(side.call("logits", tokens[first:last]))
        for setup, own in scores.items():
            for name, values in _compare(logs, setup, tokens[first + 1 : last + 1]):
                own[name] += values.astype(float).tolist()
    return scores


def _row(side: Side, scores: dict[Setup, dict[str, list[float]]], tokens: list[int]) -> Row:
    own, tally = scores[side.setup], side.call("tally")
    row = kernel_facts(side.setup, tally) | {"n_tokens": len(own["nll"])}
    for suffix in ("", "_f32"):
        kld = np.array(own[f"kld{suffix}"])
        row[f"mean_kld{suffix}"], row[f"max_kld{suffix}"] = float(kld.mean()), float(kld.max())
        row[f"median_kld{suffix}"], row[f"p99_kld{suffix}"] = np.percentile(kld, [50, 99]).tolist()
    row |= {name: float(np.mean(own[name])) for name in own if name.startswith(("same_top", "head_"))}
    for name, setup in (("ppl", side.setup), ("ppl_stock", BASELINE), ("ppl_f32", YARDSTICK)):
        row[name] = float(np.exp(np.mean(scores[setup]["nll"])))
    row["stock_kld_f32"] = float(np.mean(scores[BASELINE]["kld_f32"]))
    if decoded := tally["head_tokens"]:
        row |= {"head_rescored": tally["head_rescored"] / decoded, "head_cut": tally["head_cut"] / decoded}
    row["quality_meaningful"] = side.model.stand_in != "random" and row["ppl_stock"] < ABSURD_PERPLEXITY
    row["max_matmul_error"] = None
    if not side.setup.kernel.is_stock:
        log.info(f"checking each matmul of {side.setup} against its reference")
        side.call("clear")
        products = side.call("watch", tokens[: checked_tokens(side.setup.kernel)])
        row["max_matmul_error"] = max_matmul_error(side.model, products, side.setup.kernel)
    return row | {"check": "failed" if fault("parity", row) else "passed"}


def parity(
    build: Build, model: Model, setups: list[Setup], text: str, n_tokens: int, threads: int, isa: str | None = None
) -> Record:
    with ExitStack() as stack:

        def start(setup: Setup) -> Side:
            return stack.enter_context(open_side(build, model, setup, CONTEXT, threads, isa, watch=True))

        sides = [start(BASELINE)]
        tokens = sides[0].call("tokenize", text)[: n_tokens + 1]
        if len(tokens) <= min(n_tokens, MIN_TOKENS):
            raise BitStateError(f"the text is too short to score ({len(tokens)} tokens): give more than {MIN_TOKENS}.")
        if len(tokens) <= n_tokens:
            log.info(f"the text has {len(tokens) - 1} tokens to score, not {n_tokens}")
        sides += [start(setup) for setup in sides_for(setups)[1:]]
        scores = _score(sides, tokens)
        rows = [_row(next(side for side in sides if side.setup == setup), scores, tokens) for setup in setups]
    if model.stand_in == "random":
        log.warning("on random weights KLD, same top and perplexity are not meaningful; only max_matmul_error is")
    elif rows[0]["ppl_stock"] >= ABSURD_PERPLEXITY:
        log.warning(
            f"stock's perplexity of {rows[0]['ppl_stock']:.4g} is absurd, so the sides may agree on nonsense: "
            "check that the model is trained as ternary, that its rotation keys are intact, and that the text is prose"
        )
    settings = {"n_tokens": len(tokens) - 1, "n_threads": threads, "text_id": storage.digest(repr(tokens))}
    samples = [[float(f"{value:.3g}") for value in scores[setup]["kld"]] for setup in setups]
    return new_record("parity", build, model, settings, rows, kld=samples)
