"""The brief's LNS8 (section 3): a byte S1|E4|L3, whose low seven bits are the state. State 0 is zero, and 74 is 1.0."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..base.arguments import real_array
from ..base.catalogue import PHASES
from ..base.encoding import DEFAULT, FLOOR, Encoding
from ..base.errors import BitStateError
from .blocks import GROUP, Array
from .checks import as_codes

ONE, TOP, SIGN = 74, 127, 128
TOP_VALUE = 2.0 ** ((TOP - ONE) / 8)
DIAL_STATE = 96
USUAL_STATES_UNDER_PEAK = 22  # for a few thousand Gaussian values
F = 2.0 ** ((np.arange(8) - 2) / 8)


def state(codes: Array) -> Array:
    return np.asarray(codes).astype(np.int64) & TOP


def sign(codes: Array) -> Array:
    return np.where(state(codes) == 0, 0, np.where(np.asarray(codes) & SIGN, -1, 1))


def decode(codes: ArrayLike) -> Array:
    """The exact value of each code, in FP64."""
    codes = as_codes(codes)
    return np.asarray(sign(codes) * 2.0 ** ((state(codes) - ONE) / 8))


def nearest_state(x: Array, phases: int = PHASES) -> Array:
    """Rounded in the log domain to that many steps an octave, and not yet held to 1..127."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.rint(phases * np.log2(np.abs(x, dtype=np.float64))) * (PHASES // phases) + ONE)


def _codes(states: Array, x: Array, floor: Array | int) -> Array:
    return np.where(states >= floor, np.minimum(states, TOP) + SIGN * (x < 0), 0).astype(np.uint8)


def encode(x: ArrayLike) -> Array:
    """With the brief's fixed base: saturates at state 127 (98.7), and underflows to zero below state 1."""
    if np.isnan(x := real_array("x", x, np.float64)).any():
        raise BitStateError("x holds a NaN, which has no code: pass real numbers.")
    return _codes(nearest_state(x), x, 1)


class Encoded(NamedTuple):
    """x is about gain * (decode(first) + decode(second)), with one gain for each row of codes."""

    first: Array
    second: Array
    gain: Array

    def values(self) -> Array:
        return np.asarray(self.gain * (decode(self.first) + decode(self.second)))


def normalise(x: Array, span: int = GROUP) -> tuple[Array, Array]:
    """Runs of `span` values divided by their peaks, in float32 as the kernels do, and the peaks: NaN if not finite."""
    groups = np.asarray(x, np.float32).reshape(-1, span)
    peak = np.abs(groups).max(axis=1, keepdims=True)
    peak[~np.isfinite(peak)] = np.nan
    return np.divide(groups, peak, out=np.zeros_like(groups), where=peak > 0), peak.astype(np.float64)


def floor_drop(tokens: Array) -> Array:
    """The states by which a wide form lowers its floors, for each row: how much further than usual the typical value
    lies under the peak. The top bits of a float stand for its logarithm."""
    magnitudes = np.abs(tokens, dtype=np.float32).view(np.int32)
    states = magnitudes >> 20
    typical = states.sum(axis=1) // np.maximum(np.count_nonzero(magnitudes, axis=1), 1)
    return np.asarray(np.maximum(0, states.max(axis=1) - typical - USUAL_STATES_UNDER_PEAK)[:, None])


def _encode(v: Array, peak: Array, drop: Array | int, second_bands: float, phases: int) -> Encoded:
    floor = np.maximum(1, FLOOR - drop)
    first = _codes(nearest_state(v, phases) + TOP - ONE, v, floor)
    error = v - (decode(first) / TOP_VALUE).astype(np.float32)
    second_floor = np.maximum(floor, DIAL_STATE - round(8 * second_bands) - drop) if second_bands else TOP + 1
    second = _codes(nearest_state(error, phases) + TOP - ONE, error, second_floor)
    return Encoded(first, second, peak / TOP_VALUE)


def encode_tokens(x: Array, second_bands: float = 0, phases: int = PHASES) -> Encoded:
    """The wide forms' encoder: as `encode_groups`, with one gain for each row of x, and lower floors under outliers."""
    tokens = x.reshape(-1, x.shape[-1])
    return _encode(*normalise(tokens, x.shape[-1]), floor_drop(tokens), second_bands, phases)


def encode_groups(x: Array, second_bands: float = 0, phases: int = PHASES, span: int = GROUP) -> Encoded:
    """The kernels' encoder. A gain puts each group's peak on state 127, and states under FLOOR become zero.

    Rounding errors from `second_bands` bands under state 96 upwards get a second term. With 0 bands, none does.
    """
    return _encode(*normalise(x, span), 0, second_bands, phases)


def encode_as(x: ArrayLike, encoding: str = DEFAULT) -> Encoded:
    """The codes that the kernels make under that encoding, for one group of up to 128 values or for whole groups."""
    x, own = real_array("x", x, np.float32), Encoding(encoding)
    if not x.size or (x.size > GROUP and x.size % GROUP):
        raise BitStateError(f"x has {x.size} values: pass 1 to {GROUP}, or a multiple of {GROUP}.")
    v, peak = normalise(x, min(x.size, GROUP))
    if own.gain is None:
        state_of_one, gain = TOP, peak / TOP_VALUE
    else:
        with np.errstate(over="ignore"):
            v = np.where(peak > 0, x.reshape(v.shape) / np.float32(own.gain), np.float32(0))
        state_of_one, gain = ONE, np.where(np.isnan(peak), np.nan, own.gain)
    highest = TOP - (TOP - state_of_one) % (PHASES // own.phases)
    codes = _codes(np.minimum(nearest_state(v, own.phases) + state_of_one - ONE, highest), v, own.floor)
    return Encoded(codes, np.zeros_like(codes), gain)
