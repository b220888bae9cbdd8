"""Why a check may have failed."""

import numpy as np

from ...models.model import Model
from ...reference.blocks import unpack
from ..records.record import AnyRecord, KernelRow


def _only_the_users_code_failed(record: AnyRecord) -> bool:
    failed = [row for row in record.rows if isinstance(row, KernelRow) and row.fault]
    return bool(failed) and all(row.rounding or row.kernel in (record.kernel_files or ()) for row in failed)


def likely_cause(model: Model, record: AnyRecord | None = None) -> str:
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
    if record and _only_the_users_code_failed(record):
        return f"no scale of {model.name} is NaN or infinite, and only your own code failed: mend its file"
    return f"no scale of {model.name} is NaN or infinite, so the fault may be ours: report it with the record"
