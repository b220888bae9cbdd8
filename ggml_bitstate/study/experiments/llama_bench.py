"""Decoding as llama-bench itself times it, as a check on our own harness."""

from collections.abc import Iterator

import numpy as np

from ...base.kernel_names import BITSTATE, INT8, INT8_MAPPED, MAINLINE
from ...base.programs import BENCH
from ...verify.tree_trial import trusted_build
from ..measure.bench import Test
from ..measure.contenders import is_in
from ..measure.peers.speed import by_llama_bench
from ..measure.provenance import provenance, what_ran
from ..measure.study import Step, Study
from ..measure.tools import Tool
from ..records.kinds.llama_bench import BenchRow, BenchSettings, LlamaBench
from .tg128 import setups_for

KERNELS = (BITSTATE, INT8, INT8_MAPPED, MAINLINE)


def measure(study: Study, tokens: int = 64, rounds: int = 6) -> LlamaBench:
    """Each round runs the program once for each kernel."""
    tool = Tool(BENCH, trusted_build(study.source, (BENCH,)), study.model, study.threads, study.isa)
    setups = setups_for(kernel for kernel in KERNELS if is_in(tool.build, kernel))
    times, ran = by_llama_bench(tool, setups, [], Test(study.threads, n_gen=tokens), rounds)
    rows = [
        BenchRow(**what_ran(setup, ran[setup]), median_ts=tokens * 1e9 / float(np.median(own)), samples_ns=own)
        for setup, own in times.ours.items()
    ]
    return LlamaBench(
        **provenance(tool.build, study.model), settings=BenchSettings(study.threads, tokens, rounds), rows=rows
    )


def steps(study: Study) -> Iterator[Step]:
    if not study.quick:
        yield Step(BENCH, study.model, lambda: measure(study))
