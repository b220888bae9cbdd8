"""Writes a copy of a GGUF with other tensors and some other keys. Every other key keeps its bytes."""

import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from ..base import storage
from .header import Header, Metadata, padded
from .repairs import Repair
from .writer import NewTensor, append_tensor, track_tensors

_VERSION = 3


@dataclass(frozen=True)
class KeyChanges:
    values: Metadata = field(default_factory=dict)  # text, or numpy's integers
    renamed: dict[str, str] = field(default_factory=dict)
    dropped: tuple[str, ...] = ()

    @classmethod
    def of(cls, repairs: list[Repair], values: Metadata, dropped: tuple[str, ...] = ()) -> "KeyChanges":
        repaired = {key: value for repair in repairs for key, value in repair.values.items()}
        return cls(repaired | values, {old: new for repair in repairs for old, new in repair.renamed.items()}, dropped)


def _string(text: str) -> bytes:
    data = text.encode()
    return struct.pack("<Q", len(data)) + data


def _value(value: str | np.integer[Any]) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", gguf.GGUFValueType.STRING) + _string(value)
    return struct.pack("<I", gguf.GGUFValueType[value.dtype.name.upper()]) + value.tobytes()


def _header_bytes(header: Header, changes: KeyChanges, tensors: list[NewTensor]) -> bytes:
    with header.path.open("rb") as file:
        old = file.read(header.data_start)
    keys = {
        changes.renamed.get(key, key): old[place]
        for key, place in header.value_places.items()
        if key not in changes.dropped
    }
    keys |= {key: _value(value) for key, value in changes.values.items()}
    parts = [b"GGUF", struct.pack("<IQQ", _VERSION, len(tensors), len(keys))]
    parts += [_string(key) + value for key, value in keys.items()]
    offset = 0
    for t in tensors:
        parts += [_string(t.name), struct.pack(f"<I{len(t.shape)}QIQ", len(t.shape), *t.shape, t.stored_id, offset)]
        offset += padded(t.size, header.alignment)
    return b"".join(parts)


def write_copy(header: Header, changes: KeyChanges, tensors: list[NewTensor], scratch: Path, name: str) -> None:
    """`scratch` is the file that will be called `name`."""
    start = _header_bytes(header, changes, tensors)
    size = sum(padded(size, header.alignment) for size in (len(start), *(t.size for t in tensors)))
    storage.require_space(scratch.parent, size, f"a copy of {header.path.name}")
    with scratch.open("wb") as file:
        append_tensor(file, [np.frombuffer(start, np.uint8)], header.alignment)
        for tensor in track_tensors(tensors, f"writing {name}"):
            append_tensor(file, tensor.chunks(), header.alignment)
