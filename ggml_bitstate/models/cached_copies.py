"""Cached copies of a model with some tensors stored another way. The user's file is only read."""

import functools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import msgspec
import numpy as np

from ..base import storage
from ..base.catalogue import PQ2_0, Q2_0, Format
from ..base.errors import BitStateError
from ..base.messages import log, say_once
from ..reference.blocks import Array, shared_scales, unpack
from .copy_writer import KeyChanges, write_copy
from .header import TERNARY, TYPES, Header, Metadata, Tensor, read_header
from .model import DENSE_TYPES, Model, open_model
from .recoding import recoded
from .repairs import Repair, repairs_for
from .writer import NewTensor, f32

Retype = Callable[[Tensor], Tensor]  # gives a tensor as the copy is to hold it
ORIGIN = ".origin.json"  # in a copy's folder
F32 = int(gguf.GGMLQuantizationType.F32)
Q4_0 = int(gguf.GGMLQuantizationType.Q4_0)  # not ternary, but it holds such weights exactly, and every tree reads it


class SourceFile(msgspec.Struct, frozen=True):
    path: str
    size: int
    changed_ns: int
    inode: int
    touched_ns: int  # which, unlike the time above, no copying tool can set

    @classmethod
    def of(cls, path: Path) -> "SourceFile":
        """Every use touches a file in our own cache."""
        path, found = path.resolve(), path.stat()
        touched_ns = 0 if path.is_relative_to(storage.cache() / "models") else found.st_ctime_ns
        return cls(str(path), found.st_size, found.st_mtime_ns, found.st_ino, touched_ns)

    @property
    def is_unchanged(self) -> bool:
        return Path(self.path).exists() and self.of(Path(self.path)) == self


class Origin(msgspec.Struct, frozen=True):
    """What a cached copy was made from, so that `bitstate cache` can tell when it is stale."""

    purpose: str
    files: list[SourceFile]
    checkpoint: str = ""  # its folder, to which links among the files need not lead

    @classmethod
    def noted_in(cls, folder: Path) -> "Origin":
        try:
            return msgspec.convert(json.loads((folder / ORIGIN).read_text()), cls)
        except msgspec.ValidationError as error:
            raise ValueError(error) from None

    @property
    def is_unchanged(self) -> bool:
        return all(file.is_unchanged for file in self.files)

    def folder(self, *settings: str) -> Path:
        sources = map(repr, self.files)
        return storage.cache() / "models" / f"twin-{storage.digest(self.purpose, self.checkpoint, *sources, *settings)}"

    def note_in(self, folder: Path) -> None:
        if not (folder / ORIGIN).exists():
            with storage.scratch_for(folder / ORIGIN) as scratch:
                scratch.write_text(json.dumps(msgspec.to_builtins(self)))
                scratch.replace(folder / ORIGIN)
        storage.hold(folder)


@dataclass(frozen=True)
class Form:
    """A way for a copy to store ternary weights exactly."""

    type_id: int
    legacy: bool = False  # as in Tensor

    @property
    def name(self) -> str:
        return "legacy Q2_0" if self.legacy else TYPES[self.type_id][0]

    def applied_to(self, tensor: Tensor) -> Tensor:
        return replace(tensor, type_id=self.type_id, legacy=self.legacy) if tensor.format else tensor

    def holds(self, model: Model) -> bool:
        """Blocks longer than the model's own can hold it only if neighbours share their scales."""
        span = TYPES[self.type_id][1]
        return all(
            tensor.shape[0] % span == 0
            and (
                span <= fmt.weights
                or all(shared_scales(*unpack(own, fmt), span) is not None for own in model.chunks(tensor))
            )
            for tensor in model.tensors.values()
            if (fmt := tensor.format)
        )


