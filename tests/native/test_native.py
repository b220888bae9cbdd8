"""tests/native/selftest.c under sanitizers, SIMDe and qemu. These need an x86-64 Linux with what .ci/run installs."""

import re
import signal
import subprocess
import sys

import pytest
from conftest import ROOT

from ggml_bitstate.base import machine
from ggml_bitstate.base.catalogue import ISAS, KERNELS
from ggml_bitstate.build.builder import CMAKE, NINJA, build_kernels
from ggml_bitstate.kernels import native

pytestmark = pytest.mark.native

PORTABLE = "-DBS_STOCK_PORTABLE"


def without_what_cannot_run():
    return f"-DBITSTATE_WITHOUT_ISAS={';'.join(isa for isa in ISAS if isa not in machine.isas())}"


def selftests(folder, stock_flags, flags, *options, emulator=()):
    """The hash and the instruction sets of the self-test."""
    configure = [CMAKE, "-S", ROOT / "tests/native", "-B", folder, "-GNinja", f"-DCMAKE_MAKE_PROGRAM={NINJA}"]
    configure += [
        "-DBITSTATE_WERROR=ON",
        f"-DCMAKE_C_FLAGS={flags}",
        f"-DSTOCK_FLAGS={';'.join(stock_flags)}",
        *options,
    ]

    def output(*command):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout.split()

    output(*configure)
    output(NINJA, "-C", folder)
    programs = sorted(folder.glob("selftest_*"))  # which differ only in stock's dot products
    stock = {output("env", "ONLY_STOCK=1", *emulator, program)[0] for program in programs}
    assert len(programs) == len(stock_flags) and len(stock) == 1
    whole, *isas = output(*emulator, programs[0])
    return whole, isas


@pytest.fixture(scope="module")
def debug_build(tmp_path_factory):
    return tmp_path_factory.mktemp("asan")


@pytest.fixture(scope="module")
def sanitized(debug_build):
    stock = [PORTABLE, "-march=haswell", "-march=native"]
    return selftests(
        debug_build, stock, "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all", without_what_cannot_run()
    )


@pytest.mark.usefixtures("sanitized")
@pytest.mark.parametrize("number", range(len(KERNELS)), ids=KERNELS)
def test_a_debug_build_stops_at_a_broken_contract(debug_build, number):
    done = subprocess.run([next(debug_build.glob("selftest_*")), str(number)], capture_output=True, text=True)
    assert done.returncode == -signal.SIGABRT and re.search(r"Assertion `.*(layout|lanes)", done.stderr), done.stderr


def test_asan_and_ubsan_find_nothing(sanitized):
    assert sanitized[1] == native.available_isas()


def test_the_threads_do_not_race(sanitized, tmp_path):
    without_aslr = ("setarch", "-R")  # ThreadSanitizer needs its own layout of memory
    found = selftests(tmp_path, [PORTABLE], "-O1 -fsanitize=thread", without_what_cannot_run(), emulator=without_aslr)
    assert found == sanitized


def test_every_x86_path_matches_portable_c_under_simde(sanitized, tmp_path):
    found = selftests(tmp_path, [PORTABLE], "-O1 -DBS_SIMDE -mavx2 -mfma -mf16c -Wno-psabi", "-DBITSTATE_SIMDE=ON")
    assert found == (sanitized[0], ["portable", "avx2", "avxvnni", "avx512", "avx512vnni"])


def test_neon_matches_portable_c_under_qemu(sanitized, tmp_path):
    cross = (
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc",
    )
    stock = [PORTABLE, "-march=armv8-a", "-march=armv8.2-a+dotprod"]
    found = selftests(tmp_path, stock, "-O2 -static", *cross, emulator=("qemu-aarch64", "-cpu", "max"))
    assert found == (sanitized[0], ["portable", "neon", "neon-dotprod", "neon-i8mm"])


def test_each_kind_of_cpu_gets_its_instruction_set():
    """This also compiles AVX-512 where the CPU lacks it, which the builds under sanitizers do not."""
    build_kernels("portable", "avx2", "avx512", "avx512vnni")

    def best_for(features):
        bits = sum(getattr(native.library(), f"BS_CPU_{name}") for name in features)
        return [isa for number, isa in enumerate(ISAS) if native.library().bs_isa_runs_on(number, bits)][-1]

    haswell = {"AVX2", "FMA", "F16C", "POPCNT", "BMI", "BMI2"}
    skylake = haswell | {"AVX512F", "AVX512BW", "AVX512DQ", "AVX512VL"}
    ice_lake = skylake | {"AVX512VNNI", "AVX512VPOPCNTDQ"}
    assert [best_for(cpu) for cpu in (haswell, skylake, ice_lake)] == ["avx2", "avx512", "avx512vnni"]
    assert {best_for(ice_lake - {lacking}) for lacking in haswell} == {"portable"}


@pytest.mark.parametrize(
    ("cpu", "best"), [("Haswell", "avx2"), ("Haswell,-f16c", "portable"), ("Haswell,-bmi2", "portable")]
)
def test_features_are_read_from_the_cpu_under_qemu(cpu, best):
    script = f"import ctypes; print(ctypes.CDLL({str(build_kernels('avx2'))!r}).bs_isa_available(1))"
    done = subprocess.run(["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == str(int(best == "avx2")), done.stderr
