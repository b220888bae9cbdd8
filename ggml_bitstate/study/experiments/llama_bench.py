"""Decoding as llama-bench itself times it, as a check on our own harness."""

import numpy as np

from ...base.kernel_names import BITSTATE, INT8, INT8_MAPPED, MAINLINE
from ...base.setups import setups_of
from ..measure.bench import Test
from ..measure.contenders import is_in
from ..measure.peers.speed import by_llama_bench
from ..measure.rig import Rig, what_ran
from ..records.kinds.llama_bench import BenchRow, BenchSettings, LlamaBench
from .tg128 import after_stock

KERNELS = (BITSTATE, INT8, INT8_MAPPED, MAINLINE)


def measure(rig: Rig, tokens: int = 64, rounds: int = 6) -> LlamaBench:
    """Each round runs the program once for each kernel."""
    setups = after_stock(setups_of(kernel for kernel in KERNELS if is_in(rig.build, kernel)))
    times, ran = by_llama_bench(rig, setups, [], Test(rig.threads, n_gen=tokens), rounds)
    rows = [
        BenchRow(**what_ran(setup, ran[setup]), median_ts=tokens * 1e9 / float(np.median(own)), samples_ns=own)
        for setup, own in times.ours.items()
    ]
    return LlamaBench(**rig.provenance(), settings=BenchSettings(rig.threads, tokens, rounds), rows=rows)
