"""The blocks of the formats in csrc/formats.def. A weight is (code - 1) * scale."""

from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.catalogue import FORMATS, TERNARY_TYPES, Format, TernaryType
from ..base.errors import BitStateError

Array = NDArray[Any]
Buffer = bytes | bytearray | memoryview | Array
GROUP = 128

SCALE_BYTES = 2
MOST_WIDE_COLS = 32_768


def type_named(name: str) -> TernaryType:
    if (upper := str(name).upper()) not in TERNARY_TYPES:
        raise BitStateError(f"unknown type {name!r}: choose from {', '.join(TERNARY_TYPES)}.")
    return TERNARY_TYPES[upper]


def as_bytes(raw: Buffer) -> Array:
    try:
        data = np.frombuffer(np.ascontiguousarray(raw) if isinstance(raw, np.ndarray | memoryview) else raw, np.uint8)
    except (TypeError, ValueError):
        raise BitStateError(f"raw is a {type(raw).__name__}: pass the blocks as bytes or a uint8 array.") from None
    if isinstance(raw, np.ndarray) and raw.dtype.hasobject:
        raise BitStateError("raw holds Python objects: pass the blocks as bytes or a uint8 array.")
    return data


def as_blocks(raw: Buffer, fmt: Format) -> Array:
    data = as_bytes(raw)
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


def set_scales(blocks: Array, scales: Array, fmt: Format) -> Array:
    """Returns `blocks`. Each of `scales` covers an equal run of them."""
    each = np.repeat(scales.astype("<f2").ravel(), len(blocks) // scales.size)
    blocks[:, fmt.scale_at : fmt.scale_at + SCALE_BYTES] = each[:, None].view(np.uint8)
    return blocks


def unpack(raw: Buffer, fmt: Format) -> tuple[Array, Array]:
    """Codes as [block, weight], and one fp16 scale for each block."""
    blocks = as_blocks(raw, fmt)
    return _coding(fmt).decode(blocks[:, _code_bytes(fmt)]), scales_of(blocks, fmt)


def shared_scales(codes: Array, scales: Array, span: int) -> Array | None:
    """The one scale of each `span` weights, if each has one. Quantisers give a block of zeros a scale of its own."""
    bits = scales.view(np.uint16).reshape(codes.size // span, -1)
    counts = np.any(codes != 1, axis=1).reshape(bits.shape)
    first = np.take_along_axis(bits, counts.argmax(axis=1)[:, None], axis=1)
    return None if np.any(counts & (bits != first)) else first[:, 0].view(np.float16)


def suits_wide_form(raw: Buffer, fmt: Format, cols: int) -> bool:
    """Whether each row has one scale, and a width that the wide forms take."""
    fits = GROUP < cols <= MOST_WIDE_COLS and cols % GROUP == 0 and not fmt.is_signs
    return fits and shared_scales(*unpack(raw, fmt), cols) is not None


def pack(codes: Array, scales: Array, fmt: Format) -> Array:
    """The blocks for `codes`, in order. Each of `scales` covers an equal run of them, of one block or more."""
    codes = np.ascontiguousarray(codes, np.uint8).reshape(-1, fmt.weights)
    if codes.max() > fmt.largest_code:
        able = " or ".join(name for name, other in FORMATS.items() if other.largest_code > fmt.largest_code)
        raise BitStateError(f"{fmt.name} cannot hold +2 codes: use {able}.")
    if fmt.is_signs and np.any(codes == 1):
        raise BitStateError(f"{fmt.name} cannot hold a weight of zero: use a ternary type, such as PQ2_0.")
    blocks = np.empty((len(codes), fmt.bytes), np.uint8)
    blocks[:, _code_bytes(fmt)] = _coding(fmt).encode(codes)
    return set_scales(blocks, scales, fmt)
