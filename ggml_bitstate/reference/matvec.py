"""What each kernel should compute: its rounding of the activations, then exact arithmetic."""

import numpy as np

from ..base.catalogue import PHASES, Format, Input, Sum
from ..base.encoding import DEFAULT, Encoding
from ..base.kernel_names import Kernel
from . import fractional, lns8
from .blocks import GROUP, Array, Buffer, suits_wide_form, unpack
from .scales import product_values
from .weights import dequantize


def int8_groups(x: Array, span: int = GROUP) -> tuple[Array, Array]:
    """The control's encoder: int8 values by run of `span`, and each run's step."""
    v, peak = lns8.normalise(x, span)
    return np.rint(v * np.float32(127)).astype(np.int8), peak / 127


def rounded_input(
    x: Array, rounding: Input, dial: float, phase_count: int = PHASES, wide: bool = False, encoding: Encoding = DEFAULT
) -> Array:
    """The values that a kernel multiplies by, for x as [..., width]."""
    width = x.shape[-1]
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -width % GROUP)])
    if rounding is Input.FLOATS:
        values = padded.astype(np.float64)
    elif rounding is Input.INT8:
        values = np.multiply(*int8_groups(padded, width if wide else GROUP))
    elif encoding != DEFAULT:
        values = lns8.encode_as(padded, encoding).values()
    else:
        encode = lns8.encode_tokens if wide else lns8.encode_groups
        values = encode(padded, dial if rounding is Input.LNS8_TWO_TERMS else 0, phase_count).values()
    return values.reshape(padded.shape)[..., :width]


def _by_group(raw: Buffer, fmt: Format, width: int) -> tuple[Array, Array]:
    """Trits as [row, group, column], and scales as [row, group]."""
    codes, scales = unpack(raw, fmt)
    trits = codes.view(np.int8).reshape(-1, width // GROUP, GROUP) - 1
    first_block_of_group = np.arange(0, codes.size, GROUP) // fmt.weights
    return trits, scales[first_block_of_group].reshape(len(trits), -1).astype(np.float64)


def _pure_lns(trits: Array, scales: Array, encoded: lns8.Encoded, bits: int) -> Array:
    sums = np.array([fractional.dot(trits[:, g], codes, bits) for g, codes in enumerate(encoded.first)])
    return np.asarray((sums * encoded.gain * scales.T).sum(axis=0))


def _as_the_kernels_have_it(gains: Array, encoding: Encoding) -> Array:
    """In float32, as the peak times a constant. A last bit can decide how its logarithm is rounded."""
    top = lns8.TOP_VALUE if encoding.gain is None else 1
    fractions, exponents = np.frexp(gains * top)
    return np.asarray(np.ldexp((fractions.astype(np.float32) * np.float32(1 / top)).astype(np.float64), exponents))


def _whole_lns(trits: Array, scales: Array, x: Array, encoding: Encoding, bits: int) -> Array:
    encoded, is_finite = lns8.encode_as(x, encoding), np.isfinite(scales).all(axis=1) & np.isfinite(x).all()
    gains = _as_the_kernels_have_it(np.nan_to_num(encoded.gain[:, 0]), encoding)
    sums = fractional.row_sums(trits, encoded.first, np.where(np.isfinite(scales), scales, 0), gains, bits)
    return np.where(is_finite, fractional.to_float(fractional.to_state(sums, bits), 0), np.nan)


def _generic(trits: Array, scales: Array, encoded: lns8.Encoded) -> Array:
    is_finite = np.isfinite(scales)
    scale_codes = lns8.encode(np.where(is_finite, scales, 0))
    products = (trits[:, g] * product_values(codes, scale_codes[:, g]) for g, codes in enumerate(encoded.first))
    total = (np.array([own.sum(axis=1) for own in products]) * encoded.gain).sum(axis=0)
    return np.where(is_finite.all(axis=1), total, np.nan)


def matvec(
    raw: Buffer,
    fmt: Format,
    x: Array,
    kernel: str,
    dial: float = 0,
    phase_count: int = PHASES,
    wide: bool | None = None,
    encoding: Encoding = DEFAULT,
) -> Array:
    """[token, row] for x as [token, width]. If `raw` is part of a matrix, `wide` speaks for the whole."""
    own, width = Kernel(kernel).descriptor, x.shape[1]
    if own.sum is Sum.LOG_SUM:
        groups = _by_group(raw, fmt, width)
        if own.stays_in_log:
            return np.stack([_whole_lns(*groups, token, encoding, int(dial)) for token in x])
        return np.stack([_pure_lns(*groups, lns8.encode_as(token, encoding), int(dial)) for token in x])
    if encoding.generic:
        groups = _by_group(raw, fmt, width)
        return np.stack([_generic(*groups, lns8.encode_as(token, encoding)) for token in x])
    weights = dequantize(raw, fmt.name).reshape(-1, width).astype(np.float64)
    wide = own.has_wide_form and (suits_wide_form(raw, fmt, width) if wide is None else wide)
    return np.asarray(rounded_input(x, own.input, dial, phase_count, wide, encoding) @ weights.T)


def relative_error(got: Array, want: Array) -> float:
    """The largest difference, as a share of the largest wanted magnitude. Any NaN is an infinite error."""
    difference, size = float(np.abs(got - want).max()), float(np.abs(want).max())
    if difference == 0:
        return 0.0
    return difference / size if size > 0 and np.isfinite(difference) else float("inf")


TOLERANCE = 1e-4
STOCK_TOLERANCE = 0.05  # of a tree's dot product, whose rounding is its own, against unrounded activations
