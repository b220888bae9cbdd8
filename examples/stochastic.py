"""LNS8 that rounds up or down by chance, so that on average a value keeps its size.

bitstate parity demo --rounding examples/stochastic.py:stochastic -k bitstate -n 256
"""

import numpy as np
from phases import Floats, logarithmic

PHASES = 8
RANDOM = np.random.default_rng(0)


def by_chance(steps: Floats) -> Floats:
    below = np.floor(steps)
    chance_of_above = (np.exp2((steps - below) / PHASES) - 1) / (2 ** (1 / PHASES) - 1)
    return np.asarray(below + (RANDOM.random(steps.shape) < chance_of_above))


def stochastic(x: Floats) -> Floats:
    return logarithmic(x, PHASES, by_chance)
