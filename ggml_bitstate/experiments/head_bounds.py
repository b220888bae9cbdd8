"""How many rows each bound on the planes head lets through to stage 2, on real hidden states."""

from collections import defaultdict

import gguf
import numpy as np

from ..build.builder import Build
from ..kernels.names import HEAD_TOP_K
from ..measure.records import Record, new_record
from ..models.model import Model
from ..reference import planes
from .activations import watch_inputs

TOKENS = 32


def head_bounds(build: Build, model: Model, threads: int) -> Record:
    head = model.head
    assert head
    h = np.stack([x for name, x in watch_inputs(build, model, threads, TOKENS) if name == head.name]).astype(float)
    parts = defaultdict(list)
    for chunk in model.chunks(head, 1 << 19):
        trits, scale = planes.encode(gguf.dequantize(chunk, gguf.GGMLQuantizationType(head.type_id)))
        full = planes.decode(trits, scale)
        parts["exact"].append(full @ h.T)
        parts["sum"].append(scale * 40 / 2187 * np.abs(h).sum(axis=1))
        for first in (4, 5):
            rest = planes.decode(trits, scale, range(first, 8))
            parts[f"estimate{first}"].append((full - rest) @ h.T)
            parts[f"norm{first}"].append(np.outer(np.linalg.norm(rest, axis=1), np.linalg.norm(h, axis=1)))
    found = {name: np.concatenate(own) for name, own in parts.items()}
    rows = []
    for bound, first, miss, seeded in (
        ("planes 0-3, s (40/2187) sum|h|, against the k-th lower bound", 4, "sum", False),
        ("planes 0-3, residual norm, against the k-th lower bound", 4, "norm4", False),
        ("planes 0-3, residual norm, against k rescored rows", 4, "norm4", True),
        ("planes 0-4, residual norm, against k rescored rows (shipped)", 5, "norm5", True),
    ):
        estimate = found[f"estimate{first}"]
        row = {"bound": bound, "in_deviations": float(np.mean(found[miss].mean(axis=0) / found["exact"].std(axis=0)))}
        for name, k in (("top1", 1), ("top40", HEAD_TOP_K)):
            seeds = np.take_along_axis(found["exact"], np.argsort(-estimate, axis=0)[:k], axis=0)
            threshold = seeds.min(axis=0) if seeded else np.sort(estimate - found[miss], axis=0)[-k]
            row[f"passed_{name}"] = float(np.mean(np.sum(estimate + found[miss] >= threshold, axis=0)))
        rows.append(row | {"head_rows": head.rows})
    return new_record("head-bounds", build, model, {"n_tokens": TOKENS}, rows)
