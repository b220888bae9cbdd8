"""An NVIDIA GPU, through CuPy, which is an optional extra."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...base.errors import BitStateError
from ...reference.blocks import Array

SOURCE = Path(__file__).with_name("matvec.cu")
OPTIONS = ("--std=c++17",)
BLOCK = 128  # threads
LEAST_CAPABILITY = 70  # for match-any


class Launch(NamedTuple):
    kernel: str
    grid: tuple[int, int]
    job: Array  # one structure, which is passed by value


class Buffer(NamedTuple):
    address: int
    read: Callable[[], Array]  # it also keeps the memory alive


class Gpu:
    def __init__(self) -> None:
        try:
            import cupy
        except ImportError:
            remedy = "on a machine with an NVIDIA GPU, run `pip install 'ggml-bitstate[gpu]'`"
            raise BitStateError(f"no GPU can be used without CuPy, so nothing was measured: {remedy}.") from None
        if not cupy.cuda.is_available():
            raise BitStateError("no GPU was found, so nothing was measured: use an NVIDIA GPU with a CUDA 12 driver.")
        self._cupy: Any = cupy
        own = cupy.cuda.Device()
        facts = cupy.cuda.runtime.getDeviceProperties(own.id)
        self.name: str = facts["name"].decode()
        self.capability = int(own.compute_capability)
        self.cache_bytes: int = facts["l2CacheSize"]
        if self.capability < LEAST_CAPABILITY:
            raise BitStateError(f"{self.name} has no match-any: use a GPU of compute capability 7.0 or later.")
        self._kernel = functools.cache(cupy.RawModule(code=SOURCE.read_text(), options=OPTIONS).get_function)

    def put(self, values: Array) -> Buffer:
        held = self._cupy.asarray(values, order="C")
        return Buffer(held.data.ptr, held.get)

    def run(self, launches: Sequence[Launch]) -> None:
        for kernel, grid, job in launches:
            self._kernel(kernel)(grid, (BLOCK,), (job,))

    def timer(self, launches: Sequence[Launch]) -> Callable[[], float]:
        """Each call runs them all, and gives the nanoseconds. They are one graph, so Python's own time is left out."""
        cuda = self._cupy.cuda
        for launch in launches:
            self._kernel(launch.kernel)  # nothing may be loaded during a capture
        cuda.Device().synchronize()
        with cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            self.run(launches)
            graph = stream.end_capture()

        def timed() -> float:
            graph.launch(stream)  # the GPU is busy with this while the host queues the rest
            start = stream.record()
            graph.launch(stream)
            end = stream.record()
            end.synchronize()
            return 1e6 * float(cuda.get_elapsed_time(start, end))

        return timed
