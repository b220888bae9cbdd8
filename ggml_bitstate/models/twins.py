"""Cached copies of a model with some tensors stored another way. The user's file is only read."""

import functools
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np

from .. import storage
from ..catalogue import PQ2_0, Q2_0, Format
from ..errors import BitStateError
from ..messages import QUIET_START, log, track
from ..reference.blocks import Array, has_split_scales, pack, unpack
from .header import Header, Tensor, padded, read_header
from .model import DENSE_TYPES, Model
from .writer import append_tensor

Retype = Callable[[Tensor], Tensor]  # gives a tensor as the copy is to hold it


def _repacked(chunk: Array, source: Format, target: Format, name: str) -> Array:
    codes, scales = unpack(chunk, source)
    if target.weights > source.weights:
        if has_split_scales(chunk, source):
            raise BitStateError(
                f"{name} has a scale for each {source.weights} weights, and this tree reads only groups of "
                f"{target.weights}: use the default tree."
            )
        scales = scales[::2]
    return pack(codes, scales, target)


def _converted(model: Model, tensor: Tensor, target: Tensor) -> Iterator[Array]:
    for chunk in model.chunks(tensor):
        if target.type_id == tensor.type_id:
            yield chunk
        elif tensor.format and target.format:
            yield _repacked(chunk, tensor.format, target.format, f"{tensor.name} of {model.name}")
        else:
            values = gguf.dequantize(chunk, gguf.GGMLQuantizationType(tensor.type_id)).astype(np.float32)
            yield gguf.quantize(values, gguf.GGMLQuantizationType(target.type_id))


def _rewritten(header: Header, retype: Retype) -> tuple[bytearray, int]:
    """The header with new types and offsets, and the size of its data."""
    with header.path.open("rb") as file:
        raw = bytearray(file.read(header.data_start).ljust(header.data_start, b"\0"))
    offset = 0
    for tensor in map(retype, header.tensors):
        struct.pack_into("<IQ", raw, tensor.entry, tensor.stored_id, offset)
        offset += padded(tensor.size, header.alignment)
    return raw, offset


def _write_copy(model: Model, header: Header, purpose: str, retype: Retype, path: Path) -> None:
    log.info(f"copying {header.path.name} to {path.parent} {purpose}")
    raw, size = _rewritten(header, retype)
    with storage.new_file(path) as scratch, scratch.open("wb") as file:
        storage.require_space(path.parent, len(raw) + size, f"a copy of {model.name} {purpose}")
        file.write(raw)
        for tensor in track(header.tensors, f"copying {path.name}", "tensors", QUIET_START):
            append_tensor(file, _converted(model, tensor, retype(tensor)), header.alignment)


def _twin(model: Model, purpose: str, retype: Retype) -> Model:
    stats = [(header.path.resolve(), header.path.stat()) for header in model.headers]
    key = storage.digest(purpose, *(f"{path} {stat.st_size} {stat.st_mtime_ns}" for path, stat in stats))
    folder = storage.cache() / "models" / f"twin-{key}"
    copies = (
        storage.cached_file(folder / header.path.name, functools.partial(_write_copy, model, header, purpose, retype))
        for header in model.headers
    )
    return Model(model.name, list(map(read_header, copies)))


def loadable(model: Model, formats: dict[int, Format]) -> Model:
    """The model itself if a tree can load it, else a copy in PQ2_0. `formats` is what the tree reads under each id."""

    def misread(tensor: Tensor) -> bool:
        return tensor.format is not None and formats.get(tensor.stored_id) is not tensor.format

    if not (tensors := list(filter(misread, model.tensors.values()))):
        return model
    if odd := next((t for t in tensors if t.shape[0] % PQ2_0.weights), None):
        raise BitStateError(
            f"{odd.name} of {model.name} is {odd.shape[0]} wide, and this tree reads only groups of {PQ2_0.weights}: "
            "use the default tree."
        )
    kinds = sorted({"legacy Q2_0" if t.legacy else t.type_name for t in tensors})
    log.info(
        f"this tree cannot read the {' or '.join(kinds)} in {model.name}: using a PQ2_0 copy; your file is untouched"
    )
    return _twin(
        model,
        f"with {' and '.join(kinds)} as PQ2_0",
        lambda t: replace(t, type_id=PQ2_0.type_id, legacy=False) if misread(t) else t,
    )


def as_q2_0(model: Model, formats: dict[int, Format]) -> Model:
    """The same weights in the tree's own Q2_0."""
    if not (fmt := formats.get(Q2_0.type_id)):
        raise BitStateError("this tree has no Q2_0, so there is no `mainline` side: leave it out of -k.")
    if all(t.stored_id == Q2_0.type_id for t in model.tensors.values() if t.format) and model.types == [fmt.name]:
        return model
    legacy = fmt is not Q2_0
    purpose = "as legacy Q2_0" if legacy else "as Q2_0"
    return _twin(model, purpose, lambda t: replace(t, type_id=fmt.type_id, legacy=legacy) if t.format else t)


def with_q8_0_head(model: Model) -> Model:
    head = model.head
    if head is None or head.type_name not in DENSE_TYPES:
        raise BitStateError(f"{model.name} has no F16, BF16 or F32 head to store as Q8_0: leave q8_0 out of --head.")
    q8_0 = gguf.GGMLQuantizationType.Q8_0
    return _twin(model, "with a Q8_0 head", lambda t: replace(t, type_id=q8_0) if t == head else t)
