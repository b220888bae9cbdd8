"""A byte is a base-3 fraction of 256, rounded up, with its first digit the most significant."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Runs of (first byte, bytes, digits). Weight `bytes * n + m` of a run is digit n of its byte m.
Runs = tuple[tuple[int, int, int], ...]
_RUNS = ((0, 16, 5), (16, 8, 5), (24, 2, 4))
_DIGITS = (3 * (np.arange(256)[:, None] * 3 ** np.arange(5) % 256) >> 8).astype(np.uint8)


def decode(stored: NDArray[Any], runs: Runs = _RUNS) -> NDArray[Any]:
    """From [block, byte] to [block, weight]."""
    digits = [_DIGITS[stored[:, first : first + width], n] for first, width, count in runs for n in range(count)]
    return np.concatenate(digits, axis=1)


def encode(codes: NDArray[Any], runs: Runs = _RUNS) -> NDArray[Any]:
    stored = []
    for first, width, count in runs:
        digits = codes[:, 5 * first : 5 * first + width * count].reshape(-1, count, width)
        number = sum(digits[:, n] * np.uint16(3 ** (4 - n)) for n in range(count))
        stored.append(((np.asarray(number, np.uint16) * 256 + 242) // 243).astype(np.uint8))
    return np.concatenate(stored, axis=1)
