"""Logits parity with stock, on `demo` or on the GGUF given with `pytest --model`."""

import numpy as np
import pytest
from samples import TOKENS, side

from ggml_bitstate.base.kernel_names import Kernel
from ggml_bitstate.base.setups import Setup
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.study.experiments import parity
from ggml_bitstate.study.experiments.study import LONG_TEXT
from ggml_bitstate.study.measure.rig import Rig
from ggml_bitstate.study.measure.text import DEFAULT_TEXT, read_text
from ggml_bitstate.verify.matmuls import max_matmul_error
from ggml_bitstate.verify.worker import Worker

MAX_KLD = {"bitstate": 0.025, "bitstate-fine": 0.004, "int8": 0.003}
MIN_SAME_TOP, PERPLEXITY_WITHIN = 0.9, 0.05
# Each CPU rounds the other ops differently, and so draws another sample. bitstate is nearest the limit, and needs a
# long text to stay three standard errors from it.
SCORED = {"bitstate": LONG_TEXT, "bitstate-fine": 256, "int8": 256}


@pytest.fixture(scope="module")
def model(request):
    return resolve(request.config.getoption("--model"))


@pytest.mark.parametrize("kernel", MAX_KLD)
def test_logits_and_matmuls(built, model, kernel):
    setups = [Setup(Kernel(kernel))]
    (row,) = parity.measure(Rig(built, model, 2), setups, read_text(DEFAULT_TEXT), SCORED[kernel], with_f32=False).rows
    assert row.max_matmul_error <= 1e-4 and row.kernel_share > 0
    assert row.quality_meaningful == (model.stand_in != "random")
    if row.quality_meaningful:
        assert 0 < row.mean_kld <= MAX_KLD[kernel]
        assert row.same_top >= MIN_SAME_TOP
        assert row.ppl == pytest.approx(row.ppl_stock, rel=PERPLEXITY_WITHIN)


def test_parity_fails_on_a_wrong_kernel(built, small, monkeypatch):
    """Another kernel runs under bitstate's name. Its logits are closer to stock's; only matmuls can tell."""
    real, wrong = Setup.variables, {Setup(Kernel("bitstate")): Setup(Kernel("int8"))}
    monkeypatch.setattr(Setup, "variables", lambda setup, *rest: real(wrong.get(setup, setup), *rest))
    record = parity.measure(Rig(built, small, 2), [Setup(Kernel("bitstate"))], read_text(DEFAULT_TEXT, 999), 16)
    assert [row.kernel for row in record.rows if row.check == "failed"] == ["bitstate"]
    assert record.rows[0].kernel_share == 0


def test_one_wrong_output_fails_the_matmul_check(built, small):
    with side(built, small, watch=True) as running:
        products = running.call(Worker.watch, TOKENS[:1])
    products[-1][2][-1] += 1e-3 * np.abs(products[-1][2]).max()
    assert max_matmul_error(small, products, Kernel("bitstate")) > 1e-4
    assert max_matmul_error(small, [], Kernel("bitstate")) == np.inf


def test_divergence_on_known_distributions():
    base, other = (parity.log_softmax(np.log([p]) + 50) for p in ([0.5, 0.5], [0.9, 0.1]))
    assert parity.divergence(base, other).item() == pytest.approx(0.5 * np.log(0.5 / 0.9) + 0.5 * np.log(5))


def test_stock_writes_sensible_english_on_demo(built):
    with side(built, resolve("demo"), "stock") as running:
        tokens = running.call(Worker.tokenize, "Question: What is the capital of France?\nAnswer:")
        written = [int(running.call(Worker.prompt, tokens).argmax())]
        for _ in range(8):
            written.append(int(running.call(Worker.prompt, written[-1:]).argmax()))
        assert "Paris" in running.call(Worker.detokenize, written)
