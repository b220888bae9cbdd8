"""A projection of decoding to more cores than were measured, and its check from one thread to two.

Each core is taken to add the rate that one has alone, until together they read as fast as the memory can deliver.
"""

from dataclasses import replace

import numpy as np

from ...base import machine
from ...base.messages import track
from ...base.setups import Setup
from ...models.weight_bytes import bytes_per_token
from ...verify.worker import Worker
from ..measure.interleaving import interleaved
from ..measure.rig import Rig, what_ran
from ..measure.rooflines import Probe
from ..records.kinds.scaling import CHECKED_THREADS, Scaling, ScalingRow, ScalingSettings

WARM_UP_TOKENS = 4


def _row(rig: Rig, setup: Setup, tokens: int, repetitions: int) -> ScalingRow:
    with (
        replace(rig, threads=1).worker(setup, tokens + 1) as one,
        replace(rig, threads=CHECKED_THREADS).worker(setup, tokens + 1) as two,
    ):
        for worker in (one, two):
            worker.call(Worker.bench, 0, min(tokens, WARM_UP_TOKENS), 0, 0)
        times = interleaved(
            (one, two), range(repetitions), lambda own, seed: sum(own.call(Worker.bench, 0, tokens, 0, seed))
        )
        tally = two.call(Worker.tally)
        return ScalingRow(
            **what_ran(setup, tally.ran(setup.kernel)),
            bytes_per_token=bytes_per_token(two.model, setup.kernel, setup.head, tally.isa_of(setup.kernel)),
            one_thread_ts=tokens * 1e9 / float(np.median(times[0])),
            two_thread_ts=tokens * 1e9 / float(np.median(times[1])),
            one_thread_ns=times[0],
            two_thread_ns=times[1],
            logits_finite=bool(np.isfinite(two.call(Worker.prompt, [0])).all()),
        )


def measure(rig: Rig, setups: list[Setup], tokens: int, repetitions: int) -> Scaling:
    cores, rows = machine.usable_cores(), []
    probes = {threads: Probe(threads) for threads in {CHECKED_THREADS, cores}}
    for setup in track(setups, "one thread against two", "kernels"):
        rows.append(_row(rig, setup, tokens, repetitions))
        for probe in probes.values():
            probe.sample()
    bandwidth = {threads: float(np.median(probe.best())) for threads, probe in probes.items()}
    settings = ScalingSettings(tokens, repetitions, cores, bandwidth[cores], bandwidth[CHECKED_THREADS])
    return Scaling(**rig.provenance(setups), settings=settings, rows=rows)
