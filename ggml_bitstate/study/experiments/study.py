"""The whole study, step by step. A step that has its record already is not run again."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import msgspec

from ...base import machine, storage
from ...base.catalogue import Role, kernels_in
from ...base.encoding import BRIEF, BRIEF_GENERIC, DEFAULT, Encoding
from ...base.heads import DENSE, PLANES, Q8_0_HEAD, SKETCH, Head
from ...base.isas import Isa
from ...base.kernel_names import (
    BITSTATE,
    FINE,
    FINEST,
    INT8,
    INT8_GROUPS,
    INT8_MAPPED,
    MAINLINE,
    MATCHED,
    MATCHED_BY_ROW,
    Kernel,
)
from ...base.messages import log
from ...base.programs import BENCH
from ...base.setups import Setup, setups_of
from ...models.context_bytes import Context
from ...models.model import Model
from ...models.resolve import resolve
from ...reference.blocks import Array
from ...run.choice import best_head, best_kernel
from ..measure.bench import Test
from ..measure.capture import capture, pooled
from ..measure.contenders import is_in
from ..measure.peers.loading import load_peers
from ..measure.peers.peer import Peer
from ..measure.rig import Rig
from ..measure.room import check_fit, memory_for
from ..measure.tasks import DEFAULT_TASKS, read_tasks
from ..measure.text import DEFAULT_TEXT, read_text
from ..records.kinds.parity import BITS_OF_ROUNDINGS, BY_BITS, EVEN_ROWS, UNEVEN_ROWS
from ..records.kinds.scaling import CHECKED_THREADS
from ..records.kinds.tg128 import DECODE, PROMPT
from ..records.record import AnyRecord, StudyMark
from . import (
    activations,
    against_peers,
    corpus,
    head_bounds,
    layers,
    llama_bench,
    microbench,
    parity,
    precision,
    rounding,
    scaling,
    spans,
    tg128,
)
from .tg128 import after_stock

AVX2 = Isa("avx2")
BITNET = "shape:bitnet-2b4t:TQ2_0"  # in that type, so that stock is mainline's own kernel
HEADS = (SKETCH, PLANES, Head("planes:200"), Q8_0_HEAD)
TUNED = tuple(map(Kernel, kernels_in(Role.TUNED)))
STUDIED_ROUNDINGS = [f"{storage.EXAMPLES / file}:{name}" for name, (file, _, _) in BITS_OF_ROUNDINGS.items()]
LONG_TEXT = 2048  # tokens, which tell a same-top share to about one part in a hundred
GENERIC_TEXT = 1024  # fewer, since its kernel is slow
MEMORY_TO_USE = 0.8  # of what is free, when sides are batched


class Step(NamedTuple):
    """One record's worth of a study. A step is known by its name and its model."""

    name: str
    rig: Rig
    run: Callable[[Rig], AnyRecord]


def _batches(
    rig: Rig, setups: list[Setup], tokens: int, sides_for: Callable[[list[Setup]], list[Setup]]
) -> Iterator[list[Setup]]:
    """`setups` in as few batches as fit in memory. `sides_for` adds the baselines that a batch needs beside it."""
    batches: list[list[Setup]] = [[]]
    for setup in setups:
        needed = memory_for(rig.model, sides_for([*batches[-1], setup]), Context(tokens), rig.isa)
        if batches[-1] and needed > MEMORY_TO_USE * machine.free_memory():
            batches.append([])
        batches[-1].append(setup)
    for batch in batches:
        check_fit(rig.model, sides_for(batch), [rig.threads], Context(tokens), rig.isa)
        yield batch


def _timed(
    name: str, rig: Rig, setups: list[Setup], test: Test, repetitions: int, reload: bool = False
) -> Iterator[Step]:
    for batch in _batches(rig, setups, test.context, after_stock):
        run = partial(tg128.measure, setups=after_stock(batch), test=test, repetitions=repetitions, reload=reload)
        yield Step(f"{name}: {', '.join(map(str, batch))}", rig, run)


def _scored(name: str, rig: Rig, setups: list[Setup], tokens: int, with_f32: bool = True) -> Iterator[Step]:
    for batch in _batches(rig, setups, parity.CONTEXT, parity.sides_for):
        run = partial(parity.measure, setups=batch, text=read_text(DEFAULT_TEXT), n_tokens=tokens, with_f32=with_f32)
        yield Step(f"{name}: {', '.join(map(str, batch))}", rig, run)


