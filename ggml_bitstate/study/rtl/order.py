"""The order in which a core takes the columns of a span."""

from typing import NamedTuple

import numpy as np

from ...base.catalogue import PHASES
from ...reference import lns8
from ...reference.blocks import Array
from ..records.cores import ALL_BANDS, Shape
from .designs import Design

IDLE = -1  # a lane without a column, and the place of an activation that is zero


class Order(NamedTuple):
    columns: Array  # [beat, lane]
    ends: Array  # [beat]: whether it is the last of the span, or in a sorted core the last of its place


def places_of(design: Design, codes: Array) -> Array:
    """LNS8 goes by phase and then by rising band, and integers by falling magnitude."""
    if not design.core.in_state_domain:
        magnitudes = np.abs(codes.view(np.int8).astype(int))
        return np.where(magnitudes > 0, design.core.top - magnitudes, IDLE)
    bands, phases = np.divmod(lns8.state(codes), PHASES)
    bands -= ALL_BANDS - design.bands
    return np.where((bands >= 0) & (lns8.state(codes) > 0), phases * design.bands + bands, IDLE)


def _sorted(design: Design, codes: Array) -> Order:
    """Column j lies in bank j mod `lanes`, which gives one column a beat, so a place lasts as its fullest bank does."""
    by_bank = places_of(design, codes).reshape(-1, design.lanes).T
    counts = np.stack([np.bincount(bank[bank != IDLE], minlength=design.places) for bank in by_bank])
    lengths = np.maximum(1, counts.max(axis=0))
    if design.core.in_state_domain:  # the multiplier needs a cycle for each row before the next phase ends
        by_phase = lengths.reshape(PHASES, design.bands)
        by_phase[:, -1] += np.maximum(0, design.rows - by_phase.sum(axis=1))
    starts = np.cumsum(lengths) - lengths
    columns = np.full((lengths.sum(), design.lanes), IDLE)
    for lane, bank in enumerate(by_bank):
        for place in np.flatnonzero(counts[lane]):
            newest_first = np.flatnonzero(bank == place)[::-1]
            columns[starts[place] : starts[place] + len(newest_first), lane] = newest_first * design.lanes + lane
    return Order(columns, np.isin(np.arange(len(columns)), starts + lengths - 1))


def order_of(design: Design, codes: Array) -> Order:
    if design.core.shape is Shape.SORTED:
        return _sorted(design, codes)
    columns = np.arange(design.span + design.pause).reshape(-1, design.columns_a_beat)
    return Order(np.where(columns < design.span, columns, IDLE), np.arange(len(columns)) == design.span_beats - 1)


def weights_a_cycle(design: Design, spans: Array) -> float:
    """With idle beats counted, on codes as [span, column]."""
    return spans.size * design.rows_a_beat / sum(len(order_of(design, codes).ends) for codes in spans)
