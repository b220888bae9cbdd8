"""Facts about this machine. None of them is its name."""

import functools
import math
import os
import platform
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from msgspec import Struct

from . import macos
from .errors import BitStateError
from .storage import digest

_CPUS = "/sys/devices/system/cpu"
_LITTLE_CORE = 0.65  # of the best core's capacity
_WATCH_SECONDS = 0.3
_AVX2 = "avx2 fma f16c popcnt bmi1 bmi2"
_AVX512 = f"{_AVX2} avx512f avx512bw avx512dq avx512vl"
_ISA_FLAGS = {  # the best first
    "neon-i8mm": "asimddp i8mm",
    "neon-dotprod": "asimddp",
    "neon": "asimd",
    "avx512vnni": f"{_AVX512} avx512_vnni",
    "avx512": _AVX512,
    "avxvnni": f"{_AVX2} avx_vnni",
    "avx2": _AVX2,
    "portable": "",
}


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def _is_mac() -> bool:
    return platform.system() == "Darwin"


@functools.cache
def _cpuinfo() -> dict[str, str]:
    if _is_mac():
        return macos.cpu_info()
    pairs = (line.partition(":") for line in _read("/proc/cpuinfo").split("\n\n")[0].splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def cpu_name() -> str:
    info = _cpuinfo()
    name = info.get("model name") or f"{platform.machine()} {info.get('CPU part', '')}".strip()
    return f"{name} (family {info['cpu family']}, model {info['model']})" if "cpu family" in info else name


def cpu_vendor() -> str:
    return _cpuinfo().get("vendor_id", "")


def cpu_key() -> str:
    """Differs wherever a build for this CPU might not run."""
    return digest(platform.system(), cpu_name(), _cpuinfo().get("flags", ""), _cpuinfo().get("Features", ""))


def _cgroup_folders(controller: str) -> list[str]:
    """Every cgroup that may limit this process, from its own up to the root, in both v1 and v2."""
    own = {"": "/", controller: "/"}  # by the name of the mount; v2's has none
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        own |= {mount: group for mount in own if mount in controllers.split(",")}
    return [
        os.path.normpath(f"/sys/fs/cgroup/{mount}/{folder}")
        for mount, group in own.items()
        for folder in (Path(group), *Path(group).parents)
    ]


def _quotas() -> list[int]:
    """In whole cores."""
    found = []
    for folder in _cgroup_folders("cpu"):
        v1 = f"{_read(f'{folder}/cpu.cfs_quota_us')} {_read(f'{folder}/cpu.cfs_period_us')}"
        quota = (_read(f"{folder}/cpu.max") or v1).split()
        if len(quota) == 2 and quota[0].isdigit():
            found.append(math.ceil(int(quota[0]) / int(quota[1])))
    return found


def _cpu_list(text: str) -> set[int]:
    """From the kernel's form, such as 0-3,8."""
    spans = (span.split("-") for span in text.strip().split(",") if span)
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def _without_efficiency_cores(cpus: set[int]) -> set[int]:
    """Intel lists its performance cores. Arm rates every core, and its little ones are far below the best."""
    if _is_mac():
        return {cpu for cpu in cpus if cpu >= macos.cores().efficiency}
    cpus = cpus & _cpu_list(_read("/sys/devices/cpu_core/cpus")) or cpus
    capacity = {cpu: int(_read(f"{_CPUS}/cpu{cpu}/cpu_capacity") or 1) for cpu in cpus}
    return {cpu for cpu in cpus if capacity[cpu] >= _LITTLE_CORE * max(capacity.values())}


def _allowed_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _cores(efficiency_too: bool, busy: int = 0) -> int:
    """`busy` cores are taken off before a quota applies, since a quota does not say which cores to use."""
    if _is_mac():
        return macos.cores().physical - (0 if efficiency_too else macos.cores().efficiency) - busy
    physical = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    cpus = _allowed_cpus() if efficiency_too else _without_efficiency_cores(_allowed_cpus())
    siblings = {_read(f"{_CPUS}/cpu{cpu}/topology/thread_siblings_list") for cpu in cpus}
    return min([(len(siblings) if all(siblings) else min(physical, len(cpus))) - busy, *_quotas()])


def usable_cores() -> int:
    """Physical performance cores, within the affinity mask and every cgroup's quota: the default for threads.

    ggml's threads wait for each other after every op, so a slow core holds back the rest.
    """
    return _cores(efficiency_too=False)


def all_cores() -> int:
    """The same, with efficiency cores."""
    return _cores(efficiency_too=True)


def idle_cores(least: int = 1) -> int:
    """The usable cores, less those that are at work now. It watches for a moment."""
    cpus = _without_efficiency_cores(_allowed_cpus())
    percents = psutil.cpu_percent(_WATCH_SECONDS, percpu=True)
    busy = round(sum(percent for cpu, percent in enumerate(percents) if cpu in cpus) / 100)
    return max(least, _cores(efficiency_too=False, busy=busy))


def _cpu_flags() -> set[str]:
    return {*_cpuinfo().get("flags", "").split(), *_cpuinfo().get("Features", "").split()}


def require_a_native_python() -> None:
    if _is_mac() and macos.is_translated():
        raise BitStateError(
            "this Python is an x86 program under Rosetta, so everything would be built for the wrong CPU and run many "
            "times slower: use an arm64 Python, in a terminal where `arch` prints arm64, and make any .venv again."
        )


def isas() -> list[str]:
    """Those that this CPU can run, slowest first, told with nothing built."""
    return [isa for isa, needs in reversed(_ISA_FLAGS.items()) if _cpu_flags() >= set(needs.split())]


def best_isa() -> str:
    return isas()[-1]


def has_vector_popcount() -> bool:
    return best_isa() == "avx512vnni" and "avx512_vpopcntdq" in _cpu_flags()


def free_memory(freed: int = 0) -> int:
    """Once programs that hold `freed` bytes have ended."""
    memory: Any = psutil.virtual_memory()
    # macOS keeps few pages free, and gives up or compresses all but the wired ones on demand.
    limits = [int(memory.total - memory.wired if _is_mac() else memory.available + freed)]
    names = ("memory.max", "memory.limit_in_bytes")
    caps = (_read(f"{folder}/{name}") for folder in _cgroup_folders("memory") for name in names)
    limits += [int(text) for text in caps if text.strip().isdigit()]
    if hasattr(psutil, "RLIMIT_AS") and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(cap)
    return min(limits)


def last_level_cache() -> int:
    """In bytes; 32 MiB where the system does not say."""
    sizes = [_read(f"{_CPUS}/cpu0/cache/index{i}/size").strip() for i in range(5)]
    return max((int(size[:-1]) << 10 for size in sizes if size.endswith("K")), default=32 << 20)


class Resources(NamedTuple):
    """What the machine offers at one moment."""

    free_memory: int
    isa: str
    last_level_cache: int
    all_cores: int
    usable_cores: int
    idle_cores: int


def resources(watch_cores: bool = False) -> Resources:
    """Unless they are watched, which takes a moment, all the usable cores count as idle."""
    idle = idle_cores() if watch_cores else usable_cores()
    return Resources(free_memory(), best_isa(), last_level_cache(), all_cores(), usable_cores(), idle)


class MachineFacts(Struct, frozen=True):
    id: str
    cpu: str
    cores: int
    memory_gib: int
    system: str


def describe() -> MachineFacts:
    memory_gib = round(psutil.virtual_memory().total / 2**30)
    facts = (cpu_name(), usable_cores(), memory_gib, f"{platform.system()} {platform.machine()}")
    return MachineFacts(digest(cpu_key(), *map(str, facts)), *facts)
