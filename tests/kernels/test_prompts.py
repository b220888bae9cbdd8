"""Panels, which take a prompt where there is no dot instruction, and the Hadamard transform."""

import numpy as np
import pytest
from samples import gaussian, random_raw

from ggml_bitstate import Matrix
from ggml_bitstate.base.catalogue import FORMATS
from ggml_bitstate.kernels import native
from ggml_bitstate.kernels.native import ffi, pointer
from ggml_bitstate.reference.blocks import pack

RUNNABLE = native.available_isas()


def by_one(matrix, x):
    return np.stack([matrix.matvec(token) for token in x])


@pytest.mark.parametrize("isa", RUNNABLE)
@pytest.mark.parametrize(("type", "scale_every"), [("PQ2_0", 128), ("PQ2_0", 640), ("Q1_0", 128)])
@pytest.mark.parametrize("rows", [300, 2700], ids=["sliced", "two panels"])
def test_a_prompt_of_any_length_gives_what_its_tokens_give_alone(isa, type, scale_every, rows):
    matrix = Matrix(random_raw(rows, 640, type, scale_every=scale_every), type, 640, "int8", isa)
    x = gaussian(550, 640)
    alone = by_one(matrix, x)
    for tokens, threads in [(550, 2), (11, 1), (12, 1), (16, 1), (17, 3), (29, 1), (33, 2), (57, 16)]:
        assert np.array_equal(matrix.matvec(x[:tokens], threads), alone[:tokens]), (tokens, threads)


@pytest.mark.parametrize("isa", RUNNABLE)
def test_the_largest_sums_fit_a_panels_16_bits(isa):
    codes = np.repeat(np.resize([0, 2], 1024)[:, None], 512, axis=1)
    matrix = Matrix(pack(codes, np.ones(1024), FORMATS["PQ2_0"]), "PQ2_0", 512, "int8", isa)
    signs = np.resize([1, -1], 64)[:, None]
    assert np.array_equal(matrix.matvec(signs * np.ones(512)), 512 * signs * (codes[:, 0] - 1))


@pytest.mark.parametrize("scale_every", [128, 640])
def test_a_tensors_factor_is_applied_once_to_the_whole_sum(scale_every):
    matrix = Matrix(random_raw(600, 640, scale_every=scale_every), "PQ2_0", 640, "int8")
    lib, x, y, factor = native.library(), gaussian(64, 640), np.empty((64, 600), np.float32), ffi.new("float *", 0.3)
    product = ffi.new("bs_product *", [matrix._c, pointer(y, "float"), 600, factor])
    work, alone = native.aligned_bytes(lib.bs_work_bytes(matrix._c, 64, 1)), ffi.new("bs_team *", [0, 1])
    lib.bs_matmuls(product, 1, pointer(x, "float"), 640, 64, pointer(work), alone, ffi.NULL)
    assert np.array_equal(y, by_one(matrix, x) * np.float32(0.3))


@pytest.mark.parametrize("isa", RUNNABLE)
@pytest.mark.parametrize("width", [1 << bits for bits in range(6, 15)])
def test_the_hadamard_transform_has_the_bits_of_one_pass_at_a_time(isa, width):
    x, y = gaussian(width), np.empty(width, np.float32)
    expected = x * (np.float32(1) / np.sqrt(np.float32(width)))
    for distance in 2 ** np.arange(width.bit_length() - 1):
        a, b = expected.reshape(-1, 2, distance).swapaxes(0, 1)
        expected = np.stack([a + b, a - b], axis=1).ravel()
    native.library().bs_hadamard(native.isa_number(isa), pointer(x, "float"), pointer(y, "float"), width)
    assert np.array_equal(y, expected)
