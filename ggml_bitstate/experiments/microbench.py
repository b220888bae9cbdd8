"""The brief's Phase B: one-thread matrix-vector products, encoding and state-set building included."""

from dataclasses import asdict, dataclass

import numpy as np

from .. import machine
from ..build.builder import Build
from ..kernels import names, native
from ..kernels.native import ffi
from ..measure import counters
from ..measure.bandwidth import PATTERNS
from ..measure.contenders import TQ2_0, TREE_DOTS, Contender, Problem, Reader, is_in
from ..measure.records import Record, Row, new_record
from ..measure.statistics import paired_speedup, rotated
from ..messages import log, track
from ..models.footprint import require_memory
from ..models.model import Model
from ..models.shapes import random_codes
from ..reference import lns8, phases
from ..reference.blocks import GROUP, Array
from .activations import unique_states
from .precision import BITS

STAGES = ("encode", "build", "route", "reduce", "materialise")
EVERY_KERNEL = (*TREE_DOTS, *names.OWN)
SWEPT_KERNELS = (names.STOCK, names.MAINLINE, "int8", "bitstate", *names.PHASE_B)
BASELINES = {
    "speedup": names.STOCK,
    "speedup_mainline": names.MAINLINE,
    "speedup_tq2_0": TQ2_0,
    "speedup_int8": "int8",
    "roofline_share": "read",
}
SAMPLE_SECONDS = 0.004
INPUTS = 64


@dataclass(frozen=True)
class Case:
    sweep: str
    regime: str  # cache: one matrix, again and again; stream: copy after copy, from memory
    rows: int = 2048
    cols: int = 2048
    zeros: int = 42  # of 128 weights
    states: int | None = None  # in a tile; None for the captured activations


def cases(quick: bool) -> list[Case]:
    both = ("cache", "stream")
    found = [Case("headline", regime, 6144) for regime in both]
    found += [Case("reuse", regime, n) for regime in both for n in (1, 8, 32, 128, 256, 512, 2048, 8192)]
    found += [
        Case("width", r, cols=k) for r in both[quick:] for k in ((4096, 5120) if quick else (512, 4096, 5120, 17408))
    ]
    found += [Case("states", "cache", states=n) for n in ((4, 64) if quick else (1, 2, 4, 8, 16, 32, 64))]
    found += [Case("zeros", "cache", zeros=n) for n in ((0, 115) if quick else (0, 42, 64, 96, 115))]
    return [*found, Case("precision", "cache"), Case("dial", "cache")]


def _contenders(case: Case, kernels: list[str] | None) -> list[str]:
    if case.sweep in ("precision", "dial"):
        name, dials = ("lns", BITS) if case.sweep == "precision" else ("bitstate-fine", range(5))
        return [names.STOCK, *(f"{name}:{dial}" for dial in dials)] if not kernels or name in kernels else []
    return list(
        dict.fromkeys([names.STOCK, *(kernels or (EVERY_KERNEL if case.sweep == "headline" else SWEPT_KERNELS))])
    )


