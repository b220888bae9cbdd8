"""The LNS8 states of real activations by layer, with the brief's fixed base and with a gain for each tile."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ..build.builder import Build
from ..display.columns import Column, number, table_of
from ..display.markup import plain
from ..measure.capture import TAKEN, pooled, unique_states
from ..measure.experiment import Experiment, Reading, Step, Study
from ..measure.records import Number, Record, Row, provenance
from ..measure.statistics import Estimate
from ..models.model import Model
from ..reference import lns8
from ..reference.blocks import Array


class TokenCount(Struct):
    n_tokens: int


class LayerRow(Row, kw_only=True):
    layer: str
    tiles: int
    states_fixed: float
    saturation_fixed: float
    underflow_fixed: float
    error_fixed: Number
    states_gain: float
    saturation_gain: float
    underflow_gain: float
    error_gain: Number


class Activations(Record[TokenCount, LayerRow], tag="activations"):
    pass


class _Losses(NamedTuple):
    states: float
    saturation: float
    underflow: float
    error: float


def _losses(x: Array, scaled: Array, codes: Array, decoded: Array) -> _Losses:
    """`scaled` is x as the encoder saw it."""
    return _Losses(
        unique_states(codes),
        float(np.mean(lns8.nearest_state(scaled) > lns8.TOP)),
        float(np.mean((codes == 0) & (x != 0))),
        float(np.linalg.norm(decoded - x) / np.linalg.norm(x)),
    )


def _row(layer: str, x: Array) -> LayerRow:
    codes, gained = lns8.encode(x), lns8.encode_groups(x)
    fixed = _losses(x, x, codes, lns8.decode(codes))
    scaled = np.divide(x, gained.gain, out=np.zeros(x.shape), where=gained.gain > 0)
    gain = _losses(x, scaled, gained.first, gained.values())
    return LayerRow(
        layer=layer,
        tiles=len(x),
        states_fixed=fixed.states,
        saturation_fixed=fixed.saturation,
        underflow_fixed=fixed.underflow,
        error_fixed=fixed.error,
        states_gain=gain.states,
        saturation_gain=gain.saturation,
        underflow_gain=gain.underflow,
        error_gain=gain.error,
    )


def measure(build: Build, model: Model, layers: dict[str, Array]) -> Activations:
    rows = [_row(layer, x) for layer, x in {**layers, "all": pooled(layers)}.items()]
    return Activations(**provenance(build, model), settings=TokenCount(TAKEN), rows=rows)


def _steps(study: Study) -> Iterator[Step]:
    yield Step("activations", study.trained, lambda: measure(study.build, study.trained, study.layers))


def _table(record: Activations) -> list[str]:
    columns: list[Column[LayerRow]] = [
        ("layer", lambda r: r.layer),
        ("states, base 74", lambda r: number(r.states_fixed, ".1f")),
        ("saturation, base 74", lambda r: number(r.saturation_fixed, ".2%")),
        ("underflow, base 74", lambda r: number(r.underflow_fixed, ".2%")),
        ("error, base 74", lambda r: number(r.error_fixed, ".2%")),
        ("states, gain", lambda r: number(r.states_gain, ".1f")),
        ("saturation, gain", lambda r: number(r.saturation_gain, ".2%")),
        ("underflow, gain", lambda r: number(r.underflow_gain, ".2%")),
        ("error, gain", lambda r: number(r.error_gain, ".2%")),
    ]
    title = f"Inputs of the ternary matrices of {record.model.label}, by tile of 128."
    return [plain(title), table_of(record.rows, columns)]


def _readings(record: Activations) -> Iterator[Reading]:
    for row in record.rows:
        yield Reading(f"layer {row.layer}", "states in a tile", Estimate.of(row.states_gain))
        yield Reading(f"layer {row.layer}", "relative error", Estimate.of(row.error_gain))


EXPERIMENT = Experiment(record=Activations, title="Activations", steps=_steps, table=_table, readings=_readings)
