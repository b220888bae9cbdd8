"""The kinds of record, one module each, in the order of the report."""

from ..record import AnyRecord
from . import hardware, microbench, parity, precision, spans, tg128
from .activations import Activations
from .corpus import Corpus
from .gpu import GpuRecord
from .head_bounds import HeadBounds
from .layers import Layers
from .llama_bench import LlamaBench
from .rounding import Rounding
from .scaling import Scaling
from .serve_bench import ServeBench

KINDS: tuple[type[AnyRecord], ...] = (
    tg128.Tg128,
    ServeBench,
    LlamaBench,
    Scaling,
    parity.Parity,
    Corpus,
    Layers,
    microbench.Microbench,
    spans.Spans,
    Rounding,
    precision.Precision,
    Activations,
    HeadBounds,
    hardware.Hardware,
    GpuRecord,
)
PLOTS = tg128.PLOTS | parity.PLOTS | microbench.PLOTS | spans.PLOTS | precision.PLOTS | hardware.PLOTS
