"""Other ways to LNS8, and the generic product: in the references, in the kernels, and in a running model."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import code_groups, gaussian, random_raw

from ggml_bitstate import BitStateError, Matrix
from ggml_bitstate.base.catalogue import KERNELS, PQ2_0
from ggml_bitstate.base.encoding import Encoding
from ggml_bitstate.base.kernel_names import Kernel
from ggml_bitstate.kernels import native
from ggml_bitstate.kernels.native import ffi, pointer
from ggml_bitstate.reference import lns8, phases, scales
from ggml_bitstate.reference.matvec import matvec, relative_error

VARIED = ["brief", "brief,phases=4", "floor=1", "floor=100", "phases=4", "phases=2", "phases=1", "gain=0.03,floor=40"]
BAD = ["breif", "gain=0", "gain=nan", "gain=1e9", "floor=0", "floor=128", "floor=1.5", "phases=3", "phases=16", "gain="]
RUNNABLE = native.available_isas()


def test_equal_settings_get_one_name():
    assert Encoding("floor=1, gain=1.0") == Encoding("Brief") == "brief"
    assert Encoding("brief,gain=peak,floor=64,phases=8") == "default"
    assert Encoding("generic,phases=4,brief,floor=9") == "gain=1,floor=9,phases=4,generic"


@pytest.mark.parametrize(
    ("text", "meaning"), [("brief,default", "default"), ("generic,phases=2,default,floor=3", "floor=3")]
)
def test_python_and_c_let_default_undo_what_came_before(text, meaning):
    configs = [native.configure("bitstate", None, words) for words in (text, meaning, "brief")]
    own, meant, other = ([getattr(c.encoding, field) for field in dir(c.encoding)] for c in configs)
    assert Encoding(text) == meaning and own == meant != other


@pytest.mark.parametrize("text", BAD)
def test_python_and_c_refuse_the_same_words(text):
    for read in (Encoding, lambda text: native.configure("bitstate", None, text)):
        with pytest.raises(BitStateError, match="bad encoding"):
            read(text)


def test_brief_is_section_3_to_the_letter():
    x = [1, 2, -0.5, 64, 1e3, 0.002, 1e-4, 0]
    encoded = lns8.encode_as(x, "brief")
    assert encoded.first.tolist() == [[74, 82, 128 + 66, 122, 127, 2, 0, 0]] and encoded.gain == 1
    assert lns8.encode_as(x, "gain=2,floor=60").first.tolist() == [[66, 74, 0, 114, 127, 0, 0, 0]]
    assert lns8.encode_as([1.3, 1.5, 1e3], "brief,phases=1").first.tolist() == [[74, 82, 122]]
    assert np.array_equal(lns8.encode_as(gaussian(256)).first, lns8.encode_groups(gaussian(256)).first)


@pytest.mark.parametrize("encoding", VARIED)
@given(st.integers(0, 2**32), st.sampled_from([1e-30, 1e-2, 1, 300, 1e30]), st.integers(1, 5))
def test_the_encoder_matches_the_reference(encoding, seed, scale, power):
    x = (gaussian(128, seed=seed) ** power * scale).astype(np.float32)
    expected, codes = lns8.encode_as(x, encoding), ffi.new("bs_codes *")
    for isa in RUNNABLE:
        native.library().bs_encode(native.configure("bitstate", isa, encoding), pointer(x, "float"), codes)
        assert list(codes.code) == [*expected.first[0], *[0] * 128]
        assert codes.gain == pytest.approx(expected.gain.item(), rel=1e-6)


@pytest.mark.parametrize("kernel", [name for name in KERNELS if Kernel(name).takes_encodings])
@pytest.mark.parametrize("scale_every", [128, 384], ids=["by group", "by row"])
def test_every_lns8_kernel_follows_the_encoding(kernel, scale_every):
    raw, x = random_raw(70, 384, scale_every=scale_every), 40 * gaussian(2, 384) ** 3
    usual = Matrix(raw, "PQ2_0", 384, kernel).matvec(x)
    for encoding in map(Encoding, VARIED):
        got = Matrix(raw, "PQ2_0", 384, kernel, encoding=encoding).matvec(x)
        assert relative_error(got, matvec(raw, PQ2_0, x, kernel, Kernel(kernel).dial, encoding=encoding)) < 1e-4
        assert not np.array_equal(got, usual)


@given(code_groups())
def test_the_generic_products_integers_are_exact(codes):
    trits = np.random.default_rng(0).integers(-1, 2, (9, 128))
    scale = np.array([1, 1.32, -0.015, 0.002, 1e-4, 0, 50, -6e4, 0.7], np.float16)
    products = [
        scales.product_states(row, codes, own).codes for row, own in zip(trits, lns8.encode(scale), strict=True)
    ]
    for isa in RUNNABLE:
        got = Matrix.from_trits(trits, scale, "direct8", isa, encoding="generic")._integers(codes)
        assert np.array_equal(got, [phases.direct([1] * 128, own) for own in products])


def test_the_generic_product_rounds_the_scale_and_loses_small_products():
    matrix = Matrix.from_trits([[1, 0], [0, 1]], [1.32, 0.01], encoding="brief,generic")
    assert (matrix.kernel, matrix.encoding) == ("direct8", "brief,generic")
    assert matrix.matvec([2, 0.1]) == pytest.approx([2 * 2 ** (3 / 8), 0])
    assert Matrix.from_trits([[1, 0], [0, 1]], [1.32, 0.01], encoding="brief").matvec([2, 0.125]) == pytest.approx(
        [2.64, 0.00125], rel=1e-3
    )


@pytest.mark.parametrize("encoding", ["brief", "generic", "brief,generic"])
def test_what_is_not_finite_still_shows(encoding):
    raw, x = random_raw(3, 128), gaussian(2, 128)
    raw[1, :2] = np.array([np.nan], np.float16).view(np.uint8)
    x[1, 5] = np.inf
    assert np.isnan(Matrix(raw, "PQ2_0", 128, encoding=encoding).matvec(x)).tolist() == [[0, 1, 0], [1, 1, 1]]


@pytest.mark.parametrize(
    ("kernel", "encoding"),
    [("int8", "brief"), ("bitstate-fine", "floor=1"), ("bitstate:p4", "brief"), ("lns", "generic")],
)
def test_a_kernel_that_cannot_take_an_encoding_refuses_it(kernel, encoding):
    with pytest.raises(BitStateError, match=kernel):
        Matrix.from_trits([[1]], kernel=kernel, encoding=encoding)
    with pytest.raises(BitStateError, match="cannot take the encoding"):
        native.configure(kernel, None, encoding)


def test_a_model_runs_under_each_encoding_and_the_record_names_it(built, bitstate, small, tmp_path):
    flags = ["--encoding", "default", "--encoding", "floor=1,gain=1", "--encoding", "brief,generic"]
    done = bitstate.ok("parity", small.path, "-n", 16, "-k", "bitstate,int8", *flags, "-o", "json")
    rows = json.loads(done.stdout)
    assert [(row["kernel"], row.get("encoding")) for row in rows] == [
        ("bitstate", "default"),
        ("bitstate", "brief"),
        ("direct8", "brief,generic"),
        ("int8", None),
    ]
    assert "direct8 runs it" in done.stderr and len({row["mean_kld"] for row in rows}) == 4
    assert all(row["check"] == "passed" and row["kernel_share"] == 1 for row in rows)
    assert '"encoding":"brief,generic"' in next((tmp_path / "results").iterdir()).read_text()
    assert "bitstate (brief)" in bitstate.ok("tg128", small.path, "-n", 1, "-r", 1, "--encoding", "brief").stdout


def test_bad_encodings_are_refused_before_anything_is_built(bitstate, small):
    env = {"CC": "no-compiler"}
    assert "1, 2, 4 or 8" in bitstate.refuses("parity", small.path, "--encoding", "phases=16", env=env)
    assert "its own way" in bitstate.refuses("tg128", small.path, "-k", "int8", "--encoding", "brief", env=env)
    assert "its own way" in bitstate.refuses("run", "-k", "stock", "--encoding", "brief", "--", "llama-bench", env=env)
