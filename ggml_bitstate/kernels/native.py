"""The cffi binding. Declarations come from the C headers, and the library is built on first use."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import cffi
import numpy as np

from ..base import machine
from ..base.arguments import real_array, whole_number
from ..base.background import full_pool
from ..base.catalogue import C_SOURCES, ISAS
from ..base.encoding import DEFAULT
from ..base.errors import BitStateError
from ..base.isas import Isa
from ..base.kernel_names import F32, Kernel
from ..build.builder import build_kernels
from ..reference.blocks import Array

T = TypeVar("T")
MOST_THREADS = 4096

ffi: Any = cffi.FFI()
for _header in ("include/bitstate.h", "reference/phase_a.h", "bench/bench.h", "drive/drive.h"):
    ffi.cdef((C_SOURCES / _header).read_text().split("// cffi: begin")[1].split("// cffi: end")[0])
ffi.cdef("extern const char bs_entry_text[];")  # of a plug-in


@functools.cache
def library() -> Any:
    return ffi.dlopen(str(build_kernels()))


def available_isas() -> list[Isa]:
    """Compiles all that this CPU can run. Slowest first."""
    build_kernels(*machine.isas())
    return [Isa(name) for number, name in enumerate(ISAS) if library().bs_isa_available(number)]


@functools.cache
def best_isa() -> Isa:
    return Isa(ISAS[library().bs_best_isa()])


def asked_isa(isa: str | None) -> str:
    """That, or the environment's, compiled if the CPU has it; or nothing, for the best."""
    if (isa := str(isa or os.environ.get("GGML_BITSTATE_ISA", ""))) in machine.isas():
        build_kernels(isa)
    elif isa:
        raise BitStateError(
            f"instruction set '{isa}' is not available on this CPU: choose from {' '.join(machine.isas())}."
        )
    return isa


def configure(kernel: str, isa: str | None, encoding: str = DEFAULT) -> Any:
    config, error = ffi.new("bs_config *"), ffi.new("char[512]")
    name = os.fsencode(kernel.for_the_library if isinstance(kernel, Kernel) else kernel)
    failed = library().bs_configure(config, name, asked_isa(isa).encode(), error, len(error))
    if failed or library().bs_choose_encoding(config, encoding.encode(), error, len(error)):
        raise BitStateError(ffi.string(error).decode(errors="replace") + ".")
    return config


def entry_of(plug_in: Path) -> str:
    """Empty if it has none."""
    loaded = ffi.dlopen(str(plug_in))
    with contextlib.suppress(KeyError, AttributeError):
        return str(ffi.string(loaded.bs_entry_text).decode(errors="replace"))
    return ""


def isa_number(isa: str | None) -> int:
    """The library's number for it, or for the default. One that this CPU lacks is an error."""
    return int(configure(F32, isa).isa)


def aligned_bytes(size: int) -> Array:
    memory = np.empty(size + 4096, np.uint8)
    return memory[-memory.ctypes.data % 4096 :][:size]


def pointer(array: Array, ctype: str = "char") -> Any:
    return ffi.from_buffer(f"{ctype}[]", array)


def team_size(threads: int) -> int:
    if not 1 <= (size := whole_number("threads", threads)) <= MOST_THREADS:
        raise BitStateError(f"threads is {size}: use 1 to {MOST_THREADS}.")
    return size


def as_team(threads: int, work: Callable[[Any], T]) -> list[T]:
    """Calls `work` with a bs_team on each of `threads` threads."""
    if (threads := team_size(threads)) == 1:
        return [work(ffi.new("bs_team *", {"nth": 1}))]
    barrier = threading.Barrier(threads)

    def wait(_: Any) -> None:
        barrier.wait()

    callback = ffi.callback("void(void *)", wait)
    teams = [ffi.new("bs_team *", {"ith": i, "nth": threads, "barrier": callback}) for i in range(threads)]
    with full_pool(threads) as pool:
        return list(pool.map(work, teams))


def activations(x: Any, cols: int) -> Array:
    """`x` as contiguous float32, checked to be [cols] or [token, cols]."""
    values = real_array("the input", x, np.float32)
    if values.ndim not in (1, 2) or values.shape[-1] != cols:
        raise BitStateError(f"the input has shape {values.shape}: pass ({cols},) or (tokens, {cols}).")
    return np.ascontiguousarray(values)
