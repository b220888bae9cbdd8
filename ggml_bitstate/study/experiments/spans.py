"""BitState over int8 as one scale spans more columns, from a group of 128 up to a whole row.

A matrix whose scales span S columns is timed as its blocks of S columns, each of which is a wide matrix. The form by
groups of 128 can run any span too, so each kernel is credited with the faster of the two. For a single token with zero
inputs, the control may also skip their columns, as it does in a model.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...base.catalogue import KERNELS
from ...base.errors import BitStateError
from ...base.kernel_names import INT8, Kernel
from ...base.messages import track
from ...kernels import native
from ...models.bitnet_shapes import ZERO_WEIGHTS
from ...models.shapes import random_codes
from ...reference.blocks import GROUP, Array
from ..measure.capture import token_inputs
from ..measure.contenders import Problem
from ..measure.race import Race, Timing, timings_of
from ..measure.rig import Rig
from ..records.kinds.spans import BATCH, INPUTS, TITLES, Regime, SpanRow, Spans, SpanSettings

SWEPT_KERNELS = tuple(name for name, kernel in KERNELS.items() if kernel.has_wide_form and kernel.in_state_domain)


class Swept(NamedTuple):
    """One of BitNet 2B4T's matrices. Its last span is its width."""

    matrix: str
    rows: int
    spans: tuple[int, ...]


MATRICES = (
    Swept("attn_output", 2560, (128, 256, 512, 1280, 2560)),
    Swept("ffn_down", 2560, (128, 256, 768, 2304, 6912)),
)
QUICK_MATRICES = (Swept("attn_output", 2560, (128, 512, 2560)),)


def model_for(quick: bool) -> str:
    return "shape:bitnet-tiny" if quick else "shape:bitnet-2b4t"


def _problem(swept: Swept, span: int, inputs: Array, regime: Regime) -> Problem:
    rng, width = np.random.default_rng(0), swept.spans[-1]
    cols = width if span == GROUP else span
    codes = random_codes(rng, 4096, ZERO_WEIGHTS)[rng.integers(0, 4096, swept.rows * cols // GROUP)]
    scales = rng.uniform(0.01, 0.02, (swept.rows, cols // span)).astype(np.float16)
    x = np.resize(rng.permutation(inputs), (INPUTS * width // cols, cols))
    return Problem(codes.reshape(swept.rows, cols), scales, x, BATCH if regime == "batch" else 1, width // cols)


def _point(
    race: Race, kernels: list[Kernel], swept: Swept, span: int, inputs: Array, regime: Regime, rounds: int
) -> Iterator[SpanRow]:
    problems = [_problem(swept, own, inputs, regime) for own in dict.fromkeys((GROUP, span))]
    entries: list[tuple[str, Problem]] = list(itertools.product([INT8, *kernels], problems))
    if span > GROUP and regime != "batch" and not inputs.all():
        entries.append((INT8, replace(problems[-1], by_columns=True)))
    timings = timings_of(race.contenders(entries, regime == "stream"), rounds, regime == "stream")

    def fastest(kernel: Kernel) -> tuple[list[float], bool]:
        """The seconds for each weight of each token, and whether the form is the wide one."""
        forms: list[tuple[Timing, Problem]] = [
            (t, p) for t, (name, p) in zip(timings, entries, strict=True) if name == kernel
        ]
        timing, problem = min(forms, key=lambda form: form[0].seconds / form[1].codes.size)
        return [s / problem.codes.size / problem.tokens for s in timing.samples], problem is not problems[0]

    control = fastest(INT8)[0]
    for kernel in kernels:
        own, wide = fastest(kernel)
        yield SpanRow(
            kernel=kernel,
            matrix=swept.matrix,
            rows=swept.rows,
            cols=swept.spans[-1],
            zero_inputs=float(np.mean(problems[0].x == 0)),
            regime=regime,
            span=span,
            wide=wide,
            gweights_per_s=1e-9 / float(np.median(own)),
            int8_gweights_per_s=1e-9 / float(np.median(control)),
            samples_ps=[round(1e12 * seconds, 4) for seconds in own],
            int8_samples_ps=[round(1e12 * seconds, 4) for seconds in control],
        )


def measure(rig: Rig, kernels: list[Kernel], rounds: int, quick: bool) -> Spans:
    """The activations are the rig's model's, repeated or cut to the width; the weights are random."""
    inputs, race = token_inputs(rig), Race(rig.build, rig.isa)
    matrices = QUICK_MATRICES if quick else MATRICES
    if absent := [swept.matrix for swept in matrices if swept.matrix not in inputs]:
        raise BitStateError(f"{rig.model.name} has no ternary {absent[0]} to take activations from: leave MODEL out.")
    points = [(swept, regime, span) for swept in matrices for regime in TITLES for span in swept.spans]
    rows = [
        row
        for swept, regime, span in track(points, "scale spans", "points")
        for row in _point(race, kernels, swept, span, inputs[swept.matrix], regime, rounds)
    ]
    return Spans(**rig.provenance(), settings=SpanSettings(rounds, quick, rig.isa or native.best_isa()), rows=rows)
