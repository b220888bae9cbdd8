"""A ternary matrix, packed for one kernel."""

import warnings

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arguments import whole_number
from ..catalogue import KERNELS, PHASES, Format
from ..errors import BitStateError
from ..reference import i2_s
from ..reference.blocks import Array, Buffer, as_blocks, type_named
from . import native
from .names import INT8, Kernel
from .native import ffi, pointer


def _blocks(raw: Buffer, type: str, cols: int, order: i2_s.Order) -> tuple[Array, Format, np.float32]:
    """The blocks to pack, their format, and the scale of the whole tensor."""
    kind = type_named(type)
    if isinstance(kind, Format):
        return as_blocks(raw, kind), kind, np.float32(1)
    (codes, scale), fmt = i2_s.split(raw, order), i2_s.carrier(cols)
    if codes.size % cols:
        raise BitStateError(f"{codes.size} weights of {kind.name} is not one or more rows of {cols}: check cols.")
    return as_blocks(i2_s.carried(codes, cols), fmt), fmt, scale


class Matrix:
    """`raw` holds rows of `cols` weights as blocks of `type`, or as a whole I2_S tensor. It is copied, not kept.

    `kernel` and `isa` then name what really runs: a tensor that the kernel cannot represent goes to "int8", with a
    warning.
    """

    def __init__(
        self,
        raw: Buffer,
        type: str,
        cols: int,
        kernel: str = "bitstate",
        isa: str | None = None,
        *,
        i2s_order: str = "GROUP_128",
    ) -> None:
        Kernel.require_among(kernel, tuple(KERNELS))
        wanted, cols = Kernel(kernel), whole_number("cols", cols)
        blocks, fmt, self._scale = _blocks(raw, type, cols, i2_s.Order.named(i2s_order))
        if cols <= 0 or cols % fmt.weights:
            raise BitStateError(f"cols is {cols}: {fmt.name} needs a positive multiple of {fmt.weights}.")
        self.cols = cols
        self.rows, left_over = divmod(len(blocks) * fmt.weights, cols)
        if left_over or not self.rows:
            raise BitStateError(f"{blocks.size} bytes of {fmt.name} is not one or more rows of {cols}: check cols.")
        lib, config = native.library(), native.configure(str(wanted), isa)
        self._packed = native.aligned_bytes(lib.bs_packed_bytes(config, fmt.type_id, self.rows, cols))
        self._c = ffi.new("bs_matrix *")
        source = pointer(np.require(blocks.view(np.uint16), requirements="A"))
        lib.bs_pack(self._c, config, fmt.type_id, source, self.rows, cols, pointer(self._packed))
        self.kernel = str(INT8 if self._c.detour else wanted)
        self.isa: str = ffi.string(lib.bs_isa_name(config.isa)).decode()
        if self._c.detour:
            reason = ffi.string(self._c.detour).decode()
            warnings.warn(f"this matrix runs on int8, not {wanted}: {reason}", RuntimeWarning, stacklevel=2)

    def matvec(self, x: ArrayLike, threads: int = 1) -> NDArray[np.float32]:
        """W x as (rows,) for x of (cols,), or as (tokens, rows) for x of (tokens, cols)."""
        lib, values = native.library(), native.activations(x, self.cols)
        tokens = values.size // self.cols
        y = np.empty((*values.shape[:-1], self.rows), np.float32)
        work = native.aligned_bytes(lib.bs_work_bytes(self._c, tokens, native.team_size(threads)))
        arguments = (pointer(values, "float"), self.cols, pointer(y, "float"), self.rows, tokens, pointer(work))
        native.as_team(threads, lambda team: lib.bs_matmul(self._c, *arguments, team, ffi.NULL))
        y *= self._scale
        return y

    def _integers(self, codes: Array) -> Array:
        """The kernel's exact sums as [row, phase], for the given codes of the first group. int8 has one, at phase 0."""
        lib, given = native.library(), ffi.new("bs_codes *", {"code": codes.tolist(), "gain": 1})
        work = pointer(native.aligned_bytes(lib.bs_work_bytes(self._c, 1, 1)))
        tiles = np.zeros((self._c.tiles, PHASES, self._c.tile_rows), np.int32)
        for number, tile in enumerate(tiles):
            if not lib.bs_integers(self._c, number, 0, given, pointer(tile, "int32_t"), work):
                raise BitStateError(f"{self.kernel} forms no integers: use bitstate or int8.")
        return np.concatenate(tiles, axis=1).T[: self.rows].astype(np.int64)
