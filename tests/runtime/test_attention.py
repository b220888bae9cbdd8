"""One pass of attention for the heads that share a KV head, against numpy and against llama.cpp's own op."""

import numpy as np
import pytest
from samples import gaussian, write_small

from ggml_bitstate.base.names import F32
from ggml_bitstate.base.setups import Setup
from ggml_bitstate.kernels import native
from ggml_bitstate.kernels.native import ffi, pointer
from ggml_bitstate.models.model import open_model
from ggml_bitstate.reference.matvec import relative_error
from ggml_bitstate.runtime.side import open_side
from ggml_bitstate.runtime.worker import Worker


def attended(isa, queries, keys, values, mask, first):
    """keys and values are [position, KV head, size]."""
    arrays = {"keys": keys, "values": values, "mask": mask}
    pointers = {name: pointer(array, "uint16_t") for name, array in arrays.items()}
    (positions, kv_heads, key_size), value_size = keys.shape, values.shape[2]
    sizes = {"heads": len(queries), "kv_heads": kv_heads, "key_size": key_size, "value_size": value_size, "scale": 0.2}
    sizes |= {"key_stride": keys[0].size, "key_head_stride": key_size}
    sizes |= {"value_stride": values[0].size, "value_head_stride": value_size}
    pointers["queries"], sizes["query_stride"] = pointer(queries, "float"), key_size
    partials = np.full((len(queries), 3 + value_size), np.nan, np.float32)
    attention = ffi.new("bs_attention *", pointers | sizes)
    assert native.library().bs_attention_fits(attention)
    native.library().bs_attend(
        native.isa_number(isa), attention, first, positions, pointer(partials, "float"), 3 + value_size
    )
    assert np.isnan(partials[:, -1]).all()
    return partials[:, 0], partials[:, 1], partials[:, 2:-1]


@pytest.mark.parametrize("isa", native.available_isas())
@pytest.mark.parametrize(
    ("heads", "kv_heads", "key_size", "value_size"), [(8, 2, 256, 256), (7, 1, 96, 32), (3, 3, 32, 64)]
)
def test_attention_matches_numpy_and_never_reads_a_masked_position(isa, heads, kv_heads, key_size, value_size):
    queries = gaussian(heads, key_size)
    keys, values = (gaussian(150, kv_heads, n, seed=i).astype(np.float16) for i, n in ((2, key_size), (3, value_size)))
    mask = gaussian(150, seed=4).astype(np.float16)
    mask[:40] = mask[50:90:3] = mask[140:] = -np.inf  # the first run is wholly masked
    seen = np.isfinite(mask)
    keys[~seen] = values[~seen] = np.nan
    own_keys, own_values = (np.repeat(x[seen].astype(float), heads // kv_heads, axis=1) for x in (keys, values))
    scores = 0.2 * np.einsum("hd,phd->hp", queries.astype(float), own_keys) + mask[seen]
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    wanted = scores.max(axis=1), weights.sum(axis=1), np.einsum("hp,phd->hd", weights, own_values)
    for got, want in zip(attended(isa, queries, keys, values, mask, 3), wanted, strict=True):
        assert relative_error(got, want) < 1e-5
    largest, total, summed = attended(isa, queries, keys, values, mask, 141)
    assert (largest == -np.inf).all() and not total.any() and not summed.any()


@pytest.mark.parametrize("threads", [1, 3])
def test_deep_decoding_differs_from_the_trees_own_only_in_its_last_bits(built, tmp_path, monkeypatch, threads):
    """In one layer, so that no later rounding to fp16 can magnify a last bit."""
    model = open_model(write_small(tmp_path / "m.gguf", layers=1, heads=6, kv_heads=2))

    def attention_outputs():
        with open_side(built, model, Setup(F32), 1024, threads, watch=True) as running:
            running.call(Worker.prompt, [token % 1000 for token in range(0, 4200, 7)])
            return np.stack([x for name, x, *_ in running.call(Worker.watch, [1, 2, 3]) if "attn_output" in name])

    patched = attention_outputs()
    monkeypatch.setenv("GGML_BITSTATE_PLAIN_ATTENTION", "1")
    assert 0 < relative_error(patched, attention_outputs()) < 1e-5
