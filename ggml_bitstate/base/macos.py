"""What macOS says of a machine."""

import functools
import subprocess
from typing import NamedTuple

SYSCTL = "/usr/sbin/sysctl"  # cron's PATH lacks that folder
_ARM_FLAGS = {"hw.optional.arm.FEAT_DotProd": "asimddp", "hw.optional.arm.FEAT_I8MM": "i8mm"}  # as Linux names them


@functools.cache
def sysctl(name: str) -> str:
    """Empty if this machine has no such value."""
    return subprocess.run([SYSCTL, "-n", name], capture_output=True, text=True).stdout.strip()


def cpu_info() -> dict[str, str]:
    """In the form of Linux's /proc/cpuinfo."""
    flags = f"{sysctl('machdep.cpu.features')} {sysctl('machdep.cpu.leaf7_features')}".lower().split()
    if not flags:
        flags = ["asimd", *(flag for name, flag in _ARM_FLAGS.items() if sysctl(name) == "1")]
    return {"model name": sysctl("machdep.cpu.brand_string"), "flags": " ".join(flags)}


class Cores(NamedTuple):
    physical: int
    efficiency: int  # they have the lowest numbers


def cores() -> Cores:
    """A level is told by its name: an M5 Pro's second one has performance cores."""
    levels = [f"hw.perflevel{level}" for level in range(int(sysctl("hw.nperflevels") or 0))]
    efficiency = sum(int(sysctl(f"{own}.physicalcpu")) for own in levels[1:] if sysctl(f"{own}.name") == "Efficiency")
    return Cores(int(sysctl("hw.physicalcpu")), efficiency)


def is_translated() -> bool:
    """Whether this is an x86 program that Rosetta runs on an Arm CPU."""
    return sysctl("sysctl.proc_translated") == "1"
