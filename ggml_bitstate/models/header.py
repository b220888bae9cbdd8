"""Reads one GGUF file's header, within stated limits. The gguf package cannot: it refuses the ternary type ids."""

import math
import os
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from gguf.constants import GGML_QUANT_SIZES

from ..base.catalogue import FORMATS, I2_S, PQ2_0, Q2_0, Format, format_names
from ..base.errors import BitStateError, size_text
from ..reference import i2_s

T = TypeVar("T")

MAX_ENTRIES = 65_536  # tensors, and metadata keys
MAX_ARRAY = 2_000_000
MAX_STRING = 16 << 20
MAX_HEADER = 256 << 20
KEPT_ARRAY = 512  # llama.cpp's most layers; longer arrays are skipped

TERNARY = {f.type_id: f for f in FORMATS.values()}
TYPES = {int(t): (t.name, *sizes) for t, sizes in GGML_QUANT_SIZES.items()}
TYPES |= {43: ("F8_E4M3", 1, 1)} | {f.type_id: (f.name, f.weights, f.bytes) for f in FORMATS.values()}
TYPES[I2_S.type_id] = (I2_S.name, Q2_0.weights, Q2_0.weights // i2_s.CODES_PER_BYTE)  # before its trailer
SCALE_SUFFIX = "_scale"  # ends the name of the tensor that holds a SEQUENTIAL tensor's scale
_LOOKUP_TABLE_IDS = (38, 39, 42)  # of Microsoft's TL1 and TL2, which clash with mainline's types
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_AGAIN = "download it again."
Metadata = dict[str, Any]  # a GGUF's keys, whose types are the file's to give


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # width first
    type_id: int
    offset: int  # from the start of the data
    entry: int  # where the header holds its type and offset
    legacy: bool = False  # the file calls it Q2_0, and it is PQ2_0
    sequential: bool = False  # it is I2_S in that order, and so has no trailer

    @property
    def is_i2_s(self) -> bool:
        return self.type_id == I2_S.type_id

    @property
    def scale_name(self) -> str:
        """Of the tensor that llama.cpp multiplies this one's product by, if the file has it."""
        return self.name.removesuffix("weight") + "scale"

    @property
    def stored_id(self) -> int:
        return Q2_0.type_id if self.legacy else self.type_id

    @property
    def weights(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def is_matrix(self) -> bool:
        return math.prod(self.shape[2:]) == 1

    @property
    def has_experts(self) -> bool:
        return "_exps." in self.name and math.prod(self.shape[3:]) == 1

    @property
    def suits_kernels(self) -> bool:
        """They leave any other stack of matrices to stock."""
        return self.format is not None and (self.is_matrix or self.has_experts)

    def expert(self, number: int) -> "Tensor":
        """One matrix of the stack, under the same name. A matrix is its own expert 0."""
        one = replace(self, shape=self.shape[:2])
        return replace(one, offset=self.offset + number * one.size)

    @property
    def layer(self) -> int | None:
        return int(found[1]) if (found := re.match(r"blk\.([0-9]{1,9})\.", self.name)) else None

    @property
    def type_name(self) -> str:
        return TYPES[self.type_id][0]

    @property
    def size(self) -> int:
        _, weights, size = TYPES[self.type_id]
        return self.weights // weights * size + (i2_s.TRAILER_BYTES if self.is_i2_s and not self.sequential else 0)

    @property
    def format(self) -> Format | None:
        """Of the blocks that Model.chunks gives, if it is ternary."""
        return i2_s.carrier(self.shape[0]) if self.is_i2_s else TERNARY.get(self.type_id)


@dataclass(frozen=True)
class Header:
    path: Path
    metadata: Metadata
    tensors: list[Tensor]  # in a legacy file, with the type that they really have
    data_start: int
    alignment: int
    legacy: bool
    value_places: dict[str, slice]  # where the file holds each key's type and value


def padded(size: int, alignment: int) -> int:
    return size + -size % alignment


class _Reader:
    def __init__(self, file: BinaryIO, path: Path, size: int) -> None:
        self.file, self.path, self.size, self.at = file, path, size, 0

    def damaged(self, problem: str) -> BitStateError:
        return BitStateError(f"{self.path} is damaged: {problem}; {_AGAIN}")

    def advance(self, count: int) -> None:
        self.at += count
        if self.at > MAX_HEADER:
            raise self.damaged(f"its header is beyond the limit of {size_text(MAX_HEADER)}")
        if self.at > self.size:
            short = self.at - self.size
            raise BitStateError(f"{self.path} is truncated inside its header, by at least {short} bytes: {_AGAIN}")

    def number(self, code: str) -> Any:
        size = struct.calcsize(code)
        self.advance(size)
        return struct.unpack("<" + code, self.file.read(size))[0]

    def count(self, what: str, limit: int, code: str = "Q") -> int:
        count: int = self.number(code)
        if count > limit:
            raise self.damaged(f"its {what} is {count}, beyond the limit of {limit}")
        return count

    def string(self) -> str:
        length = self.count("length of a string", MAX_STRING)
        self.advance(length)
        return self.file.read(length).decode(errors="replace")

    def skip_strings(self, count: int) -> None:
        for _ in range(count):
            self.advance(8)
            length = int.from_bytes(self.file.read(8), "little")
            self.advance(length)
            self.file.seek(length, 1)

    def value(self, kind: int) -> Any:
        if kind in _SCALARS:
            return self.number(_SCALARS[kind])
        if kind == _STRING:
            return self.string()
        item = self.number("I") if kind == _ARRAY else kind
        if item != _STRING and item not in _SCALARS:
            raise self.damaged(f"its metadata has the unknown value type {item}")
        count = self.count("length of an array", MAX_ARRAY)
        if count <= KEPT_ARRAY:
            return [self.value(item) for _ in range(count)]
        if item == _STRING:
            self.skip_strings(count)
        else:
            self.advance(count * struct.calcsize(_SCALARS[item]))
            self.file.seek(self.at)
        return range(count)

    def starts_a_file(self, at: int) -> bool:
        self.file.seek(at)
        return self.file.read(4) == b"GGUF"

    def lookup_tables(self) -> BitStateError:
        return BitStateError(
            f"{self.path} seems to be in TL1 or TL2, Microsoft's lookup-table types, whose layout depends on the build "
            "that wrote them: use the model's I2_S file."
        )

    def tensor(self) -> Tensor:
        name = self.string()
        shape = tuple(self.count("tensor length", 1 << 32) for _ in range(self.count("tensor rank", 4, "I")))
        entry, type_id, offset = self.at, self.number("I"), self.number("Q")
        if type_id in _LOOKUP_TABLE_IDS and type_id not in TYPES:
            raise self.lookup_tables()
        if type_id == I2_S.type_id and shape and shape[0] % TYPES[type_id][1]:
            raise BitStateError(
                f"{self.path} has the I2_S tensor {name[:80]!r}, whose rows of {shape[0]} weights no kernel takes: "
                f"use a model whose widths are multiples of {TYPES[type_id][1]}."
            )
        if type_id not in TYPES:
            raise BitStateError(
                f"{self.path} has the unknown type id {type_id} in tensor {name[:80]!r}: "
                f"use a {format_names()} file of this model."
            )
        if not shape or not all(shape) or shape[0] % TYPES[type_id][1]:
            raise self.damaged(f"tensor {name[:80]!r} has shape {shape}, which {TYPES[type_id][0]} cannot hold")
        return Tensor(name, shape, type_id, offset, entry)


def _not_gguf(path: Path, start: bytes) -> BitStateError:
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start:
        cause = f"is empty: {_AGAIN}"
    elif b"GGUF".startswith(start):
        cause = f"is truncated to {len(start)} bytes: {_AGAIN}"
    elif text.startswith(b"version https://git-lfs"):
        cause = "is a Git LFS pointer, not the model: run `git lfs pull`, or download the file itself."
    elif text.startswith((b"<!doctype", b"<html", b"<?xml", b"<head", b"<!--")):
        cause = "is a saved HTML page, not the model: use the download link (/resolve/, not /blob/)."
    elif start[8:9] == b"{":
        cause = "is a safetensors file: give the folder that holds it, with its config.json and its tokenizer."
    else:
        cause = "is not a GGUF file: give the model's .gguf."
    return BitStateError(f"{path} {cause}")


def _end_of(tensors: list[Tensor], alignment: int) -> int | None:
    """Where the data ends, if each tensor starts where the one before it leads."""
    end = 0
    for tensor in tensors:
        if tensor.offset != padded(end, alignment) or tensor.shape[0] % TYPES[tensor.type_id][1]:
            return None
        end = tensor.offset + tensor.size
    return end


def _with_i2_s_order(tensors: list[Tensor], alignment: int) -> list[Tensor]:
    """SEQUENTIAL shows in its scale tensors, or in offsets that leave no room for trailers."""
    sequential = [replace(t, sequential=t.is_i2_s) for t in tensors]
    names = {t.name for t in tensors}
    has_scale_tensors = any(t.is_i2_s and t.name + SCALE_SUFFIX in names for t in tensors)
    return sequential if has_scale_tensors or _end_of(tensors, alignment) is None else tensors


def _misfit(reader: _Reader, architecture: object, tensors: list[Tensor]) -> BitStateError:
    if any(t.is_i2_s for t in tensors):
        return BitStateError(
            f"{reader.path} has tensors of type {I2_S.type_id} whose offsets fit no layout of I2_S. It is damaged, or "
            f"in llama.cpp's removed IQ4_NL_4_4, which had that id: get the model's I2_S file."
        )
    if str(architecture).startswith("bitnet") and any(t.type_id in _LOOKUP_TABLE_IDS for t in tensors):
        return reader.lookup_tables()
    return reader.damaged("its tensors' offsets do not match their sizes")


def _keys(reader: _Reader) -> tuple[Metadata, dict[str, slice], int]:
    """The metadata, where the file holds each value, and the number of tensors that follow."""
    reader.number("I")
    if (version := reader.number("I")) not in (2, 3):
        raise BitStateError(f"{reader.path} is GGUF version {version}: use a little-endian file of version 2 or 3.")
    tensor_count, key_count = reader.count("tensor count", MAX_ENTRIES), reader.count("key count", MAX_ENTRIES)
    metadata, places = {}, {}
    for _ in range(key_count):
        key, start = reader.string(), reader.at
        metadata[key] = reader.value(reader.number("I"))
        places[key] = slice(start, reader.at)
    return metadata, places, tensor_count


def _parse(reader: _Reader) -> Header:
    metadata, places, tensor_count = _keys(reader)
    tensors = [reader.tensor() for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1 or alignment & (alignment - 1):
        raise reader.damaged("its alignment is not a power of two")
    data_start = padded(reader.at, alignment)
    present = reader.size - data_start
    tensors = _with_i2_s_order(tensors, alignment)

    # Nothing marks the legacy layout, which is PQ2_0 under Q2_0's id, but the offsets and the file's size.
    as_legacy = [replace(t, type_id=PQ2_0.type_id, legacy=True) if t.type_id == Q2_0.type_id else t for t in tensors]
    end, legacy_end = _end_of(tensors, alignment), _end_of(as_legacy, alignment)
    legacy = legacy_end is not None and (end is None or legacy_end <= present <= padded(legacy_end, alignment) < end)
    if legacy:
        tensors, end = as_legacy, legacy_end
    if end is None:
        raise _misfit(reader, metadata.get("general.architecture"), tensors)
    if tensors and end > present:
        raise BitStateError(
            f"{reader.path} is truncated by {end - present} bytes ({size_text(reader.size)} of "
            f"{size_text(data_start + end)} are there): {_AGAIN}"
        )
    last_byte = data_start + end if tensors else reader.at
    if any(reader.starts_a_file(at) for at in (last_byte, padded(last_byte, alignment))):
        raise BitStateError(
            f"{reader.path} is several GGUF files joined end to end, as by cat. Shards are not joined that way: "
            "keep them apart in one folder and give any of them, or merge them with llama-gguf-split --merge."
        )
    return Header(reader.path, metadata, tensors, data_start, alignment, legacy, places)


def _parsed(file: BinaryIO, path: Path, parse: Callable[[_Reader], T]) -> T:
    start, size = file.read(256), file.seek(0, os.SEEK_END)
    if start[:4] != b"GGUF":
        raise _not_gguf(path, start)
    file.seek(0)
    return parse(_Reader(file, path, size))


def _read(path: Path, parse: Callable[[_Reader], T]) -> T:
    if path.is_dir():
        raise BitStateError(f"{path} is a folder with no config.json: give a checkpoint's folder, or a .gguf file.")
    try:
        with path.open("rb") as file:
            return _parsed(file, path, parse)
    except OSError as error:
        raise BitStateError(f"cannot read {path} ({error.strerror}): check the path and its permissions.") from None


def header_of(file: BinaryIO, name: Path) -> Header:
    return _parsed(file, name, _parse)


def read_header(path: Path) -> Header:
    return _read(path, _parse)


def read_metadata(path: Path) -> Metadata:
    """Even of a file whose tensors have types that only another program knows."""
    return _read(path, _keys)[0]
