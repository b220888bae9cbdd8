"""Q1_0, whose weights are one bit each."""

import functools

import numpy as np
import pytest
from hypothesis import example, given
from samples import code_groups, gaussian, logits, random_raw

from ggml_bitstate import BitStateError, Matrix, dequantize
from ggml_bitstate.base.catalogue import PQ2_0, Q1_0
from ggml_bitstate.base.kernel_names import Kernel
from ggml_bitstate.kernels import native
from ggml_bitstate.models import cached_copies, shapes
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.models.weight_bytes import weight_memory
from ggml_bitstate.reference import phases
from ggml_bitstate.reference.blocks import pack, unpack

SIGNS = np.random.default_rng(0).choice(np.int8([-1, 1]), (512, 128))
SIGNS[:2] = [[1], [-1]]
KEEP_ONE_BIT = ["int8", "int8-groups", "int8-mapped", "bitstate", "bitstate-fine"]


@functools.cache
def one_group(kernel, isa):
    return Matrix(pack(SIGNS + 1, np.ones(512), Q1_0), "Q1_0", 128, kernel, isa)


def test_the_lowest_bit_comes_first_and_a_set_bit_is_plus():
    block = np.float16(0.5).tobytes() + bytes([0b1, 0b100]) + bytes(13) + bytes([0b1000_0000])
    assert np.array_equal(dequantize(block, "Q1_0"), np.where(np.isin(np.arange(128), [0, 10, 127]), 0.5, -0.5))
    with pytest.raises(BitStateError, match="weight of zero"):
        pack(np.ones(128), np.ones(1), Q1_0)


@given(codes=code_groups(256))
@example(codes=np.full(256, 127, np.uint8))
@example(codes=np.array([1, 0] * 64 + [255] * 128, np.uint8))
def test_the_integers_are_exact(codes):
    for isa in native.available_isas():
        assert np.array_equal(one_group("bitstate-fine", isa)._integers(codes), phases.direct(np.tile(SIGNS, 2), codes))
        assert np.array_equal(
            one_group("int8", isa)._integers(codes[:128])[:, 0], SIGNS @ codes[:128].view(np.int8).astype(int)
        )


@pytest.mark.parametrize("kernel", KEEP_ONE_BIT)
def test_one_bit_is_kept_and_gives_the_bits_of_two(kernel):
    raw, x = random_raw(2048, 384, "Q1_0"), gaussian(64, 384)
    expected = Matrix(pack(*unpack(raw, Q1_0), PQ2_0), "PQ2_0", 384, kernel).matvec(x)
    for isa in native.available_isas():
        matrix = Matrix(raw, "Q1_0", 384, kernel, isa)
        assert matrix._packed.size == raw.size
        for tokens, threads in ((1, 1), (1, 3), (3, 1), (6, 2), (64, 1)):
            assert np.array_equal(matrix.matvec(x[:tokens], threads), expected[:tokens]), (isa, tokens)


def test_one_scale_a_row_does_not_widen_it():
    raw = random_raw(512, 512, "Q1_0", scale_every=512)
    assert all(Matrix(raw, "Q1_0", 512, kernel)._packed.size == raw.size for kernel in KEEP_ONE_BIT)


@pytest.mark.parametrize(("size", "mebibytes"), [("1.7b", 231), ("4b", 540), ("8b", 1.07 * 1024), ("27b", 3.53 * 1024)])
def test_the_shapes_have_the_published_sizes(size, mebibytes):
    tensors = shapes.contents(shapes.SHAPES[f"bonsai-{size}"], Q1_0, None)[2]
    assert sum(t.size for t in tensors) / 2**20 == pytest.approx(mebibytes, rel=0.03)


def test_a_model_runs_at_one_bit_and_on_a_tree_without_the_type(built, chosen):
    model = resolve("shape:bonsai2-tiny:Q1_0")
    widened = cached_copies.loadable(model, {PQ2_0.type_id: PQ2_0})
    assert widened.types == ["PQ2_0"] and np.array_equal(logits(built, widened), logits(built, model))
    assert (
        weight_memory(model, Kernel("bitstate"))
        == weight_memory(model, Kernel("stock"))
        < weight_memory(model, Kernel("bitstate:p4"))
    )
    assert chosen(model.path)["kernel"] == "int8"
