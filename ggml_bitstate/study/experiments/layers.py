"""The layers in which LNS8 loses most: one layer at a time gets the kernel, and the rest are left unrounded."""

from dataclasses import replace

from ...base import storage
from ...base.kernel_names import F32
from ...base.messages import track
from ...base.setups import Setup
from ...models.model import Model
from ...reference.blocks import Array
from ...verify.worker import Worker
from ..measure.rig import Rig, what_ran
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


def measure(rig: Rig, setups: list[Setup], text: str) -> Layers:
    with rig.worker(Setup(F32), TOKENS) as worker:
        tokens = worker.call(Worker.tokenize, text[: characters_for(TOKENS)])[:TOKENS]
        unrounded: Array = log_softmax(worker.call(Worker.batch_logits, tokens))

    def row(setup: Setup, layer: str, prefix: str) -> LayerLossRow:
        with rig.worker(replace(setup, only=prefix), TOKENS) as worker:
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

    runs = [(setup, *layer) for setup in setups for layer in _prefixes(rig.model).items()]
    rows = [row(*run) for run in track(runs, "rounding one layer at a time", "layers")]
    settings = ParitySettings(len(tokens), rig.threads, storage.digest(repr(tokens)))
    return Layers(**rig.provenance(setups), settings=settings, rows=rows)
