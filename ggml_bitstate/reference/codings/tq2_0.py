"""Each 128 weights have 32 bytes, and weight j of them is in byte j % 32, at bit 2 * (j // 32)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SHIFTS = np.arange(0, 8, 2, dtype=np.uint8)[:, None]


def decode(stored: NDArray[Any]) -> NDArray[Any]:
    """From [block, byte] to [block, weight]."""
    return np.asarray(stored.reshape(-1, 1, 32) >> _SHIFTS & 3).reshape(len(stored), 256)


def encode(codes: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.bitwise_or.reduce(codes.reshape(-1, 4, 32) << _SHIFTS, axis=1)).reshape(len(codes), 64)
