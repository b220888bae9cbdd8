"""Mixtures of experts inside llama.cpp."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from samples import TOKENS, logits, recoded, side, write_sparse

from ggml_bitstate.base import machine
from ggml_bitstate.base.catalogue import FORMATS, PQ2_0, TQ2_0
from ggml_bitstate.base.kernel_names import Kernel
from ggml_bitstate.models import maple_shapes
from ggml_bitstate.models.model import open_model
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.models.writer import write_gguf
from ggml_bitstate.reference.matvec import relative_error
from ggml_bitstate.verify.matmuls import max_matmul_error
from ggml_bitstate.verify.worker import Worker

KERNELS = ["int8", "int8-groups", "int8-base3", "int8-mapped", "bitstate", "bitstate-fine", "f32", "tile64"]


@pytest.fixture(scope="module")
def maple():
    return resolve("shape:maple-tiny")


def written(path, fmt=TQ2_0, edit=lambda tensor: tensor, **geometry):
    architecture, keys, tensors = maple_shapes.contents(
        replace(maple_shapes.SHAPES["maple-tiny"], **geometry), fmt, None
    )
    write_gguf(path, architecture, keys, [edit(tensor) for tensor in tensors])
    return open_model(path)


def checked(built, model, kernel):
    with side(built, model, kernel, watch=True) as running:
        products = running.call(Worker.watch, TOKENS[:2])
        share = running.call(Worker.tally).share_of(Kernel(kernel))
    assert max_matmul_error(model, products, Kernel(kernel)) < 1e-4
    return products, share


@pytest.mark.parametrize("kernel", KERNELS)
def test_each_expert_runs_rightly_on_the_kernel(built, maple, kernel):
    products, share = checked(built, maple, kernel)
    stacks = [product for product in products if "_exps" in product.name]
    assert share == 1 and len(stacks) == 2 * 4 * 3 * 3 and len({product.expert for product in stacks}) > 6
    mistaken = [stacks[0]._replace(expert=(stacks[0].expert + 1) % 12)]
    assert max_matmul_error(maple, mistaken, Kernel(kernel)) > 0.5


@pytest.mark.parametrize("kernel", ["int8", "int8-groups", "int8-mapped", "bitstate"])
def test_logits_do_not_depend_on_threads_or_fusion(built, maple, kernel, monkeypatch):
    expected = logits(built, maple, kernel, threads=1)
    assert np.array_equal(logits(built, maple, kernel, threads=5, isa="portable"), expected)
    monkeypatch.setenv("GGML_CPU_DISABLE_FUSION", "1")
    assert np.array_equal(logits(built, maple, kernel), expected)


def test_a_prompt_that_fills_several_groups_of_an_expert_agrees_with_stock(built, tmp_path):
    def louder(tensor):
        is_down = "ffn_down" in tensor.name
        return recoded(tensor, lambda codes, scales: (codes, 100 * scales), TQ2_0, TQ2_0) if is_down else tensor

    model, found = written(tmp_path / "m.gguf", edit=louder, layers=1, experts=4), {}
    for kernel in ("stock", "int8"):
        with side(built, model, kernel) as running:
            found[kernel] = running.call(Worker.prompt, list(range(200)))
    assert relative_error(found["int8"], found["stock"]) < 0.05


@pytest.mark.parametrize("type", FORMATS)
def test_every_type_can_hold_experts(built, tmp_path, type):
    model = written(tmp_path / "m.gguf", FORMATS[type], layers=1)
    assert [checked(built, model, kernel)[1] for kernel in ("int8", "int8-mapped")] == [1, 1]


def test_one_odd_expert_sends_its_whole_stack_to_int8(built, tmp_path):
    def change(codes, scales):
        codes[-1, 0] = 3
        return codes, scales

    model = written(tmp_path / "m.gguf", PQ2_0, lambda t: recoded(t, change) if "up_exps" in t.name else t, layers=1)
    assert checked(built, model, "bitstate")[1] == pytest.approx(1 - 3 * 256 / (9 * 256 + 2 * 512 + 2 * 128))


def test_a_mixture_that_is_larger_than_memory_stays_in_its_file(tmp_path, chosen, monkeypatch, caplog):
    path = write_sparse(tmp_path / "m.gguf", *maple_shapes.contents(maple_shapes.SHAPES["maple"], TQ2_0, None))
    assert 5.45 < path.stat().st_size / 2**30 < 5.55  # as the published file
    monkeypatch.setattr(machine, "free_memory", lambda: 3 * 10**9)
    assert chosen(path)["kernel"] == "int8-mapped" and "int8-mapped runs instead" in caplog.text


def test_the_buffer_of_mapped_weights_may_be_larger_than_memory(built):
    script = f"""
from ctypes import *
lib = CDLL({str(built.drive)!r})
kind, allocate = lib.ggml_backend_cpu_bitstate_mapped_buffer_type, lib.ggml_backend_buft_alloc_buffer
kind.restype = allocate.restype = c_void_p
assert allocate(c_void_p(kind()), c_size_t(1 << 42))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
