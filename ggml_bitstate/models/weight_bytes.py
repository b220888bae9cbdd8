"""The bytes of weights that a token reads, and that a loaded model holds. The C library gives every packed size."""

import os
from typing import NamedTuple

import numpy as np

from ..base import machine
from ..base.catalogue import Q1_0
from ..base.encoding import DEFAULT, Encoding
from ..base.heads import DENSE, SKETCH, Head
from ..base.isas import Isa
from ..base.kernel_names import INT8, Kernel
from ..kernels import native
from ..kernels.native import ffi, pointer
from .header import Tensor
from .model import Model
from .repairs import has_squared_relu


class Packing(NamedTuple):
    """What a kernel makes of a ternary tensor."""

    bytes: int
    is_wide: bool
    has_split_scales: bool
    fallback_reason: str | None  # why int8 runs it instead


class Packer:
    """Asks the library what one of our kernels would do with a tensor, without packing it."""

    def __init__(self, kernel: Kernel, isa: Isa | None = None, encoding: Encoding = DEFAULT) -> None:
        self._lib, self._config = native.library(), native.configure(kernel, isa, encoding)

    def packing(self, model: Model, tensor: Tensor, scan: bool = False) -> Packing:
        """Judged by its first row, or with `scan` by all of them."""
        assert tensor.format
        sample = np.concatenate(list(model.chunks(tensor))) if scan else next(model.chunks(tensor, 1))
        own, cols, rows = ffi.new("bs_matrix *"), tensor.shape[0], tensor.expert(0).rows
        sample_rows = sample.size // tensor.format.bytes_for(cols)
        found = self._lib.bs_survey(tensor.format.type_id, pointer(sample), sample_rows, cols, 0, 1)
        self._lib.bs_lay_out(own, self._config, tensor.format.type_id, found, rows, cols, 1, ffi.NULL)
        reason = ffi.string(own.fallback_reason).decode() if own.fallback_reason else None
        return Packing(own.bytes * tensor.rows // rows, bool(own.wide), bool(own.split_scales), reason)

    def reserved_bytes(self, tensor: Tensor) -> int:
        """They are set aside before the tensor is read, so they have room for whatever it may hold."""
        assert tensor.format
        rows = tensor.expert(0).rows
        one: int = self._lib.bs_packed_bytes(self._config, tensor.format.type_id, rows, tensor.shape[0])
        return one * tensor.rows // rows

    def gated_copy_bytes(self, tensor: Tensor) -> int:
        """Of the second copy that a matrix gets under squared ReLU."""
        orders = {"ffn_up": self._lib.BS_BY_ROWS, "ffn_down": self._lib.BS_BY_COLUMNS}
        order = orders.get(tensor.name.removesuffix(".weight").rpartition(".")[2])
        return int(self._lib.bs_copy_bytes(self._config, order, tensor.rows, tensor.shape[0])) if order else 0


def has_row_scales(model: Model) -> bool:
    """Whether any matrix has one scale a row, and so would run in int8's wide form."""
    packer = Packer(INT8)
    return any(packer.packing(model, tensor).is_wide for tensor in model.decoded_with if tensor.suits_kernels)


def _stored_bytes(tensor: Tensor) -> int:
    return tensor.format.bytes_for(tensor.weights) if tensor.format else tensor.size


def _first_stage_bytes(tensor: Tensor, head: Head) -> int:
    """The planes are two arrays of one size, and the first stage reads one."""
    lib, shape = native.library(), (tensor.rows, tensor.shape[0])
    return int(lib.bs_head_bytes(*shape) // 2 if head.is_planes else lib.bs_sketch_bytes(*shape))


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
    packer = None if kernel.reads_in_place else Packer(kernel, isa)

    def read(tensor: Tensor) -> int:
        if tensor is model.head and head.has_two_stages and model.takes_head(head):
            return _first_stage_bytes(tensor, head)
        size = packer.packing(model, tensor).bytes if packer and tensor.suits_kernels else _stored_bytes(tensor)
        return _in_use(model, tensor, size)

    return sum(map(read, model.decoded_with))


def multiply_adds_per_token(model: Model) -> int:
    """Of the layers' matrices. A prompt takes only its last token through the head."""
    return sum(_in_use(model, t, t.weights) for t in model.decoded_with if t.layer is not None and t.rows > 1)


def _is_repacked_by_stock(tensor: Tensor, kernel: Kernel) -> bool:
    """llama.cpp copies Q1_0 into a layout of its own on Arm, if the CPU has SDOT."""
    return kernel.is_stock and tensor.format is Q1_0 and tensor.rows % 4 == 0 and "neon-dotprod" in machine.isas()


def copied_by_stock(model: Model, kernel: Kernel) -> int:
    return sum(tensor.size for tensor in model.decoded_with if _is_repacked_by_stock(tensor, kernel))


def weight_memory(model: Model, kernel: Kernel, isa: Isa | None = None) -> int:
    """A table that is only looked up stays in the file, and so do a mapped model's idle experts."""
    if kernel.reads_in_place:
        mapped = (t for t in model.decoded_with if not _is_repacked_by_stock(t, kernel))
        return copied_by_stock(model, kernel) + sum(_in_use(model, t, _stored_bytes(t)) for t in mapped)
    packer, tensors = Packer(kernel, isa), model.decoded_with
    held = sum(packer.reserved_bytes(t) if t.suits_kernels else _stored_bytes(t) for t in tensors)
    if has_squared_relu(model) and "GGML_BITSTATE_PLAIN_GATE" not in os.environ:
        held += sum(packer.gated_copy_bytes(t) for t in tensors if t.suits_kernels)
    return held
