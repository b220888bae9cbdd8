"""The brief's pure fractional-LNS path (section 5.2), with `bits` fractional bits to a code."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..base.arguments import whole_number
from ..base.errors import BitStateError
from . import lns8, phases
from .blocks import Array

MOST_BITS = 16  # the kappa tables double with each


class Lns(NamedTuple):
    """sign * 2^((lam / 2^bits - 74) / 8). Sign 0 is zero."""

    sign: Array
    lam: Array


def fixed_log(x: Array | float, bits: int) -> Array:
    """8 log2(x), rounded to `bits` fractional bits."""
    return np.asarray(np.rint((8 << bits) * np.log2(x)).astype(np.int64))


@functools.cache
def kappa_tables(bits: int) -> tuple[Array, Array]:
    """kappa_plus and kappa_minus by diff, out to where both are zero."""
    ratio = 2.0 ** (-np.arange((8 << bits) * (bits + 5) + 1) / (8 << bits))
    return fixed_log(1 + ratio, bits), np.concatenate([[0], fixed_log(1 - ratio[1:], bits)])


def add(a: Lns, b: Lns, bits: int) -> Lns:
    """Adds, or subtracts where the signs differ. Equal and opposite values cancel to exact zero."""
    plus, minus = kappa_tables(bits)
    a_leads = (b.sign == 0) | ((a.sign != 0) & (a.lam >= b.lam))
    diff = np.minimum(np.abs(a.lam - b.lam), len(plus) - 1)
    agreement = a.sign * b.sign
    kappa = np.select([agreement > 0, agreement < 0], [plus[diff], minus[diff]], 0)
    sign = np.where((agreement < 0) & (diff == 0), 0, np.where(a_leads, a.sign, b.sign))
    return Lns(sign, np.where(sign == 0, 0, np.where(a_leads, a.lam, b.lam) + kappa))


def fold(state: int, population: Array, bits: int) -> Lns:
    """Count-to-log folding: lambda = state + 8 log2 |C|."""
    lam = (state << bits) + fixed_log(np.maximum(np.abs(population), 1), bits)
    return Lns(np.sign(population), np.where(population == 0, 0, lam))


def balanced_sum(values: list[Lns], bits: int) -> Lns:
    """Neighbours first: 8 -> 4 -> 2 -> 1."""
    while len(values) > 1:
        values = [add(values[i], values[i + 1], bits) if i + 1 < len(values) else values[i]
                  for i in range(0, len(values), 2)]  # fmt: skip
    return values[0]


def reduce(population: Array, present: Array, bits: int) -> Lns:
    """Sums a histogram [..., 128]: a tree over each phase's `present` states, then one over the phases."""
    zero = fold(0, np.zeros_like(population[..., 0]), bits)
    buckets = [[fold(s, population[..., s], bits) for s in range(p, 128, 8) if present[s]] for p in range(8)]
    return balanced_sum([balanced_sum(phase or [zero], bits) for phase in buckets], bits)


def scale(value: Lns, d: Array | float, bits: int) -> Lns:
    """Applies a scale without leaving the log domain. Its sign, or its being zero, goes to the sign."""
    sign = value.sign * np.sign(d).astype(np.int64)
    return Lns(sign, np.where(sign == 0, 0, value.lam + fixed_log(np.where(d == 0, 1, np.abs(d)), bits)))


def row_sums(trits: Array, codes: Array, scales: Array, gains: Array, bits: int) -> Lns:
    """Whole rows in the log domain, group by group, for trits as [row, group, column] and scales as [row, group]."""
    total = fold(0, np.zeros(len(trits), np.int64), bits)
    for g, (own, gain) in enumerate(zip(codes, gains, strict=True)):
        group = reduce(phases.histogram(trits[:, g], own), phases.present(own), bits)
        total = add(total, scale(scale(group, gain, bits), scales[:, g], bits), bits)
    return total


def to_state(value: Lns, bits: int) -> Lns:
    """The final LNS8 boundary: the nearest whole state, which is not held to 1..127."""
    return Lns(value.sign, (value.lam + (1 << bits) // 2) >> bits)


def to_float(value: Lns, bits: int) -> Array:
    return np.asarray(value.sign * 2.0 ** ((value.lam / (1 << bits) - lns8.ONE) / 8))


def dot(trits: ArrayLike, codes: ArrayLike, bits: int = 6) -> Array:
    """One group's path: the populations, folded and summed in the log domain, and only then decoded."""
    if not 0 <= whole_number("bits", bits) <= MOST_BITS:
        raise BitStateError(f"bits is {bits}: use 0 to {MOST_BITS}.")
    return to_float(reduce(phases.histogram(trits, codes), phases.present(codes), bits), bits)
