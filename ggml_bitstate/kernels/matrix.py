"""A ternary matrix, packed for one kernel."""

import os
import warnings

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..base.arguments import real_array, whole_number
from ..base.catalogue import KERNELS, PHASES, PQ2_0, Format
from ..base.encoding import DEFAULT, Encoding
from ..base.errors import BitStateError, CheckFailed
from ..base.kernel_names import BITSTATE, F32, INT8, Kernel
from ..base.setups import RoundingFunction
from ..reference import i2_s
from ..reference.blocks import GROUP, Array, Buffer, as_blocks, pack, type_named
from ..reference.checks import as_trits
from ..reference.matvec import TOLERANCE, matvec, relative_error
from . import native
from .kernel_file import compile_kernel
from .native import ffi, pointer
from .rounding import Rounding

CHECKED_ROWS = 256


def _blocks(raw: Buffer, type: str, cols: int, order: i2_s.Order) -> tuple[Array, Format, np.float32]:
    """The blocks to pack, their format, and the scale of the whole tensor."""
    kind = type_named(type)
    if isinstance(kind, Format):
        return as_blocks(raw, kind), kind, np.float32(1)
    (codes, scale), fmt = i2_s.split(raw, order), i2_s.carrier(cols)
    if codes.size % cols:
        raise BitStateError(f"{codes.size} weights of {kind.name} is not one or more rows of {cols}: check cols.")
    return as_blocks(i2_s.carried(codes, cols), fmt), fmt, scale


def _group_scales(scales: ArrayLike, rows: int, groups: int) -> Array:
    """As fp16, and as [row, group]."""
    given = real_array("scales", scales, np.float64)
    if given.shape not in ((), (rows,), (rows, 1), (rows, groups)):
        raise BitStateError(f"scales has shape {given.shape}: pass one number, ({rows},) or ({rows}, {groups}).")
    with np.errstate(over="ignore"):
        halves = given.astype(np.float16)
    if (lost := ~np.isfinite(halves) | ((halves == 0) & (given != 0))).any():
        raise BitStateError(f"fp16 cannot hold the scale {given[lost].flat[0]:g}: keep its size from 6e-8 to 65504.")
    return np.broadcast_to(halves.reshape(rows, -1) if halves.ndim else halves, (rows, groups))


