"""Decode and prompt speed, as llama-bench defines them, with the sides interleaved."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from msgspec import UNSET

from ...base import machine
from ...base.kernel_names import STOCK
from ...base.messages import log, track
from ...base.setups import Setup
from ...models.context_bytes import Context
from ...models.weight_bytes import bytes_per_token, has_row_scales, multiply_adds_per_token, second_stage_bytes
from ...run.choice import best_kernel
from ...verify.process import WorkerProcess
from ...verify.worker import Worker
from ..measure.bench import Test
from ..measure.interleaving import interleaved
from ..measure.rig import Fields, Rig, what_ran
from ..measure.rooflines import Probe, multiply_adds_per_s
from ..records.kinds.tg128 import SpeedRow, SpeedSettings, Tg128

HIGH_SPREAD = 0.10
PROFILED_TOKENS = 16


def after_stock(setups: Iterable[Setup]) -> list[Setup]:
    """Stock first, since every speed-up is against it."""
    return list(dict.fromkeys([Setup(STOCK), *setups]))


def _add_cost_split(row: SpeedRow, worker: WorkerProcess, test: Test) -> None:
    """Milliseconds a token on thread 0, by op and by kernel stage, and the bytes really read, from one more run."""
    tokens = min(test.n_gen, PROFILED_TOKENS)
    token_ms = sum(worker.call(Worker.bench, 0, tokens, test.n_depth, 0, True)) / tokens / 1e6
    tally = worker.call(Worker.tally)
    scale = token_ms / sum(tally.op_ticks.values())
    row.op_ms = {op: round(ticks * scale, 4) for op, ticks in tally.op_ticks.items()}
    row.stage_ms = {stage: round(ticks * scale, 4) for stage, ticks in tally.stage_ticks.items() if ticks}
    rescored = tally.head_rescored * second_stage_bytes(worker.model, worker.setup.head)
    row.bytes_per_token += rescored // max(tally.head_tokens, 1) - tally.unread_bytes // tokens


def speed_fields(side: str, test: Test, samples_ns: list[int]) -> Fields:
    each = (test.n_prompt + test.n_gen) * 1e9 / np.array(samples_ns)
    mean, deviation = float(each.mean()), float(each.std(ddof=1)) if len(each) > 1 else 0.0
    if deviation > HIGH_SPREAD * mean:
        log.warning(f"{side} varied by {deviation / mean:.0%}; quiet the machine or raise -r")
    return {"samples_ns": samples_ns, "avg_ts": mean, "stddev_ts": deviation, "median_ts": float(np.median(each))}


def _row(worker: WorkerProcess, test: Test, steps: list[list[int]], bandwidth: float, peaks: list[float]) -> SpeedRow:
    tally, kernel, head = worker.call(Worker.tally), worker.setup.kernel, worker.setup.head
    row = SpeedRow(
        **what_ran(worker.setup, tally.ran(kernel)),
        test=str(test),
        **test.sizes,
        **speed_fields(str(worker.setup), test, list(map(sum, steps))),
        load_seconds=worker.load_seconds,
        peak_rss_bytes=worker.call(Worker.peak_rss),
        bytes_per_token=bytes_per_token(worker.model, kernel, head, tally.isa_of(kernel))
        + Context(test.n_depth, *test.cache).cache_bytes(worker.model),
        read_bytes_per_s=bandwidth,
        logits_finite=bool(np.isfinite(worker.call(Worker.prompt, [0])).all()),
    )
    if test.n_gen:
        row.latency_p50_ms, row.latency_p95_ms, row.latency_p99_ms = (np.percentile(steps, [50, 95, 99]) / 1e6).tolist()
        _add_cost_split(row, worker, test)
    else:
        row.multiply_adds_per_token = multiply_adds_per_token(worker.model)
        row.multiply_adds_per_s = float(np.median(peaks))
    return row


def measure(rig: Rig, setups: list[Setup], test: Test, repetitions: int, reload: bool = False) -> Tg128:
    """Where a process's weights happen to lie can move its speed by a fifth. With `reload`, intervals show that."""
    rig, probe = replace(rig, threads=test.n_threads), Probe(test.n_threads)
    context = test.context + 1  # for the token that shows whether the logits are finite
    workers: dict[Setup, WorkerProcess] = {}
    peaks: list[float] = []

    def before_round(order: list[Setup], repetition: int) -> None:
        if reload or not repetition:
            stack.close()
            for setup in order:
                workers[setup] = stack.enter_context(rig.worker(setup, context, cache=test.cache))
                workers[setup].call(Worker.bench, min(test.n_prompt, 64), min(test.n_gen, 4), 0, 0)
        probe.sample()
        if not test.n_gen:
            peaks.append(multiply_adds_per_s(test.n_threads))

    def time(setup: Setup, repetition: int) -> list[int]:
        return workers[setup].call(Worker.bench, test.n_prompt, test.n_gen, test.n_depth, repetition)

    with ExitStack() as stack:
        rounds = track(range(repetitions), f"{test} on {rig.model.name}, {test.n_threads} threads", "repetitions")
        steps = interleaved(setups, rounds, time, before_round)
        bandwidth = float(np.median(probe.best()))
        rows = [_row(workers[setup], test, own, bandwidth, peaks) for setup, own in zip(setups, steps, strict=True)]
    return Tg128(
        **rig.provenance(setups),
        settings=SpeedSettings(
            **test.sizes, type_k=test.cache.keys, type_v=test.cache.values, repetitions=repetitions, reloaded=reload
        ),
        rows=rows,
        steps_us=[(np.array(own) // 1000).tolist() for own in steps],
        read_bytes_per_s=probe.best(),
        multiply_adds_per_s=peaks or UNSET,
        row_scales=has_row_scales(rig.model),
        auto_kernel=best_kernel([rig.model], rig.isa, machine.resources()),
    )
