"""The CUDA kernels, run on the host over an emulated warp, and compiled for two real GPUs."""

import ctypes
import subprocess
import time
from pathlib import Path

import msgspec
import numpy as np
import pytest

from ggml_bitstate.study.experiments.gpu import SIZES, SLICES, measure, random_product
from ggml_bitstate.study.gpu.device import BLOCK, OPTIONS, SOURCE, Buffer
from ggml_bitstate.study.gpu.job import BUILD_SETS, JOB, WORD_SETS_BYTES, Job
from ggml_bitstate.study.records.files import save
from ggml_bitstate.study.records.kinds.gpu import BALLOT, DP4A, READ


class EmulatedGpu:
    name, capability, cache_bytes = "an emulated warp", 0, 4096

    def __init__(self, folder, source=None):
        (folder / SOURCE.name).write_text(source or SOURCE.read_text())
        sizes = [f"-DJOB_BYTES={JOB.itemsize}", f"-DWORD_SETS_BYTES={WORD_SETS_BYTES}"]
        flags = ["-std=c++20", "-O1", "-Wall", "-Wextra", "-Werror", "-Wno-unknown-pragmas", "-fno-strict-aliasing"]
        shared = ["-shared", "-fPIC", "-pthread", "-o", folder / "warp.so"]
        subprocess.run(["c++", *flags, *sizes, *shared, "-I", folder, Path(__file__).with_name("warp.cpp")], check=True)
        self.library = ctypes.CDLL(str(folder / "warp.so"))

    def put(self, values):
        held = np.array(values, order="C")
        return Buffer(held.ctypes.data, held.copy)

    def run(self, launches):
        for kernel, grid, job in launches:
            self.library.launch(self.library[kernel], *grid, BLOCK, ctypes.c_void_p(job.ctypes.data))

    def timer(self, launches):
        def timed():
            start = time.perf_counter_ns()
            self.run(launches)
            return float(time.perf_counter_ns() - start)

        return timed


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    return EmulatedGpu(tmp_path_factory.mktemp("warp"))


def awkward(product):
    """Among its groups: one state throughout, 32 states in each word, zeros, and values under the floor."""
    x, trits = product.x.copy(), product.trits.copy()
    x[:128] = -5
    x[128:256] = np.resize(5 * 2 ** (-np.arange(32) / 8), 128)
    x[256:384] = 0
    x[384:448] *= 1e-4
    trits[:3] = np.array([1, -1, 0])[:, None]
    return product._replace(x=x, trits=trits)


@pytest.mark.parametrize("span", [128, 640])
@pytest.mark.parametrize(("kernel", "integers"), [(BALLOT, 8), (DP4A, 1), (READ, None)])
def test_every_integer_is_exact(gpu, kernel, integers, span):
    job = Job(gpu, kernel, awkward(random_product(256, 640, span)))
    for groups in (1, 2, 16):
        check = job.check(groups)
        assert check.integers == (256 * 640 // span * integers if integers else 256)
        assert check.mismatches == 0 and check.error < 1e-5


def test_a_wrong_kernel_fails_its_check_and_its_record(tmp_path):
    source = SOURCE.read_text()
    for right, wrong in {
        "minus ^ word": "minus | word",
        "scale_of(j, own.row, span);\n            sums": "1;\nsums",
    }.items():
        assert source.count(right) == 1
        source = source.replace(right, wrong)
    record = measure(EmulatedGpu(tmp_path, source), 1, [(128, 256)])
    assert {row.kernel for row in record.rows if row.mismatches} == {BALLOT}
    assert [failure.split()[0] for failure in record.failures] == [DP4A, BALLOT] * 2


def test_the_record_and_its_report(gpu, bitstate, tmp_path):
    record = measure(gpu, 2, [(128, 256)])
    assert [(row.kernel, row.span) for row in record.rows] == [(k, s) for s in (128, 256) for k in (READ, DP4A, BALLOT)]
    assert not record.failures and all(row.slice_groups in SLICES and len(row.samples_ns) == 2 for row in record.rows)
    assert [row.bytes for row in record.rows[::3]] == [128 * 68, 128 * 66]
    times = {READ: 1000, DP4A: 2000, BALLOT: 8000}
    rows = [msgspec.structs.replace(row, samples_ns=[times[row.kernel]] * 2) for row in record.rows]
    save(msgspec.structs.replace(record, rows=rows), tmp_path / "results")
    bitstate.ok("report")
    table = (tmp_path / "results/tables/gpu.md").read_text()
    assert all(part in table for part in ("an emulated warp", "50%", "0.25x"))


def test_the_sizes_are_whole_blocks():
    assert len(SIZES) == 4 and not np.any(np.array(SIZES) % BLOCK)


def test_without_a_gpu_the_command_says_so_in_one_line(bitstate, tmp_path):
    (line,) = bitstate.refuses("gpu", env={"CUDA_VISIBLE_DEVICES": ""}).splitlines()
    assert "no GPU" in line and not (tmp_path / "results").exists()


@pytest.mark.cuda
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_the_kernels_compile_for_real_gpus(architecture):
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(SOURCE.read_text(), SOURCE.name, [], [])
    nvrtc.compileProgram(program, [*OPTIONS, f"--gpu-architecture={architecture}"])
    assert not nvrtc.getProgramLog(program)
    assert all(f".text.{name}".encode() in nvrtc.getCUBIN(program) for name in (BUILD_SETS, BALLOT, DP4A, READ))
    assembly = nvrtc.getPTX(program).decode()
    assert all(instruction in assembly for instruction in ("match.any.sync", "vote.sync.ballot", "dp4a.s32.s32"))
