"""What a core is given to work on, and the integers that it must give back."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...base.catalogue import PQ2_0
from ...kernels.matrix import Matrix
from ...reference import lns8, phases, scales
from ...reference.blocks import GROUP, Array, pack
from ...reference.matvec import int8_groups
from ..records.cores import ALL_BANDS, Weights
from .designs import FACTORS, STORE_COLUMNS, Design


@dataclass(frozen=True)
class Case:
    x: Array  # bytes, by column: int8 or LNS8
    w: Array  # [row, column]: trits as int8, or bytes as uint8
    stalls: float = 0  # the share of cycles on which the input has nothing to offer
    after_abort: bool = False  # a reset cuts other work short just before it

    def beats(self, design: Design) -> Array:
        """For a narrow core: bits as [group of rows, beat, plane and lane]. Zero weights fill a ragged last beat."""
        w = np.pad(self.w, [(0, 0), (0, -len(self.x) % design.columns_a_beat)])
        by_beat = w.reshape(len(w) // design.rows_a_beat, design.rows_a_beat, -1, design.columns_a_beat).swapaxes(1, 2)
        return planes(design, by_beat.reshape(*by_beat.shape[:2], design.lanes))

    def in_whole_spans(self, span: int) -> tuple[Array, Array]:
        extra = -len(self.x) % span
        return np.pad(self.x, (0, extra)), np.pad(self.w, [(0, 0), (0, extra)])


class Tally(NamedTuple):
    vectors: int  # results that were compared
    mismatches: int


def planes(design: Design, lanes: Array) -> Array:
    """The bits of w_data, along the last axis."""
    is_ternary = design.core.weights is Weights.TERNARY
    own = [lanes > 0, lanes < 0] if is_ternary else [lanes >> bit & 1 for bit in range(8)]
    return np.concatenate(own, axis=-1).astype(np.uint8)


def _floored(codes: Array, design: Design) -> Array:
    return np.where(lns8.state(codes) >= 8 * (ALL_BANDS - design.bands), codes, 0).astype(np.uint8)


def _span_integers(design: Design, x: Array, w: Array) -> Array:
    """As [row, integer]."""
    if not design.core.in_state_domain:
        return np.asarray(w.view(np.int8).astype(int) @ x.view(np.int8))[:, None]
    if design.core.weights is Weights.TERNARY:
        return phases.from_histogram(phases.histogram(w, _floored(x, design)))
    ones = np.ones(len(x), np.int8)
    products = (scales.product_states(ones, x, row).codes for row in w)
    return np.stack([phases.from_histogram(phases.histogram(ones, codes)) for codes in products])


def _in_order_of_output(integers: Array, design: Design) -> Array:
    """From [row, span, integer], in units of the lowest band that the core has."""
    by_group = integers.reshape(-1, design.rows_a_beat, *integers.shape[1:]).swapaxes(1, 2)
    return np.asarray(by_group.reshape(-1, design.integers) >> (ALL_BANDS - design.bands))


def reference_integers(design: Design, case: Case) -> Array:
    x, w = case.in_whole_spans(design.span)
    spans = [slice(first, first + design.span) for first in range(0, len(x), design.span)]
    return _in_order_of_output(np.stack([_span_integers(design, x[s], w[:, s]) for s in spans], axis=1), design)


def kernel_integers(design: Design, case: Case) -> Array:
    """From the C kernel, group by group. Only ternary weights have one."""
    x, w = case.in_whole_spans(design.span)
    x = _floored(x, design) if design.core.in_state_domain else x
    found = []
    for first in range(0, len(x), GROUP):
        raw = pack(w[:, first : first + GROUP] + 1, np.ones(1), PQ2_0)
        matrix = Matrix(raw, PQ2_0.name, GROUP, "bitstate" if design.core.in_state_domain else "int8")
        found.append(matrix._integers(x[first : first + GROUP])[:, : design.integers])
    by_span = np.stack(found, axis=1).reshape(len(w), -1, design.span // GROUP, design.integers).sum(axis=2)
    return _in_order_of_output(by_span, design)


def results_of(design: Design, integers: Array) -> Array:
    return np.asarray(integers @ FACTORS if design.core.in_state_domain else integers[:, 0])


def _random_weights(design: Design, rng: np.random.Generator, rows: int, width: int) -> Array:
    if design.core.weights is Weights.TERNARY:
        return rng.integers(-1, 2, (rows, width), np.int8)
    return rng.integers(0, 256, (rows, width), np.uint8)


def _in_range(design: Design, codes: Array) -> Array:
    """A ternary array takes only the integers that its encoder makes."""
    if design.core.is_array and design.core.weights is Weights.TERNARY and not design.core.in_state_domain:
        return np.asarray(codes.view(np.int8).clip(-design.core.top, design.core.top).view(np.uint8))
    return codes


def made_up_cases(design: Design) -> Iterator[Case]:
    """Random and extreme codes, on whole and ragged widths, with stalls and resets."""
    rng, span, rows = np.random.default_rng(0), design.span, max(8, design.rows_a_beat)
    ragged = (2 * span, 1, design.lanes + 1, span - 1, span + 1, 2 * span + 37)
    widths = (2 * span, span + 1) if design.core.is_array else [min(width, STORE_COLUMNS) for width in 2 * ragged]
    for number, width in enumerate(widths):
        x = _in_range(design, rng.integers(0, 256, width, np.uint8))
        yield Case(x, _random_weights(design, rng, 2 * rows, width), (0, 0.3, 0, 0.7)[number % 4], number % 3 > 0)
    is_ternary = design.core.weights is Weights.TERNARY
    ends = np.array([1, -1, 0], np.int8) if is_ternary else np.array([127, 128, 255, 1, 129, 74, 0, 73], np.uint8)
    for code in (127, 128, 255, 129, 1, 0, 64, 63, 120):
        x = _in_range(design, np.full(min(span + 1, STORE_COLUMNS), code, np.uint8))
        yield Case(x, np.repeat(np.resize(ends, rows)[:, None], len(x), axis=1))


class Rounded(NamedTuple):
    """As [span, column]."""

    codes: Array
    values: Array


def rounded(design: Design, activations: Array) -> Rounded:
    """As the kernels' encoders would, with one scale for each span. Zeros fill the last."""
    x = np.pad(activations.ravel(), (0, -activations.size % design.span))
    if design.core.in_state_domain:
        encoded = lns8.encode_groups(x, span=design.span)
        return Rounded(encoded.first, encoded.values())
    scaled, peaks = lns8.normalise(x, design.span)
    integers = np.rint(scaled * design.core.top).astype(np.int8)
    return Rounded(integers.view(np.uint8), integers * peaks / design.core.top)


def rounding_error(design: Design, spans: Array) -> float:
    """The mean over spans of the error's length over the activations'."""
    errors = rounded(design, spans).values - spans
    return float(np.mean(np.linalg.norm(errors, axis=1) / np.linalg.norm(spans, axis=1)))


def real_case(design: Design, activations: Array, trits: Array) -> Case:
    """A model's own rows. Its weights are ternary, so a core for weights of eight bits gets Gaussian ones."""
    x = rounded(design, activations).codes.ravel()[: activations.size]
    if design.core.weights is Weights.TERNARY:
        return Case(x, trits)
    values = np.random.default_rng(0).standard_normal(trits.shape)
    w = lns8.encode(lns8.normalise(values)[0]) if design.core.in_state_domain else int8_groups(values)[0]
    return Case(x, w.view(np.uint8).reshape(trits.shape))
