"""Real inputs of the ternary matrices, taken after the Hadamard from a running model, and their states by layer."""

import re
from collections import defaultdict

import numpy as np

from ..build.builder import Build
from ..errors import CheckFailed
from ..kernels.names import STOCK, Kernel
from ..measure.checks import likely_cause
from ..measure.records import Record, Row, new_record
from ..measure.text import DEFAULT_TEXT, read_text
from ..messages import log
from ..models.model import Model
from ..reference import lns8
from ..reference.blocks import GROUP, Array
from ..runtime.side import Setup, open_side

SKIPPED, TAKEN = 32, 8  # tokens; the first of a text are not typical


def watch_inputs(build: Build, model: Model, threads: int, taken: int = TAKEN) -> list[tuple[str, Array]]:
    """Each watched matrix's name and input, token after token."""
    with open_side(build, model, Setup(Kernel(STOCK)), SKIPPED + taken, threads, watch=True) as side:
        tokens = side.call("tokenize", read_text(DEFAULT_TEXT, 4000))
        side.call("prompt", tokens[:SKIPPED])
        return [(name, x) for name, x, _ in side.call("watch", tokens[SKIPPED : SKIPPED + taken])]


def capture(build: Build, model: Model, threads: int) -> dict[str, Array]:
    """Distinct tiles of 128 activations, by layer."""
    tiles: dict[str, dict[bytes, Array]] = defaultdict(dict)
    broken = False
    for name, x in watch_inputs(build, model, threads):
        if model.tensors[name].format:
            layer = found[1] if (found := re.match(r"blk\.(\d+)\.", name)) else "head"
            whole = x[: len(x) // GROUP * GROUP].reshape(-1, GROUP)
            tiles[layer] |= {tile.tobytes(): tile for tile in whole if np.isfinite(tile).all()}
            broken |= not np.isfinite(x).all()
    if not any(tiles.values()):
        raise CheckFailed(f"{model.name} failed: it gives no finite activations; {likely_cause(model)}.")
    if broken:
        log.warning(f"activations that are not finite are left out; {likely_cause(model)}")
    return {layer: np.stack(list(own.values())) for layer, own in tiles.items() if own}


def pooled(layers: dict[str, Array]) -> Array:
    return np.random.default_rng(0).permutation(np.concatenate(list(layers.values())))


def unique_states(codes: Array) -> float:
    """The mean number of distinct non-zero states in a row of codes."""
    ordered = np.sort(lns8.state(codes), axis=1)
    return float(np.count_nonzero(np.diff(ordered, axis=1, prepend=0), axis=1).mean())


def _row(layer: str, x: Array) -> Row:
    gained, fixed = lns8.encode_groups(x), lns8.encode(x)
    row: Row = {"layer": layer, "tiles": len(x)}
    for name, codes, values, scaled in (
        ("fixed", fixed, lns8.decode(fixed), x),
        (
            "gain",
            gained.first,
            gained.values(),
            np.divide(x, gained.gain, out=np.zeros(x.shape), where=gained.gain > 0),
        ),
    ):
        row[f"states_{name}"] = unique_states(codes)
        row[f"saturation_{name}"] = float(np.mean(lns8.nearest_state(scaled) > lns8.TOP))
        row[f"underflow_{name}"] = float(np.mean((codes == 0) & (x != 0)))
        row[f"error_{name}"] = float(np.linalg.norm(values - x) / np.linalg.norm(x))
    return row


def activations(build: Build, model: Model, layers: dict[str, Array]) -> Record:
    rows = [_row(layer, x) for layer, x in {**layers, "all": pooled(layers)}.items()]
    return new_record("activations", build, model, {"n_tokens": TAKEN}, rows)