class Matrix:
    """`raw` holds rows of `cols` weights as blocks of `type`, or as a whole I2_S tensor. It is copied, not kept.

    `kernel`, `isa` and `encoding` then name what really runs: a tensor that the kernel cannot represent goes to
    "int8", with a warning.
    """

    def __init__(
        self,
        raw: Buffer,
        type: str,
        cols: int,
        kernel: str | None = None,
        isa: str | None = None,
        *,
        i2s_order: str = "GROUP_128",
        encoding: str = DEFAULT,
        rounding: RoundingFunction | None = None,
        kernel_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if kernel_file is not None:
            if kernel is not None or rounding is not None:
                raise BitStateError("kernel_file says which kernel runs: leave out kernel and rounding.")
            kernel = compile_kernel(kernel_file, isa)
        self._rounding = None if rounding is None else Rounding.of(rounding, kernel)
        kernel = F32 if self._rounding else BITSTATE if kernel is None else kernel
        Kernel.require_among(kernel, tuple(KERNELS))
        self.encoding = Encoding(encoding)
        wanted, cols = Kernel(kernel).under(self.encoding), whole_number("cols", cols)
        blocks, fmt, self._scale = _blocks(raw, type, cols, i2_s.Order.named(i2s_order))
        if self.encoding.generic and self._scale != 1:
            raise BitStateError("the generic product needs each scale in its block, and I2_S has none: use from_trits.")
        if cols <= 0 or cols % fmt.weights:
            raise BitStateError(f"cols is {cols}: {fmt.name} needs a positive multiple of {fmt.weights}.")
        self.cols = cols
        self.rows, left_over = divmod(len(blocks) * fmt.weights, cols)
        if left_over or not self.rows:
            raise BitStateError(f"{blocks.size} bytes of {fmt.name} is not one or more rows of {cols}: check cols.")
        lib, config = native.library(), native.configure(wanted, isa, self.encoding)
        self._packed = native.aligned_bytes(lib.bs_packed_bytes(config, fmt.type_id, self.rows, cols))
        self._c = ffi.new("bs_matrix *")
        source = pointer(np.require(blocks.view(np.uint16), requirements="A"))
        lib.bs_pack(self._c, config, fmt.type_id, source, self.rows, cols, pointer(self._packed))
        self.kernel = str(INT8 if self._c.fallback_reason else wanted)
        self.isa: str = ffi.string(lib.bs_isa_name(config.isa)).decode()
        if self._c.fallback_reason:
            self.encoding = DEFAULT
            reason = ffi.string(self._c.fallback_reason).decode()
            warnings.warn(f"this matrix runs on int8, not {wanted}: {reason}", RuntimeWarning, stacklevel=2)
        elif kernel_file is not None:
            self._check(blocks, fmt, wanted)

    def _check(self, blocks: Array, fmt: Format, kernel: Kernel) -> None:
        """Its first rows against their reference."""
        x = np.random.default_rng(0).standard_normal((2, self.cols), np.float32)
        rows = min(self.rows, CHECKED_ROWS)
        own = blocks[: rows * self.cols // fmt.weights]
        want = self._scale * matvec(own, fmt, x, kernel, kernel.dial, wide=bool(self._c.wide), encoding=self.encoding)
        if np.isfinite(want).all() and (error := relative_error(self.matvec(x)[:, :rows], want)) > TOLERANCE:
            raise CheckFailed(f"{kernel} failed: it is off by {error:.2g} from its reference: mend its file.")

    @classmethod
    def from_trits(
        cls,
        trits: ArrayLike,
        scales: ArrayLike = 1.0,
        kernel: str | None = None,
        isa: str | None = None,
        *,
        encoding: str = DEFAULT,
        rounding: RoundingFunction | None = None,
        kernel_file: str | os.PathLike[str] | None = None,
    ) -> "Matrix":
        """From (rows, cols) weights of -1, 0 and 1, at any width.

        `scales` is one number, one for each row, or one for each row and 128 columns. Each is rounded to fp16, as in a
        GGUF.
        """
        trits = as_trits(trits)
        if trits.ndim != 2 or not trits.size:
            raise BitStateError(f"trits has shape {trits.shape}: pass (rows, cols), with at least one of each.")
        codes = np.pad(trits, [(0, 0), (0, -trits.shape[1] % GROUP)]) + 1
        raw = pack(codes, _group_scales(scales, len(codes), codes.shape[1] // GROUP), PQ2_0)
        matrix = cls(
            raw, PQ2_0.name, codes.shape[1], kernel, isa, encoding=encoding, rounding=rounding, kernel_file=kernel_file
        )
        matrix.cols = trits.shape[1]
        return matrix

    def matvec(self, x: ArrayLike, threads: int = 1) -> NDArray[np.float32]:
        """W x as (rows,) for x of (cols,), or as (tokens, rows) for x of (tokens, cols)."""
        lib, values = native.library(), native.activations(x, self.cols)
        tokens = values.size // self.cols
        if self._rounding and tokens:
            values = self._rounding(values.reshape(tokens, -1), "matrix").reshape(values.shape)
        if padding := self._c.cols - self.cols:
            values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, padding)])
        y = np.empty((*values.shape[:-1], self.rows), np.float32)
        work = native.aligned_bytes(lib.bs_work_bytes(self._c, tokens, native.team_size(threads)))
        arguments = (pointer(values, "float"), self._c.cols, pointer(y, "float"), self.rows, tokens, pointer(work))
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
