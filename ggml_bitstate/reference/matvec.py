"""What each kernel should compute: its rounding of the activations, then exact arithmetic."""

import numpy as np

from ..catalogue import KERNELS, PHASES, Format, Input, Sum
from . import fractional, lns8, phases
from .blocks import GROUP, Array, Buffer, suits_wide_form, unpack
from .weights import dequantize


def int8_groups(x: Array, span: int = GROUP) -> tuple[Array, Array]:
    """The control's encoder: int8 values by run of `span`, and each run's step."""
    v, peak = lns8.normalise(x, span)
    return np.rint(v * np.float32(127)).astype(np.int8), peak / 127


def rounded_input(x: Array, rounding: Input, dial: int, phase_count: int = PHASES, wide: bool = False) -> Array:
    """The values that a kernel multiplies by, for x as [..., width]."""
    width = x.shape[-1]
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -width % GROUP)])
    if rounding is Input.FLOATS:
        values = padded.astype(np.float64)
    elif rounding is Input.INT8:
        values = np.multiply(*int8_groups(padded, width if wide else GROUP))
    else:
        encode = lns8.encode_tokens if wide else lns8.encode_groups
        values = encode(padded, dial if rounding is Input.LNS8_TWO_TERMS else 0, phase_count).values()
    return values.reshape(padded.shape)[..., :width]


def _pure_lns(raw: Buffer, fmt: Format, x: Array, bits: int) -> Array:
    codes, scales = unpack(raw, fmt)
    trits = codes.view(np.int8).reshape(-1, len(x) // GROUP, GROUP) - 1
    first_block_of_group = np.arange(0, codes.size, GROUP) // fmt.weights
    scales = scales[first_block_of_group].reshape(len(trits), -1).astype(np.float64)
    encoded = lns8.encode_groups(x)
    y = np.zeros(len(trits))
    for g, group in enumerate(encoded.first):
        total = fractional.reduce(phases.histogram(trits[:, g], group), phases.present(group), bits)
        y += fractional.to_float(total, bits) * encoded.gain[g] * scales[:, g]
    return y


def matvec(
    raw: Buffer, fmt: Format, x: Array, kernel: str, dial: int = 0, phase_count: int = PHASES, wide: bool | None = None
) -> Array:
    """[token, row] for x as [token, width]. If `raw` is part of a matrix, `wide` speaks for the whole."""
    if KERNELS[kernel].sum is Sum.LOG_SUM:
        return np.stack([_pure_lns(raw, fmt, token, dial) for token in x])
    weights = dequantize(raw, fmt.name).reshape(-1, x.shape[1])
    wide = KERNELS[kernel].has_wide_form and (suits_wide_form(raw, fmt, x.shape[1]) if wide is None else wide)
    return np.asarray(rounded_input(x, KERNELS[kernel].input, dial, phase_count, wide) @ weights.T.astype(np.float64))


def relative_error(got: Array, want: Array) -> float:
    """The largest difference, as a share of the largest wanted magnitude. Any NaN is an infinite error."""
    difference, size = float(np.abs(got - want).max()), float(np.abs(want).max())
    if difference == 0:
        return 0.0
    return difference / size if size > 0 and np.isfinite(difference) else float("inf")
