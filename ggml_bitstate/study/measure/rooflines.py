"""The machine's limits: how fast it reads, which bounds decoding, and multiplies, which bounds a prompt."""

import time

import numpy as np

from ...base import machine
from ...base.background import full_pool
from ...kernels import native
from ...reference.blocks import Array

# (interleaved streams, bytes prefetched ahead). Which is fastest depends on the CPU, so the probe takes the best.
PATTERNS = ((1, 0), (1, 4096), (1, 8192), (4, 0), (4, 8192))
MULTIPLYING_ROUNDS = 1 << 25  # about 50 ms


def read(memory: Array, pattern: tuple[int, int]) -> None:
    native.library().bs_read(native.isa_number(native.best_isa()), native.pointer(memory), len(memory), *pattern)


class Probe:
    def __init__(self, threads: int) -> None:
        memory = native.aligned_bytes(min(max(8 * machine.last_level_cache(), 256 << 20), 1 << 30))
        memory.fill(1)
        self._parts = np.split(memory[: len(memory) // (4096 * threads) * 4096 * threads], threads)
        self.samples: dict[tuple[int, int], list[float]] = {pattern: [] for pattern in PATTERNS}

    def sample(self) -> None:
        def passes(part: Array, pattern: tuple[int, int]) -> None:
            for _ in range(4):
                read(part, pattern)

        native.library()
        with full_pool(len(self._parts)) as pool:
            for pattern, samples in self.samples.items():
                start = time.perf_counter()
                list(pool.map(passes, self._parts, [pattern] * len(self._parts)))
                samples.append(4 * sum(map(len, self._parts)) / (time.perf_counter() - start))

    def best(self) -> list[float]:
        """Bytes a second, for the pattern with the highest median."""
        return max(self.samples.values(), key=lambda samples: float(np.median(samples)))


def multiply_adds_per_s(threads: int) -> float:
    """One sample, in int8 and with the CPU's best instruction set."""
    multiply, isa = native.library().bs_multiply_add, native.isa_number(native.best_isa())
    with full_pool(threads) as pool:
        start = time.perf_counter()
        done: int = sum(pool.map(multiply, [isa] * threads, [MULTIPLYING_ROUNDS] * threads))
        return done / (time.perf_counter() - start)