def _as_q4_0(chunk: Array, source: Format) -> Array:
    """A block is an fp16 scale and 32 nibbles that count from -8, with the first half in the low nibbles."""
    codes, scales = unpack(chunk, source)
    low, high = (codes + 7).reshape(-1, 2, 16).swapaxes(0, 1)
    each = np.repeat(scales, len(low) // len(scales))
    return np.concatenate([each[:, None].view(np.uint8), low | high << 4], axis=1)


def _stored_as(model: Model, tensor: Tensor, target: Tensor) -> NewTensor:
    def changed(chunk: Array) -> Array:
        if target.type_id == (tensor.format or tensor).type_id:
            return chunk
        if tensor.format:
            return _as_q4_0(chunk, tensor.format)
        values = gguf.dequantize(chunk, gguf.GGMLQuantizationType(tensor.type_id)).astype(np.float32)
        return gguf.quantize(values, gguf.GGMLQuantizationType(target.type_id))

    if target.format and target.format is not tensor.format:
        return replace(recoded(model, tensor, target.format, scale_apart=True), legacy=target.legacy)
    return NewTensor(
        tensor.name, tensor.shape, target.type_id, lambda: map(changed, model.chunks(tensor)), target.legacy
    )


def _must_be_f32(tensor: Tensor) -> bool:
    """Norms, biases and short convolutions, for which llama.cpp has only float32 code."""
    is_elementwise = tensor.rows == 1 or "_norm." in tensor.name or "conv1d." in tensor.name
    return is_elementwise and tensor.type_name in ("F16", "BF16")


def _new_tensors(model: Model, header: Header, retype: Retype) -> Iterator[NewTensor]:
    """An I2_S tensor's scale goes into a float32 tensor beside it, which llama.cpp multiplies the product by."""
    scale_tensors = model.scale_tensors
    for tensor in (t for t in header.tensors if t.name not in scale_tensors):
        target = replace(tensor, type_id=F32) if _must_be_f32(tensor) else retype(tensor)
        yield _stored_as(model, tensor, target)
        if not tensor.is_i2_s:
            continue
        if tensor.layer is None or not tensor.is_matrix:
            raise BitStateError(
                f"{tensor.name} of {model.name} is I2_S, and llama.cpp can scale only the matrices of a layer: use a "
                "file that stores it in another type."
            )
        yield f32(tensor.scale_name, np.array([model.tensor_scale(tensor)]))


def _key_changes(model: Model, header: Header, shards: list[list[NewTensor]]) -> KeyChanges:
    values: Metadata = {}
    if model.order and "general.file_type" in header.metadata:  # I2_S's number is Q1_0's in mainline
        ternary = (TERNARY[t.type_id].file_type for own in shards for t in own if t.type_id in TERNARY)
        values["general.file_type"] = np.uint32(next(ternary, gguf.LlamaFileType.MOSTLY_Q4_0))
    if "split.tensors.count" in header.metadata:
        values["split.tensors.count"] = np.int32(sum(map(len, shards)))
    return KeyChanges.of(repairs_for(model) if header is model.headers[0] else [], values)


def _write_cached_copy(
    header: Header, changes: KeyChanges, tensors: list[NewTensor], notices: list[str], path: Path
) -> None:
    for notice in notices:
        log.info(notice)
    with storage.new_file(path) as scratch:
        write_copy(header, changes, tensors, scratch, path.name)


def _key_repairs(model: Model) -> list[Repair]:
    """Any other is only an assumption, which no copy records, so it is said on every run."""
    for repair in (repairs := repairs_for(model)):
        if not repair.values:
            say_once(f"{model.name}: {repair.notice}", model.name)
    return [repair for repair in repairs if repair.values]


def _cached_copy(model: Model, purpose: str, retype: Retype, *reasons: str) -> Model:
    """It has the repairs too. They and the `reasons` are said only when it is made."""
    origin = Origin(purpose, [SourceFile.of(header.path) for header in model.headers])
    repairs = _key_repairs(model)
    settings = [*map(repr, repairs), *([model.order.name] if model.order else [])]
    notices = [*reasons, *(f"{model.name}: {repair.notice}" for repair in repairs)]
    if widened := sum(map(_must_be_f32, model.tensors.values())):
        notices.append(f"{model.name}: {widened} small tensors, such as norms, are widened exactly to F32")
        settings.append("F32")
    folder = origin.folder(*settings)
    shards = [list(_new_tensors(model, header, retype)) for header in model.headers]
    copies = []
    for header, tensors in zip(model.headers, shards, strict=True):
        said = [*(notices if header is model.headers[0] else []), f"copying {header.path.name} to {folder} {purpose}"]
        write = functools.partial(_write_cached_copy, header, _key_changes(model, header, shards), tensors, said)
        copies.append(read_header(storage.cached_file(folder / header.path.name, write)))
    origin.note_in(folder)
    return Model(model.name, copies)


def repaired(model: Model) -> Model:
    """The model itself, or a copy with the repairs that it needs and every matrix as it is."""
    if _key_repairs(model) or any(map(_must_be_f32, model.tensors.values())):
        return _cached_copy(model, "with repairs", lambda tensor: tensor)
    return model


def loadable(model: Model, formats: dict[int, Format]) -> Model:
    """The model itself if a tree can load it, else a copy that it can. `formats` is what it reads under each id."""

    def readable(tensor: Tensor) -> Tensor:
        fmt = tensor.format
        if fmt is None or formats.get(tensor.stored_id) is fmt:
            return tensor
        return replace(tensor, type_id=(fmt if formats.get(fmt.type_id) is fmt else PQ2_0).type_id, legacy=False)

    def described(t: Tensor) -> str:
        return "legacy Q2_0" if t.legacy else f"I2_S ({model.order.name})" if t.is_i2_s and model.order else t.type_name

    if not (moved := [t for t in model.tensors.values() if readable(t) is not t]):
        return repaired(model)
    if any(t.format is Q2_0 and readable(t).format is PQ2_0 for t in moved) and not Form(PQ2_0.type_id).holds(model):
        raise BitStateError(
            f"{model.name} has a scale for each 64 weights, and this tree reads only groups of 128: "
            "use the default tree."
        )
    kinds, targets = (" and ".join(sorted(set(map(described, own)))) for own in (moved, map(readable, moved)))
    reason = f"this tree cannot read the {kinds} in {model.name}: using a {targets} copy; your file is untouched"
    return _cached_copy(model, f"with {kinds} as {targets}", readable, reason)


def stored_as(model: Model, form: Form) -> Model:
    """The same weights with every ternary tensor in that form: the model itself, or else a copy."""
    ternary = [t for t in model.tensors.values() if t.format]
    if all(form.applied_to(t) == t for t in ternary):
        return repaired(model)
    if not form.legacy and all(t.format and t.format.type_id == form.type_id for t in ternary):
        return loadable(model, {form.type_id: TERNARY[form.type_id]})  # the copy that our own sides load
    return _cached_copy(model, f"as {form.name}", form.applied_to)


def as_q2_0(model: Model, formats: dict[int, Format]) -> Model:
    """The same weights in the tree's own Q2_0."""
    if not (fmt := formats.get(Q2_0.type_id)):
        raise BitStateError("this tree has no Q2_0, so there is no `mainline` side: leave it out of -k.")
    return stored_as(model, Form(fmt.type_id, legacy=fmt is not Q2_0))


def with_q8_0_head(model: Model) -> Model:
    head = model.head
    if head is None or head.type_name not in DENSE_TYPES:
        raise BitStateError(f"{model.name} has no F16, BF16 or F32 head to store as Q8_0: leave q8_0 out of --head.")
    q8_0 = gguf.GGMLQuantizationType.Q8_0
    return _cached_copy(model, "with a Q8_0 head", lambda t: replace(t, type_id=q8_0) if t == head else t)


def fitted_adapter(text: str) -> str:
    """A LoRA adapter must name the architecture of the file that is loaded."""
    given = open_model(storage.user_path(text), ternary=False)
    return text if (fitted := repaired(given)) is given else str(fitted.path)
