"""What the study gives an experiment, and the steps that it gets back."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...base import machine
from ...base.heads import PLANES, Q8_0_HEAD, SKETCH, Head
from ...base.isas import Isa
from ...base.setups import Setup
from ...build.builder import Build
from ...models.context_bytes import Context
from ...models.model import Model
from ...models.resolve import resolve
from ...reference.blocks import Array
from ..records.record import AnyRecord
from .capture import capture
from .peers.peer import Peer
from .room import check_fit, memory_for

STUDIED_HEADS = (SKETCH, PLANES, Head("planes:200"), Q8_0_HEAD)
AVX2 = Isa("avx2")
MEMORY_TO_USE = 0.8  # of what is free, when sides are batched


@dataclass(frozen=True)
class Step:
    """One record's worth of a study. A step is known by its name and its model."""

    name: str
    model: Model
    run: Callable[[], AnyRecord]


@dataclass(frozen=True)
class Study:
    build: Build
    model: Model
    threads: int
    quick: bool
    isa: Isa | None
    source: str | None = None  # of the build, for the steps that need one of llama.cpp's tools
    peers: tuple[Peer, ...] = ()

    @property
    def isas(self) -> list[Isa | None]:
        """The one asked for; or the best, and in a full study AVX2 too, since many users have nothing better."""
        has_more = not (self.isa or self.quick) and AVX2 in machine.isas()[:-1]
        return [self.isa, AVX2] if has_more else [self.isa]

    def named(self, step: str, isa: Isa | None) -> str:
        return step if isa == self.isa else f"{step} with {isa}"

    @functools.cached_property
    def trained(self) -> Model:
        """For activations and quality, which mean nothing on random weights."""
        return resolve("demo") if self.model.stand_in == "random" else self.model

    @functools.cached_property
    def layers(self) -> dict[str, Array]:
        """Activations of the trained model, captured once for all the steps that need them."""
        return capture(self.build, self.trained, self.threads)

    def batches(
        self, model: Model, setups: list[Setup], tokens: int, sides_for: Callable[[list[Setup]], list[Setup]]
    ) -> Iterator[list[Setup]]:
        """`setups` in as few batches as fit in memory. `sides_for` adds the baselines that a batch needs beside it."""
        batches: list[list[Setup]] = [[]]
        for setup in setups:
            needed = memory_for(model, sides_for([*batches[-1], setup]), Context(tokens), self.isa)
            if batches[-1] and needed > MEMORY_TO_USE * machine.free_memory():
                batches.append([])
            batches[-1].append(setup)
        for batch in batches:
            check_fit(model, sides_for(batch), [self.threads], Context(tokens), self.isa)
            yield batch
