"""The blocks of the formats in csrc/formats.def. A weight is (code - 1) * scale."""

from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..catalogue import FORMATS, Format, format_names
from ..errors import BitStateError

Array = NDArray[Any]
Buffer = bytes | bytearray | memoryview | Array
GROUP = 128

SCALE_BYTES = 2
UNSUPPORTED = {34: "TQ1_0", 35: "TQ2_0", 36: "I2_S"}  # ternary types that no kernel takes, by type id


def unsupported(subject: str, name: str) -> BitStateError:
    return BitStateError(
        f"{subject} {name}, a ternary type that this version cannot run: use a model in {format_names()}."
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
    if data.size % fmt.bytes:
        raise BitStateError(
            f"{data.size} bytes is not a whole number of {fmt.bytes}-byte {fmt.name} blocks: check the type and length."
        )
    return data.reshape(-1, fmt.bytes)


def _coding(fmt: Format) -> ModuleType:
    return import_module(f"{__package__}.codings.{fmt.coding}")


def _code_bytes(fmt: Format) -> slice:
    return slice(fmt.codes_at, fmt.codes_at + fmt.bytes - SCALE_BYTES)


def scales_of(blocks: Array, fmt: Format) -> Array:
    return blocks[:, fmt.scale_at : fmt.scale_at + SCALE_BYTES].copy().view("<f2")[:, 0]


def unpack(raw: Buffer, fmt: Format) -> tuple[Array, Array]:
    """Codes as [block, weight], and one fp16 scale for each block."""
    blocks = as_blocks(raw, fmt)
    return _coding(fmt).decode(blocks[:, _code_bytes(fmt)]), scales_of(blocks, fmt)


def has_split_scales(raw: Buffer, fmt: Format) -> bool:
    """Whether the halves of any group have different scales. A last half group has no other half."""
    if fmt.weights >= GROUP:
        return False
    bits = scales_of(as_blocks(raw, fmt), fmt).view(np.uint16)
    return bool(np.any(bits[:-1:2] != bits[1::2]))


def pack(codes: Array, scales: Array, fmt: Format) -> Array:
    """The blocks for `codes`, in order. Each of `scales` covers an equal run of them, of one block or more."""
    codes = np.ascontiguousarray(codes, np.uint8).reshape(-1, fmt.weights)
    if codes.max() > fmt.largest_code:
        able = " or ".join(name for name, other in FORMATS.items() if other.largest_code > fmt.largest_code)
        raise BitStateError(f"{fmt.name} cannot hold +2 codes: use {able}.")
    blocks = np.empty((len(codes), fmt.bytes), np.uint8)
    blocks[:, _code_bytes(fmt)] = _coding(fmt).encode(codes)
    each = np.repeat(scales.astype("<f2").ravel(), len(codes) // scales.size)
    blocks[:, fmt.scale_at : fmt.scale_at + SCALE_BYTES] = each[:, None].view(np.uint8)
    return blocks


def dequantize(raw: Buffer, type: str) -> NDArray[np.float32]:
    """The weights in `raw`, which holds blocks of a format such as "PQ2_0", as flat float32."""
    codes, scales = unpack(raw, format_named(type))
    weights: NDArray[np.float32] = np.multiply(codes.view(np.int8) - 1, scales[:, None], dtype=np.float32)
    return weights.ravel()
