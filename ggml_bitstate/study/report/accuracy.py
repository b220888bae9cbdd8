"""Whether a kernel is as accurate as the control, which every claim of speed must say."""

from enum import Enum
from typing import NamedTuple

from ...base.facts import ModelFacts
from ...base.kernel_names import BASE_3, INT8, Kernel
from ..records.evidence import Evidence
from ..records.kinds.parity import UNEVEN_ROWS, Parity, best_quality, distances_from_f32
from ..records.kinds.tg128 import Tg128

EQUAL_QUALITY = 1.1  # times the control's mean KLD from f32, at most


class Quality(Enum):
    EQUAL = "as accurate"
    COARSER = "coarser"
    UNKNOWN = "quality unknown"


class Basis(NamedTuple):
    """What a claim about quality is about."""

    control: Kernel = INT8
    row_scales: bool = False
    model: ModelFacts | None = None

    @classmethod
    def of(cls, record: Tg128) -> "Basis":
        return cls(INT8 if record.control == BASE_3 else record.control, record.has_one_gain, record.model)

    @property
    def is_trained_for_its_control(self) -> bool:
        """As BitNet is for int8's one gain a token. No stand-in was, so none can speak for it."""
        return self.row_scales and self.control == INT8


class Accuracy(NamedTuple):
    record: Parity
    kld: float  # the mean, from f32
    control_kld: float

    @property
    def quality(self) -> Quality:
        return Quality.EQUAL if self.kld <= EQUAL_QUALITY * self.control_kld else Quality.COARSER


def accuracy(e: Evidence, kernel: Kernel, basis: Basis) -> Accuracy | None:
    """From the model itself, or else from one with the same kind of scales, on which both kernels round alike."""

    def has_both(record: Parity) -> bool:
        return {kernel, basis.control} <= distances_from_f32(record).keys() and not record.model.name.startswith(
            UNEVEN_ROWS
        )

    record = best_quality(e, lambda own: has_both(own) and own.model == basis.model)
    if not (record or basis.is_trained_for_its_control):
        record = best_quality(e, lambda own: has_both(own) and bool(own.row_scales) == basis.row_scales)
    if not record:
        return None
    klds = distances_from_f32(record)
    return Accuracy(record, klds[kernel], klds[basis.control])


def quality_of(e: Evidence, kernel: Kernel, basis: Basis) -> Quality:
    return found.quality if (found := accuracy(e, kernel, basis)) else Quality.UNKNOWN
