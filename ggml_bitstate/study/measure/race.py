"""Times the contenders for one problem against each other, in interleaved rounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...base import machine
from ...base.isas import Isa
from ...base.kernel_names import READ
from ...build.builder import Build
from ...kernels import native
from ...reference.blocks import Array
from ...run.memory import require_memory
from .contenders import Contender, Problem, Reader
from .interleaving import interleaved
from .rooflines import PATTERNS

SAMPLE_SECONDS = 0.004


@dataclass(frozen=True)
class Timing:
    contender: Contender | Reader
    repetitions: int  # in each sample
    samples: list[float]  # seconds for one product

    @property
    def seconds(self) -> float:
        return float(np.median(self.samples))


class Race:
    """Keeps the memory that streaming contenders walk through, from one problem to the next."""

    def __init__(self, build: Build | None, isa: Isa | None, least_arena: int = 0) -> None:
        self._build, self._isa = build, isa
        self._arena_bytes = max(min(max(3 * machine.last_level_cache(), 96 << 20), 512 << 20), least_arena)
        self._arenas: list[Array] = []

    def _arena(self, index: int) -> Array:
        while len(self._arenas) <= index:
            require_memory(2 * self._arena_bytes, "each streaming kernel", "name fewer kernels with -k")
            self._arenas.append(native.aligned_bytes(self._arena_bytes))
            self._arenas[-1].fill(0)
        return self._arenas[index]

    def contenders(self, entries: list[tuple[str, Problem]], streaming: bool) -> list[Contender]:
        return [
            Contender(name, problem, self._arena(i) if streaming else None, self._build, self._isa)
            for i, (name, problem) in enumerate(entries)
        ]

    def run(
        self, entries: list[tuple[str, Problem]], rounds: int, streaming: bool, with_read: bool
    ) -> dict[str, Timing]:
        """A name that is entered twice gets its faster time. `with_read` adds the fastest of the plain reads."""
        names, problem = [name for name, _ in entries], entries[0][1]
        contenders: list[Contender | Reader] = [*self.contenders(entries, streaming)]
        if with_read:
            contenders += [Reader(problem, self._arena(len(names) + i), pattern) for i, pattern in enumerate(PATTERNS)]
            names += [READ] * len(PATTERNS)
        timed = list(zip(names, timings_of(contenders, rounds, streaming), strict=True))
        return {name: min((own for its, own in timed if its == name), key=lambda own: own.seconds) for name in names}


def timings_of(contenders: Sequence[Contender | Reader], rounds: int, streaming: bool) -> list[Timing]:
    def sample(timing: Timing, _: int) -> float:
        if not streaming and isinstance(timing.contender, Contender):
            timing.contender.run(timing.contender.parts)  # brings its matrix back into the cache
        return timing.contender.run(timing.repetitions)

    timings = [Timing(own, max(1, round(SAMPLE_SECONDS / own.run(3))), []) for own in contenders]
    samples = interleaved(timings, range(rounds), sample)
    return [replace(timing, samples=own) for timing, own in zip(timings, samples, strict=True)]
