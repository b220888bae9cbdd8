"""Cached copies of a model with some tensors stored another way. The user's file is only read."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import replace

import gguf
import numpy as np

from .. import storage
from ..errors import BitStateError, say
from ..reference.blocks import Q2_0, Array, pack, unpack
from .header import TERNARY, Header, Tensor, padded
from .model import DENSE_TYPES, Model, open_model
from .writer import append_tensor

_Q8_0 = gguf.GGMLQuantizationType.Q8_0


def _converted(model: Model, tensor: Tensor, type_id: int) -> Iterator[Array]:
    for chunk in model.chunks(tensor):
        if type_id == tensor.type_id:
            yield chunk
        elif tensor.format:
            yield pack(*unpack(chunk, tensor.format), TERNARY[type_id])
        else:
            values = gguf.dequantize(chunk, gguf.GGMLQuantizationType(tensor.type_id)).astype(np.float32)
            yield gguf.quantize(values, gguf.GGMLQuantizationType(type_id))


def _rewritten(header: Header, type_of: Callable[[Tensor], int]) -> tuple[bytearray, int]:
    """The header with new types and offsets, and the size of its data."""
    with header.path.open("rb") as file:
        raw = bytearray(file.read(header.data_start).ljust(header.data_start, b"\0"))
    offset = 0
    for tensor in header.tensors:
        struct.pack_into("<IQ", raw, tensor.entry, type_of(tensor), offset)
        offset += padded(replace(tensor, type_id=type_of(tensor)).size, header.alignment)
    return raw, offset


def _twin(model: Model, purpose: str, type_of: Callable[[Tensor], int]) -> Model:
    stats = [(header.path.resolve(), header.path.stat()) for header in model.headers]
    key = storage.digest(purpose, *(f"{path} {stat.st_size} {stat.st_mtime_ns}" for path, stat in stats))
    folder = storage.cache() / "models" / f"twin-{key}"
    with storage.locked(folder):
        for header in (h for h in model.headers if not (folder / h.path.name).exists()):
            say(f"copying {header.path.name} to {folder} {purpose}")
            raw, size = _rewritten(header, type_of)
            with storage.new_file(folder / header.path.name) as scratch, scratch.open("wb") as file:
                storage.require_space(folder, len(raw) + size, f"a copy of {model.name} {purpose}")
                file.write(raw)
                for tensor in header.tensors:
                    append_tensor(file, _converted(model, tensor, type_of(tensor)), header.alignment)
    return open_model(folder / model.path.name, model.name)


def loadable(model: Model) -> Model:
    """The model itself, unless it has the legacy layout, which llama.cpp refuses."""
    if not any(header.legacy for header in model.headers):
        return model
    say(f"{model.name} has the legacy group-128 layout under Q2_0's id: using a PQ2_0 copy; your file is untouched")
    return _twin(model, "as PQ2_0", lambda t: t.type_id)


def as_q2_0(model: Model) -> Model:
    """The same weights in mainline's type."""
    if model.types == [Q2_0.name]:
        return model
    return _twin(model, "as Q2_0", lambda t: Q2_0.type_id if t.format else t.type_id)


def with_q8_0_head(model: Model) -> Model:
    head = model.head
    if head is None or head.type_name not in DENSE_TYPES:
        raise BitStateError(f"{model.name} has no F16, BF16 or F32 head to store as Q8_0: leave q8_0 out of --head.")
    return _twin(model, "with a Q8_0 head", lambda t: _Q8_0 if t == head else t.type_id)
