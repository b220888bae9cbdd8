"""The bytes of weights that a token reads, and that a loaded model holds."""

import os

from ..base.catalogue import LAYOUTS, PHASES
from ..base.heads import DENSE, SKETCH, Head
from ..base.isas import Isa
from ..base.kernel_names import BASE_3, INT8, Kernel
from ..kernels import native
from ..reference.blocks import GROUP, SCALE_BYTES, has_split_scales, suits_wide_form
from .header import Tensor
from .model import Model
from .repairs import has_squared_relu

ROW_SCALE_BYTES = FLOAT_BYTES = 4


def _is_base_3(tensor: Tensor) -> bool:
    return tensor.format is not None and tensor.format.in_base_3


def _loaded_size(model: Model, tensor: Tensor, kernel: Kernel, isa: Isa | None) -> int:
    if not tensor.format:
        return tensor.size
    if kernel.reads_in_place or not tensor.suits_kernels:
        return tensor.format.bytes_for(tensor.weights)
    layout = LAYOUTS[kernel.descriptor.layout]
    if has_split_scales(next(model.chunks(tensor, 1)), tensor.format):  # judged by the first row
        layout = LAYOUTS["BS_LANES_HALVES"]
    elif tensor.format.is_signs and kernel.descriptor.sign_layout and kernel.phases == PHASES:
        layout = LAYOUTS[kernel.descriptor.sign_layout]
    elif kernel.descriptor.keeps_base_3 and _is_base_3(tensor) and native.has_dot(isa):
        layout = LAYOUTS["BS_BASE_3"]
    groups = -(-tensor.shape[0] // GROUP)
    return round((layout.code_bytes / layout.rows + layout.spans * SCALE_BYTES) * groups * tensor.rows)


def seems_wide(model: Model, tensor: Tensor) -> bool:
    """Whether it is a matrix with one scale a row, judged by its first row."""
    if not (tensor.format and tensor.suits_kernels):
        return False
    return suits_wide_form(next(model.chunks(tensor, 1)), tensor.format, tensor.shape[0])


def has_row_scales(model: Model) -> bool:
    return any(seems_wide(model, tensor) for tensor in model.decoded_with)


def _dropped_scales(model: Model, tensor: Tensor, kernel: Kernel) -> int:
    """The bytes that a wide form does not read, though they are set aside."""
    if kernel.is_stock or not kernel.descriptor.has_wide_form or not seems_wide(model, tensor):
        return 0
    return tensor.rows * (SCALE_BYTES * tensor.shape[0] // GROUP - ROW_SCALE_BYTES)


def _sketch_bytes(head: Tensor) -> int:
    bits, floats_a_row = 3, 3
    return head.rows * (-(-head.shape[0] // GROUP) * GROUP * bits // 8 + floats_a_row * FLOAT_BYTES)


def second_stage_bytes(model: Model, head: Head) -> int:
    """What is read of each row that is scored in full."""
    if not model.head:
        return 0
    return model.head.size // model.head.rows if head == SKETCH else model.head.shape[0]


def _in_use(model: Model, tensor: Tensor, size: int) -> int:
    """The part of a tensor's size that one token's experts have."""
    experts, used = model.setting("expert_count"), model.setting("expert_used_count")
    return size * used // experts if tensor.has_experts and 0 < used <= experts else size


def bytes_per_token(model: Model, kernel: Kernel, head: Head = DENSE, isa: Isa | None = None) -> int:
    """The weights that one token reads, with every gate open and without a head's second stage."""

    def read(tensor: Tensor) -> int:
        if tensor is model.head and head.has_two_stages and model.takes_head(head):
            return tensor.weights if head.is_planes else _sketch_bytes(tensor)  # planes 0-4 are one byte
        size = _loaded_size(model, tensor, kernel, isa) - _dropped_scales(model, tensor, kernel)
        return _in_use(model, tensor, size)

    return sum(map(read, model.decoded_with))


def _gated_copies(model: Model, kernel: Kernel, isa: Isa | None) -> int:
    if kernel.is_stock or not has_squared_relu(model) or os.environ.get("GGML_BITSTATE_PLAIN_GATE") is not None:
        return 0
    lib, config = native.library(), native.configure(kernel, isa)
    orders = {".ffn_up.weight": lib.BS_BY_ROWS, ".ffn_down.weight": lib.BS_BY_COLUMNS}
    return sum(
        lib.bs_copy_bytes(config, order, tensor.rows, tensor.shape[0])
        for tensor in model.decoded_with
        for ending, order in orders.items()
        if tensor.name.endswith(ending) and seems_wide(model, tensor)
    )


def weight_memory(model: Model, kernel: Kernel, isa: Isa | None = None) -> int:
    """A table that is only looked up stays in the file, and so do a mapped model's idle experts."""
    if kernel.reads_in_place:
        return bytes_per_token(model, kernel, isa=isa)
    held = INT8 if kernel == BASE_3 else kernel  # room for +2 codes is set aside before the tensor is read
    own = sum(_loaded_size(model, t, kernel if _is_base_3(t) else held, isa) for t in model.decoded_with)
    return own + _gated_copies(model, kernel, isa)
