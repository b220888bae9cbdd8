"""The kinds of record, one module each, in the order of the report."""

from pathlib import Path
from typing import Any

from ..experiment import Experiment
from ..files import load_all
from ..record import AnyRecord
from . import (
    activations,
    corpus,
    gpu,
    hardware,
    head_bounds,
    layers,
    llama_bench,
    microbench_views,
    parity,
    precision,
    rounding,
    scaling,
    serve_bench,
    spans,
    tg128,
)

EXPERIMENTS: tuple[Experiment[Any], ...] = (
    tg128.EXPERIMENT,
    serve_bench.EXPERIMENT,
    llama_bench.EXPERIMENT,
    scaling.EXPERIMENT,
    parity.EXPERIMENT,
    corpus.EXPERIMENT,
    layers.EXPERIMENT,
    microbench_views.EXPERIMENT,
    spans.EXPERIMENT,
    rounding.EXPERIMENT,
    precision.EXPERIMENT,
    activations.EXPERIMENT,
    head_bounds.EXPERIMENT,
    hardware.EXPERIMENT,
    gpu.EXPERIMENT,
)


def experiment_of(record: AnyRecord) -> Experiment[Any]:
    return next(experiment for experiment in EXPERIMENTS if isinstance(record, experiment.record))


def load_records(folder: Path) -> tuple[dict[str, AnyRecord], dict[str, str]]:
    return load_all(folder, [experiment.record for experiment in EXPERIMENTS])
