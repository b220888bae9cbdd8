"""Whether a kernel is as accurate as int8, which every claim of speed must say."""

from enum import Enum
from typing import NamedTuple

from ...base.kernel_names import INT8, Kernel
from ..records.evidence import Evidence
from ..records.kinds.parity import UNEVEN_ROWS, Parity, best_quality, distances_from_f32

EQUAL_QUALITY = 1.1  # times int8's mean KLD from f32, at most


class Quality(Enum):
    EQUAL = "as accurate"
    COARSER = "coarser"
    UNKNOWN = "quality unknown"


class Accuracy(NamedTuple):
    record: Parity
    kld: float  # the mean, from f32
    int8_kld: float

    @property
    def quality(self) -> Quality:
        return Quality.EQUAL if self.kld <= EQUAL_QUALITY * self.int8_kld else Quality.COARSER


def accuracy(e: Evidence, kernel: Kernel, row_scales: bool) -> Accuracy | None:
    """With one scale a row both kernels round differently, so only a model of the same kind can say."""

    def fits(record: Parity) -> bool:
        is_fair = not record.model.name.startswith(UNEVEN_ROWS)
        return is_fair and bool(record.row_scales) == row_scales and {kernel, INT8} <= distances_from_f32(record).keys()

    if not (record := best_quality(e, fits)):
        return None
    klds = distances_from_f32(record)
    return Accuracy(record, klds[kernel], klds[INT8])


def quality_of(e: Evidence, kernel: Kernel, row_scales: bool) -> Quality:
    return found.quality if (found := accuracy(e, kernel, row_scales)) else Quality.UNKNOWN
