"""Weight j is in byte j / 4, at bit 2 * (j % 4)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_FOUR_CODES = (np.arange(256)[:, None] >> 2 * np.arange(4) & 3).astype(np.uint8).view(np.uint32)[:, 0]
_GATHER = np.uint32(1 << 24 | 1 << 18 | 1 << 12 | 1 << 6)  # multiplying moves the code at bit 8 k to bit 24 + 2 k


def decode(stored: NDArray[Any]) -> NDArray[Any]:
    """From [block, byte] to [block, weight]."""
    return np.ascontiguousarray(_FOUR_CODES[stored]).view(np.uint8)


def encode(codes: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(codes.view("<u4") * _GATHER >> 24).astype(np.uint8)
