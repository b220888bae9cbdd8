"""Decoding as llama-bench itself times it, as a check on our own harness."""

from collections.abc import Iterator

import numpy as np

from ...base.kernel_names import BITSTATE, INT8, INT8_MAPPED, MAINLINE
from ...base.messages import track
from ...base.programs import BENCH
from ...verify.tree_trial import trusted_build
from ..measure.bench import Test, bench_arguments, bench_result
from ..measure.contenders import is_in
from ..measure.provenance import provenance, what_ran
from ..measure.study import Step, Study
from ..measure.tools import Output, Tool
from ..records.kinds.llama_bench import BenchRow, BenchSettings, LlamaBench
from ..records.statistics import rotated
from .tg128 import setups_for

KERNELS = (BITSTATE, INT8, INT8_MAPPED, MAINLINE)


def measure(study: Study, tokens: int = 64, rounds: int = 6) -> LlamaBench:
    """Each round runs the program once for each kernel."""
    tool = Tool(BENCH, trusted_build(study.source, (BENCH,)), study.model, study.threads, study.isa)
    setups = setups_for(kernel for kernel in KERNELS if is_in(tool.build, kernel))
    test = Test(study.threads, n_gen=tokens)
    runs: list[list[Output]] = [[] for _ in setups]
    for turn in track(range(rounds), f"running {BENCH}", "rounds"):
        for i in rotated(len(setups), turn):
            runs[i].append(tool.run(setups[i], *bench_arguments(test)))
    rows = []
    for setup, outputs in zip(setups, runs, strict=True):
        times = [bench_result(output.results, test).nanoseconds for output in outputs]
        row = BenchRow(
            **what_ran(setup, outputs[-1].ran),
            median_ts=tokens * 1e9 / float(np.median(times)),
            samples_ns=times,
        )
        rows.append(row)
    return LlamaBench(
        **provenance(tool.build, study.model), settings=BenchSettings(study.threads, tokens, rounds), rows=rows
    )


def steps(study: Study) -> Iterator[Step]:
    if not study.quick:
        yield Step(BENCH, study.model, lambda: measure(study))
