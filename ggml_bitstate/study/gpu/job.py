"""One product in the layouts that matvec.cu reads, and what the references say that it gives."""

from typing import NamedTuple

import numpy as np

from ...base.catalogue import PHASES
from ...reference import lns8, phases
from ...reference.blocks import GROUP, Array
from ...reference.matvec import int8_groups
from ..records.kinds.gpu import BALLOT, READ
from .device import BLOCK, Buffer, Gpu, Launch

BUILD_SETS = "build_sets"
WARP = 32
WORD_SETS_BYTES = 272  # sizeof(word_sets)
_POINTERS = ("weights", "scales", "x", "gains", "x_sums", "words", "y", "integers")
JOB = np.dtype([(name, np.uint64) for name in (*_POINTERS, "rows", "groups", "span_groups", "slice_groups")])


class Product(NamedTuple):
    trits: Array  # [row, column]; rows come in whole blocks, and columns in whole groups
    scales: Array  # [row, span] in fp16: one for each group, or one for each row
    x: Array

    @property
    def span(self) -> int:
        return len(self.x) // int(self.scales.shape[1])

    @property
    def bytes(self) -> int:
        return self.trits.size // 4 + self.scales.nbytes


def _bit_planes(trits: Array) -> Array:
    """For each 32 columns, a word of the weights that are not zero and a word of the negative ones."""
    words = [np.packbits(plane, axis=1, bitorder="little").view("<u4") for plane in (trits != 0, trits < 0)]
    return np.stack(words, axis=-1).reshape(len(trits), -1)


def _two_bit_codes(trits: Array) -> Array:
    fields = (trits + 1).view(np.uint8).reshape(len(trits), -1, 4, 4)
    packed = fields[:, :, 0] | fields[:, :, 1] << 2 | fields[:, :, 2] << 4 | fields[:, :, 3] << 6
    return np.asarray(packed.reshape(len(trits), -1).view("<u4"))


class Check(NamedTuple):
    integers: int  # that were compared
    mismatches: int
    error: float  # the largest of y, over its root mean square


class Job:
    """The weights are on the device `copies` times, so that a run through them all finds none in its cache."""

    def __init__(self, gpu: Gpu, kernel: str, product: Product, copies: int = 1) -> None:
        self.gpu, self.kernel, self.product = gpu, kernel, product
        rows, columns = product.trits.shape
        if kernel == BALLOT:
            self._words = _bit_planes(product.trits)
            self._x, _, self._gains = lns8.encode_groups(product.x, span=product.span)
        else:
            self._words = _two_bit_codes(product.trits)
            self._x, self._gains = int8_groups(product.x, product.span)
        weights = np.ascontiguousarray(self._words.reshape(rows, -1, 4).swapaxes(0, 1))
        scales = np.ascontiguousarray(product.scales.T)
        self._copies = [{"weights": gpu.put(weights), "scales": gpu.put(scales)} for _ in range(copies)]
        self._shared = {
            "x": gpu.put(self._x),
            "gains": gpu.put(self._gains.astype(np.float32)),
            "x_sums": gpu.put(self._x.reshape(-1, GROUP).sum(axis=1, dtype=np.int32)),
            "words": gpu.put(np.zeros(columns // WARP * WORD_SETS_BYTES, np.uint8)),
            "y": gpu.put(np.zeros(rows, np.float32)),
        }

    def _launches(self, buffers: dict[str, Buffer], slice_groups: int) -> list[Launch]:
        rows, groups = len(self.product.trits), len(self.product.x) // GROUP
        addresses = (buffers[name].address if name in buffers else 0 for name in _POINTERS)
        job = np.array([(*addresses, rows, groups, self.product.span // GROUP, slice_groups)], JOB)
        product = Launch(self.kernel, (rows // BLOCK, -(-groups // slice_groups)), job)
        return [Launch(BUILD_SETS, (groups * GROUP // BLOCK, 1), job), product] if self.kernel == BALLOT else [product]

    def launches(self, slice_groups: int) -> list[Launch]:
        """For timing: through every copy, and adding to one y that nobody reads."""
        return [launch for copy in self._copies for launch in self._launches(self._shared | copy, slice_groups)]

    def _due_integers(self) -> Array:
        """As [row, span, integer]."""
        spans = zip(np.split(self.product.trits, len(self._x), axis=1), self._x, strict=True)
        if self.kernel == BALLOT:
            return np.stack([phases.direct(np.asfortranarray(trits), codes) for trits, codes in spans], axis=1)
        return np.stack([np.einsum("rc,c", trits, x, dtype=np.int64) for trits, x in spans], axis=1)[..., None]

    def check(self, slice_groups: int) -> Check:
        scales = self.product.scales
        y = self.gpu.put(np.zeros(len(scales), np.float32))
        integers = self.gpu.put(np.zeros((*scales.shape, PHASES if self.kernel == BALLOT else 1), np.int32))
        self.gpu.run(self._launches(self._shared | self._copies[-1] | {"y": y, "integers": integers}, slice_groups))
        if self.kernel == READ:
            due = np.concatenate([self._words, scales.view(np.uint16)], axis=1).sum(axis=1, dtype=np.uint32)
            return Check(due.size, int(np.count_nonzero(y.read().view(np.uint32) != due)), 0)
        due = self._due_integers()
        sums = phases.materialise(due) if self.kernel == BALLOT else due[..., 0]
        due_y = np.sum(sums * scales.astype(np.float64) * self._gains.T, axis=1)
        error = np.abs(y.read() - due_y).max() / np.sqrt(np.mean(np.square(due_y)))
        return Check(due.size, int(np.count_nonzero(integers.read() != due)), float(error))
