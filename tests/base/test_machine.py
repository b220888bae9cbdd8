"""Cores and memory, on machines that are described by what Linux or macOS would say of them."""

import os
import platform
import subprocess
import sys
import sysconfig
from types import SimpleNamespace

import psutil
import pytest
from conftest import ROOT

from ggml_bitstate import BitStateError
from ggml_bitstate.base import machine, macos
from ggml_bitstate.build import builder, wheel

CPUS = "/sys/devices/system/cpu"
EIGHT = list("01234567")


@pytest.fixture
def linux(monkeypatch):
    def describe(siblings, files, allowed=None):
        """`siblings` has each logical CPU's core, as the list of its threads."""
        files = files | {f"{CPUS}/cpu{i}/topology/thread_siblings_list": own for i, own in enumerate(siblings)}
        monkeypatch.setattr(platform, "system", lambda: "Linux")
        monkeypatch.setattr(machine, "_read", lambda path: files.get(path, ""))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed or range(len(siblings))), raising=False)
        return machine.usable_cores(), machine.all_cores()

    return describe


def test_threads_follow_a_cgroup_quota(linux):
    assert linux(EIGHT, {"/sys/fs/cgroup/cpu.max": "50000 100000"}) == (1, 1)
    nested = {"/proc/self/cgroup": "0::/a/b", "/sys/fs/cgroup/a/b/cpu.max": "max 100000"}
    assert linux(EIGHT, nested | {"/sys/fs/cgroup/a/cpu.max": "300000 100000"}) == (3, 3)


def test_nested_cgroup_v1_limits(linux):
    files = {"/proc/self/cgroup": "4:memory:/pods/one\n3:cpuset:/other\n2:cpu,cpuacct:/pods/one\n0::/"}
    for group, quota in (("", -1), ("/pods", 250_000), ("/pods/one", -1), ("/other", 1)):
        files[f"/sys/fs/cgroup/cpu{group}/cpu.cfs_quota_us"] = f"{quota}\n"
        files[f"/sys/fs/cgroup/cpu{group}/cpu.cfs_period_us"] = "100000\n"
    files["/sys/fs/cgroup/memory/pods/memory.limit_in_bytes"] = "123456\n"
    assert linux(EIGHT, files) == (3, 3) and machine.free_memory() == 123456


def test_efficiency_cores_are_left_out(linux):
    hybrid = ["0-1", "0-1", "2-3", "2-3", *"4567"], {"/sys/devices/cpu_core/cpus": "0-3\n"}
    assert linux(*hybrid) == (2, 6)
    assert linux(*hybrid, allowed=[0, 1]) == (1, 1)
    assert linux(*hybrid, allowed=[4, 5, 6]) == (3, 3)
    capacities = [1024, 870, 870, 870, 400, 400, 400, 400]
    assert linux(EIGHT, {f"{CPUS}/cpu{i}/cpu_capacity": f"{c}\n" for i, c in enumerate(capacities)}) == (4, 8)


def apple(name, *levels, i8mm):
    """`sysctl`'s values. The levels' names and sizes are those that owners have published."""
    values = {"machdep.cpu.brand_string": name, "hw.nperflevels": len(levels), "sysctl.proc_translated": 0}
    values |= {"hw.optional.arm.FEAT_DotProd": 1, "hw.optional.arm.FEAT_I8MM": int(i8mm)}
    for level, (kind, cores) in enumerate(levels):
        values |= {f"hw.perflevel{level}.name": kind, f"hw.perflevel{level}.physicalcpu": cores}
    return values | {"hw.physicalcpu": sum(cores for _, cores in levels)}


MACS = {
    "M1": apple("Apple M1", ("Performance", 4), ("Efficiency", 4), i8mm=False),
    "M4": apple("Apple M4", ("Performance", 4), ("Efficiency", 6), i8mm=True),
    "M5 Pro": apple("Apple M5 Pro", ("Super", 6), ("Performance", 12), i8mm=True),
    "virtual": apple("Apple M1 (Virtual)", ("Standard", 3), i8mm=False),
    "Intel": {
        "machdep.cpu.brand_string": "Intel(R) Core(TM) i7-9750H CPU @ 2.60GHz",
        "machdep.cpu.features": "FPU SSE SSE2 SSE3 SSSE3 FMA SSE4.1 SSE4.2 POPCNT AES AVX1.0 F16C",
        "machdep.cpu.leaf7_features": "RDWRFSGS BMI1 AVX2 SMEP BMI2 ERMS",
        "hw.physicalcpu": 6,
    },
}


