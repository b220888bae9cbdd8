"""Which rows of a record are wrong results. It is judged from their figures, so it holds for older records too."""

import math

import numpy as np

from ..kernels.names import MAINLINE, STOCK
from ..models.model import Model
from ..reference.blocks import unpack
from ..runtime.matmuls import TOLERANCE
from .records import Record, Row

_NOT_FINITE = "its logits are not finite"


def _finite(value: float | None) -> float:
    """A stored record has null where the figure was NaN or infinite."""
    return math.inf if value is None or math.isnan(value) else value


def fault(kind: str, row: Row) -> str | None:
    if kind == "tg128" and row.get("logits_finite") is False:
        return _NOT_FINITE
    if kind == "parity":
        if row["kernel"] not in (STOCK, MAINLINE) and _finite(row["max_matmul_error"]) > TOLERANCE:
            return f"a matmul differs from its reference by more than {TOLERANCE:g}"
        if _finite(row["mean_kld"]) == math.inf:
            return _NOT_FINITE
    return None


def failures(record: Record) -> list[str]:
    """One sentence for each kind of fault."""
    faults = {row.get("kernel"): fault(record["kind"], row) for row in record["rows"]}
    return [
        f"{', '.join(str(k) for k, own in faults.items() if own == found)} failed on {record['model']['name']}: {found}"
        for found in dict.fromkeys(filter(None, faults.values()))
    ]


def likely_cause(model: Model) -> str:
    """Reads the model, in case the fault is its own."""
    for tensor in model.decoded_with:
        for chunk in model.chunks(tensor):
            if tensor.format:
                values = unpack(chunk, tensor.format)[1]
            elif tensor.type_name in ("F16", "F32"):
                values = chunk.view("<f2" if tensor.type_name == "F16" else "<f4")
            else:
                break
            if not np.isfinite(values).all():
                return f"{tensor.name} of {model.name} holds a NaN or an infinity: download or convert the model again"
    return f"no scale of {model.name} is NaN or infinite, so the fault may be ours: report it with the record"
