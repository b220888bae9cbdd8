"""Makes the microbenchmark's problems, and times the kernels on them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace

import msgspec
import numpy as np

from ...base.catalogue import KERNELS, Role, kernels_in
from ...base.encoding import FLOOR
from ...base.errors import BitStateError
from ...base.facts import ModelFacts
from ...base.isas import Isa
from ...base.kernel_names import BITSTATE, INT8, INT8_MAPPED, MAINLINE, STOCK, STOCK_TQ2_0, TREE_DOTS, FileKernel
from ...base.messages import log, track
from ...base.setups import Setup
from ...build.builder import Build
from ...kernels import native
from ...kernels.native import ffi
from ...models.shapes import random_codes
from ...reference import lns8
from ...reference.blocks import GROUP, Array
from ...run.memory import require_memory
from ..measure import counters
from ..measure.contenders import Contender, Problem, is_in
from ..measure.race import Race, Timing
from ..measure.rig import provenance
from ..records.kinds.microbench import Microbench, MicroSettings
from ..records.kinds.microbench_rows import REGIMES, Case, ContenderName, MicroRow, disturbance_in
from ..records.statistics import LEAST_FOR_SIGN_TEST, median_of
from .precision import BITS

EVERY_KERNEL = (*TREE_DOTS, *KERNELS)
SWEPT_KERNELS = (STOCK, MAINLINE, INT8_MAPPED, INT8, BITSTATE, *kernels_in(Role.PHASE_B))
INPUTS = 64
HEADLINE_ROWS = 6144
BYTES_A_WEIGHT = 16  # of memory, while a problem is made and checked
MOST_ATTEMPTS = 3  # at a disturbed run
MOST_STATES = lns8.TOP - FLOOR + 1  # that the encoder keeps
GAUSSIAN = ModelFacts(
    id="gaussian",
    name="Gaussian noise",
    title="no model",
    architecture="",
    types=[],
    stand_in=None,
    file_bytes=0,
    ternary_weights=0,
)


def gaussian_groups() -> Array:
    """Activations after a Hadamard transform are nearly such."""
    return np.random.default_rng(0).standard_normal((INPUTS * GROUP, GROUP), np.float32)


def cases(quick: bool) -> list[Case]:
    both = REGIMES[::-1]
    widths = (4096, 5120) if quick else (512, 4096, 5120, 17408)
    found = [Case("headline", regime, HEADLINE_ROWS) for regime in both]
    found += [Case("reuse", regime, n) for regime in both for n in (1, 8, 32, 128, 256, 512, 2048, 8192)]
    found += [Case("width", regime, cols=k) for regime in both if regime == "stream" or not quick for k in widths]
    found += [Case("states", "cache", states=n) for n in ((4, 64) if quick else (1, 2, 4, 8, 16, 32, 64))]
    found += [Case("zeros", "cache", zeros=n) for n in ((0, 115) if quick else (0, 42, 64, 96, 115))]
    return [*found, Case("precision", "cache"), Case("dial", "cache")]


def custom_cases(
    rows: list[int] | None = None,
    widths: list[int] | None = None,
    zero_shares: list[float] | None = None,
    states: list[int] | None = None,
    tokens: list[int] | None = None,
    zero_inputs: list[float] | None = None,
    row_scales: bool = False,
) -> list[Case]:
    """Every combination, in both regimes. What is not given is as in the headline. If nothing is, there are none."""
    if not (rows or widths or zero_shares or states or tokens or zero_inputs or row_scales):
        return []
    if max(tokens or [1]) > INPUTS:
        raise BitStateError(f"--tokens must be {INPUTS} or fewer, which is as many as a kernel is given at once.")
    if 1 in (zero_inputs or ()):
        raise BitStateError("--zero-inputs must be under 1, or there is nothing to multiply.")
    if any(width % GROUP for width in widths or ()):
        raise BitStateError(f"--width must be a multiple of {GROUP}, which is the weights that share a scale.")
    if max(states or [0]) > MOST_STATES:
        raise BitStateError(f"--states must be {MOST_STATES} or fewer, since the encoder keeps no more in a group.")
    zeros = dict.fromkeys(round(share * GROUP) for share in zero_shares or [Case.zeros / GROUP])
    counts: Sequence[int | None] = states or [None]
    found = [
        Case("custom", regime, *shape)
        for shape in itertools.product(
            rows or [HEADLINE_ROWS],
            widths or [Case.cols],
            zeros,
            counts,
            tokens or [1],
            zero_inputs or [0.0],
            [row_scales],
        )
        for regime in REGIMES
    ]
    largest = max(found, key=lambda case: case.padded_weights)
    require_memory(
        BYTES_A_WEIGHT * largest.padded_weights, f"a matrix of {largest.rows} x {largest.cols}", "give fewer --rows"
    )
    return found


def _contenders(case: Case, kernels: list[str] | None) -> list[str]:
    dials = {"precision": ("lns", BITS), "dial": ("bitstate-fine", range(KERNELS["bitstate-fine"].max_dial + 1))}
    if case.sweep in dials:
        name, settings = dials[case.sweep]
        return [STOCK, INT8, *(f"{name}:{dial}" for dial in settings)] if not kernels or name in kernels else []
    names = dict.fromkeys([STOCK, *(kernels or (EVERY_KERNEL if case.sweep == "headline" else SWEPT_KERNELS))])
    if case.tokens > 1:  # the tree's dot products take one, so the control is the yardstick
        return [name for name in dict.fromkeys([INT8, *names]) if name not in TREE_DOTS]
    return list(names)


def _problem(case: Case, activations: Array) -> Problem:
    rng, groups = np.random.default_rng(0), case.cols // GROUP
    codes = random_codes(rng, 4096, case.zeros)[rng.integers(0, 4096, case.rows * groups)].reshape(case.rows, -1)
    spans = 1 if case.row_scales else groups // 2 if case.suits_tq2_0 else groups
    scales = rng.uniform(0.01, 0.02, (case.rows, spans)).astype(np.float16).astype(np.float32)
    x = np.resize(activations, (INPUTS * groups, GROUP))
    if case.states:
        states = rng.permuted(np.broadcast_to(lns8.TOP - np.arange(GROUP) % case.states, x.shape), axis=1)
        x = lns8.decode(states) * rng.choice([-1, 1], x.shape)
    if case.zero_inputs:
        x = x * (rng.random(x.shape) >= case.zero_inputs)
    return Problem(codes, scales, x.astype(np.float32).reshape(INPUTS, case.cols), case.tokens)


def check(kernel: str, isa: Isa | None) -> None:
    """Against its reference, alone and in a batch, with a scale for each group and for each row."""
    problem = _problem(Case("custom", "cache", 600, 1024), gaussian_groups())
    for own in (problem, replace(problem, tokens=9), replace(problem, scales=problem.scales[:, :1])):
        Contender(kernel, own, None, None, isa)


def _timed_row(case: Case, problem: Problem, name: str, own: Timing) -> MicroRow:
    return MicroRow(
        **asdict(case),
        unique_states=problem.unique_states,
        nonzero_buckets=problem.nonzero_buckets,
        kernel=ContenderName(name),
        ns_per_group=own.seconds * 1e9 / case.groups,
        gweights_per_s=case.groups * GROUP / own.seconds / 1e9,
        bytes_moved=own.contender.bytes,
        bytes_per_s=own.contender.bytes / own.seconds,
        samples_ns=[round(sample * 1e9) for sample in own.samples],
    )


def _add_stages(row: MicroRow, case: Case, contender: Contender, timing: Timing, rounds: int) -> None:
    """The stages' shares come from the instrumented compilation, and are scaled to the plain one's time."""
    shares, depths = [], []
    for _ in range(rounds if case.sweep == "headline" else min(rounds, LEAST_FOR_SIGN_TEST)):
        probe = ffi.new("bs_probe *", {"trace_adders": 1})
        contender.run(timing.repetitions, probe)
        shares.append(np.array(list(probe.ticks)) / max(1, sum(probe.ticks)))
        depths.append(probe.depth / max(1, probe.blocks))
    row.stage_shares = np.round(shares, 4).tolist()
    share = np.median(shares, axis=0)
    stage_ns = (share / share.sum() * row.ns_per_group).tolist()
    row.encode_ns, row.build_ns, row.route_ns, row.reduce_ns, row.materialise_ns = stage_ns
    row.popcounts_per_s = probe.popcounts / timing.repetitions / timing.seconds
    row.table_accesses = probe.lookups / timing.repetitions / case.groups
    row.adders = probe.adders / max(1, probe.blocks)
    row.depth, row.depth_low, row.depth_high = median_of(depths) if probe.depth else (None, None, None)


def _add_counters(row: MicroRow, case: Case, contender: Contender, timing: Timing, hertz: float) -> None:
    found = counters.count(lambda: contender.run(timing.repetitions), counters.hardware_events())
    cycles = found["cycles"] / timing.repetitions if "cycles" in found else timing.seconds * hertz
    row.cycles_source = "counted" if "cycles" in found else "estimated from time"
    row.cycles_per_row = cycles / case.rows / case.tokens
    row.cycles_per_weight = row.cycles_per_row / case.cols
    row.ipc = found["instructions"] / found["cycles"] if {"instructions", "cycles"} <= found.keys() else None
    groups = timing.repetitions * case.groups
    events = ("uops", "l1_misses", "llc_misses")
    row.uops, row.l1_misses, row.llc_misses = (found[name] / groups if name in found else None for name in events)


def _rounded(row: MicroRow) -> MicroRow:
    """To five figures, which halves the record."""
    floats = {name: value for name, value in msgspec.structs.asdict(row).items() if isinstance(value, float)}
    return msgspec.structs.replace(row, **{name: float(f"{value:.5g}") for name, value in floats.items()})


def _measured(
    race: Race, case: Case, names: list[str], activations: Array, rounds: int, hertz: float
) -> Iterator[MicroRow]:
    problem, streaming = _problem(case, activations), case.regime == "stream"
    samples = rounds * (3 if case.sweep == "headline" else 1)
    with_read = streaming and case.sweep in ("headline", "custom") and case.tokens == 1
    entries = [(name, problem) for name in names if name != STOCK_TQ2_0 or case.suits_tq2_0]
    if INT8 in names and case.zero_inputs and case.row_scales and case.tokens == 1:  # as behind a BitNet's gate
        entries.append((INT8, replace(problem, by_columns=True)))
    timings = race.run(entries, samples, streaming, with_read)
    for name, timing in timings.items():
        row = _timed_row(case, problem, name, timing)
        if isinstance(contender := timing.contender, Contender):
            row.isa, row.error = contender.matrix.isa if contender.matrix else "native", contender.error
            if contender.matrix:
                _add_stages(row, case, contender, timing, rounds)
            _add_counters(row, case, contender, timing, hertz)
        yield _rounded(row)


def measure(
    build: Build | None,
    model: ModelFacts,
    activations: Array,
    kernels: list[str] | None,
    rounds: int,
    quick: bool,
    isa: Isa | None,
    custom: Sequence[Case] = (),
) -> Microbench:
    """`activations` were captured from `model`; the weights are random. `custom` replaces the usual cases."""
    wanted, hertz = custom or cases(quick), counters.estimated_hertz()
    race = Race(build, isa, least_arena=max(case.padded_weights for case in wanted))
    if absent := [name for name in ([STOCK, *kernels] if kernels else TREE_DOTS) if not is_in(build, name)]:
        reason = f"{build.tree.name} lacks the type" if build else "llama.cpp is not built, and -k does not ask"
        log.info(f"{reason} for {', '.join(dict.fromkeys(absent))}, so that is left out")

    def measured(some: Iterable[Case]) -> list[MicroRow]:
        named = ((case, [name for name in _contenders(case, kernels) if name not in absent]) for case in some)
        return [
            row for case, names in named if names for row in _measured(race, case, names, activations, rounds, hertz)
        ]

    headline = [case for case in wanted if case.sweep == "headline"]
    rows, attempts = measured(headline), 1
    while (sign := disturbance_in(rows)) and attempts < MOST_ATTEMPTS:
        log.info(f"the run was disturbed ({sign}), so it is measured again")
        rows, attempts = measured(headline), attempts + 1
    if sign:
        log.warning(f"{attempts} runs were disturbed ({sign}), so no verdict rests on them: quiet the machine")
    rows += measured(track([case for case in wanted if case not in headline], "microbench", "cases"))
    settings = MicroSettings(rounds, quick, isa or native.best_isa(), hertz, attempts)
    from_files = [Setup(kernel) for kernel in kernels or () if isinstance(kernel, FileKernel)]
    return Microbench(**provenance(build, model, from_files), settings=settings, rows=rows)


def default_rounds(quick: bool) -> int:
    return 3 if quick else 15
