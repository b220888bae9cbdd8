"""How many rows each bound on the planes head lets through to stage 2, on real hidden states."""

from collections import defaultdict

import gguf
import numpy as np

from ...base.heads import HEAD_TOP_K
from ...reference import planes
from ...reference.blocks import Array
from ..measure.capture import watch_inputs
from ..measure.rig import Rig
from ..records.kinds.activations import TokenCount
from ..records.kinds.head_bounds import BoundRow, HeadBounds

TOKENS = 32


def _scores_and_bounds(rig: Rig) -> dict[str, Array]:
    """Each as [row, token]: exact scores, estimates from the first planes, and bounds on what those miss."""
    head = rig.model.head
    assert head
    h = np.stack([x for name, x in watch_inputs(rig, TOKENS) if name == head.name]).astype(float)
    parts = defaultdict(list)
    for chunk in rig.model.chunks(head, 1 << 19):
        trits, scale = planes.encode(gguf.dequantize(chunk, gguf.GGMLQuantizationType(head.type_id)))
        full = planes.decode(trits, scale)
        parts["exact"].append(full @ h.T)
        parts["sum"].append(scale * 40 / 2187 * np.abs(h).sum(axis=1))
        for first in (4, 5):
            rest = planes.decode(trits, scale, range(first, 8))
            parts[f"estimate{first}"].append((full - rest) @ h.T)
            parts[f"norm{first}"].append(np.outer(np.linalg.norm(rest, axis=1), np.linalg.norm(h, axis=1)))
    return {name: np.concatenate(own) for name, own in parts.items()}


def _passed(exact: Array, estimate: Array, miss: Array, k: int, seeded: bool) -> float:
    """The mean number of rows whose upper bound reaches the floor under the k-th best score."""
    seeds = np.take_along_axis(exact, np.argsort(-estimate, axis=0)[:k], axis=0)
    floor = seeds.min(axis=0) if seeded else np.sort(estimate - miss, axis=0)[-k]
    return float(np.mean(np.sum(estimate + miss >= floor, axis=0)))


def measure(rig: Rig) -> HeadBounds:
    found = _scores_and_bounds(rig)
    exact, rows = found["exact"], []
    for bound, estimate, miss, seeded in (
        ("planes 0-3, s (40/2187) sum|h|, against the k-th lower bound", found["estimate4"], found["sum"], False),
        ("planes 0-3, residual norm, against the k-th lower bound", found["estimate4"], found["norm4"], False),
        ("planes 0-3, residual norm, against k rescored rows", found["estimate4"], found["norm4"], True),
        ("planes 0-4, residual norm, against k rescored rows (shipped)", found["estimate5"], found["norm5"], True),
    ):
        row = BoundRow(
            bound=bound,
            in_deviations=float(np.mean(miss.mean(axis=0) / exact.std(axis=0))),
            passed_top1=_passed(exact, estimate, miss, 1, seeded),
            passed_top40=_passed(exact, estimate, miss, HEAD_TOP_K, seeded),
            head_rows=len(exact),
        )
        rows.append(row)
    return HeadBounds(**rig.provenance(), settings=TokenCount(TOKENS), rows=rows)
