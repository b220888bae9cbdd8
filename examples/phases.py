"""The kernels' logarithmic rounding, with any number of steps an octave.

bitstate parity demo --rounding examples/phases.py:sixteen_phases -k bitstate -n 256
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
GROUP, OCTAVES = 128, 8


def logarithmic(x: Floats, phases: int, to_whole: Callable[[Floats], Floats] = np.rint) -> Floats:
    """`x` is (tokens, width). Each group's peak is the top state, and whatever is eight octaves under it is zero."""
    groups = x.reshape(len(x), -1, GROUP)
    peak = np.abs(groups).max(axis=2, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = to_whole(phases * np.log2(np.abs(groups) / peak))
    kept = steps > -OCTAVES * phases
    return np.where(kept, np.sign(groups) * peak * np.exp2(steps / phases), 0).reshape(x.shape)


def two_phases(x: Floats) -> Floats:
    return logarithmic(x, 2)


def four_phases(x: Floats) -> Floats:
    return logarithmic(x, 4)


def eight_phases(x: Floats) -> Floats:
    """What `bitstate` does."""
    return logarithmic(x, 8)


def sixteen_phases(x: Floats) -> Floats:
    return logarithmic(x, 16)
