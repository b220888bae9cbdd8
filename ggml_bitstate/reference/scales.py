"""The two treatments of a group's scale in the brief's section 4. They round differently and are never mixed."""

from typing import NamedTuple

import numpy as np

from . import lns8, phases
from .blocks import Array


def factorised(trits: Array, codes: Array, scale: float) -> Array:
    """The scale stays outside the reduction, unrounded. Every kernel does this."""
    return scale * phases.materialise(phases.direct(trits, codes))


class Products(NamedTuple):
    codes: Array
    saturated: int
    underflowed: int


def product_states(trits: Array, codes: Array, scale_code: int | Array) -> Products:
    """One row's products as LNS8: states by integer ADD, signs by XOR, before any split into phase and band.

    A product past state 127 saturates there, and one under state 1 becomes zero. Both are counted. With a code
    for each column in place of one scale, this is the product of LNS8 weights and activations.
    """
    live = (trits != 0) & (lns8.state(codes) != 0) & (scale_code & lns8.TOP != 0)
    states = lns8.state(codes) + (scale_code & lns8.TOP) - lns8.ONE
    signs = (codes ^ scale_code ^ np.where(trits < 0, lns8.SIGN, 0)) & lns8.SIGN
    products = np.where(live & (states >= 1), signs | np.minimum(states, lns8.TOP), 0).astype(np.uint8)
    return Products(products, int(np.sum(live & (states > lns8.TOP))), int(np.sum(live & (states < 1))))


def generic(trits: Array, codes: Array, scale_code: int) -> Array:
    """One row's dot product through its product states."""
    products = product_states(trits, codes, scale_code).codes
    return phases.materialise(phases.direct(np.ones_like(trits), products))
