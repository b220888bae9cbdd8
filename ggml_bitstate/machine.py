"""Facts about this machine. None of them is its name."""

import functools
import math
import os
import platform
import subprocess
from pathlib import Path
from typing import Any

import psutil

from .storage import digest


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


@functools.cache
def _cpuinfo() -> dict[str, str]:
    if platform.system() == "Darwin":
        brand = subprocess.run(["sysctl", "-n", "machdep.cpu.brand_string"], capture_output=True, text=True)
        return {"model name": brand.stdout.strip()}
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


def _cgroup_files(name: str) -> list[str]:
    """The contents of a cgroup v2 file, from this process's group up to the root."""
    own = next((line[3:] for line in _read("/proc/self/cgroup").splitlines() if line.startswith("0::")), "/")
    return [_read(f"/sys/fs/cgroup{group}/{name}") for group in (Path(own), *Path(own).parents)]


def usable_cores() -> int:
    """Physical cores, within the affinity mask and the cgroup's quota."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    old_style = _read("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") + _read("/sys/fs/cgroup/cpu/cpu.cfs_period_us")
    for quota in (text.split() for text in (*_cgroup_files("cpu.max"), old_style)):
        if len(quota) == 2 and quota[0].isdigit():
            limits.append(math.ceil(int(quota[0]) / int(quota[1])))
    return max(1, min(limits))


def free_memory() -> int:
    limits = [int(psutil.virtual_memory().available)]
    caps = (*_cgroup_files("memory.max"), _read("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
    limits += [int(text) for text in caps if text.strip().isdigit()]
    if hasattr(psutil, "RLIMIT_AS") and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(cap)
    return min(limits)


def last_level_cache() -> int:
    """In bytes; 32 MiB where the system does not say."""
    sizes = [_read(f"/sys/devices/system/cpu/cpu0/cache/index{i}/size").strip() for i in range(5)]
    return max((int(size[:-1]) << 10 for size in sizes if size.endswith("K")), default=32 << 20)


def describe() -> dict[str, Any]:
    facts = {
        "cpu": cpu_name(),
        "cores": usable_cores(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
    }
    return {"id": digest(cpu_key(), *map(str, facts.values())), **facts}
