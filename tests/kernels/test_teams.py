"""How a product is shared among many threads."""

import numpy as np
import pytest
from samples import gaussian, random_raw

from ggml_bitstate import Matrix
from ggml_bitstate.base.catalogue import KERNELS, PQ2_0, Q2_0
from ggml_bitstate.kernels import native
from ggml_bitstate.kernels.native import ffi, pointer
from ggml_bitstate.models.shapes import SHAPES, contents
from ggml_bitstate.reference.blocks import pack

REAL = ["bonsai2-2b", "bonsai2-4b", "bonsai2-9b", "bonsai2-27b", "bitnet-2b"]


def laid_out(kernel, cols, rows, wide):
    """With no weights packed, since only the shape matters."""
    matrix, lib, config = ffi.new("bs_matrix *"), native.library(), native.configure(kernel, None)
    lib.bs_lay_out(matrix, config, PQ2_0.type_id, 0 if wide else lib.BS_MANY_SCALES, rows, cols, 1, ffi.NULL)
    assert matrix.wide == wide
    return matrix


@pytest.mark.parametrize("kernel", ["bitstate", "int8"])
@pytest.mark.parametrize("model", REAL)
def test_every_thread_has_an_even_share_of_every_real_layer(kernel, model):
    layers = [t for t in contents(SHAPES[model], PQ2_0, None)[2] if t.type_id == PQ2_0.type_id and "blk." in t.name]
    for cols, rows in {t.shape for t in layers}:
        matrix = laid_out(kernel, cols, rows, wide="bitnet" in model)
        for tokens, threads in ((tokens, n) for tokens in (1, 2, 3, 4, 7, 16, 64) for n in (8, 12, 16, 24, 32, 48, 64)):
            shares = [native.library().bs_own_blocks(matrix, tokens, i, threads) for i in range(threads)]
            case, blocks = (cols, rows, tokens, threads), matrix.tiles * matrix.groups
            assert sum(shares) == blocks * tokens
            assert np.count_nonzero(shares) >= min(threads, blocks), case
            assert max(shares) <= 1.25 * np.mean(shares) + tokens, case  # a block cannot be cut


@pytest.mark.filterwarnings("ignore:.*runs on int8")
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("type", "scale_every"), [("PQ2_0", 128), ("PQ2_0", 1152), ("Q2_0", 64), ("PTQ1_0", 128)])
def test_a_large_team_gives_the_same_bits(kernel, type, scale_every):
    matrix, x = Matrix(random_raw(130, 1152, type, scale_every=scale_every), type, 1152, kernel), gaussian(9, 1152)
    assert np.array_equal(matrix.matvec(x, threads=37), matrix.matvec(x))
    assert np.array_equal(matrix.matvec(x[0], threads=37), matrix.matvec(x[0]))


def test_so_does_a_group_that_takes_several_windows():
    x = gaussian(1152) * np.float32(10) ** np.random.default_rng(0).uniform(-3, 2, 1152)
    matrix = Matrix(random_raw(130, 1152), "PQ2_0", 1152, encoding="brief")
    assert np.array_equal(matrix.matvec(x, threads=37), matrix.matvec(x))


@pytest.mark.parametrize("row", [0, 17, 49])
def test_some_share_of_a_survey_finds_what_any_one_row_has(row):
    lib, codes, scales = native.library(), np.full((50, 256), 2), np.ones((50, 4))

    def found():
        raw = pack(codes, scales.ravel(), Q2_0)
        return sorted(lib.bs_survey(Q2_0.type_id, pointer(raw), 50, 256, share, 3) for share in range(3))

    assert found() == [0, 0, 0]
    codes[row, -1] = 3
    assert found() == [0, 0, lib.BS_PLUS_TWO]
    scales[row, 2:] = 2
    assert found() == [0, 0, lib.BS_PLUS_TWO | lib.BS_MANY_SCALES]
    scales[row, 3] = 3
    assert found() == [0, 0, lib.BS_PLUS_TWO | lib.BS_MANY_SCALES | lib.BS_SPLIT_SCALES]
