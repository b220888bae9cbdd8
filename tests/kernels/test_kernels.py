"""Ties each C kernel to the numpy reference."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from samples import code_groups, gaussian, random_raw

from ggml_bitstate import BitStateError, Matrix
from ggml_bitstate.base.catalogue import FORMATS, ISAS, KERNELS, PQ2_0, Input, Role, Sum, kernels_in
from ggml_bitstate.base.kernel_names import Kernel
from ggml_bitstate.kernels import native
from ggml_bitstate.kernels.native import ffi, pointer
from ggml_bitstate.reference import lns8, phases
from ggml_bitstate.reference.blocks import pack
from ggml_bitstate.reference.matvec import int8_groups, matvec, relative_error

RUNNABLE = native.available_isas()
ENDS_OF_DIALS = [f"{name}:{dial}" for name, k in KERNELS.items() if k.max_dial for dial in (0, k.max_dial)]
FEWER_PHASES = ["bitstate:p4", "bitstate:p2", "bitstate-fine:1:p4", "bitstate-fine:4:p2"]
SETTINGS = [*KERNELS, *ENDS_OF_DIALS, *FEWER_PHASES]


def kernels_with(sum, input):
    return [name for name, kernel in KERNELS.items() if (kernel.sum, kernel.input) == (sum, input)]


# Rows of all +1 and all -1 drive the accumulators to their limits.
TRITS = np.random.default_rng(0).integers(-1, 2, (512, 128), np.int8)
TRITS[:3] = np.array([1, -1, 0])[:, None]


@functools.cache
def one_group(kernel, isa):
    return Matrix(pack(TRITS + 1, np.ones(512), PQ2_0), "PQ2_0", 128, kernel, isa)


def encode(x, kernel, isa):
    codes = ffi.new("bs_codes *")
    native.library().bs_encode(native.configure(kernel, isa), pointer(x, "float"), codes)
    return np.array(list(codes.code), np.uint8), codes.gain, codes.underflows


def error_of(raw, type, x, kernel, **options):
    matrix = Matrix(raw, type, x.shape[1], kernel, **options)
    ran = Kernel(matrix.kernel)
    return relative_error(matrix.matvec(x), matvec(raw, FORMATS[type], x, ran.name, ran.dial, ran.phases))


@pytest.mark.parametrize("kernel", kernels_with(Sum.PHASE_INTEGERS, Input.LNS8))
@given(codes=code_groups())
@example(codes=np.full(128, 127, np.uint8))
@example(codes=np.full(128, 129, np.uint8))
@example(codes=np.array([1] + [255] * 127, np.uint8))
@example(codes=np.zeros(128, np.uint8))
def test_the_eight_integers_are_exact_for_any_codes(kernel, codes):
    expected = phases.direct(TRITS, codes)
    for isa in RUNNABLE:
        assert np.array_equal(one_group(kernel, isa)._integers(codes), expected), isa


@pytest.mark.parametrize("kernel", kernels_with(Sum.PHASE_INTEGERS, Input.LNS8_TWO_TERMS))
@given(codes=code_groups(256))
@example(codes=np.full(256, 127, np.uint8))
def test_second_terms_join_the_same_integers(kernel, codes):
    expected = phases.direct(np.tile(TRITS, 2), codes)
    for isa in RUNNABLE:
        assert np.array_equal(one_group(kernel, isa)._integers(codes), expected), isa


@pytest.mark.parametrize("count", [4, 2])
@given(codes=code_groups(256))
@example(codes=np.full(256, 127, np.uint8))
@example(codes=np.array([1, 0] * 64 + [255] * 128, np.uint8))
def test_the_integers_are_as_exact_with_fewer_phases(count, codes):
    codes = np.where(lns8.state(codes), codes | (8 // count - 1), codes)
    expected = phases.direct(np.tile(TRITS, 2), codes)
    for isa in RUNNABLE:
        assert np.array_equal(one_group(f"bitstate-fine:p{count}", isa)._integers(codes), expected), isa


@pytest.mark.parametrize("kernel", kernels_with(Sum.ONE_INTEGER, Input.INT8))
@given(codes=code_groups())
@example(codes=np.full(128, 128, np.uint8))
@example(codes=np.full(128, 127, np.uint8))
def test_int8_sums_are_exact_for_every_value(kernel, codes):
    for isa in RUNNABLE:
        assert np.array_equal(one_group(kernel, isa)._integers(codes)[:, 0], TRITS @ codes.view(np.int8).astype(int))


@pytest.mark.parametrize("isa", RUNNABLE)
def test_int8_holds_plus_two_times_minus_128(isa):
    matrix = Matrix(pack(np.full((64, 128), 3), np.ones(64), PQ2_0), "PQ2_0", 128, "int8", isa)
    assert (matrix._integers(np.full(128, 128, np.uint8))[:, 0] == -2 * 128 * 128).all()
    assert (matrix.matvec(np.full((5, 128), -127)) == -2 * 127 * 128).all()


@pytest.mark.parametrize("count", [8, 4, 2])
@given(
    st.integers(0, 2**32),
    st.sampled_from([1e-30, 1e-3, 1, 1e30]),
    st.integers(1, 5),
    st.sampled_from([0, 0.5, 1, 2, 3, 3.5, 4]),
)
def test_the_encoders_match_the_reference(count, seed, scale, power, dial):
    x = (gaussian(128, seed=seed) ** power * scale).astype(np.float32)
    expected = lns8.encode_groups(x, dial, count)
    for isa in RUNNABLE:
        codes, gain, underflows = encode(x, f"bitstate-fine:{dial}:p{count}", isa)
        assert np.array_equal(codes, np.concatenate([expected.first[0], expected.second[0]]))
        assert gain == pytest.approx(expected.gain.item(), rel=1e-6)
        assert underflows == np.count_nonzero((expected.first == 0) & (x != 0))
        assert np.array_equal(encode(x, "int8", isa)[0][:128].view(np.int8), int8_groups(x)[0][0])


@pytest.mark.parametrize("count", [8, 4, 2])
def test_the_encoder_rounds_as_the_reference_on_both_sides_of_every_edge(count):
    edges = (2.0 ** (-(np.arange(42) % (7 * count) + 0.5) / count)).astype(np.float32)
    x = np.concatenate([[1, 1e-4], edges, np.nextafter(edges, 2), np.nextafter(edges, 0)]).astype(np.float32)
    codes, _, underflows = encode(x, f"bitstate:p{count}", None)
    assert np.array_equal(codes[:128], lns8.encode_groups(x, 0, count).first[0])
    assert (codes[0], codes[1], underflows) == (127, 0, 1)


@pytest.mark.parametrize(("count", "error"), [(8, 0.0242), (4, 0.0487), (2, 0.097)])
def test_half_the_phases_give_twice_the_error(count, error):
    x = gaussian(256, 128)
    encoded = lns8.encode_groups(x, 0, count)
    assert len(np.unique(encoded.first[encoded.first > 0] % 8)) == count and not encoded.second.any()
    assert np.linalg.norm(encoded.values() - x) / np.linalg.norm(x) == pytest.approx(error, rel=0.03)


def test_second_terms_reduce_the_error():
    x = gaussian(64, 128)
    errors = [
        np.linalg.norm(lns8.encode_groups(x, dial).values() - x) / np.linalg.norm(x) for dial in (0, 2, 3, 3.5, 4)
    ]
    assert errors == sorted(set(errors), reverse=True) and errors[0] < 0.026 and errors[-1] < 0.0065


@pytest.mark.parametrize("type", FORMATS)
@pytest.mark.parametrize("kernel", SETTINGS)
def test_outputs_match_the_reference(kernel, type):
    for rows, cols in [(1, 128), (65, 384), (513, 640)]:
        cols *= max(1, FORMATS[type].weights // 128)
        assert error_of(random_raw(rows, cols, type), type, gaussian(2, cols), kernel) < 1e-4


@pytest.mark.parametrize("kernel", kernels_in(Role.TUNED))
def test_wide_rows_outliers_and_flat_inputs(kernel):
    x = gaussian(4, 17408)
    x[1] **= 7
    x[2] = np.sign(x[2])
    x[3, 1:] = np.where(np.arange(1, 17408) % 128, 1, 0.005)  # carries leave the first window
    raw = random_raw(70, 17408)
    assert all(error_of(raw, "PQ2_0", token[None], kernel) < 1e-4 for token in x)


@pytest.mark.parametrize("kernel", SETTINGS)
def test_results_are_bit_identical_across_threads_instruction_sets_and_batches(kernel):
    raw, x = random_raw(600, 1152), gaussian(70 if kernel in ("bitstate", "int8") else 6, 1152)
    expected = Matrix(raw, "PQ2_0", 1152, kernel, "portable").matvec(x)
    for isa in RUNNABLE:
        matrix = Matrix(raw, "PQ2_0", 1152, kernel, isa)
        assert matrix.isa == isa
        for threads in (1, 2, 5):
            assert np.array_equal(matrix.matvec(x, threads), expected), (isa, threads)
            assert np.array_equal(matrix.matvec(x[3], threads), expected[3]), (isa, threads)


@pytest.mark.parametrize("isa", RUNNABLE)
def test_base_3_gives_the_bits_of_two_bit_codes_for_every_byte_and_batch(isa):
    digits = np.array(list(itertools.product(range(3), repeat=5))).T  # all 243 bytes, in rows 16 apart
    codes = np.tile(np.repeat(np.resize(digits.T, (256, 5)).T, 16, axis=0), (3, 1))[:203]
    raw, x = pack(codes, np.linspace(-1, 1, 406), FORMATS["PTQ1_0"]), gaussian(9, 256)
    expected = Matrix(raw, "PTQ1_0", 256, "int8", "portable").matvec(x)
    for kernel, tokens in itertools.product(("int8", "int8-base3"), range(1, 10)):
        assert np.array_equal(Matrix(raw, "PTQ1_0", 256, kernel, isa).matvec(x[:tokens]), expected[:tokens])


@pytest.mark.parametrize("isa", RUNNABLE)
@pytest.mark.parametrize(("type", "scale_every"), [("PQ2_0", 128), ("Q2_0", 64)])
def test_every_small_batch_of_int8_gives_what_its_tokens_give_alone(isa, type, scale_every):
    matrix = Matrix(random_raw(70, 384, type, top_code=3, scale_every=scale_every), type, 384, "int8", isa)
    x = gaussian(11, 384)
    x[0] = -1  # the largest sums
    alone = np.stack([matrix.matvec(token) for token in x])
    for tokens in range(2, 12):
        assert np.array_equal(matrix.matvec(x[:tokens]), alone[:tokens]), tokens


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("size", "scale"), [(1e-37, 0.015), (1e-33, 1e-6), (1e-42, 6e4), (5e37, 1e-4)])
def test_the_ends_of_floats_range_are_as_right_as_its_middle(kernel, size, scale):
    raw = pack(np.tile(TRITS[:70], 3) + 1, np.full(70 * 3, scale), PQ2_0)
    x = (gaussian(5, 384).astype(float) * size).astype(np.float32)
    x[1], x[2, :128] = gaussian(384), gaussian(128)  # ordinary tokens and groups beside them
    matrix = Matrix(raw, "PQ2_0", 384, kernel)
    got, want = matrix.matvec(x), matvec(raw, PQ2_0, x, kernel, Kernel(kernel).dial)
    assert max(map(relative_error, got, want)) < 1e-4
    assert np.array_equal(got, [matrix.matvec(token) for token in x])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("kernel", KERNELS)
def test_nan_and_infinity_show_in_the_output(kernel, bad):
    x = gaussian(3, 256)
    x[0, 200], x[2] = bad, 0
    y = Matrix(random_raw(40, 256), "PQ2_0", 256, kernel).matvec(x)
    assert not np.isfinite(y[0]).any() and np.isfinite(y[1]).all() and not y[2].any()


@pytest.mark.parametrize(
    ("type", "cols", "options", "reason"),
    [
        ("PQ2_0", 256, {"top_code": 3}, r"\+2 codes"),
        ("Q2_0", 256, {"scale_every": 64}, "different scales"),
        ("Q2_0", 192, {"scale_every": 64, "top_code": 3}, "odd multiple of 64"),
        ("Q2_0", 64, {"scale_every": 64}, "odd multiple of 64"),
    ],
)
def test_what_bitstate_cannot_represent_goes_to_int8_and_says_so(type, cols, options, reason):
    raw, x = random_raw(70, cols, type, **options), gaussian(5, cols)
    with pytest.warns(RuntimeWarning, match=reason):
        fallen_back = Matrix(raw, type, cols, "bitstate")
    assert fallen_back.kernel == "int8"
    assert np.array_equal(fallen_back.matvec(x), Matrix(raw, type, cols, "int8", "portable").matvec(x))
    assert all(error_of(raw, type, x, kernel, isa=isa) < 1e-4 for kernel in ("int8", "f32") for isa in RUNNABLE)


def test_names_and_defaults_are_the_same_in_c():
    lib = native.library()
    assert [ffi.string(lib.bs_kernel_name(k)).decode() for k in range(len(KERNELS))] == list(KERNELS)
    assert [ffi.string(lib.bs_isa_name(i)).decode() for i in range(99) if lib.bs_isa_name(i)] == list(ISAS)
    assert all(lib.bs_type_of(f.type_id, f.weights, f.bytes) == f.type_id for f in FORMATS.values())
    assert (lib.bs_type_of(42, 128, 34), lib.bs_type_of(42, 32, 10), lib.bs_type_of(2, 128, 34)) == (142, -1, -1)
    for name, kernel in KERNELS.items():
        config, largest = native.configure(name, None), kernel.max_dial
        assert (config.dial, lib.bs_kernel_takes_any(config.kernel)) == (kernel.dial, kernel.takes_any)
        with pytest.raises(BitStateError, match="setting"):
            native.configure(f"{name}:{largest + 1}", None)


@pytest.mark.parametrize(
    ("text", "name", "dial", "count"),
    [
        ("bitstate:p8", "bitstate", 0, 8),
        ("bitstate:p4", "bitstate:p4", 0, 4),
        ("bitstate-fine:3:p2", "bitstate-fine:p2", 3, 2),
        ("bitstate-fine:01:p4", "bitstate-fine:1:p4", 1, 4),
        ("bitstate-fine:3.5:p4", "bitstate-fine:3.5:p4", 3.5, 4),
    ],
)
def test_phases_are_read_alike_in_python_and_c(text, name, dial, count):
    kernel, config = Kernel(text), native.configure(text, None)
    assert (kernel, kernel.dial, kernel.phases) == (name, dial, count)
    assert (config.dial + config.half_step / 2, 8 >> config.dropped_bits) == (dial, count)


@pytest.mark.parametrize(
    "text",
    [
        *("bitstate:p3", "bitstate:4", "bitstate:", "bitstate:p4:p4", "bitstate-fine:p4:1", "int8:p4", "lns:p4"),
        *("lns:3.5", "bitstate-fine:4.5", "bitstate-fine:3.2", "bitstate-fine:3.55"),
    ],
)
def test_a_bad_setting_gets_the_same_advice_in_python_and_c(text):
    with pytest.raises(BitStateError, match="setting") as in_python:
        Kernel(text)
    with pytest.raises(BitStateError) as in_c:
        native.configure(text, None)
    assert str(in_python.value) == str(in_c.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "fast"}, "unknown kernel"),
        ({"kernel": "lns:13"}, "0 to 12"),
        ({"isa": "neon" if "avx2" in RUNNABLE else "avx2"}, "not available"),
        ({"cols": 100}, "multiple of 128"),
        ({"cols": 384}, "rows of 384"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(BitStateError, match=message):
        Matrix(random_raw(2, 256), "PQ2_0", **{"cols": 256} | options)


def test_a_bad_input_shape():
    with pytest.raises(BitStateError, match=r"pass \(256,\)"):
        Matrix(random_raw(2, 256), "PQ2_0", 256).matvec(np.zeros(128))


def test_the_comparator_can_fail():
    want = gaussian(10)
    assert relative_error(want, want) == 0
    assert relative_error(np.zeros(10), want) == 1
    assert (
        relative_error(np.array([4, 1]), np.array([4, 2])) == relative_error(np.array([4, 3]), np.array([4, 2])) == 0.25
    )
    assert relative_error(want * np.nan, want) == relative_error(want, np.zeros(10)) == np.inf


@pytest.mark.parametrize("isa", RUNNABLE)
@pytest.mark.parametrize("top_code", [2, 3])
def test_a_prompt_on_a_tall_matrix_gives_what_its_tokens_give_alone(isa, top_code):
    """Tall enough for panels, whose tables have no entry for a +2 code and no room for a shift."""
    codes = np.random.default_rng(0).integers(0, top_code + 1, (2100, 256))
    codes[:2] = [[0], [2]]
    matrix = Matrix(pack(codes, np.linspace(-1, 1, 4200), PQ2_0), "PQ2_0", 256, "int8", isa)
    x = gaussian(158, 256)
    x[0], x[17], x[70] = -1, 1, x[70] * 1e-36
    alone = np.stack([matrix.matvec(token) for token in x])
    for tokens, threads in [(158, 1), (158, 3), (70, 3), (57, 2), (40, 2), (64, 16)]:
        assert np.array_equal(matrix.matvec(x[:tokens], threads), alone[:tokens]), (tokens, threads)
