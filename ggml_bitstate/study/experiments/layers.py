"""The layers in which LNS8 loses most: one layer at a time gets the kernel, and the rest are left unrounded."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from ...base import storage
from ...base.isas import Isa
from ...base.kernel_names import BITSTATE, F32
from ...base.messages import track
from ...base.setups import Setup
from ...build.builder import Build
from ...models.model import Model
from ...reference.blocks import Array
from ...verify.process import start_worker
from ...verify.worker import Worker
from ..measure.provenance import provenance, what_ran
from ..measure.study import Step, Study
from ..measure.text import DEFAULT_TEXT, read_text
from ..records.kinds.layers import ALL, LayerLossRow, Layers
from ..records.kinds.parity import ParitySettings
from ..records.statistics import mean_over_tokens
from .parity import characters_for, divergence, log_softmax

TOKENS = 48


def _prefixes(model: Model) -> dict[str, str]:
    """How the names of each layer's ternary tensors start."""
    ternary = [tensor for tensor in model.decoded_with if tensor.format]
    layers = sorted({tensor.layer for tensor in ternary if tensor.layer is not None})
    head = {"head": model.head.name} if model.head and model.head in ternary else {}
    return {ALL: ""} | {str(layer): f"blk.{layer}." for layer in layers} | head


def measure(build: Build, model: Model, setups: list[Setup], text: str, threads: int, isa: Isa | None) -> Layers:
    with start_worker(build, model, Setup(F32), TOKENS, threads, isa) as worker:
        tokens = worker.call(Worker.tokenize, text[: characters_for(TOKENS)])[:TOKENS]
        unrounded: Array = log_softmax(worker.call(Worker.batch_logits, tokens))

    def row(setup: Setup, layer: str, prefix: str) -> LayerLossRow:
        with start_worker(build, model, replace(setup, only=prefix), TOKENS, threads, isa) as worker:
            kld = mean_over_tokens(
                divergence(unrounded, log_softmax(worker.call(Worker.batch_logits, tokens))).tolist()
            )
            tally = worker.call(Worker.tally)
        return LayerLossRow(
            **what_ran(setup, tally.ran(setup.kernel)),
            layer=layer,
            mean_kld_f32=kld.value,
            mean_kld_f32_low=kld.low,
            mean_kld_f32_high=kld.high,
        )

    runs = [(setup, *layer) for setup in setups for layer in _prefixes(model).items()]
    rows = [row(*run) for run in track(runs, "rounding one layer at a time", "layers")]
    settings = ParitySettings(len(tokens), threads, storage.digest(repr(tokens)))
    return Layers(**provenance(build, model, setups), settings=settings, rows=rows)


def steps(study: Study) -> Iterator[Step]:
    if not study.quick:
        arguments = (study.build, study.trained, [Setup(BITSTATE)], read_text(DEFAULT_TEXT), study.threads, study.isa)
        yield Step("layers", study.trained, functools.partial(measure, *arguments))
