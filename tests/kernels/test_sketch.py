"""The sketch of a dense head, alone and inside llama.cpp."""

import numpy as np
import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st
from samples import TOKENS, gaussian, side, write_small

import ggml_bitstate
from ggml_bitstate.kernels import native
from ggml_bitstate.kernels.native import ffi, pointer
from ggml_bitstate.models.model import open_model
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.study.measure.text import DEFAULT_TEXT
from ggml_bitstate.verify.worker import Worker


class Sketch:
    def __init__(self, weights, isa=None):
        self.weights, lib = np.ascontiguousarray(weights, np.float32), native.library()
        rows, cols = self.weights.shape
        start = pointer(self.weights)
        self.read = ffi.callback("void(void *, char *, float *)", lambda _, row, out: ffi.memmove(out, row, 4 * cols))
        self.score = ffi.callback(
            "float(void *, char *, int)", lambda _, row, t: self.exact.flat[t * rows + (row - start) // (4 * cols)]
        )
        self.dense = ffi.new("bs_dense_rows *", [start, 4 * cols, self.read, self.score, ffi.NULL])
        self.c, self.packed = ffi.new("bs_sketch *"), native.aligned_bytes(lib.bs_sketch_bytes(rows, cols))
        scratch = pointer(native.aligned_bytes(lib.bs_sketch_scratch_bytes(cols)))
        lib.bs_sketch_lay_out(self.c, native.isa_number(isa), self.dense, rows, cols, pointer(self.packed), scratch)
        for share in range(3):
            lib.bs_sketch_fill(self.c, self.dense, share, 3, scratch)

    def logits(self, h, k, threads=1, exact=None):
        """For one h or several, with how many rows were scored in full."""
        lib, h = native.library(), np.float32(h)
        y, tokens = np.empty((*h.shape[:-1], len(self.weights)), np.float32), h.size // h.shape[-1]
        self.exact = h @ self.weights.T if exact is None else exact
        work, buffers = native.aligned_bytes(lib.bs_sketch_work_bytes(self.c, tokens, threads)), (h, y)
        arguments = (self.c, self.dense, *(pointer(own, "float") for own in buffers), tokens, k)
        arguments += (ffi.new("int64_t *"), pointer(work))
        return y, sum(native.as_team(threads, lambda team: lib.bs_sketch_top_k(*arguments, team)))


def top(logits, k):
    ids = np.argsort(-logits, kind="stable")[:k]
    return ids.tolist(), logits[ids].tolist()


@given(st.integers(0, 2**32), st.sampled_from([0, 1e-4, 1e-2, 1]), st.sampled_from([1, 2, 40, 1024]), st.integers(1, 3))
def test_the_best_are_the_dense_heads_however_close_the_scores(seed, spread, k, threads):
    rng = np.random.default_rng(seed)
    rows, cols = rng.integers(1, 2000), rng.integers(1, 700)
    sketch = Sketch(rng.normal(size=cols) + spread * rng.normal(size=(rows, cols)))
    y, _ = sketch.logits(rng.normal(size=cols) ** rng.integers(1, 6), k, threads)
    assert top(y, k) == top(sketch.exact, k)


@pytest.mark.parametrize("isa", native.available_isas())
@pytest.mark.parametrize("tokens", [2, 3, 7, 16])
def test_each_token_of_a_batch_gets_what_it_gets_alone(isa, tokens):
    sketch, h = Sketch(gaussian(3001, 300), isa), gaussian(tokens, 300, seed=1)
    together, _ = sketch.logits(h, 5)
    on_threads, _ = sketch.logits(h, 5, threads=3)
    exact = sketch.exact
    assert np.array_equal(together, [sketch.logits(own, 5, exact=y)[0] for own, y in zip(h, exact, strict=True)])
    assert [top(y, 5) for y in on_threads] == [top(y, 5) for y in exact]


@pytest.mark.parametrize("cols", [576, 960, 2560])
@pytest.mark.parametrize("outlier", [0, -1])
def test_errors_have_the_stated_deviation_with_outliers_and_along_a_row(cols, outlier):
    """Where every full score is infinite only the seeds are scored, and the rest come back as estimates."""
    weights, h = gaussian(3000, cols), gaussian(cols, seed=2)
    weights[:, outlier] *= 20
    h[outlier] = 30
    weights[:300] += np.outer(np.linspace(-1, 1, 300), h)
    sketch = Sketch(weights)
    y, scored = sketch.logits(h, 1, exact=np.full(3000, np.inf))
    deviation = np.sqrt(np.frombuffer(ffi.buffer(sketch.c.residual, 4 * 3000), np.float32) * (h @ h) / sketch.c.stride)
    errors = ((y - weights @ h) / deviation)[np.isfinite(y)]
    assert scored <= 6 and errors.std() < 1.05 and np.abs(errors).max() < 4.5


def test_few_rows_are_scored_and_every_instruction_set_agrees():
    weights, h = gaussian(20_000, 300) + 3, gaussian(300, seed=3)
    found = [Sketch(weights, isa).logits(h, 5) for isa in native.available_isas()]
    assert all(np.array_equal(y, found[0][0]) for y, _ in found) and found[0][1] < 0.03 * len(weights)


def test_what_is_not_finite_is_left_to_the_dense_head():
    weights = gaussian(5000, 128)
    assert Sketch(weights).logits(np.full(128, np.nan), 1)[1] >= 5000
    weights[1, 7] = np.nan
    assert np.isnan(Sketch(weights).logits(gaussian(128), 1)[0][1])


@pytest.mark.parametrize(("kind", "tied"), [("f16", True), ("bf16", False), ("q8_0", True), ("q6_k", True)])
def test_llama_cpp_decodes_the_dense_top_40(built, tmp_path, kind, tied):
    path = write_small(tmp_path / "m.gguf", head=kind, tied=tied, vocabulary=9001, width=256 if "_k" in kind else 384)
    model, found = open_model(path), {}
    for head in ("dense", "sketch"):
        with side(built, model, "int8", head) as running:
            found[head] = running.call(Worker.logits, TOKENS)
            tally = running.call(Worker.tally)
    with side(built, model, "int8", "sketch") as running:
        assert [top(y, 40) for y in running.call(Worker.batch_logits, TOKENS)] == [top(y, 40) for y in found["dense"]]
        assert running.call(Worker.tally).head_tokens == len(TOKENS)
    assert tally.head_tokens == len(TOKENS) and tally.head_rescored < 0.2 * 9001 * len(TOKENS)
    assert [top(y, 40) for y in found["sketch"]] == [top(y, 40) for y in found["dense"]]


@pytest.mark.slow
def test_nothing_is_missed_on_a_trained_models_hidden_states(built, request):
    model, wanted = resolve("demo-rows+f16"), request.config.getoption("--hidden-states")
    llama = ggml_bitstate.Llama(model.path, kernel="int8-groups", embedding=True, pooling_type=0, n_ctx=512)
    text = "".join(path.read_text() for path in [DEFAULT_TEXT, *sorted(ROOT.glob("docs/*.md"))])
    sketch = Sketch(
        np.concatenate([chunk.view(np.float16) for chunk in model.chunks(model.head)]).reshape(model.head.rows, -1)
    )
    scored = []
    for start in range(0, len(text), 1000):
        states = np.float32(llama.embed(text[start : start + 1000]))
        for h, exact in zip(states, states @ sketch.weights.T, strict=True):
            y, count = sketch.logits(h, 40, exact=exact)
            assert np.array_equal(np.sort(y)[-40:], np.sort(exact)[-40:])
            scored.append(count / len(y))
        if len(scored) >= wanted:
            break
    print(f"{len(scored)} hidden states, {np.mean(scored):.2%} of the rows scored")
    assert len(scored) >= wanted and np.mean(scored) < 0.1
