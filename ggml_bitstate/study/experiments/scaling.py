"""A projection of decoding to more cores than were measured, and its check from one thread to two.

Each core is taken to add the rate that one has alone, until together they read as fast as the memory can deliver.
"""

import functools
from collections.abc import Iterator

import numpy as np

from ...base import machine
from ...base.catalogue import Role, kernels_in
from ...base.isas import Isa
from ...base.kernel_names import INT8_MAPPED, Kernel
from ...base.messages import track
from ...base.setups import Setup
from ...build.builder import Build
from ...models.model import Model
from ...models.weight_bytes import bytes_per_token
from ...verify.process import start_worker
from ...verify.worker import Worker
from ..measure.bandwidth import Probe
from ..measure.interleaving import interleaved
from ..measure.provenance import provenance, what_ran
from ..measure.study import Step, Study
from ..records.kinds.scaling import CHECKED_THREADS, Scaling, ScalingRow, ScalingSettings
from .tg128 import setups_for

WARM_UP_TOKENS = 4


def _row(build: Build, model: Model, setup: Setup, tokens: int, repetitions: int, isa: Isa | None) -> ScalingRow:
    with (
        start_worker(build, model, setup, tokens + 1, 1, isa) as one,
        start_worker(build, model, setup, tokens + 1, CHECKED_THREADS, isa) as two,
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


def measure(build: Build, model: Model, setups: list[Setup], tokens: int, repetitions: int, isa: Isa | None) -> Scaling:
    cores, rows = machine.usable_cores(), []
    probes = {threads: Probe(threads) for threads in {CHECKED_THREADS, cores}}
    for setup in track(setups, "one thread against two", "kernels"):
        rows.append(_row(build, model, setup, tokens, repetitions, isa))
        for probe in probes.values():
            probe.sample()
    bandwidth = {threads: float(np.median(probe.best())) for threads, probe in probes.items()}
    settings = ScalingSettings(tokens, repetitions, cores, bandwidth[cores], bandwidth[CHECKED_THREADS])
    return Scaling(**provenance(build, model, setups), settings=settings, rows=rows)


def steps(study: Study) -> Iterator[Step]:
    if not study.quick and machine.usable_cores() >= CHECKED_THREADS:
        setups = setups_for(map(Kernel, (*kernels_in(Role.TUNED), INT8_MAPPED)))
        yield Step(
            "scaling", study.model, functools.partial(measure, study.build, study.model, setups, 16, 9, study.isa)
        )
