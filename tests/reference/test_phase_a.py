"""The brief's Phase A: the numpy references against its own numbers, and the C references against them."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import code_groups, gaussian

from ggml_bitstate.kernels.native import ffi, library, pointer
from ggml_bitstate.reference import fractional, lns8, phases, scales
from ggml_bitstate.reference.fractional import Lns
from ggml_bitstate.study.experiments import precision

EVERY_CODE = np.arange(256, dtype=np.uint8)


def trits_of(n, seed=0):
    return np.random.default_rng(seed).integers(-1, 2, n, np.int8)


def in_c(name, trits, codes, size):
    out = np.zeros(size, np.int64)
    getattr(library(), name)(pointer(trits, "int8_t"), pointer(codes, "uint8_t"), len(codes), pointer(out, "int64_t"))
    return out


def lns(sign, lam):
    return Lns(np.array(sign), np.array(lam))


def test_decode_has_the_briefs_anchors():
    assert lns8.decode(np.array([0, 128, 74, 82, 122, 128 + 66])).tolist() == [0, 0, 1, 2, 64, -0.5]
    states = np.arange(1, 128)
    assert np.allclose(lns8.decode(states), 2.0**-9 * 2.0 ** (states >> 3) * lns8.F[states & 7], rtol=1e-15)
    assert np.allclose([library().ref_decode(code) for code in range(256)], lns8.decode(EVERY_CODE), rtol=1e-15)


def test_encode_inverts_decode_saturates_and_underflows():
    assert np.array_equal(lns8.encode(lns8.decode(EVERY_CODE)), np.where(EVERY_CODE == 128, 0, EVERY_CODE))
    x = np.concatenate([[1e6, -1e6, 1e-6, 0], gaussian(500)])
    assert lns8.encode(x)[:4].tolist() == [127, 255, 0, 0]
    assert [library().ref_encode(value) for value in x] == lns8.encode(x).tolist()


def check_exact_paths(trits, codes):
    # Direct decode, exactly: a value over its phase's F is a power of two.
    decoded = [Fraction(0)] * 8
    for t, code, value in zip(trits.tolist(), codes.tolist(), lns8.decode(codes), strict=True):
        decoded[code & 7] += t * Fraction(round(512 * value / lns8.F[code & 7]))
    population = phases.histogram(trits, codes)
    from_c = np.zeros(8, np.int64)
    library().ref_phases_from_histogram(pointer(population, "int64_t"), pointer(from_c, "int64_t"))
    paths = [phases.direct(trits, codes), phases.tile64(trits, codes), phases.from_histogram(population), from_c]
    paths += [in_c(name, trits, codes, 8) for name in ("ref_phases_direct", "ref_phases_tile64")]
    assert [a.tolist() for a in paths] == [decoded] * 6
    assert np.array_equal(in_c("ref_histogram", trits, codes, 128), population)
    x = lns8.decode(codes)
    close = pytest.approx(phases.dot(trits, x), abs=1e-11 * np.abs(x).sum())
    assert phases.materialise(from_c) == close
    assert library().ref_materialise(pointer(from_c, "int64_t")) == close
    assert library().ref_dot(pointer(trits, "int8_t"), pointer(x, "double"), len(x)) == close


@given(code_groups(), st.integers(0, 99))
def test_exact_paths_agree_on_a_tile(codes, seed):
    check_exact_paths(trits_of(128, seed), codes)


@pytest.mark.parametrize("width", [1, 100, 4096, 5120, 17408])
def test_exact_paths_agree_on_a_row(width):
    check_exact_paths(trits_of(width), np.random.default_rng(width).integers(0, 256, width, np.uint8))
    check_exact_paths(np.ones(width, np.int8), np.full(width, 127, np.uint8))


def test_q9_6_rounds_and_saturates():
    values = [1.5, -0.26, 511.99, 600.0, -600.0]
    assert phases.q9_6(np.array(values)).tolist() == [96, -17, 32767, 32767, -32768]
    assert [library().ref_q9_6(value) for value in values] == [96, -17, 32767, 32767, -32768]


def test_product_states_saturate_and_underflow():
    trits, codes = np.array([1, -1, 1, 0, 1], np.int8), np.array([74, 128 + 120, 3, 90, 0], np.uint8)
    for scale, expected in [(90, ([90, 127, 19, 0, 0], 1, 0)), (128 + 66, ([128 + 66, 128 + 112, 0, 0, 0], 0, 1))]:
        found = scales.product_states(trits, codes, scale)
        assert (found.codes.tolist(), found.saturated, found.underflowed) == expected
        out, events = np.zeros(5, np.uint8), ffi.new("int[2]")
        arguments = (pointer(trits, "int8_t"), pointer(codes, "uint8_t"), scale, 5, pointer(out, "uint8_t"), events)
        library().ref_product_states(*arguments)
        assert (out.tolist(), *events) == expected


def test_the_scale_treatments_meet_only_on_a_scale_that_is_a_code():
    trits, codes = trits_of(128), np.random.default_rng(0).integers(40, 100, 128, np.uint8)
    generic = scales.generic(trits, codes, 77)
    assert generic == pytest.approx(scales.factorised(trits, codes, 2 ** (3 / 8)), rel=1e-12)
    assert lns8.encode(np.array(1.32)) == 77
    assert generic != pytest.approx(scales.factorised(trits, codes, 1.32), rel=1e-2)


def test_kappa_adds_subtracts_and_cancels():
    one, two = 74 << 4, 82 << 4
    for a, b, expected in [
        ((1, one), (1, one), (1, two)),
        ((1, one), (-1, two), (-1, one)),
        ((1, one), (-1, one), (0, 0)),
        ((0, 0), (-1, one), (-1, one)),
        ((1, 127 << 4), (-1, 1), (1, 127 << 4)),
    ]:
        assert tuple(fractional.add(lns(*a), lns(*b), 4)) == expected
        found = library().ref_lns_add(a, b, 4)
        assert (found.sign, found.lam) == expected


@pytest.mark.parametrize("bits", [0, 4, 8, 12])
def test_folding_every_count(bits):
    counts = np.arange(1, 129)
    folded = fractional.fold(74, -counts, bits)
    assert np.abs(np.log2(-fractional.to_float(folded, bits) / counts)).max() <= 0.5 / (8 << bits)
    assert [library().ref_lns_fold(74, -int(n), bits).lam for n in counts] == folded.lam.tolist()


@given(code_groups(), st.sampled_from([0, 3, 6, 12]))
def test_the_balanced_tree_is_the_same_in_c(codes, bits):
    population, present = phases.histogram(trits_of(128), codes), phases.present(codes)
    found = library().ref_lns_reduce(pointer(population, "int64_t"), pointer(present, "uint8_t"), bits)
    assert (found.sign, found.lam) == tuple(fractional.reduce(population, present, bits))


def test_pure_lns_error_falls_with_precision():
    trits, codes = trits_of((400, 128)), lns8.encode(gaussian(128))
    population, exact = phases.histogram(trits, codes), 0.013 * phases.dot(trits, lns8.decode(codes))
    errors = []
    for bits in (0, 4, 8, 12):
        total = fractional.scale(fractional.reduce(population, phases.present(codes), bits), 0.013, bits)
        errors.append(np.linalg.norm(fractional.to_float(total, bits) - exact) / np.linalg.norm(exact))
    assert all(8 < coarse / fine < 32 for coarse, fine in pairwise(errors))
    assert errors[-1] < 5e-5


def test_the_whole_pure_path_keeps_scales_signs_and_cancellation():
    trits, codes = np.ones((3, 2, 1), np.int8), lns8.encode([[1], [2]])
    sums = fractional.row_sums(trits, codes, np.array([[0.5, 1], [2, -1], [0, -3]]), np.array([4, 4]), 12)
    assert fractional.to_float(sums, 12) == pytest.approx([10, 0, -24], rel=1e-4)
    assert list(fractional.to_float(fractional.to_state(sums, 12), 0)) == pytest.approx(
        [2 ** (27 / 8), 0, -(2 ** (37 / 8))]
    )


def test_the_whole_pure_paths_error_falls_with_its_bits_to_that_of_lns8():
    found = precision._whole_rows(gaussian(16, 128), np.random.default_rng(0))
    errors = {(case, bits): np.linalg.norm(got - want) / np.linalg.norm(want) for case, bits, got, want in found}
    assert errors["whole rows", 4] == pytest.approx(errors["whole rows", 8] * 16, rel=0.3)
    assert errors["whole rows", 12] < 1e-4 and errors["whole rows, as LNS8", 12] == pytest.approx(0.025, rel=0.2)
