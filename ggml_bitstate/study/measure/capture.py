"""Real inputs of a model's matrices, taken after the Hadamard while it runs."""

from collections import defaultdict

import numpy as np

from ...base.errors import CheckFailed
from ...base.kernel_names import STOCK
from ...base.messages import log
from ...base.setups import Setup
from ...reference import lns8
from ...reference.blocks import GROUP, Array
from ...verify.worker import Worker
from .checks import likely_cause
from .rig import Rig
from .text import DEFAULT_TEXT, read_text

SKIPPED, TAKEN = 32, 8  # tokens; the first of a text are not typical


def watch_inputs(rig: Rig, taken: int = TAKEN) -> list[tuple[str, Array]]:
    """Each watched matrix's name and input, token after token."""
    with rig.worker(Setup(STOCK), SKIPPED + taken, watch=True) as worker:
        tokens = worker.call(Worker.tokenize, read_text(DEFAULT_TEXT, 4000))
        worker.call(Worker.prompt, tokens[:SKIPPED])
        return [(name, x) for name, x, *_ in worker.call(Worker.watch, tokens[SKIPPED : SKIPPED + taken])]


def capture(rig: Rig) -> dict[str, Array]:
    """Distinct groups of 128 activations, by layer."""
    groups: dict[str, dict[bytes, Array]] = defaultdict(dict)
    broken = False
    for name, x in watch_inputs(rig):
        if (tensor := rig.model.tensors[name]).format:
            layer = "head" if tensor.layer is None else str(tensor.layer)
            whole = x[: len(x) // GROUP * GROUP].reshape(-1, GROUP)
            groups[layer] |= {group.tobytes(): group for group in whole if np.isfinite(group).all()}
            broken |= not np.isfinite(x).all()
    if not any(groups.values()):
        raise CheckFailed(f"{rig.model.name} failed: it gives no finite activations; {likely_cause(rig.model)}.")
    if broken:
        log.warning(f"activations that are not finite are left out; {likely_cause(rig.model)}")
    return {layer: np.stack(list(own.values())) for layer, own in groups.items() if own}


def token_inputs(rig: Rig) -> dict[str, Array]:
    """Whole inputs as [token or layer, column], by the kind of matrix that takes them, such as ffn_down."""
    found = defaultdict(list)
    for name, x in watch_inputs(rig):
        if (tensor := rig.model.tensors[name]).format and tensor.layer is not None and np.isfinite(x).all():
            found[name.split(".")[2], len(x)].append(x)
    if not found:
        raise CheckFailed(f"{rig.model.name} failed: its layers give no finite activations; {likely_cause(rig.model)}.")
    return {kind: np.stack(inputs) for (kind, _), inputs in found.items()}


def pooled(layers: dict[str, Array]) -> Array:
    return np.random.default_rng(0).permutation(np.concatenate(list(layers.values())))


def unique_states(codes: Array) -> float:
    """The mean number of distinct non-zero states in a row of codes."""
    ordered = np.sort(lns8.state(codes), axis=1)
    return float(np.count_nonzero(np.diff(ordered, axis=1, prepend=0), axis=1).mean())
