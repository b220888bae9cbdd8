"""The wide forms, for matrices with one scale a row, against the numpy reference."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from samples import code_groups, gaussian, random_raw

from ggml_bitstate import Matrix
from ggml_bitstate.base.catalogue import FORMATS, KERNELS, PQ2_0
from ggml_bitstate.base.kernel_names import Kernel
from ggml_bitstate.kernels import native
from ggml_bitstate.kernels.native import ffi, pointer
from ggml_bitstate.reference import lns8, phases
from ggml_bitstate.reference.blocks import MOST_WIDE_COLS, pack, suits_wide_form
from ggml_bitstate.reference.matvec import int8_groups, matvec, relative_error
from ggml_bitstate.study.experiments.rounding import rounding_row

RUNNABLE = native.available_isas()
WIDE = [name for name, kernel in KERNELS.items() if kernel.has_wide_form]
SETTINGS = [*WIDE, "bitstate:p4", "bitstate-fine:4:p2"]

# Rows of all +1 and all -1 drive the accumulators to their limits.
TRITS = np.random.default_rng(0).integers(-1, 2, (8, MOST_WIDE_COLS), np.int8)
TRITS[:3] = np.array([1, -1, 0])[:, None]


def row_scaled(rows, cols, type="PQ2_0", **options):
    return random_raw(rows, cols, type, scale_every=cols, **options)


def bitnet_like(*shape):
    return np.maximum(gaussian(*shape) - 0.25, 0) ** 2 * gaussian(*shape, seed=2)


@functools.cache
def of_trits(kernel, isa, cols):
    return Matrix(pack(TRITS[:, :cols] + 1, np.ones(8), PQ2_0), "PQ2_0", cols, kernel, isa)


def integers(matrix, codes):
    """For codes as [group, term]."""
    lib, groups = native.library(), ffi.new("bs_codes[]", len(codes))
    for group, own in zip(groups, codes, strict=True):
        ffi.memmove(group.code, own.tobytes(), len(own))
    found = np.zeros((8, matrix._c.tile_rows), np.int64)
    work = pointer(native.aligned_bytes(lib.bs_work_bytes(matrix._c, 1, 1)))
    lib.bs_wide_integers(matrix._c, 0, groups, pointer(found, "int64_t"), work)
    return found.T[: matrix.rows]


def error_of(raw, type, x, kernel, **options):
    matrix, ran = Matrix(raw, type, x.shape[1], kernel, **options), Kernel(kernel)
    want = matvec(raw, FORMATS[type], x, ran.name, ran.dial, ran.phases)
    return max(map(relative_error, matrix.matvec(x), want))


@pytest.mark.parametrize("cols", [256, 2560, MOST_WIDE_COLS])
@given(codes=code_groups(256), shuffle=st.booleans())
@example(codes=np.full(256, 127, np.uint8), shuffle=False)
@example(codes=np.array([1] + [255] * 255, np.uint8), shuffle=False)
@example(codes=np.arange(256, dtype=np.uint8), shuffle=True)
@example(codes=np.zeros(256, np.uint8), shuffle=False)
def test_the_eight_integers_are_exact_for_any_codes_and_width(cols, codes, shuffle):
    codes = np.tile(codes, (cols // 128, 1))
    codes = np.random.default_rng(0).permuted(codes, axis=1) if shuffle else codes
    trits = np.tile(TRITS[:, :cols].reshape(8, -1, 128), 2).reshape(8, -1)
    expected = phases.from_histogram(phases.histogram(trits, codes.ravel()))
    for isa in RUNNABLE:
        assert np.array_equal(integers(of_trits("bitstate-fine", isa, cols), codes), expected), isa


@pytest.mark.parametrize("kernel", ["int8", "int8-base3"])
@given(codes=code_groups())
@example(codes=np.full(128, 128, np.uint8))
@example(codes=np.full(128, 127, np.uint8))
def test_int8_sums_are_exact_over_the_widest_row(kernel, codes):
    codes = np.tile(codes, (MOST_WIDE_COLS // 128, 1))
    for isa in RUNNABLE:
        found = integers(of_trits(kernel, isa, MOST_WIDE_COLS), codes)[:, 0]
        assert np.array_equal(found, TRITS @ codes.ravel().view(np.int8).astype(int)), isa


@given(st.integers(0, 2**32), st.sampled_from([1e-30, 1, 1e25]), st.integers(1, 7), st.integers(0, 4))
def test_the_encoders_match_the_reference(seed, scale, power, dial):
    x = (gaussian(640, seed=seed) ** power * scale * (np.arange(640) % 3 > 0)).astype(np.float32)
    expected, groups = lns8.encode_tokens(x, dial), ffi.new("bs_codes[5]")

    def encoded(kernel, isa):
        native.library().bs_encode_wide(native.configure(kernel, isa), pointer(x, "float"), 640, groups)
        return (
            np.array([list(group.code) for group in groups], np.uint8).reshape(5, 2, 128).swapaxes(0, 1).reshape(2, -1)
        )

    for isa in RUNNABLE:
        assert np.array_equal(encoded(f"bitstate-fine:{dial}", isa), [expected.first[0], expected.second[0]])
        assert np.array_equal(encoded("int8", isa)[0].view(np.int8), int8_groups(x, 640)[0][0])


@pytest.mark.parametrize("type", [name for name, fmt in FORMATS.items() if not fmt.is_signs])
@pytest.mark.parametrize("kernel", SETTINGS)
def test_outputs_match_the_reference(kernel, type):
    for rows, cols in [(1, 256), (513, 768), (70, 6912)]:
        raw, x = (
            row_scaled(rows, cols, type),
            np.vstack([gaussian(1, cols), bitnet_like(1, cols), gaussian(1, cols) ** 9]),
        )
        assert Matrix(raw, type, cols, kernel)._c.wide
        assert error_of(raw, type, x, kernel) < 1e-4


@pytest.mark.parametrize("kernel", SETTINGS)
def test_results_are_bit_identical_across_threads_instruction_sets_and_batches(kernel):
    raw, x = row_scaled(1100, 3840), bitnet_like(70 if kernel in ("bitstate", "int8") else 9, 3840)
    expected = Matrix(raw, "PQ2_0", 3840, kernel, "portable").matvec(x)
    for isa, threads in itertools.product(RUNNABLE, (1, 2, 16)):
        matrix = Matrix(raw, "PQ2_0", 3840, kernel, isa)
        for tokens in (1, 2, 3, 4, len(x)):
            assert np.array_equal(matrix.matvec(x[:tokens], threads), expected[:tokens]), (isa, threads, tokens)


@pytest.mark.parametrize("isa", RUNNABLE)
@pytest.mark.parametrize("top_code", [2, 3])
def test_the_largest_sums_of_int8_fit_in_every_batch(isa, top_code):
    codes = np.tile(np.array([[top_code], [0]]), (1100, 2560))
    matrix = Matrix(pack(codes, np.ones(2200), PQ2_0), "PQ2_0", 2560, "int8", isa)
    for tokens, sign in itertools.product((1, 2, 3, 4, 9, 32), (1, -1)):
        assert (matrix.matvec(np.full((tokens, 2560), sign)) == sign * 2560 * (codes[:, 0] - 1)).all(), tokens


@pytest.mark.parametrize("kernel", WIDE)
def test_the_ends_of_floats_range_zero_and_nan(kernel):
    x = (gaussian(6, 384).astype(float) * np.array([[1e-36], [1e-30], [1e36], [0], [1], [1]])).astype(np.float32)
    x[4, 300], x[5, 7] = np.nan, -np.inf
    assert error_of(row_scaled(70, 384), "PQ2_0", x[:4], kernel) < 1e-4
    assert np.isnan(Matrix(row_scaled(70, 384), "PQ2_0", 384, kernel).matvec(x[4:])).all()


def test_what_counts_as_one_scale_a_row():
    def is_wide(codes, scales):
        raw = pack(codes, scales, PQ2_0)
        found = bool(Matrix(raw, "PQ2_0", codes.shape[1])._c.wide)
        assert suits_wide_form(raw, PQ2_0, codes.shape[1]) == found
        assert error_of(raw, "PQ2_0", gaussian(1, codes.shape[1]), "bitstate") < 1e-4
        return found

    codes, scales = TRITS[:, :384] + 1, np.repeat(np.arange(1.0, 9), 3).reshape(8, 3)
    assert is_wide(codes, scales)
    scales[7, 0] = 0
    assert not is_wide(codes, scales)
    codes[7, :128] = 1  # a quantiser gives a block of zeros the scale 0
    assert is_wide(codes, scales)
    assert is_wide(TRITS + 1, np.ones(8)) and not is_wide(np.hstack([TRITS + 1, codes]), np.ones(8))


def test_int8_groups_keeps_an_outlier_to_its_own_group():
    raw, x = row_scaled(64, 2560), gaussian(2560)
    x[0] = 1000
    exact, wide, grouped = (Matrix(raw, "PQ2_0", 2560, k).matvec(x) for k in ("f32", "int8", "int8-groups"))
    assert 0 < 3 * np.std(grouped - exact) < np.std(wide - exact)


def test_zero_activations_cost_no_adders():
    matrix, lib = Matrix(row_scaled(256, 2560), "PQ2_0", 2560), native.library()

    def adders(x):
        probe, y = ffi.new("bs_probe *"), np.zeros(256, np.float32)
        work, team = pointer(native.aligned_bytes(lib.bs_work_bytes(matrix._c, 1, 1))), ffi.new("bs_team *", {"nth": 1})
        lib.bs_matmul(matrix._c, pointer(x, "float"), 0, pointer(y, "float"), 0, 1, work, team, probe)
        return probe.adders

    dense = gaussian(2560)
    assert adders(0 * dense) == 0 and adders(dense * (np.arange(2560) % 5 < 2)) < 0.5 * adders(dense)


def test_an_outlier_costs_int8_its_precision_and_lns8_nothing():
    x = gaussian(8, 2560)
    plain = rounding_row("plain", x)
    x[:, 0] = 60
    spiked = rounding_row("spiked", x)
    assert plain.error_int8 < plain.error_fine < plain.error_bitstate < 0.026
    assert spiked.error_bitstate < 0.026 and spiked.error_int8 > 0.08 and spiked.peak_over_rms > 30
