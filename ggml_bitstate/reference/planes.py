"""A dense head as eight balanced-ternary planes."""

import numpy as np

from .blocks import Array


def encode(weights: Array) -> tuple[Array, Array]:
    """Trits as [plane, row, column], and each row's scale: its largest magnitude in fp16."""
    scale = np.abs(weights).max(axis=1, keepdims=True).astype(np.float16).astype(np.float64)
    trits = np.empty((8, *weights.shape), np.int8)
    v = weights.astype(np.float64)  # v times the scale, so that no division rounds a tie away
    for plane in trits:
        plane[:] = (v > scale / 2).astype(np.int8) - (v < -scale / 2)
        v = 3 * (v - plane * scale)
    return trits, scale


def decode(trits: Array, scale: Array, planes: range = range(8)) -> Array:
    """The weights that those planes spell; plane p weighs 3^-p."""
    return np.asarray(scale * sum(trits[p] * 3.0**-p for p in planes))