@pytest.fixture
def mac(monkeypatch, tmp_path):
    """With a `sysctl` program that is not on PATH."""

    def forget():
        macos.sysctl.cache_clear()
        machine._cpuinfo.cache_clear()

    def describe(values, percents=()):
        cases = "".join(f"{name}) echo '{value}';; " for name, value in values.items())
        (tmp_path / "sysctl").write_text(f"#!/bin/sh\ncase $2 in {cases} *) exit 1;; esac\n")
        (tmp_path / "sysctl").chmod(0o755)
        assert macos.SYSCTL.startswith("/")
        monkeypatch.setattr(macos, "SYSCTL", tmp_path / "sysctl")
        monkeypatch.setenv("PATH", "/usr/bin:/bin")
        monkeypatch.setattr(platform, "system", lambda: "Darwin")
        monkeypatch.setattr(machine, "_read", lambda _: "")
        monkeypatch.setattr(machine, "_allowed_cpus", lambda: set(range(len(percents))))
        monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: percents)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16_000, wired=2_000, available=900))
        forget()

    yield describe
    forget()


@pytest.mark.parametrize(
    ("name", "percents", "isa", "cores"),
    [
        ("M1", [70, 60, 50, 40, 5, 0, 0, 0], "neon-dotprod", (8, 4, 4)),
        ("M4", [60] * 6 + [100, 0, 0, 0], "neon-i8mm", (10, 4, 3)),
        ("M5 Pro", [0] * 18, "neon-i8mm", (18, 18, 18)),
        ("virtual", [0, 0, 0], "neon-dotprod", (3, 3, 3)),
        ("Intel", [100] + [0] * 11, "avx2", (6, 6, 5)),
    ],
)
def test_each_kind_of_mac(mac, name, percents, isa, cores):
    mac(MACS[name], percents)
    found = machine.resources(watch_cores=True)
    assert (found.isa, found.free_memory) == (isa, 14_000) and machine.cpu_name() == MACS[name][
        "machdep.cpu.brand_string"
    ]
    assert (found.all_cores, found.usable_cores, found.idle_cores) == cores
    machine.require_a_native_python()


def test_nothing_is_built_under_rosetta(mac, monkeypatch, tmp_path):
    mac(MACS["M1"] | {"sysctl.proc_translated": 1, "machdep.cpu.features": "FPU SSE SSE2 SSE4.2 POPCNT"})
    monkeypatch.setenv("BITSTATE_VENDOR", str(tmp_path / "vendor"))
    for step in (lambda: builder.build("default"), builder.build_kernels.__wrapped__):
        with pytest.raises(BitStateError, match=r"Rosetta.*arm64 Python"):
            step()
    assert not (tmp_path / "vendor").exists()


@pytest.mark.parametrize(("target", "tag"), [("", "macosx_26_0_arm64"), ("14.0", "macosx_14_0_arm64")])
def test_a_universal_python_makes_a_wheel_for_this_cpu_alone(mac, monkeypatch, target, tag):
    mac(MACS["M4"])
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", target)
    monkeypatch.setattr(sysconfig, "get_platform", lambda: "macosx-10.13-universal2")
    monkeypatch.setattr(platform, "mac_ver", lambda: ("26.1", ("", "", ""), "arm64"))
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert wheel.platform_tag() == tag


@pytest.mark.parametrize(
    ("features", "isa"),
    [
        ("fp asimd evtstrm crc32 cpuid", "neon"),
        ("fp asimd evtstrm aes crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp", "neon-dotprod"),
        ("fp asimd aes atomics fphp asimdhp asimddp sve asimdfhm svei8mm svebf16 i8mm bf16 dgh rng", "neon-i8mm"),
    ],
    ids=["Raspberry Pi 4", "Raspberry Pi 5", "Graviton 3"],
)
def test_each_kind_of_arm_linux(linux, monkeypatch, features, isa):
    monkeypatch.setattr(machine, "_cpuinfo", machine._cpuinfo.__wrapped__)
    linux(EIGHT, {"/proc/cpuinfo": f"processor\t: 0\nFeatures\t: {features}\nCPU part\t: 0xd40\n\nprocessor\t: 1\n"})
    assert machine.best_isa() == isa


@pytest.mark.parametrize(
    "start",
    [
        "from ggml_bitstate.cli.main import main; sys.exit(main(['inspect', 'demo']))",
        f"sys.path.insert(0, {str(ROOT / 'harness')!r}); import tg128",
        "import ggml_bitstate as g\ntry: g.Matrix\nexcept g.BitStateError as e: print(e, file=sys.stderr); sys.exit(2)",
    ],
    ids=["command", "front door", "API"],
)
def test_windows_is_pointed_to_wsl(start):
    windows = "import importlib.metadata, shutil, subprocess, sys; sys.platform = 'win32'; sys.modules['fcntl'] = None"
    done = subprocess.run([sys.executable, "-c", f"{windows}\n{start}"], capture_output=True, text=True)
    assert done.returncode == 2 and "WSL" in done.stderr and "Traceback" not in done.stderr
