"""A tensor's weights in another type, unchanged. Both `convert` and the cached copies are written by this."""

import functools
from collections.abc import Iterator

import gguf
import numpy as np

from ..base.catalogue import Q1_0, Q2_0, Format, TernaryType
from ..base.errors import BitStateError
from ..reference import i2_s
from ..reference.blocks import Array, pack, shared_scales, unpack
from .header import Tensor
from .model import DENSE_TYPES, Model
from .writer import NewTensor

RUN = Q2_0.weights  # the fewest weights that any type gives a scale
CHUNK_WEIGHTS = 1 << 22
MOST_ROUNDING = 0.01  # of a weight, by --round-weights


def even_chunks(model: Model, tensor: Tensor) -> Iterator[Array]:
    """An even number of rows at a time, so that every type cuts a tensor at the same places."""
    width = tensor.shape[0]
    return model.chunks(tensor, 2 * width * max(1, CHUNK_WEIGHTS // (2 * width)))


def weights_of(model: Model, tensor: Tensor) -> Iterator[Array]:
    """As flat float32."""
    for chunk in even_chunks(model, tensor):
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


def change_if_small(model: Model, tensor: Tensor, span: int) -> float | None:
    """None if levelling a dense tensor would be more than a rounding."""
    if tensor.type_name not in DENSE_TYPES or tensor.rows == 1 or tensor.shape[0] % span:
        return None
    largest = 0.0
    for weights in weights_of(model, tensor):
        if (largest := max(largest, change_by_levelling(weights, span))) > MOST_ROUNDING:
            return None
    return largest


def _runs(model: Model, tensor: Tensor, tensor_scale: float) -> Iterator[tuple[Array, Array]]:
    """Codes as [run, weight], and each run's float32 scale."""
    if not (fmt := tensor.format):
        for weights in weights_of(model, tensor):
            runs = weights.reshape(-1, RUN)
            yield (np.sign(runs) + 1).astype(np.uint8), np.abs(runs).max(axis=1)
        return
    for chunk in even_chunks(model, tensor):
        codes, scales = unpack(chunk, fmt)
        each = np.repeat(scales.astype(np.float32), fmt.weights // RUN)
        yield codes.reshape(-1, RUN), each * np.float32(tensor_scale)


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


def _as_blocks(model: Model, tensor: Tensor, target: Format, tensor_scale: float) -> Iterator[Array]:
    for codes, scales in _runs(model, tensor, tensor_scale):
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
            if change_if_small(model, tensor, target.weights):
                remedy = "the scales are nearly equal, and `bitstate convert --round-weights` makes them so"
            raise _cannot_hold(target, tensor, reason, remedy)
        yield pack(*_as_signs(codes, shared, tensor) if target.is_signs else (codes, shared), target)


def _as_i2_s(model: Model, tensor: Tensor, target: TernaryType) -> Iterator[Array]:
    found: set[float] = set()
    for run in _runs(model, tensor, model.tensor_scale(tensor)):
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


def recoded(model: Model, tensor: Tensor, target: TernaryType, scale_apart: bool = False) -> NewTensor:
    """With `scale_apart`, the scale of an I2_S tensor is left for the caller to store."""
    if isinstance(target, Format):
        if tensor.shape[0] % target.weights:
            reason = f"is {tensor.shape[0]} wide, and so not whole blocks of {target.weights}"
            raise _cannot_hold(target, tensor, reason, "use a type with shorter blocks, such as Q2_0")
        chunks = functools.partial(_as_blocks, model, tensor, target, 1 if scale_apart else model.tensor_scale(tensor))
    else:
        has_own_scale = tensor.scale_name in model.tensors
        if has_own_scale or not tensor.is_matrix or tensor.weights % i2_s.Order.GROUP_128.value:
            reason = "has a scale tensor beside it" if has_own_scale else f"has the shape {tensor.shape}"
            raise _cannot_hold(target, tensor, reason, "use a type with blocks, such as PQ2_0")
        chunks = functools.partial(_as_i2_s, model, tensor, target)
    return NewTensor(tensor.name, tensor.shape, target.type_id, chunks)