def _control(rig: Rig) -> Kernel:
    return best_kernel([rig.model], rig.isa, machine.resources())


def _matched(rig: Rig) -> Kernel:
    return MATCHED_BY_ROW if _control(rig) == INT8_GROUPS else MATCHED


def _judged(rig: Rig) -> list[Kernel]:
    """The idea at its fastest and at equal quality, and the controls. The first stay together if memory is short."""
    return [BITSTATE, _control(rig), INT8, _matched(rig)]


@dataclass(frozen=True)
class Study:
    rig: Rig
    quick: bool
    peers: Sequence[Peer] = ()

    def on(self, model: str) -> Rig:
        return replace(self.rig, model=resolve(model))

    def for_each_isa(self, rig: Rig) -> Iterator[tuple[str, Rig]]:
        """With the ending of a step's name. A full study adds AVX2, since many users have nothing better."""
        yield "", rig
        if not (rig.isa or self.quick) and AVX2 in machine.isas()[:-1]:
            yield f" with {AVX2}", replace(rig, isa=AVX2)

    @functools.cached_property
    def trained(self) -> Rig:
        """For activations and quality, which mean nothing on random weights."""
        return self.on("demo") if self.rig.model.stand_in == "random" else self.rig

    @functools.cached_property
    def layers(self) -> dict[str, Array]:
        """Activations of the trained model, captured once for all the steps that need them."""
        return capture(self.trained)

    def against_peers(self) -> Iterator[Step]:
        """Our sides are what `chat` would run, and the idea at its fastest and at equal quality."""

        def timed(rig: Rig, setups: list[Setup], test: Test, repetitions: int) -> AnyRecord:
            return against_peers.measure_speed(
                rig, after_stock(setups), load_peers(self.peers, rig.model), test, repetitions
            )

        def scored(rig: Rig) -> AnyRecord:
            loaded = load_peers(
                [replace(peer, arguments=()) for peer in self.peers], rig.model
            )  # those are llama-bench's
            record = parity.measure(rig, [Setup(chosen)], text := read_text(DEFAULT_TEXT), 32 if self.quick else 128)
            return against_peers.add_answers(record, rig, loaded, text)

        rig, who = self.rig, ", ".join(f"{peer.name} {peer.identity}" for peer in self.peers)
        chosen = _control(rig)
        ours = setups_of([chosen, INT8, BITSTATE, *([] if self.quick else [_matched(rig)])], [best_head([rig.model])])
        full = {Test(rig.threads, n_gen=128): 7, Test(rig.threads, n_prompt=512): 3}
        for test, repetitions in ({Test(rig.threads, n_gen=16): 3} if self.quick else full).items():
            for batch in _batches(rig, ours, test.context, after_stock):
                name = f"{test} with peers: {', '.join(map(str, batch))}, {who}"
                yield Step(name, rig, partial(timed, setups=batch, test=test, repetitions=repetitions))
        yield Step(f"answers of peers: {who}", rig, scored)

    def speed(self) -> Iterator[Step]:
        rig, threads = self.rig, self.rig.threads
        leading = [*_judged(rig), INT8_MAPPED, MAINLINE]
        fast = setups_of(kernel for kernel in leading if is_in(rig.build, kernel))
        slow = setups_of(Kernel(name) for name in kernels_in(*Role) if name not in leading)
        if self.quick:
            yield from _timed(DECODE, rig, fast, Test(threads, n_gen=16), 3)
            yield from _timed("slow kernels", rig, slow, Test(threads, n_gen=1), 1)
            return
        yield from _timed(DECODE, rig, fast, Test(threads, n_gen=128), 9, reload=True)
        yield from _timed("slow kernels", rig, slow, Test(threads, n_gen=8), 3)
        yield from _timed(PROMPT, rig, fast, Test(threads, n_prompt=512), 3)
        for ending, own in [*self.for_each_isa(rig)][1:]:
            yield from _timed(DECODE + ending, own, setups_of(_judged(own)), Test(threads, n_gen=32), 9, reload=True)
            yield from _timed(PROMPT + ending, own, setups_of(_judged(own)), Test(threads, n_prompt=128), 6)
        for ending, own in self.for_each_isa(self.on(BITNET)):
            setups = setups_of(_judged(own), [SKETCH]) + ([] if ending else setups_of([INT8], [DENSE, *HEADS[1:]]))
            yield from _timed(f"BitNet decode{ending}", own, setups, Test(threads, n_gen=16), 9)
            yield from _timed(f"BitNet prompt{ending}", own, setups_of(_judged(own)), Test(threads, n_prompt=128), 9)
        yield Step(BENCH, rig, llama_bench.measure)
        if machine.usable_cores() >= CHECKED_THREADS:
            setups = after_stock(setups_of([*TUNED, INT8_MAPPED]))
            yield Step("scaling", rig, partial(scaling.measure, setups=setups, tokens=16, repetitions=9))

    def quality(self) -> Iterator[Step]:
        rig, text = self.trained, read_text(DEFAULT_TEXT)
        if self.quick:
            yield from _scored("quality", rig, setups_of([*TUNED, _control(rig)]), 32)
            return
        dials = sorted([Kernel(f"{FINE}:{FINE.dial - 1}"), FINE, _matched(rig), FINEST], key=lambda own: own.dial)
        varied = list(map(Encoding, ("floor=1", "phases=4")))
        pure_lns = map(Kernel, (BITSTATE, "lns:0", "lns:4", "lns:6", "lns-whole"))
        yield from _scored("quality", rig, setups_of([BITSTATE, *dials, _control(rig), INT8]), 256)
        yield from _scored("long text", rig, setups_of([BITSTATE], encodings=[DEFAULT, BRIEF]), LONG_TEXT, False)
        if not rig.model.order:  # I2_S has its scales apart
            yield from _scored(
                "generic product", rig, setups_of([BITSTATE], encodings=[BRIEF_GENERIC]), GENERIC_TEXT, False
            )
        yield from _scored("encodings", rig, setups_of([BITSTATE], encodings=varied), 128)
        yield from _scored(BY_BITS, rig, parity.rounding_setups(STUDIED_ROUNDINGS), 128)
        by_row = setups_of([BITSTATE, MATCHED_BY_ROW, INT8, INT8_GROUPS])
        yield from _scored("quality by row", self.on(f"{EVEN_ROWS}+f16"), by_row, 256)
        yield from _scored("pure LNS", rig, setups_of(pure_lns), 48)
        yield from _scored("head quality", self.on("demo+f16"), setups_of([INT8], HEADS), 128)
        material = corpus.Material(text, read_tasks(DEFAULT_TASKS))
        yield Step("corpus", rig, partial(corpus.measure, setups=after_stock(setups_of(TUNED)), material=material))
        yield Step("layers", rig, partial(layers.measure, setups=[Setup(BITSTATE)], text=text))

    def matrices(self) -> Iterator[Step]:
        quick, rounds, wide = self.quick, microbench.default_rounds(self.quick), self.on(spans.model_for(self.quick))

        def timed(rig: Rig) -> AnyRecord:
            return microbench.measure(
                rig.build, rig.model.describe(), pooled(self.layers), None, rounds, quick, rig.isa
            )

        yield Step("microbench", self.trained, timed)
        for ending, own in self.for_each_isa(wide):
            yield Step(
                f"spans{ending}", own, partial(spans.measure, kernels=[BITSTATE, MATCHED], rounds=rounds, quick=quick)
            )
        yield Step("rounding", wide, rounding.measure)
        if not quick:
            yield Step("rounding", self.on(UNEVEN_ROWS), rounding.measure)
            yield Step("head bounds", self.on("demo+f16"), head_bounds.measure)
        yield Step("precision", self.trained, lambda rig: precision.measure(rig, pooled(self.layers)))
        yield Step("activations", self.trained, lambda rig: activations.measure(rig, self.layers))

    def steps(self) -> Iterator[Step]:
        return itertools.chain(
            self.against_peers() if self.peers else (), self.speed(), self.quality(), self.matrices()
        )


def run_study(study: Study, earlier: Iterable[AnyRecord]) -> Iterator[tuple[AnyRecord, Model, bool]]:
    """Each record with its model, and whether it is new, and so yet to be saved."""
    here = (machine.describe().id, study.rig.build.describe().id)
    earlier = [record for record in earlier if not any(peer.error for peer in record.peer_rows)]
    done = {(r.study, r.model.id): r for r in earlier if (r.machine.id, r.build.id) == here}
    for name, rig, run in study.steps():
        mark = StudyMark(name, study.quick, study.rig.threads, study.rig.isa)
        record = done.get((mark, rig.model.describe().id))
        log.info(f"study: {name}" + (": already recorded (--fresh measures again)" if record else ""))
        yield record or msgspec.structs.replace(run(rig), study=mark), rig.model, not record
