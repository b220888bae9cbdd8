"""Writes a model in another ternary type, with every weight unchanged, or refuses."""

import functools
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..base import storage
from ..base.catalogue import I2_S, PQ2_0, Q1_0, Q2_0, Format, TernaryType
from ..base.errors import BitStateError, CheckFailed
from ..base.messages import log
from .checkpoints.weights import Checkpoint
from .copy_writer import KeyChanges, write_copy
from .header import Tensor, read_header
from .model import Model
from .recoding import RUN, change_by_levelling, change_if_small, even_chunks, recoded, weights_of
from .repairs import ACTIVATION, ARCHITECTURE, BITNET, Repair, has_squared_relu, repairs_for
from .writer import NewTensor, track_tensors, write_into

_PROJECTION = re.compile(r"blk\.\d+\.(attn_(q|k|v|qkv|gate|output)|ffn_(gate|up|down)(_exps|_shexp)?|ssm_out)\.weight")
_SPLIT_KEYS = ("split.no", "split.count", "split.tensors.count")


def _is_exactly_ternary(model: Model, tensor: Tensor) -> bool | None:
    """For a tensor in any other type. None if it is unreadable."""
    if tensor.rows == 1 or tensor.shape[0] % RUN:
        return False
    try:
        return not any(map(change_by_levelling, weights_of(model, tensor)))
    except BitStateError:
        raise
    except (NotImplementedError, ValueError):  # gguf has no decoder for the type, or does not know it
        return None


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
    if change := change_if_small(model, tensor, RUN):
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
        recoded(model, t, target)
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
                next(iter(recoded(model, tensor, target).chunks()))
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
            if change := change_if_small(model, tensor, span):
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
        read = weights_of if new.format else even_chunks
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
    """Shards become one file. Returns the number of weights that are now in `target`."""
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
