"""The kinds of record, one module each, in the order of the report."""

from ..record import AnyRecord
from . import hardware, layers, microbench, parity, precision, scaling, spans, tg128
from .activations import Activations
from .corpus import Corpus
from .gpu import GpuRecord
from .head_bounds import HeadBounds
from .llama_bench import LlamaBench
from .rounding import Rounding
from .serve_bench import ServeBench

KINDS: tuple[type[AnyRecord], ...] = (
    tg128.Tg128,
    ServeBench,
    LlamaBench,
    scaling.Scaling,
    parity.Parity,
    Corpus,
    layers.Layers,
    microbench.Microbench,
    spans.Spans,
    Rounding,
    precision.Precision,
    Activations,
    HeadBounds,
    hardware.Hardware,
    GpuRecord,
)
PLOTS = tg128.PLOTS | scaling.PLOTS | parity.PLOTS | layers.PLOTS
PLOTS |= microbench.PLOTS | spans.PLOTS | precision.PLOTS | hardware.PLOTS
