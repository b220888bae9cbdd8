"""What rounding loses when a whole token shares one gain, as in the wide forms: LNS8 against int8."""

import numpy as np

from ...base.kernel_names import BITSTATE, FINE, INT8, Kernel
from ...reference.blocks import Array
from ...reference.matvec import rounded_input
from ..measure.capture import TAKEN, token_inputs
from ..measure.rig import Rig
from ..records.kinds.activations import TokenCount
from ..records.kinds.rounding import Rounding, RoundingRow

DISTINCT_INPUTS = ("attn_q", "attn_output", "ffn_up", "ffn_down")


def _error(x: Array, kernel: Kernel, wide: bool = True) -> float:
    """The mean over tokens of the relative RMS error."""
    rounded = rounded_input(x, kernel.descriptor.input, kernel.dial, wide=wide)
    return float(np.mean(np.linalg.norm(rounded - x, axis=1) / np.linalg.norm(x, axis=1)))


def rounding_row(matrix: str, x: Array) -> RoundingRow:
    return RoundingRow(
        matrix=matrix,
        zero_inputs=float(np.mean(x == 0)),
        peak_over_rms=float(np.mean(np.abs(x).max(axis=1) / np.sqrt(np.mean(x**2, axis=1)))),
        error_int8=_error(x, INT8),
        error_bitstate=_error(x, BITSTATE),
        error_fine=_error(x, FINE),
        error_int8_by_group=_error(x, INT8, wide=False),
    )


def measure(rig: Rig) -> Rounding:
    inputs = token_inputs(rig)
    rows = [rounding_row(matrix, inputs[matrix]) for matrix in DISTINCT_INPUTS]
    return Rounding(**rig.provenance(), settings=TokenCount(TAKEN), rows=rows)
