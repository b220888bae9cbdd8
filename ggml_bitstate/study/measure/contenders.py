"""What the microbenchmark times: our kernels, the tree's own dot products, and a plain read."""

import functools
import time
from dataclasses import dataclass
from typing import Any

import gguf
import numpy as np

from ...base.catalogue import PQ2_0
from ...base.errors import CheckFailed
from ...base.isas import Isa
from ...base.kernel_names import F32, STOCK_TQ2_0, TREE_DOTS, FileKernel, Kernel
from ...build.builder import Build
from ...kernels import native
from ...kernels.matrix import CHECKED_ROWS, Matrix
from ...kernels.native import ffi, pointer
from ...reference import lns8, phases
from ...reference.blocks import GROUP, Array, pack
from ...reference.matvec import STOCK_TOLERANCE, TOLERANCE, matvec, relative_error
from . import rooflines
from .capture import unique_states


@dataclass(frozen=True)
class Problem:
    codes: Array  # [row, column]
    scales: Array  # [row, span]; a tree's dot products need spans of 256
    x: Array  # [input, column]
    tokens: int = 1  # in a batch, which only our kernels take
    parts: int = 1  # matrices of this size that make up the whole, and so are in cache together
    by_columns: bool = False  # int8 reads the copy that it has of a BitNet's ffn_down, and skips zero inputs

    @functools.cached_property
    def unique_states(self) -> float:
        return unique_states(lns8.encode_groups(self.x).first)

    @functools.cached_property
    def nonzero_buckets(self) -> float:
        """The mean number of states whose population in a row is not zero, over a sample of groups and rows."""
        encoded = lns8.encode_groups(self.x[0]).first[:8]
        trits = self.codes[:64].view(np.int8).reshape(-1, self.x.shape[1] // GROUP, GROUP) - 1
        populations = [phases.histogram(trits[:, g], codes) for g, codes in enumerate(encoded)]
        return float(np.count_nonzero(populations, axis=2).mean())

    def raw(self, rows: slice | Array = slice(None)) -> Array:
        return pack(self.codes[rows], self.scales[rows], PQ2_0)


def is_in(build: Build | None, name: str) -> bool:
    """Whether there is a tree with the type, if this contender needs one."""
    return name not in TREE_DOTS or bool(build and (name == STOCK_TQ2_0 or TREE_DOTS[name] in build.formats))


def _by_columns(matrix: Matrix, raw: Array) -> tuple[Any, Array]:
    """A wide matrix's copy as one thread reads it, and its bytes."""
    lib, whole, copy = native.library(), ffi.new("bs_matrix *", matrix._c[0]), ffi.new("bs_matrix *")
    config = ffi.addressof(matrix._c, "config")
    packed = native.aligned_bytes(lib.bs_copy_bytes(config, lib.BS_BY_COLUMNS, matrix.rows, matrix.cols))
    if not lib.bs_lay_out_copy(whole, lib.BS_BY_COLUMNS, copy, pointer(packed)):
        raise ValueError(f"{matrix.kernel} has no copy by columns of this matrix")
    lib.bs_fill(copy, PQ2_0.type_id, pointer(raw), 0, 1)
    return ffi.new("bs_matrix *", lib.bs_columns_for(whole, 1)), packed[: copy.bytes]


class Contender:
    """Multiplies copy after copy of a matrix, each by a fresh input. With no `arena`, its parts stay in cache."""

    def __init__(self, name: str, problem: Problem, arena: Array | None, build: Build | None, isa: Isa | None) -> None:
        self.name, self.parts, self.matrix = name, problem.parts, None
        self._drive: Any = ffi.dlopen(str(build.drive)) if build and name in TREE_DOTS else None
        rows, cols = problem.codes.shape
        if name == STOCK_TQ2_0:
            weights = (problem.codes.astype(np.float32) - 1) * np.repeat(problem.scales, 256, axis=1)
            one = gguf.quantize(weights, gguf.GGMLQuantizationType.TQ2_0).ravel()
        elif build and name in TREE_DOTS:
            one = pack(problem.codes, problem.scales, build.formats[TREE_DOTS[name]]).ravel()
        else:
            self.matrix = Matrix(problem.raw(), PQ2_0.name, cols, name, isa)
            self._c, one = self.matrix._c, self.matrix._packed[: self.matrix._c.bytes]
            if problem.by_columns:
                self._c, one = _by_columns(self.matrix, problem.raw())
        self.bytes, stride = len(one), len(one) + -len(one) % 128
        memory = native.aligned_bytes(problem.parts * stride) if arena is None else arena
        copies = len(memory) // stride
        memory[: copies * stride].reshape(copies, stride)[:, : len(one)] = one
        self._y = np.zeros((problem.tokens, rows), np.float32)
        work_bytes = native.library().bs_work_bytes(self._c, problem.tokens, 1) if self.matrix else 4 * cols
        self._alive = pointer(memory), pointer(problem.x, "float"), pointer(self._y, "float")
        self._work = pointer(native.aligned_bytes(work_bytes))
        fields = {"stride": stride, "copies": copies, "rows": rows, "cols": cols}
        fields |= {"inputs": len(problem.x) // problem.tokens, "tokens": problem.tokens}
        pointers = dict(zip(("weights", "x", "y", "work"), (*self._alive, self._work), strict=True))
        self._load = ffi.new("bs_workload *", fields | pointers)
        self.error = self._check(problem)

    def _check(self, problem: Problem) -> float:
        """The very loop that will be timed, against the reference."""
        self.run(1)
        rows = np.unique(np.linspace(0, len(problem.codes) - 1, CHECKED_ROWS).astype(int))
        kernel = Kernel(self.name) if self.matrix else F32
        want = matvec(problem.raw(rows), PQ2_0, problem.x[: problem.tokens], kernel.name, kernel.dial, kernel.phases)
        typical = np.linalg.norm(problem.x[0]) * problem.scales.mean()  # so that one small sum is not the yardstick
        error = relative_error(np.append(self._y[:, rows], typical), np.append(want, typical))
        if not error <= (TOLERANCE if self.matrix else STOCK_TOLERANCE):
            remedy = "mend its file" if isinstance(kernel, FileKernel) else "report this"
            raise CheckFailed(
                f"{self.name} failed: it is off by {error:.2g} from its reference, so it is not timed: {remedy}."
            )
        return error

    def run(self, repetitions: int, probe: Any = ffi.NULL) -> float:
        """Seconds for one product."""
        self._load.first += self._load.repetitions
        self._load.repetitions = repetitions
        start = time.perf_counter()
        if self.matrix:
            native.library().bs_repeat(self._c, self._load, probe)
        else:
            self._drive.drive_repeat(TREE_DOTS[self.name], self._load)
        return (time.perf_counter() - start) / repetitions


class Reader:
    """Reads as many bytes as a PQ2_0 matrix has, and computes nothing."""

    def __init__(self, problem: Problem, arena: Array, pattern: tuple[int, int]) -> None:
        self.bytes, self._arena, self._pattern = PQ2_0.bytes_for(problem.codes.size), arena, pattern

    def run(self, repetitions: int) -> float:
        start = time.perf_counter()
        rooflines.read(self._arena, self._pattern)
        return (time.perf_counter() - start) * self.bytes / len(self._arena)
