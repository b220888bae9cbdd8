"""Drives a datapath's gates with cases, to compare what comes out with the reference and to count toggles."""

from itertools import zip_longest
from pathlib import Path

import numpy as np

from ...base.catalogue import PHASES
from ...reference.blocks import Array
from ..records.cores import Shape, Sums
from . import order
from .cases import Case, Tally, planes, reference_integers, results_of
from .designs import Design
from .gates import Gates, Waves, as_bits, as_numbers, simulate

NOISE_CYCLES = 20  # of random work, which the reset cuts short
QUIET_CYCLES = 150  # before the work and after it, which is time enough for the longest pipeline to empty
START = NOISE_CYCLES + QUIET_CYCLES


def _beats(design: Design, x: Array, w: Array, stalls: float, rng: np.random.Generator) -> Waves:
    """For one span of the rows that share a beat."""
    columns, ends = order.order_of(design, x)
    stalled = np.repeat(np.arange(len(ends)), rng.geometric(1 - stalls, len(ends)) - 1)
    columns, ends = np.insert(columns, stalled, order.IDLE, axis=0), np.insert(ends, stalled, False)
    codes = x[columns]  # an idle lane's must not matter
    weights = np.where(columns == order.IDLE, 0, w[:, columns]).swapaxes(0, 1).reshape(len(ends), -1)
    x_data = codes >> 7 if design.core.shape is Shape.SORTED else np.unpackbits(codes, axis=1, bitorder="little")
    return {"x_data": x_data, "w_data": planes(design, weights), "ends": ends[:, None]}


def _stimulus(design: Design, cases: list[Case]) -> Waves:
    rng, spans = np.random.default_rng(0), []
    for case in cases:
        x, w = case.in_whole_spans(design.span)
        for rows in np.split(w, len(w) // design.rows_a_beat):
            for first in range(0, len(x), design.span):
                span = slice(first, first + design.span)
                spans.append(_beats(design, x[span], rows[:, span], case.stalls, rng))
    waves = {}
    for port in spans[0]:
        lead = design.core.lead if port == "x_data" else 0
        work = np.concatenate([span[port] for span in spans]).astype(np.uint8)
        waves[port] = np.pad(work, [(START - lead, QUIET_CYCLES + lead), (0, 0)])
        waves[port][:NOISE_CYCLES] = rng.integers(0, 2, (NOISE_CYCLES, work.shape[1]))
    return waves | {"rst": np.arange(len(waves["ends"]))[:, None] == NOISE_CYCLES - 1}


def _given(design: Design, outputs: Waves, name: str, width: int) -> list[int]:
    """The signed numbers that a port gave since the reset, with the rows of a sorted core put in order."""
    is_valid = outputs[f"{name}_valid"][:, 0] == 1
    is_valid[:NOISE_CYCLES] = False
    bits = outputs[f"{name}_data"][is_valid].reshape(-1, width)
    numbers = as_numbers(bits) - (bits[:, -1].astype(int) << width)
    if f"{name}_row" in outputs:
        phases = PHASES if name == "a" else 1
        spans = np.arange(len(numbers)) // (phases * design.rows)
        numbers = numbers[np.lexsort((as_numbers(outputs[f"{name}_row"][is_valid]), spans))]
    return list(numbers.tolist())


def prove(design: Design, gates: Gates, cases: list[Case], folder: Path) -> Tally:
    outputs = simulate(gates, _stimulus(design, cases), folder).outputs
    due = np.concatenate([reference_integers(design, case) for case in cases])
    results = _given(design, outputs, "y", design.result_bits)
    wrong = {i for i, (y, own) in enumerate(zip_longest(results, results_of(design, due))) if y != own}
    if design.core.sums is Sums.PHASES:
        integers = _given(design, outputs, "a", design.integer_bits)
        wrong |= {i // PHASES for i, (a, own) in enumerate(zip_longest(integers, due.ravel())) if a != own}
    return Tally(len(due), len(wrong))


def toggles_a_weight(design: Design, gates: Gates, case: Case, folder: Path) -> float:
    """A proxy for power. The case has whole spans."""
    toggles = simulate(gates, _stimulus(design, [case]), folder).toggles
    return int(toggles[START:-QUIET_CYCLES].sum()) / case.w.size


def prove_sorter(design: Design, gates: Gates, spans: Array, folder: Path) -> Tally:
    """The first bank must list the columns and signs that `order_of` gives the first lane, beat for beat."""
    cycles: list[tuple[int, ...]] = []  # by port, as below
    due: list[tuple[int, int, int]] = []  # the cycle, the column and its sign
    for codes in spans:
        bank = codes[:: design.lanes]
        places = order.places_of(design, bank)
        cycles.append((1, 0, 0, 0, 0, 0))
        cycles += [(0, place != order.IDLE, 0, bank[j] >> 7, j, place) for j, place in enumerate(places)]
        cycles.append((0, 0, 0, 0, 0, 0))
        columns, ends = order.order_of(design, codes)
        for column, starts, place in zip(columns[:, 0], np.roll(ends, 1), np.cumsum(ends) - ends, strict=True):
            cycles.append((0, 0, starts, 0, 0, place))
            due.append((len(cycles), column, codes[column] >> 7))
    cycles.append((0, 0, 0, 0, 0, 0))
    ports = zip(("rst", "load", "start", "negative", "column", "place"), np.array(cycles, int).T, strict=True)
    outputs = simulate(gates, {name: as_bits(own, len(gates.ports[name].bits)) for name, own in ports}, folder).outputs
    at, columns, signs = np.array(due).T
    valid, column, sign = (as_numbers(outputs[f"found_{name}"][at]) for name in ("valid", "column", "negative"))
    is_right = np.where(columns == order.IDLE, valid == 0, valid & (column * design.lanes == columns) & (sign == signs))
    return Tally(len(due), int(np.count_nonzero(is_right == 0)))