def _problem(case: Case, tiles: Array) -> Problem:
    rng, groups = np.random.default_rng(0), case.cols // GROUP
    codes = random_codes(rng, 4096, case.zeros)[rng.integers(0, 4096, case.rows * groups)].reshape(case.rows, -1)
    scales = rng.uniform(0.01, 0.02, (case.rows, groups // 2)).astype(np.float16).astype(np.float32)
    x = np.resize(tiles, (INPUTS * groups, GROUP))
    if case.states:
        states = rng.permuted(np.broadcast_to(lns8.TOP - np.arange(GROUP) % case.states, x.shape), axis=1)
        x = lns8.decode(states) * rng.choice([-1, 1], x.shape)
    return Problem(codes, scales, x.astype(np.float32).reshape(INPUTS, case.cols))


def _state_counts(problem: Problem) -> Row:
    encoded = lns8.encode_groups(problem.x[0]).first[:8]
    trits = problem.codes[:64].view(np.int8).reshape(-1, problem.x.shape[1] // GROUP, GROUP) - 1
    buckets = [np.count_nonzero(phases.histogram(trits[:, g], codes), axis=1) for g, codes in enumerate(encoded)]
    return {
        "unique_states": unique_states(lns8.encode_groups(problem.x).first),
        "nonzero_buckets": float(np.mean(buckets)),
    }


def _instrumented(contender: Contender, repetitions: int, rounds: int, seconds: float, groups: int) -> Row:
    """The stages' shares come from the instrumented compilation, and are scaled to the plain one's time."""
    if not contender.matrix:
        return {}
    shares = []
    for _ in range(max(3, rounds // 3)):
        probe = ffi.new("bs_probe *", {"trace_adders": 1})
        contender.run(repetitions, probe)
        shares.append(np.array(list(probe.ticks)) / sum(probe.ticks))
    share = np.median(shares, axis=0)
    row = {
        f"{stage}_ns": float(s / share.sum()) * seconds * 1e9 / groups for stage, s in zip(STAGES, share, strict=True)
    }
    return row | {
        "popcounts_per_s": probe.popcounts / repetitions / seconds,
        "table_accesses": probe.lookups / repetitions / groups,
        "adders": probe.adders / probe.blocks,
        "depth": probe.depth / probe.blocks or None,
    }


def _counted(contender: Contender, repetitions: int, seconds: float, hertz: float, case: Case) -> Row:
    found = counters.count(lambda: contender.run(repetitions), counters.hardware_events())
    cycles = found["cycles"] / repetitions if "cycles" in found else seconds * hertz
    groups = repetitions * case.rows * case.cols // GROUP
    return {
        "cycles_source": "counted" if "cycles" in found else "estimated from time",
        "cycles_per_row": cycles / case.rows,
        "cycles_per_weight": cycles / case.rows / case.cols,
        "ipc": found["instructions"] / found["cycles"] if {"instructions", "cycles"} <= found.keys() else None,
        **{name: found[name] / groups if name in found else None for name in ("uops", "l1_misses", "llc_misses")},
    }


class _Bench:
    def __init__(self, build: Build, rounds: int, isa: str | None) -> None:
        self.build = build
        self.rounds, self.isa, self.hertz = rounds, isa, counters.estimated_hertz()
        self.arena_bytes = min(max(3 * machine.last_level_cache(), 96 << 20), 512 << 20)
        self._arenas: list[Array] = []

    def arena(self, index: int) -> Array:
        while len(self._arenas) <= index:
            require_memory(2 * self.arena_bytes, "each streaming kernel", "name fewer kernels with -k")
            self._arenas.append(native.aligned_bytes(self.arena_bytes))
            self._arenas[-1].fill(0)
        return self._arenas[index]

    def measure(self, case: Case, kernels: list[str], problem: Problem) -> list[Row]:
        streaming = case.regime == "stream"
        arenas = [self.arena(i) if streaming else None for i in range(len(kernels))]
        own = [
            Contender(name, problem, arena, self.build, self.isa) for name, arena in zip(kernels, arenas, strict=True)
        ]
        patterns = PATTERNS if streaming and case.sweep == "headline" else ()
        sides: list[Contender | Reader] = [
            *own,
            *(Reader(problem, self.arena(len(own) + i), p) for i, p in enumerate(patterns)),
        ]
        repetitions = [max(1, round(SAMPLE_SECONDS / side.run(3))) for side in sides]
        times: list[list[float]] = [[] for _ in sides]
        for turn in range(self.rounds * (3 if case.sweep == "headline" else 1)):
            for i in rotated(len(sides), turn):
                if not streaming:
                    sides[i].run(1)
                times[i].append(sides[i].run(repetitions[i]))
        named = dict(zip(kernels, times, strict=False))
        if patterns:
            named["read"] = min(times[len(own) :], key=lambda samples: float(np.median(samples)))
        rows, groups, shared = [], case.rows * case.cols // GROUP, asdict(case) | _state_counts(problem)
        for i, (name, samples) in enumerate(named.items()):
            seconds = float(np.median(samples))
            row = shared | {
                "kernel": name,
                "ns_per_group": seconds * 1e9 / groups,
                "gweights_per_s": groups * GROUP / seconds / 1e9,
            }
            row |= {"bytes_moved": sides[i].bytes, "bytes_per_s": sides[i].bytes / seconds}
            row["samples_ns"] = [round(sample * 1e9) for sample in samples]
            for field, base in BASELINES.items():
                if base in named:
                    row.update(
                        zip((field, f"{field}_low", f"{field}_high"), paired_speedup(named[base], samples), strict=True)
                    )
            if i < len(own):
                matrix = own[i].matrix
                row |= {"isa": matrix.isa if matrix else "native", "error": own[i].error}
                row |= _instrumented(own[i], repetitions[i], self.rounds, seconds, groups)
                row |= _counted(own[i], repetitions[i], seconds, self.hertz, case)
            rows.append(
                {key: float(f"{value:.5g}") if isinstance(value, float) else value for key, value in row.items()}
            )
        return rows


def microbench(
    build: Build, model: Model, tiles: Array, kernels: list[str] | None, rounds: int, quick: bool, isa: str | None
) -> Record:
    """`tiles` are activations captured from `model`; the weights are random."""
    bench, rows = _Bench(build, rounds, isa), []
    if absent := [name for name in kernels or TREE_DOTS if not is_in(build, name)]:
        log.info(f"{build.tree.name} lacks the type for {', '.join(absent)}, so that is left out")
    for case in track(cases(quick), "microbench", "cases"):
        if contenders := [name for name in _contenders(case, kernels) if name not in absent]:
            rows += bench.measure(case, contenders, _problem(case, tiles))
    settings = {"rounds": rounds, "quick": quick, "isa": isa or native.best_isa(), "estimated_hertz": bench.hertz}
    return new_record("microbench", build, model, settings, rows)
