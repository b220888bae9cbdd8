"""Decode and prompt speed, as llama-bench defines them, with the sides interleaved."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..build.builder import Build
from ..kernels.names import MAINLINE, STOCK, Kernel
from ..measure.bandwidth import Probe
from ..measure.records import Record, Row, new_record
from ..measure.statistics import paired_speedup, rotated
from ..messages import log, track
from ..models.footprint import Context, bytes_per_token
from ..models.model import Model
from ..runtime.side import Setup, Side, kernel_facts, open_side

HIGH_SPREAD = 0.10


@dataclass(frozen=True)
class Test:
    """A prompt test or a generation test: one of `n_prompt` and `n_gen` is 0."""

    n_threads: int
    n_prompt: int = 0
    n_gen: int = 0
    n_depth: int = 0

    @property
    def context(self) -> int:
        return self.n_depth + self.n_prompt + self.n_gen

    def __str__(self) -> str:
        name = f"pp{self.n_prompt}" if self.n_prompt else f"tg{self.n_gen}"
        return f"{name} @ d{self.n_depth}" if self.n_depth else name


def setups_for(kernels: list[Kernel], heads: list[str]) -> list[Setup]:
    """Stock first, since every speed-up is against it."""
    return list(dict.fromkeys([Setup(Kernel(STOCK)), *(Setup(kernel, head) for kernel in kernels for head in heads)]))


def _cost_split(side: Side, test: Test) -> dict[str, Any]:
    """Milliseconds a token on thread 0, by op and by kernel stage, from a separate instrumented run."""
    tokens = min(test.n_gen, 16)
    token_ms = sum(side.call("bench", 0, tokens, test.n_depth, 0, True)) / tokens / 1e6
    tally = side.call("tally")
    scale = token_ms / sum(tally["op_ticks"].values())
    return {
        "op_ms": {op: round(ticks * scale, 4) for op, ticks in tally["op_ticks"].items()},
        "stage_ms": {stage: round(ticks * scale, 4) for stage, ticks in tally["stage_ticks"].items() if ticks},
    }


def _row(side: Side, test: Test, steps: list[list[int]], bandwidth: float) -> Row:
    totals = [sum(repetition) for repetition in steps]
    rates = (test.n_prompt + test.n_gen) * 1e9 / np.array(totals)
    row: Row = kernel_facts(side.setup, side.call("tally")) | {
        "test": str(test),
        **asdict(test),
        "avg_ts": float(rates.mean()),
        "stddev_ts": float(rates.std(ddof=1)) if len(rates) > 1 else 0.0,
        "median_ts": float(np.median(rates)),
        "samples_ns": totals,
        "logits_finite": bool(np.isfinite(side.call("prompt", [0])).all()),
        "load_seconds": side.load_seconds,
        "peak_rss_bytes": side.call("peak_rss"),
        "bytes_per_token": bytes_per_token(side.model, side.setup.kernel, side.setup.runtime_head)
        + Context(test.n_depth).cache_bytes(side.model),
        "read_bytes_per_s": bandwidth,
    }
    for p in (50, 95, 99):
        row[f"latency_p{p}_ms"] = float(np.percentile(steps, p)) / 1e6 if test.n_gen else None
    row["roofline_share"] = row["bytes_per_token"] * row["median_ts"] / bandwidth if test.n_gen else None
    if row["stddev_ts"] > HIGH_SPREAD * row["avg_ts"]:
        log.warning(f"{side.setup} varied by {row['stddev_ts'] / row['avg_ts']:.0%}; quiet the machine or raise -r")
    return row | (_cost_split(side, test) if test.n_gen else {})


def _add_speedups(rows: list[Row]) -> None:
    dense = {row["kernel"]: row for row in rows if row["head"] == "dense"}
    for row in rows:
        baselines = {"speedup": STOCK, "speedup_mainline": MAINLINE}
        baselines |= {"speedup_head": row["kernel"]} if row["head"] != "dense" else {}
        for field, kernel in baselines.items():
            if kernel in dense:
                found = paired_speedup(dense[kernel]["samples_ns"], row["samples_ns"])
                row.update(zip((field, f"{field}_low", f"{field}_high"), found, strict=True))


def tg128(build: Build, model: Model, setups: list[Setup], test: Test, repetitions: int, isa: str | None) -> Record:
    probe = Probe(test.n_threads)
    with ExitStack() as stack:
        sides = [stack.enter_context(open_side(build, model, s, test.context + 1, test.n_threads, isa)) for s in setups]
        for side in sides:
            side.call("bench", min(test.n_prompt, 64), min(test.n_gen, 4), 0, 0)
        steps: list[list[list[int]]] = [[] for _ in sides]
        what = f"{test} on {model.name}, {test.n_threads} threads"
        for repetition in track(range(repetitions), what, "repetitions"):
            for i in rotated(len(sides), repetition):
                steps[i].append(sides[i].call("bench", test.n_prompt, test.n_gen, test.n_depth, repetition))
            probe.sample()
        bandwidth = float(np.median(probe.best()))
        rows = [_row(side, test, own, bandwidth) for side, own in zip(sides, steps, strict=True)]
    _add_speedups(rows)
    latencies = [(np.array(own) // 1000).tolist() for own in steps]
    settings = {**asdict(test), "repetitions": repetitions}
    return new_record("tg128", build, model, settings, rows, steps_us=latencies, read_bytes_per_s=probe.best())
