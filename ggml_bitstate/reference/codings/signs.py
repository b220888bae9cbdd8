"""Weight j is bit j % 8 of byte j // 8, which is set for +1 and clear for -1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def decode(stored: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(2 * np.unpackbits(stored, axis=1, bitorder="little"))


def encode(codes: NDArray[Any]) -> NDArray[Any]:
    return np.packbits(codes == 2, axis=1, bitorder="little")
