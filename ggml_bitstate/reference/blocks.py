"""The three ternary block formats. A weight is (code - 1) * scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import BitStateError

Array = NDArray[Any]
Buffer = bytes | bytearray | memoryview | Array
GROUP = 128


@dataclass(frozen=True)
class Format:
    name: str
    type_id: int
    file_type: int
    weights: int
    size: int

    def bytes_for(self, weights: int) -> int:
        return weights // self.weights * self.size


Q2_0 = Format("Q2_0", 42, 41, 64, 18)
PQ2_0 = Format("PQ2_0", 142, 141, 128, 34)
PTQ1_0 = Format("PTQ1_0", 143, 143, 128, 28)
FORMATS = {f.name: f for f in (PQ2_0, PTQ1_0, Q2_0)}
UNSUPPORTED = {34: "TQ1_0", 35: "TQ2_0", 36: "I2_S"}  # ternary types that no kernel takes, by type id

# PTQ1_0 as runs of (first byte, bytes, digits). Weight `bytes * n + m` of a run is digit n of its byte m.
_RUNS = ((0, 16, 5), (16, 8, 5), (24, 2, 4))
_BYTES = np.arange(256)[:, None]
_DIGITS = (3 * (_BYTES * 3 ** np.arange(5) % 256) >> 8).astype(np.uint8)
_FOUR_CODES = (_BYTES >> 2 * np.arange(4) & 3).astype(np.uint8).view(np.uint32)[:, 0]


def unsupported(subject: str, name: str) -> BitStateError:
    return BitStateError(
        f"{subject} {name}, a ternary type that this version cannot run: use a model in {' or '.join(FORMATS)}."
    )


def format_named(name: str) -> Format:
    if (upper := str(name).upper()) in UNSUPPORTED.values():
        raise unsupported("the type is", upper)
    if upper not in FORMATS:
        raise BitStateError(f"unknown type {name!r}: choose from {', '.join(FORMATS)}.")
    return FORMATS[upper]


def as_blocks(raw: Buffer, fmt: Format) -> Array:
    try:
        data = np.frombuffer(np.ascontiguousarray(raw) if isinstance(raw, np.ndarray | memoryview) else raw, np.uint8)
    except (TypeError, ValueError):
        raise BitStateError(f"raw is a {type(raw).__name__}: pass the blocks as bytes or a uint8 array.") from None
    if isinstance(raw, np.ndarray) and raw.dtype.hasobject:
        raise BitStateError("raw holds Python objects: pass the blocks as bytes or a uint8 array.")
    if data.size % fmt.size:
        raise BitStateError(
            f"{data.size} bytes is not a whole number of {fmt.size}-byte {fmt.name} blocks: check the type and length."
        )
    return data.reshape(-1, fmt.size)


def unpack(raw: Buffer, fmt: Format) -> tuple[Array, Array]:
    """Codes as [block, weight], and one fp16 scale for each block."""
    blocks = as_blocks(raw, fmt)
    if fmt is not PTQ1_0:
        codes = np.ascontiguousarray(_FOUR_CODES[blocks[:, 2:]]).view(np.uint8)
        return codes, blocks[:, :2].copy().view("<f2")[:, 0]
    digits = [_DIGITS[blocks[:, first : first + width], n] for first, width, count in _RUNS for n in range(count)]
    return np.concatenate(digits, axis=1), blocks[:, 26:].copy().view("<f2")[:, 0]


def pack(codes: Array, scales: Array, fmt: Format) -> Array:
    """The blocks for `codes`, in order. Each of `scales` covers an equal run of them, of one block or two."""
    codes = np.ascontiguousarray(codes, np.uint8).reshape(-1, fmt.weights)
    scale_bytes = np.repeat(scales.astype("<f2").ravel(), len(codes) // scales.size)[:, None].view(np.uint8)
    if fmt is not PTQ1_0:
        four = codes.view("<u4")
        return np.concatenate([scale_bytes, (four * np.uint32(0x01041040) >> 24).astype(np.uint8)], axis=1)
    if codes.max() > 2:
        raise BitStateError("PTQ1_0 cannot hold +2 codes: use PQ2_0 or Q2_0.")
    runs = []
    for first, width, count in _RUNS:
        digits = codes[:, 5 * first : 5 * first + width * count].reshape(-1, count, width)
        number = sum(digits[:, n] * np.uint16(3 ** (4 - n)) for n in range(count))
        runs.append(((np.asarray(number, np.uint16) * 256 + 242) // 243).astype(np.uint8))
    return np.concatenate([*runs, scale_bytes], axis=1)


def dequantize(raw: Buffer, type: str) -> NDArray[np.float32]:
    """The weights in `raw`, which holds blocks of "PQ2_0", "PTQ1_0" or "Q2_0", as flat float32."""
    codes, scales = unpack(raw, format_named(type))
    weights: NDArray[np.float32] = np.multiply(codes.view(np.int8) - 1, scales[:, None], dtype=np.float32)
    return weights.ravel()
