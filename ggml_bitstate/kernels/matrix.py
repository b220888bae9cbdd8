"""A ternary matrix, packed for one kernel."""

import warnings

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arguments import whole_number
from ..catalogue import KERNELS
from ..errors import BitStateError
from ..reference.blocks import Buffer, as_blocks, format_named
from . import native
from .names import INT8, Kernel
from .native import ffi, pointer


class Matrix:
    """`raw` holds rows of `cols` weights as blocks of `type`. It is copied, not kept.

    `kernel` and `isa` then name what really runs: a tensor that the kernel cannot represent goes to "int8", with a
    warning.
    """

    def __init__(self, raw: Buffer, type: str, cols: int, kernel: str = "bitstate", isa: str | None = None) -> None:
        Kernel.require_among(kernel, tuple(KERNELS))
        fmt, wanted = format_named(type), Kernel(kernel)
        blocks, cols = as_blocks(raw, fmt), whole_number("cols", cols)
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
        return y
