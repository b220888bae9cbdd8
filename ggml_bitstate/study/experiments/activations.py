"""The LNS8 states of real activations by layer, with the brief's fixed base and with a gain for each group."""

from typing import NamedTuple

import numpy as np

from ...reference import lns8
from ...reference.blocks import Array
from ..measure.capture import TAKEN, pooled, unique_states
from ..measure.rig import Rig
from ..records.kinds.activations import Activations, LayerRow, TokenCount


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


def measure(rig: Rig, layers: dict[str, Array]) -> Activations:
    rows = [_row(layer, x) for layer, x in {**layers, "all": pooled(layers)}.items()]
    return Activations(**rig.provenance(), settings=TokenCount(TAKEN), rows=rows)
