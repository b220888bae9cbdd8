"""Finds the order of an I2_S file's weights, which the file does not state, by scoring a short text."""

import os
from pathlib import Path

import numpy as np

from ..base import machine, storage
from ..base.kernel_names import INT8_MAPPED
from ..base.messages import log, say_once
from ..base.setups import Setup
from ..models.cached_copies import Origin, SourceFile
from ..models.model import ORDER_VARIABLE, Model
from ..models.resolve import resolve
from ..reference.i2_s import Order
from ..verify.process import start_worker
from ..verify.tree_trial import trusted_build
from ..verify.worker import Worker
from . import cache

ABSURD_PERPLEXITY = 300
CLEARLY = 4  # times lower a perplexity
_TEXT = (
    "The river rises in the mountains and flows south through a wide valley until it reaches the sea. In the spring, "
    "when the snow melts, the water is high and the fields on both sides are often flooded. People have lived there "
    "for thousands of years, because the soil is good and there are plenty of fish."
)
_CONTEXT = 512  # tokens, which hold that text even as single bytes


def _score(model: Model, source: str | None) -> tuple[float, Model]:
    """The perplexity, and the copy that was run."""
    with start_worker(trusted_build(source), model, Setup(INT8_MAPPED), _CONTEXT, machine.usable_cores()) as worker:
        tokens = worker.call(Worker.tokenize, _TEXT)
        logits = worker.call(Worker.batch_logits, tokens[:-1])
    with np.errstate(all="ignore"):
        losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(logits)), tokens[1:]]
        return float(np.exp(losses.mean(dtype=float))), worker.model


def _best_order(model: Model, source: str | None) -> Order:
    log.info(f"scoring a short text, to check the order of the I2_S weights in {model.name}")
    usual, usual_copy = _score(model, source)
    if usual < ABSURD_PERPLEXITY:
        return Order.GROUP_128
    other, other_copy = _score(model.in_order(Order.GROUP_64.name), source)
    is_clear = other < min(ABSURD_PERPLEXITY, usual / CLEARLY)
    cache.discard(usual_copy if is_clear else other_copy)
    if not is_clear:
        log.warning(f"{model.name} predicts English badly in both orders (perplexities {usual:.3g} and {other:.3g})")
    return Order.GROUP_64 if is_clear else Order.GROUP_128


def in_found_order(model: Model, source: str | None = None, may_run: bool = True) -> Model:
    """Unless the order was given, or is known. Without `may_run`, only an earlier finding is used."""
    is_ours = model.stand_in or model.path.is_relative_to(storage.cache() / "models")
    if model.order is not Order.GROUP_128 or os.environ.get(ORDER_VARIABLE) or is_ours or not model.has_tokenizer:
        return model
    origin = Origin("(only a note of its order)", list(map(SourceFile.of, model.paths)))
    if not (note := origin.folder() / "order").exists() and not may_run:
        return model

    def write(path: Path) -> None:
        path.write_text(_best_order(model, source).name)

    order = storage.cached_file(note, write).read_text()
    origin.note_in(note.parent)
    if order != Order.GROUP_128.name:
        say_once(f"{model.name} makes sense only in the ARM quantizer's order, {order}, so it is read in that", None)
    return model.in_order(order)


def resolve_in_order(text: str, source: str | None) -> Model:
    """What was typed for MODEL, ready to be run."""
    return in_found_order(resolve(text), source)
