"""Writes a GGUF a few rows at a time."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeVar, cast

import gguf
import numpy as np

from ..base import storage
from ..base.catalogue import Q2_0
from ..base.messages import PERCENT, QUIET_START, progress
from ..reference.blocks import Array
from .header import Metadata, Tensor

HEAD_TYPES = {name: gguf.GGMLQuantizationType[name.upper()] for name in ("f16", "bf16", "q8_0")}


@dataclass(frozen=True)
class NewTensor:
    name: str
    shape: tuple[int, ...]  # width first
    type_id: int
    chunks: Callable[[], Iterable[Array]]
    legacy: bool = False  # as in Tensor

    @property
    def stored_id(self) -> int:
        return Q2_0.type_id if self.legacy else self.type_id

    @property
    def size(self) -> int:
        return Tensor(self.name, self.shape, self.type_id, 0, 0).size


Contents = tuple[str, Metadata, list[NewTensor]]  # the architecture, the metadata and the tensors
T = TypeVar("T", NewTensor, Tensor)


def track_tensors(tensors: Collection[T], what: str) -> Iterator[T]:
    """Shows progress by their weights, since the first is often far the largest."""
    sizes = [math.prod(t.shape) for t in tensors]
    total = max(sum(sizes), 1)
    with progress(what, PERCENT, 100, QUIET_START) as advance:
        for tensor, done in zip(tensors, itertools.accumulate(sizes), strict=True):
            yield tensor
            advance(100 * done / total, 100)


def f32(name: str, values: Array) -> NewTensor:
    return NewTensor(name, values.shape[::-1], gguf.GGMLQuantizationType.F32, lambda: [values.astype("<f4")])


def dense(name: str, shape: tuple[int, int], head: str, rows: Callable[[], Iterable[Array]]) -> NewTensor:
    kind = HEAD_TYPES[head]
    return NewTensor(name, shape, kind, lambda: (gguf.quantize(chunk.astype(np.float32), kind) for chunk in rows()))


def rotation_keys(block: int, signs: dict[int, Array], folded: list[str], latent: bool, tied: bool) -> Metadata:
    """PrismML's Hadamard contract. `latent` says that the embedding table is stored rotated."""
    keys = {
        "version": 2 if tied else 1,
        "block_size": block,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "explicit",
        "sign_widths": list(signs),
        "sign_values": np.concatenate(list(signs.values())).astype(int).tolist(),
        "weight_names": folded,
    }
    keys |= {"inverse_weight_names": ["token_embd.weight"], "gdn_v_grouped": True} if latent else {}
    keys |= {"tied_output": True} if tied else {}
    return {f"prism.hadamard.{key}": value for key, value in keys.items()}


def append_tensor(file: BinaryIO, chunks: Iterable[Array], alignment: int) -> None:
    for chunk in chunks:
        file.write(np.ascontiguousarray(chunk).data)
    file.write(bytes(-file.tell() % alignment))


def write_into(scratch: Path, name: str, architecture: str, metadata: Metadata, tensors: list[NewTensor]) -> None:
    """`scratch` is the file that will be called `name`."""
    storage.require_space(scratch.parent, sum(t.size for t in tensors) + (16 << 20), name)
    writer = gguf.GGUFWriter(scratch, architecture)
    for key, value in metadata.items():
        number = np.uint32(value) if type(value) is int else value  # what llama.cpp expects of most keys
        if isinstance(number, np.integer):
            writer.add_key_value(key, int(number), gguf.GGUFValueType[number.dtype.name.upper()])
        elif key != "general.architecture":
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for t in tensors:
        type_id = cast(gguf.GGMLQuantizationType, t.stored_id)
        writer.add_tensor_info(t.name, t.shape[::-1], np.dtype(np.float32), t.size, type_id)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with scratch.open("ab") as file:
        append_tensor(file, [], writer.data_alignment)
        for t in track_tensors(tensors, f"writing {name}"):
            append_tensor(file, t.chunks(), writer.data_alignment)


def write_gguf(path: Path, architecture: str, metadata: Metadata, tensors: list[NewTensor]) -> None:
    with storage.new_file(path) as scratch:
        write_into(scratch, path.name, architecture, metadata, tensors)
