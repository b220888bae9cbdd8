"""Writes a model in another ternary type, with every weight unchanged, or refuses."""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np

from ..base import storage
from ..base.catalogue import I2_S, PQ2_0, Q1_0, Q2_0, Format, TernaryType
from ..base.errors import BitStateError, CheckFailed
from ..base.messages import log
from ..reference import i2_s
from ..reference.blocks import Array, pack, shared_scales, unpack
from .checkpoints.weights import Checkpoint
from .copy_writer import KeyChanges, write_copy
from .header import Tensor, read_header
from .model import DENSE_TYPES, Model
from .repairs import ACTIVATION, ARCHITECTURE, BITNET, Repair, has_squared_relu, repairs_for
from .writer import NewTensor, track_tensors, write_into

RUN = Q2_0.weights  # the fewest weights that any type gives a scale
CHUNK_WEIGHTS = 1 << 22
MOST_ROUNDING = 0.01  # of a weight, by --round-weights
_PROJECTION = re.compile(r"blk\.\d+\.(attn_(q|k|v|qkv|gate|output)|ffn_(gate|up|down)(_exps|_shexp)?|ssm_out)\.weight")
_SPLIT_KEYS = ("split.no", "split.count", "split.tensors.count")


def _chunks(model: Model, tensor: Tensor) -> Iterator[Array]:
    """An even number of rows at a time, so that every type cuts a tensor at the same places."""
    width = tensor.shape[0]
    return model.chunks(tensor, 2 * width * max(1, CHUNK_WEIGHTS // (2 * width)))


def _weights(model: Model, tensor: Tensor) -> Iterator[Array]:
    """As flat float32."""
    for chunk in _chunks(model, tensor):
        if tensor.format:
            codes, scales = unpack(chunk, tensor.format)
            factors = scales.astype(np.float32)[:, None] * np.float32(model.tensor_scale(tensor))
            yield ((codes.view(np.int8) - 1) * factors).ravel()
        else:
            weights = gguf.dequantize(chunk, gguf.GGMLQuantizationType(tensor.type_id)).ravel()
            yield _levelled(weights, span) if (span := model.levelled.get(tensor.name)) else weights


def _levelled(weights: Array, span: int) -> Array:
    """With the largest magnitude of its span in place of each that is not zero."""
    spans = weights.reshape(-1, span)
    return np.asarray(np.sign(spans) * np.abs(spans).max(axis=1, keepdims=True)).ravel()


def change_by_levelling(weights: Array, span: int = RUN) -> float:
    """The largest, as a share of the weight. It is 0 if they are ternary, and infinite if one is not finite."""
    if not np.isfinite(weights).all():
        return np.inf
    sizes = np.abs(weights).reshape(-1, span)
    with np.errstate(over="ignore"):
        return float(np.max(sizes.max(axis=1) / sizes.min(axis=1, where=sizes > 0, initial=np.inf), initial=1)) - 1


def _change_if_small(model: Model, tensor: Tensor, span: int) -> float | None:
    """None if levelling a dense tensor would be more than a rounding."""
    if tensor.type_name not in DENSE_TYPES or tensor.rows == 1 or tensor.shape[0] % span:
        return None
    largest = 0.0
    for weights in _weights(model, tensor):
        if (largest := max(largest, change_by_levelling(weights, span))) > MOST_ROUNDING:
            return None
    return largest


def _is_exactly_ternary(model: Model, tensor: Tensor) -> bool | None:
    """For a tensor in any other type. None if it is unreadable."""
    if tensor.rows == 1 or tensor.shape[0] % RUN:
        return False
    try:
        return not any(map(change_by_levelling, _weights(model, tensor)))
    except BitStateError:
        raise
    except (NotImplementedError, ValueError):  # gguf has no decoder for the type, or does not know it
        return None


def _runs(model: Model, tensor: Tensor) -> Iterator[tuple[Array, Array]]:
    """Codes as [run, weight], and each run's float32 scale."""
    if not (fmt := tensor.format):
        for weights in _weights(model, tensor):
            runs = weights.reshape(-1, RUN)
            yield (np.sign(runs) + 1).astype(np.uint8), np.abs(runs).max(axis=1)
        return
    for chunk in _chunks(model, tensor):
        codes, scales = unpack(chunk, fmt)
        each = np.repeat(scales.astype(np.float32), fmt.weights // RUN)
        yield codes.reshape(-1, RUN), each * np.float32(model.tensor_scale(tensor))


def _unsigned(codes: Array, scales: Array) -> tuple[Array, Array]:
    """The same weights, with a negative scale's sign moved into its codes wherever they can take it."""
    flips = (scales < 0) & (codes.max(axis=1) <= 2)
    return np.where(flips[:, None], 2 - codes, codes), np.where(flips, -scales, scales)


def _cannot_hold(target: TernaryType, tensor: Tensor, reason: str, remedy: str) -> BitStateError:
    return BitStateError(
        f"{target.name} cannot hold {tensor.name[:80]}, which {reason}: {remedy}. Nothing was written."
    )


def _as_signs(codes: Array, scales: Array, tensor: Tensor) -> tuple[Array, Array]:
    """A block of zeros becomes any signs, under a scale of zero."""
    blocks = codes.reshape(len(scales), -1)
    is_empty = np.all(blocks == 1, axis=1) | (scales == 0)
    if np.any(blocks[~is_empty] == 1):
        raise _cannot_hold(Q1_0, tensor, "has weights of zero", "use a ternary type, such as PQ2_0")
    return np.where(is_empty[:, None], 2, blocks), np.where(is_empty, 0, scales)


def _as_blocks(model: Model, tensor: Tensor, target: Format) -> Iterator[Array]:
    for codes, scales in _runs(model, tensor):
        if codes.max() > target.largest_code:
            raise _cannot_hold(target, tensor, "has +2 codes", "use PQ2_0 or Q2_0")
        with np.errstate(over="ignore"):
            halves = scales.astype(np.float16)
        if (rounded := scales[(halves != scales) & ~np.isnan(scales)]).size:
            remedy = (
                "keep it as I2_S, which every command runs exactly, or pass --round-scales"
                if tensor.is_i2_s
                else "use I2_S if each tensor has one scale, or else start from an F16 file"
            )
            raise _cannot_hold(target, tensor, f"has the scale {rounded[0]:.9g}, and fp16 would round that", remedy)
        if (shared := shared_scales(codes, halves, target.weights)) is None:
            codes, halves = _unsigned(codes, halves)
            shared = shared_scales(codes, halves, target.weights)
        if shared is None:
            reason = f"has more than one scale within {target.weights} weights"
            remedy = "use a type with shorter blocks, such as PQ2_0 (128) or Q2_0 (64)"
            if _change_if_small(model, tensor, target.weights):
                remedy = "the scales are nearly equal, and `bitstate convert --round-weights` makes them so"
            raise _cannot_hold(target, tensor, reason, remedy)
        yield pack(*_as_signs(codes, shared, tensor) if target.is_signs else (codes, shared), target)


def _as_i2_s(model: Model, tensor: Tensor, target: TernaryType) -> Iterator[Array]:
    found: set[float] = set()
    for run in _runs(model, tensor):
        codes, scales = _unsigned(*run)
        found |= set(np.unique(scales[np.any(codes != 1, axis=1)])[:2].tolist())
        if codes.max() > 2:
            raise _cannot_hold(target, tensor, "has +2 codes", "use PQ2_0 or Q2_0")
        if len(found) > 1 or not np.isfinite([*found]).all():
            raise _cannot_hold(
                target, tensor, "needs more than one finite scale", "use a type with blocks, such as PQ2_0"
            )
        yield i2_s.encode(codes, i2_s.Order.GROUP_128)
    yield i2_s.trailer(max(found, default=1.0))


def _converted(model: Model, tensor: Tensor, target: TernaryType) -> NewTensor:
    if isinstance(target, Format):
        if tensor.shape[0] % target.weights:
            reason = f"is {tensor.shape[0]} wide, and so not whole blocks of {target.weights}"
            raise _cannot_hold(target, tensor, reason, "use a type with shorter blocks, such as Q2_0")
        chunks = functools.partial(_as_blocks, model, tensor, target)
    else:
        has_own_scale = tensor.scale_name in model.tensors
        if has_own_scale or not tensor.is_matrix or tensor.weights % i2_s.Order.GROUP_128.value:
            reason = "has a scale tensor beside it" if has_own_scale else f"has the shape {tensor.shape}"
            raise _cannot_hold(target, tensor, reason, "use a type with blocks, such as PQ2_0")
        chunks = functools.partial(_as_i2_s, model, tensor, target)
    return NewTensor(tensor.name, tensor.shape, target.type_id, chunks)


def _moves(model: Model, tensor: Tensor, target: TernaryType) -> bool:
    """Whether the tensor is to be in `target`. A dense model must have every projection ternary."""
    if tensor.layer is None and not isinstance(target, Format):
        return False  # llama.cpp can apply the scale of I2_S only within a layer
    if tensor.format or (is_ternary := _is_exactly_ternary(model, tensor)):
        return True
    if model.types or not _PROJECTION.fullmatch(tensor.name):
        return False
    if is_ternary is None:
        raise BitStateError(f"{tensor.name} is {tensor.type_name}, which convert cannot read: start from an F16 file.")
    if tensor.shape[0] % RUN:
        raise BitStateError(f"{tensor.name} is {tensor.shape[0]} wide, and every type needs a multiple of {RUN}.")
    if change := _change_if_small(model, tensor, RUN):
        raise BitStateError(
            f"{model.name} is only nearly ternary, since some magnitudes in a block of {tensor.name} are {change:.2%} "
            "apart: `bitstate convert MODEL --round-weights --type PQ2_0 --out FILE` makes them equal."
        )
    raise BitStateError(
        f"{model.name} is not ternary: the weights of {tensor.name} ({tensor.type_name}) are not all -s, 0 or +s "
        f"within each {RUN}, and rounding them would ruin the model. Use a model that was trained as ternary, in a "
        "file that has not been quantised since."
    )


def _new_tensors(model: Model, target: TernaryType) -> list[NewTensor]:
    scale_tensors = model.scale_tensors
    tensors = [t for t in model.tensors.values() if t.name not in scale_tensors]
    new_tensors = [
        _converted(model, t, target)
        if _moves(model, t, target)
        else NewTensor(t.name, t.shape, t.type_id, functools.partial(model.chunks, t))
        for t in track_tensors(tensors, f"reading {model.name}")
    ]
    if not any(t.type_id == target.type_id for t in new_tensors):
        raise BitStateError(
            f"{model.name} is not ternary, so nothing would change: use a model that was trained as ternary."
        )
    return new_tensors


def smallest_type(model: Model) -> TernaryType:
    """One that holds it exactly, judged by the start of each projection in its first layer."""
    if model.types:
        return I2_S
    probed = [t for t in model.tensors.values() if t.layer == 0 and _PROJECTION.fullmatch(t.name)]
    for target in (Q1_0, PQ2_0, Q2_0):
        with suppress(BitStateError):
            for tensor in probed:
                next(iter(_converted(model, tensor, target).chunks()))
            return target
    return I2_S


def with_rounded_scales(model: Model) -> Model:
    """Says by how much they change."""
    rounded, changes = replace(model, rounds_scales=True), {}
    for tensor in (t for t in model.tensors.values() if t.is_i2_s):
        before, after = model.tensor_scale(tensor), rounded.tensor_scale(tensor)
        if before and not 0 < abs(after) < np.inf:
            raise BitStateError(f"{tensor.name[:80]} has the scale {before:g}, which is beyond fp16: keep it as I2_S.")
        changes[tensor.name] = abs(after / before - 1) if before else 0
    if worst := max(filter(changes.get, changes), key=changes.__getitem__, default=None):
        log.info(f"rounding the scales to fp16: the largest change is {changes[worst]:.4%}, in {worst[:80]}")
    else:
        log.info("no I2_S scale needs rounding")
    return rounded


def with_rounded_weights(model: Model, target: TernaryType) -> Model:
    """With each dense tensor that is nearly ternary made so, in the blocks of `target` if it can be. Says how far."""
    spans, changes = {}, {}
    for tensor in track_tensors(model.tensors.values(), "looking for weights to round"):
        for span in dict.fromkeys([target.weights if isinstance(target, Format) else RUN, RUN]):
            if change := _change_if_small(model, tensor, span):
                spans[tensor.name], changes[tensor.name] = span, change
                break
    if worst := max(changes, key=changes.__getitem__, default=None):
        log.info(f"rounding weights to be ternary: the largest change is {changes[worst]:.2%}, in {worst[:80]}")
    else:
        log.info("no tensor is nearly ternary, so no weight is rounded")
    return replace(model, levelled=spans)


def _verify(model: Model, written: Model) -> None:
    """Reads the new file as any model is read."""
    for new in track_tensors(written.tensors.values(), "verifying"):
        old = model.tensors[new.name]
        read = _weights if new.format else _chunks
        pairs = zip(read(model, old), read(written, new), strict=True)
        if not all(np.array_equal(before, after, equal_nan=True) for before, after in pairs):
            raise CheckFailed(
                f"{new.name[:80]} differs after conversion, so nothing was written: check the disk, and report this."
            )


def _repairs(model: Model, target: TernaryType) -> list[Repair]:
    """The programs that read I2_S know Microsoft's names for the architecture, and those that read blocks do not."""
    keeps_architecture = not isinstance(target, Format)
    found = (repair for repair in repairs_for(model) if repair.values)
    return [repair for repair in found if not (keeps_architecture and ARCHITECTURE in repair.values)]


def convert(model: Model, target: TernaryType, path: Path) -> int:
    """Shards exec_tool one file. Returns the number of weights that are now in `target`."""
    with storage.new_file(path) as scratch:
        new_tensors = _new_tensors(model, target)
        repairs = _repairs(model, target)
        changes = KeyChanges.of(repairs, {"general.file_type": np.uint32(target.file_type)}, _SPLIT_KEYS)
        if isinstance(model, Checkpoint):
            write_into(scratch, path.name, model.config.family, model.metadata | changes.values, new_tensors)
        else:
            write_copy(model.headers[0], changes, new_tensors, scratch, path.name)
        written = Model(path.name, [read_header(scratch)]).in_order(None)
        _verify(model, written)
    for repair in repairs:
        log.info(f"{path.name}: {repair.notice}")
    if written.metadata.get(ARCHITECTURE) == BITNET and has_squared_relu(written):
        log.warning(
            f"{path.name} needs squared ReLU. A llama.cpp that does not read {ACTIVATION} will load it and wrongly "
            "run SiLU: `bitstate parity --peer` tells whether yours does"
        )
    return sum(t.weights for t in written.tensors.values() if t.type_id == target.type_id)
