"""The planes head, alone and inside llama.cpp."""

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import TOKENS, gaussian, logits, side, write_small

from ggml_bitstate import BitStateError, PlanesHead
from ggml_bitstate.kernels import native
from ggml_bitstate.models.model import open_model
from ggml_bitstate.reference import planes
from ggml_bitstate.reference.matvec import relative_error
from ggml_bitstate.verify.worker import Worker


def brute_force(head, h, k):
    scores = head.scores(h)
    ids = np.argsort(-scores, kind="stable")[:k]
    return ids.tolist(), scores[ids].tolist()


def test_the_encoding_on_known_values():
    trits, scale = planes.encode(np.array([[2, -2, 1, 0, 2 / 3]]))
    assert scale.item() == 2
    assert trits[:3, 0].T.tolist() == [[1, 0, 0], [-1, 0, 0], [0, 1, 1], [0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_scores_are_the_eight_planes(dtype):
    weights = (0.02 * gaussian(300, 700)).astype(dtype)
    weights[5], weights[6, :4] = 0, [0.75, 0.375, -0.125, 0.625]  # a zero row, and ties of the rounding
    decoded, h = planes.decode(*planes.encode(weights)), gaussian(3, 700, seed=2)
    assert np.abs(decoded - weights).max() <= np.abs(weights).max() / 4374 * 1.001
    expected = PlanesHead(weights, "portable").scores(h)
    assert relative_error(expected, h @ decoded.T) < 1e-4
    assert np.allclose(PlanesHead(weights).scores(np.eye(700)), decoded.T, rtol=1e-6, atol=0)
    for isa in native.available_isas():
        assert np.array_equal(PlanesHead(weights, isa).scores(h, threads=3), expected)


@given(st.integers(0, 2**32), st.sampled_from([0, 1e-4, 1e-2, 1]), st.sampled_from([1, 2, 40, 500]), st.integers(1, 3))
def test_top_k_equals_brute_force_however_close_the_scores(seed, spread, k, threads):
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=96) + spread * rng.normal(size=(500, 96))
    weights[rng.integers(0, 500, 100)] = weights[rng.integers(0, 500, 100)]  # ties
    head, h = PlanesHead(weights), rng.normal(size=96) ** rng.integers(1, 6)
    ids, scores = result = head.top_k(h, k, threads=threads)
    assert (ids.tolist(), scores.tolist()) == brute_force(head, h, k) and not result.cut


def test_the_bound_holds_where_it_is_tight():
    """The winner's whole lead is in planes 5 to 7, lined up with h, and stage 1 ranks it last."""
    weights = np.zeros((50, 64))
    weights[:, 0], weights[:49, 1:31], weights[49, 1:] = 1, 27 / 2187, 13 / 2187
    head, h = PlanesHead(weights), np.append(0, np.ones(63))
    assert head.top_k(h, 1).ids.tolist() == brute_force(head, h, 1)[0] == [49]
    capped = head.top_k(h, 1, max_candidates=10)
    assert capped.cut and capped.rescored == 10 and capped.ids.tolist() != [49]


def test_few_rows_are_rescored_when_scores_are_spread():
    head, h = PlanesHead(gaussian(20_000, 256)), gaussian(256, seed=3)
    assert head.top_k(h, 5).rescored < 100
    capped = head.top_k(h, 5, max_candidates=200)
    assert not capped.cut and capped.ids.tolist() == brute_force(head, h, 5)[0]
    assert head.top_k(np.zeros(256), 3).ids.tolist() == [0, 1, 2]


def test_bad_input():
    head = PlanesHead(gaussian(10, 8))
    for call, message in [
        (lambda: PlanesHead([[1, 2], [np.nan, 0]]), "row 1"),
        (lambda: PlanesHead([[1e5]]), "row 0"),
        (lambda: PlanesHead([1, 2]), "shape"),
        (lambda: head.top_k(np.ones(8), 11), "1 to 10"),
        (lambda: head.top_k(np.full(8, np.inf), 1), "finite"),
        (lambda: head.top_k(np.ones(8), 5, max_candidates=4), "at least k"),
    ]:
        with pytest.raises(BitStateError, match=message):
            call()


@pytest.mark.parametrize(("kind", "tied"), [("f16", True), ("bf16", False)])
def test_llama_cpp_decodes_the_eight_plane_top_40(built, tmp_path, kind, tied):
    model = open_model(write_small(tmp_path / "m.gguf", head=kind, tied=tied))
    head = PlanesHead(gguf.dequantize(next(model.chunks(model.head)), gguf.GGMLQuantizationType[kind.upper()]))
    with side(built, model, "int8", "planes", watch=True) as running:
        seen = [(x, y) for name, x, y, _ in running.call(Worker.watch, TOKENS) if name == model.head.name]
        assert running.call(Worker.tally).head_tokens == len(seen) == len(TOKENS)
    for x, y in seen:
        ids = np.argsort(-y, kind="stable")[:40]
        assert (ids.tolist(), y[ids].tolist()) == brute_force(head, x, 40)
        assert not np.array_equal(y, head.scores(x))


def test_a_ternary_head_is_left_alone(built, small, bitstate):
    assert np.array_equal(logits(built, small, head="planes"), logits(built, small))
    done = bitstate.ok("tg128", small.path, "--head", "planes", "-n", 2, "-r", 1)
    assert "ternary already" in done.stderr and "planes" not in done.stdout


def test_the_commands_take_a_head(built, bitstate):
    model = "shape:qwen3-tiny+f16"
    rows = bitstate.json("tg128", model, "-k", "int8", "--head", "planes:50,q8_0", "-n", 2, "-r", 1)
    assert [(r["kernel"], r["head"]) for r in rows][1:] == [("int8", h) for h in ("dense", "planes:50", "q8_0")]
    scales = 4096  # a float for each row, padded
    assert rows[2]["bytes_per_token"] == rows[1]["bytes_per_token"] - 384 * (1001 - 50) + scales
    exact, capped = bitstate.json("parity", model, "-k", "int8", "--head", "planes,planes:50", "-n", 16)
    assert exact["head_top1"] > 0.9 and exact["head_cut"] == 0 and capped["head_rescored"] == 50
    assert "planes:CAP" in bitstate.refuses("tg128", model, "--head", "planes:0")
