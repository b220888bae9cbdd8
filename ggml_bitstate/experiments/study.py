"""The whole study, step by step. A step that has its record in the folder is not run again."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .. import machine
from ..build.builder import Build
from ..kernels import names
from ..kernels.names import Kernel
from ..measure import records
from ..measure.contenders import is_in
from ..measure.records import Record
from ..measure.text import DEFAULT_TEXT, read_text
from ..messages import log
from ..models.model import Model
from ..models.resolve import resolve
from ..runtime.side import Setup, check_fit, memory_for
from .activations import activations, capture, pooled
from .head_bounds import head_bounds
from .microbench import microbench
from .parity import CONTEXT, parity, sides_for
from .precision import precision
from .tg128 import Test, setups_for, tg128

FAST = ("bitstate", "int8", names.MAINLINE, "bitstate-fine")
SLOW = ("f32", *names.PHASE_B, *names.INT8_RIVALS)
HEADS = ["dense", "planes", "planes:200", "q8_0"]


@dataclass(frozen=True)
class Step:
    name: str
    model: Model
    run: Callable[[], Record]


def _kernels(*texts: str) -> list[Kernel]:
    return [Kernel.parse(text, (names.MAINLINE,)) for text in texts]


def _batches(model: Model, setups: list[Setup], around: Callable[[list[Setup]], list[Setup]]) -> list[list[Setup]]:
    """As few batches as fit in memory, each with the sides that `around` adds to it."""
    batches: list[list[Setup]] = [[]]
    for setup in setups:
        if batches[-1] and memory_for(model, around([*batches[-1], setup]), CONTEXT) > 0.8 * machine.free_memory():
            batches.append([])
        batches[-1].append(setup)
    return batches


def _steps(build: Build, model: Model, threads: int, quick: bool, isa: str | None) -> Iterator[Step]:
    def speed(name: str, on: Model, setups: list[Setup], test: Test, repetitions: int) -> Iterator[Step]:
        for batch in _batches(on, setups[1:], lambda some: [setups[0], *some]):
            sides = [setups[0], *batch]
            check_fit(on, sides, [threads], test.context)
            run = functools.partial(tg128, build, on, sides, test, repetitions, isa)
            yield Step(f"{name}: {', '.join(map(str, batch))}", on, run)

    def quality(name: str, on: Model, setups: list[Setup], tokens: int) -> Iterator[Step]:
        for batch in _batches(on, setups, sides_for):
            check_fit(on, sides_for(batch), [threads], CONTEXT)
            run = functools.partial(parity, build, on, batch, read_text(DEFAULT_TEXT, 1 << 16), tokens, threads, isa)
            yield Step(f"{name}: {', '.join(map(str, batch))}", on, run)

    trained = resolve("demo") if model.stand_in == "random" else model
    layers = functools.cache(lambda: capture(build, trained, threads))
    yield Step("activations", trained, lambda: activations(build, trained, layers()))
    yield Step("precision", trained, lambda: precision(build, trained, pooled(layers())))
    rounds = 3 if quick else 15
    yield Step("microbench", trained, lambda: microbench(build, trained, pooled(layers()), None, rounds, quick, isa))

    in_tree = [name for name in FAST if is_in(build, name)]
    fast, slow = (setups_for(_kernels(*group), ["dense"]) for group in (in_tree, SLOW))
    yield from speed("decode", model, fast, Test(threads, n_gen=16 if quick else 128), 3 if quick else 9)
    yield from speed("slow kernels", model, slow, Test(threads, n_gen=1 if quick else 8), 1 if quick else 3)
    dial = ("bitstate-fine:2", "bitstate-fine", "bitstate-fine:4")[1 if quick else 0 : 2 if quick else 3]
    encodings = [Setup(kernel) for kernel in _kernels("bitstate", *dial, "int8")]
    yield from quality("quality", trained, encodings, 32 if quick else 512)
    if quick:
        return
    yield from speed("prompt", model, fast, Test(threads, n_prompt=512), 3)
    pure = _kernels("bitstate", "lns:0", "lns:2", "lns:4", "lns", "lns:8")
    yield from quality("pure LNS", trained, [Setup(kernel) for kernel in pure], 48)

    dense_demo = resolve("demo+f16")
    yield Step("head bounds", dense_demo, lambda: head_bounds(build, dense_demo, threads))
    yield from quality("head quality", dense_demo, [Setup(Kernel("int8"), head) for head in HEADS[1:]], 512)
    heads = setups_for(_kernels("int8"), HEADS)
    yield from speed("head speed", resolve("shape:bitnet-2b"), heads, Test(threads, n_gen=128), 3)


def study(
    build: Build, model: Model, folder: Path, threads: int, quick: bool, fresh: bool, isa: str | None
) -> Iterator[tuple[Record, Model, bool]]:
    """Each step's record, with its model, and whether it is new and so yet to be saved."""

    def key(step: object, machine_id: str, build_id: str, model_id: str) -> str:
        return repr((step, machine_id, build_id, model_id))

    earlier = [] if fresh else records.load_all(folder)[0].values()
    done = {key(r.get("study"), r["machine"]["id"], r["build"]["id"], r["model"]["id"]): r for r in earlier}
    for step in _steps(build, model, threads, quick, isa):
        mark = {"step": step.name, "quick": quick, "threads": threads, "isa": isa}
        if record := done.get(key(mark, machine.describe()["id"], build.describe()["id"], step.model.describe()["id"])):
            log.info(f"study: {step.name}: already recorded (--fresh measures again)")
            yield record, step.model, False
        else:
            log.info(f"study: {step.name}")
            yield step.run() | {"study": mark}, step.model, True
