"""Evenly spaced steps, with each group's peak on the last: the rivals of the logarithms.

bitstate parity demo --rounding examples/integers.py:int6 -k bitstate -n 256
"""

import numpy as np
from phases import GROUP, Floats


def uniform(x: Floats, bits: int) -> Floats:
    groups = x.reshape(len(x), -1, GROUP)
    step = np.abs(groups).max(axis=2, keepdims=True) / (2 ** (bits - 1) - 1)
    return np.asarray(step * np.rint(groups / np.where(step > 0, step, 1))).reshape(x.shape)


def int4(x: Floats) -> Floats:
    return uniform(x, 4)


def int6(x: Floats) -> Floats:
    return uniform(x, 6)


def int8(x: Floats) -> Floats:
    return uniform(x, 8)
