"""The delta net of a prompt and the RMS norm, whose sums our patches reorder."""

import numpy as np
import pytest
from samples import gaussian, side

from ggml_bitstate.kernels import native
from ggml_bitstate.kernels.native import ffi, pointer
from ggml_bitstate.reference.matvec import relative_error
from ggml_bitstate.runtime.worker import Worker


@pytest.mark.parametrize("isa", native.available_isas())
@pytest.mark.parametrize(("size", "tokens"), [(32, 16), (128, 45), (256, 17)])
def test_the_delta_net_matches_numpy(isa, size, tokens):
    queries, keys, values = (gaussian(tokens, 2 * size, seed=i)[:, :size] for i in range(3))  # with strides to follow
    keys /= np.linalg.norm(keys, axis=1, keepdims=True)
    log_decays, betas = np.random.default_rng(0).uniform([[-0.5], [0]], [[0], [1]], (2, tokens)).astype(np.float32)
    state, outputs = gaussian(size, size), np.full((tokens, size + 1), np.nan, np.float32)
    exact, wanted = state.astype(float), []
    for query, key, value, log_decay, beta in zip(queries, keys, values, log_decays, betas, strict=True):
        exact *= np.exp(float(log_decay))
        exact += np.outer(beta * (value - exact @ key), key)
        wanted.append(0.25 * exact @ query)

    arrays = {"state": state, "queries": queries.base, "keys": keys.base, "values": values.base}
    arrays |= {"log_decays": log_decays, "betas": betas, "outputs": outputs}
    fields = {name: pointer(array, "float") for name, array in arrays.items()}
    fields |= dict.fromkeys(("query_stride", "key_stride", "value_stride"), 2 * size)
    fields |= {"decay_stride": 1, "beta_stride": 1, "output_stride": size + 1}
    net = ffi.new("bs_delta_net *", fields | {"size": size, "tokens": tokens, "scale": 0.25})
    assert native.library().bs_delta_net_pays(net)
    native.library().bs_run_delta_net(native.isa_number(isa), net)
    assert relative_error(outputs[:, :-1], np.array(wanted)) < 1e-5 and relative_error(state, exact) < 1e-5
    assert np.isnan(outputs[:, -1]).all()


def first_layer(built, model, tensor):
    """A product's input for the tokens after a prompt. No rounding to fp16 has magnified a last bit so early."""
    with side(built, model, "f32", watch=True) as running:
        running.call(Worker.prompt, list(range(70)))
        return np.stack([x for name, x, _ in running.call(Worker.watch, [1, 2, 3]) if name == f"blk.0.{tensor}.weight"])


def test_a_prompts_delta_net_differs_from_the_unpatched_op_only_in_its_last_bits(built, tiny, monkeypatch):
    def outputs():
        with side(built, tiny, "f32") as running:
            return running.call(Worker.prompt, list(range(70)))

    state, logits = first_layer(built, tiny, "ssm_out"), outputs()
    monkeypatch.setenv("GGML_BITSTATE_PLAIN_DELTA_NET", "1")
    assert relative_error(state, first_layer(built, tiny, "ssm_out")) < 1e-5
    assert 0 < relative_error(logits, outputs()) < 1e-3


def test_the_norm_differs_from_the_unpatched_op_at_most_in_its_last_bit(built, small, monkeypatch):
    patched = first_layer(built, small, "attn_q")
    monkeypatch.setenv("GGML_BITSTATE_PLAIN_NORM", "1")
    assert patched.std() > 0 and relative_error(patched, first_layer(built, small, "attn_q")) < 3e-7
