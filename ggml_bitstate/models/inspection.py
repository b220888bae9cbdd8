"""What `bitstate inspect` says about a model."""

from collections import Counter

import numpy as np

from ..base import machine
from ..base.catalogue import Role, kernels_in
from ..base.heads import SKETCH
from ..base.kernel_names import BITSTATE, STOCK, Kernel
from ..reference.blocks import unpack
from .context_bytes import Context
from .header import Tensor
from .model import DENSE_TYPES, Model
from .repairs import repairs_for
from .weight_bytes import Packer, Packing, bytes_per_token, weight_memory

_SHOWN = (STOCK, *map(Kernel, kernels_in(Role.TUNED) + kernels_in(Role.YARDSTICK)))


def _rotation(model: Model) -> str:
    if not model.rotated:
        return "none"
    key = "prism.hadamard."
    return f"Hadamard, version {model.metadata[key + 'version']}, block {model.metadata.get(key + 'block_size')}"


def _takes(kernel: Kernel, packings: dict[Tensor, Packing]) -> str:
    """`packings` are bitstate's."""
    left: Counter[str] = Counter()
    for tensor, packing in packings.items():
        if not kernel.is_stock and not tensor.suits_kernels:
            left["stock (a stack, but not of experts)"] += 1
        elif packing.fallback_reason and not kernel.is_stock and not kernel.descriptor.takes_any:
            left[f"int8 ({packing.fallback_reason})"] += 1
    taken = f"{len(packings) - left.total()} of {len(packings)} ternary matrices"
    return "; ".join([taken, *(f"{count} go to {where}" for where, count in left.items())])


def _scan(model: Model, packings: dict[Tensor, Packing]) -> dict[str, object]:
    totals: Counter[str] = Counter()
    smallest, largest = np.inf, 0.0
    for tensor in model.tensors.values():
        for chunk in model.chunks(tensor) if tensor.format else ():
            assert tensor.format
            codes, halves = unpack(chunk, tensor.format)
            with np.errstate(invalid="ignore"):  # a NaN is counted below
                scales = halves.astype(np.float32) * np.float32(model.tensor_scale(tensor))
            found = {"zero": codes == 1, "two": codes == 3, "none": scales == 0, "negative": scales < 0}
            totals.update({name: int(np.count_nonzero(mask)) for name, mask in found.items()})
            totals.update(weights=codes.size, broken=int(np.count_nonzero(~np.isfinite(scales))))
            usual = np.abs(scales[np.isfinite(scales) & (scales != 0)])
            smallest, largest = float(usual.min(initial=smallest)), float(usual.max(initial=largest))
    return {
        "wide_matrices": sum(own.is_wide for tensor, own in packings.items() if tensor.suits_kernels),
        "zero_share": totals["zero"] / totals["weights"],
        "plus_two_codes": totals["two"],
        "zero_scales": totals["none"],
        "negative_scales": totals["negative"],
        "non_finite_scales": totals["broken"],
        "smallest_scale": smallest if largest else None,
        "largest_scale": largest,
    }


def inspect(model: Model, scan: bool) -> dict[str, object]:
    head = model.head
    packer = Packer(BITSTATE)
    packings = {t: packer.packing(model, t, scan) for t in model.decoded_with if t.format}
    types = Counter(t.type_name for t in model.tensors.values())
    described, trained = model.describe(), model.setting("context_length")
    facts: dict[str, object] = {
        "name": described.name,
        "title": described.title,
        "architecture": described.architecture,
        "stand_in": described.stand_in,
        "file_bytes": described.file_bytes,
        "shards": len(model.headers),
        "types": ", ".join(f"{count} {name}" for name, count in types.most_common()),
        "layout": "legacy group-128 under Q2_0's id" if described.legacy else "current",
        "i2s_order": model.order and model.order.name,
        "repairs": "; ".join(repair.notice for repair in repairs_for(model)) or None,
        "rotation": _rotation(model),
        "ternary_weights": described.ternary_weights,
        "bytes_per_token": bytes_per_token(model, STOCK),
        "bytes_per_token_repacked": bytes_per_token(model, BITSTATE),
        "memory_needed_bytes": max(weight_memory(model, STOCK), weight_memory(model, BITSTATE))
        + Context(0).memory(model),
        "trained_context": trained or None,
        "memory_for_trained_context_bytes": Context(trained).cache_bytes(model),
        "memory_free_bytes": machine.free_memory(),
        "head": head
        and f"{head.type_name}, {head.rows} rows{', tied' if head.name != 'output.weight' else ''}; --head planes "
        + ("applies" if head.type_name in DENSE_TYPES else "leaves it alone")
        + (", and sketch applies" if model.takes_head(SKETCH) else ""),
        **{f"kernel {kernel}": _takes(kernel, packings) for kernel in _SHOWN},
    }
    return facts | (
        _scan(model, packings) if scan else {"note": "--scan also finds +2 codes and split scales, which go to int8"}
    )
