"""The `demo` stand-in: SmolLM2-135M-Instruct, widened until every matrix is ternary.

One trit a weight would destroy the model, so each weight becomes three balanced-ternary digits, laid side by side with
scales 9s, 3s and s. Rows are repeated three times, which makes every hidden vector three copies of itself.

`demo-rows` has no rotation and one scale a row, so there the factors 9, 3 and 1 go into the three copies of each input.
That wastes an integer's range, and so favours logarithms. `demo-even` does not: each weight is the plain sum of six
trits, and the six copies of an input are equal.
"""

import functools
import json
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import ml_dtypes  # noqa: F401  (teaches numpy the checkpoint's bfloat16)
import numpy as np
from safetensors import safe_open

from ..base.catalogue import Format
from ..base.errors import BitStateError
from ..reference.blocks import GROUP, Array, pack
from .header import Metadata
from .hub import download
from .writer import Contents, NewTensor, dense, f32, rotation_keys

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
ORIGINAL_WIDTH, ORIGINAL_KV_WIDTH, LAYERS, VOCABULARY, HEAD_SIZE = 576, 192, 30, 49_152, 64
WIDTH, KV_WIDTH, FFN, BLOCK = 768, 256, 1536, 256  # padded to multiples of the Hadamard block
_DIGIT_SHARES = (1, 1 / 3, 1 / 9)
_EVEN_TRITS = 6
_CLIPS = (1, 0.85, 0.7, 0.55, 0.4)  # shares of a row's largest weight, at which its levels may end
_SIGNS = {width: np.random.default_rng(width).choice([-1, 1], width) for width in (WIDTH, FFN)}
_SYLVESTER = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * int(math.log2(BLOCK)))
_ROTATION = (_SYLVESTER / math.sqrt(BLOCK)).astype(np.float32)


def _padded(w: Array, width: int, rows: int | None = None) -> Array:
    return np.pad(w.astype(np.float32), ((0, (rows or len(w)) - len(w)), (0, width - w.shape[1])))


def _digits(groups: Array) -> tuple[Array, Array]:
    """For [row, group, weight]: the three digit matrices side by side, and each group's step."""
    step = np.abs(groups).max(axis=2, keepdims=True) / 13
    level = (np.rint(np.divide(groups, step, out=np.zeros_like(groups), where=step > 0)) + 13).astype(np.uint8)
    return np.concatenate([level // 9, level // 3 % 3, level % 3], axis=1), step


def _by_group(w: Array, fmt: Format) -> Array:
    """With the signs and the Hadamard folded in."""
    rotated = (w * _SIGNS[w.shape[1]].astype(np.float32)).reshape(-1, BLOCK) @ _ROTATION
    codes, step = _digits(rotated.reshape(len(w), -1, max(GROUP, fmt.weights)))
    return pack(codes, np.concatenate([9 * step, 3 * step, step], axis=1), fmt)


def _by_row(w: Array, fmt: Format, share: float = 1) -> Array:
    """`share` multiplies the output."""
    codes, step = _digits(w[:, None])
    return pack(codes, 9 * step * share, fmt)


def _evenly(w: Array, fmt: Format) -> Array:
    """A weight of level n is n trits of its sign, and zeros. Each row is clipped where its error is least."""
    peaks = np.maximum(np.abs(w).max(axis=1, keepdims=True), np.finfo(np.float32).eps)
    steps = np.array([clip * peaks / _EVEN_TRITS for clip in _CLIPS])
    levels = np.clip(np.rint(w / steps), -_EVEN_TRITS, _EVEN_TRITS)
    best = np.square(levels * steps - w).sum(axis=2).argmin(axis=0), np.arange(len(w))
    level = levels[best].astype(np.int8)
    return pack(np.hstack([1 + np.sign(level) * (np.abs(level) > n) for n in range(_EVEN_TRITS)]), steps[best], fmt)


class _Widening(NamedTuple):
    shares: tuple[float, ...]  # the factor on each copy of an input
    packed: Callable[[Array, Format], Array]
    width: int = WIDTH
    kv_width: int = KV_WIDTH

    @property
    def matrices(self) -> dict[str, tuple[str, int, int]]:
        """Each one's name in the checkpoint, and the columns and rows of one copy."""
        return {
            "attn_q": ("self_attn.q_proj", self.width, self.width),
            "attn_k": ("self_attn.k_proj", self.width, self.kv_width),
            "attn_v": ("self_attn.v_proj", self.width, self.kv_width),
            "attn_output": ("self_attn.o_proj", self.width, self.width),
            "ffn_gate": ("mlp.gate_proj", self.width, FFN),
            "ffn_up": ("mlp.up_proj", self.width, FFN),
            "ffn_down": ("mlp.down_proj", FFN, self.width),
        }


_WIDENINGS = {
    "demo": _Widening((1.0,) * 3, _by_group),
    "demo-rows": _Widening(_DIGIT_SHARES, _by_row),
    "demo-even": _Widening((1.0,) * _EVEN_TRITS, _evenly, ORIGINAL_WIDTH, ORIGINAL_KV_WIDTH),
}


def _tokenizer() -> Metadata:
    spec = json.loads(download(REPOSITORY, "tokenizer.json").read_bytes())
    config = json.loads(download(REPOSITORY, "tokenizer_config.json").read_bytes())
    vocabulary, special = spec["model"]["vocab"], {token["id"] for token in spec["added_tokens"]}
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": sorted(vocabulary, key=vocabulary.get),
        "tokenizer.ggml.token_type": [3 if i in special else 1 for i in range(VOCABULARY)],
        "tokenizer.ggml.merges": [m if isinstance(m, str) else " ".join(m) for m in spec["model"]["merges"]],
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": config["chat_template"],
    }


def contents(stand_in: str, fmt: Format, head: str | None) -> Contents:
    shares, packed, hidden, kv_width = widening = _WIDENINGS[stand_in]
    copies = len(shares)
    if copies * hidden % fmt.weights:
        raise BitStateError(f"{fmt.name}'s blocks do not divide the width of {stand_in}: choose PQ2_0 or Q2_0.")
    checkpoint = safe_open(download(REPOSITORY, "model.safetensors"), "numpy")

    def norm(name: str, source: str) -> NewTensor:
        weights = _padded(checkpoint.get_tensor(f"model.{source}.weight")[None], hidden)[0]
        return f32(f"{name}.weight", np.outer(shares, weights * np.sqrt(ORIGINAL_WIDTH / hidden)).ravel())

    def matrix(layer: int, name: str) -> NewTensor:
        source, width, rows = widening.matrices[name]

        def chunks() -> list[Array]:
            w = _padded(checkpoint.get_tensor(f"model.layers.{layer}.{source}.weight"), width, rows)
            if name in ("attn_q", "attn_k"):  # llama.cpp rotates neighbours, where the checkpoint rotates halves
                w = w.reshape(-1, 2, HEAD_SIZE // 2, width).swapaxes(1, 2).reshape(rows, width)
            if packed is _by_row and name in ("attn_v", "ffn_up"):  # they make the inputs of attn_output and ffn_down
                return [_by_row(w, fmt, share) for share in shares]
            return [packed(w, fmt)] * copies

        return NewTensor(f"blk.{layer}.{name}.weight", (copies * width, copies * rows), fmt.type_id, chunks)

    def table() -> Iterator[Array]:
        return (_padded(rows, hidden) for rows in np.split(checkpoint.get_tensor("model.embed_tokens.weight"), 24))

    shape = (copies * hidden, VOCABULARY)
    tensors = [
        dense("token_embd.weight", shape, "f16", lambda: (np.tile(rows, copies) for rows in table())),
        dense("output.weight", shape, head, lambda: (np.tile(rows / sum(shares), copies) for rows in table()))
        if head
        else NewTensor("output.weight", shape, fmt.type_id, lambda: (packed(rows, fmt) for rows in table())),
        norm("output_norm", "norm"),
    ]
    for layer in range(LAYERS):
        tensors += [matrix(layer, name) for name in widening.matrices]
        tensors += [norm(f"blk.{layer}.attn_norm", f"layers.{layer}.input_layernorm")]
        tensors += [norm(f"blk.{layer}.ffn_norm", f"layers.{layer}.post_attention_layernorm")]
    metadata = {
        "general.license": "apache-2.0",
        "general.source.huggingface.repository": REPOSITORY,
        "llama.block_count": LAYERS,
        "llama.context_length": 8192,
        "llama.embedding_length": copies * hidden,
        "llama.feed_forward_length": copies * FFN,
        "llama.attention.head_count": copies * hidden // HEAD_SIZE,
        "llama.attention.head_count_kv": copies * kv_width // HEAD_SIZE,
        "llama.attention.layer_norm_rms_epsilon": 1e-5 * ORIGINAL_WIDTH / hidden,
        "llama.rope.freq_base": 1e5,
        "llama.rope.dimension_count": HEAD_SIZE,
    }
    if packed is not _by_group:
        return "llama", metadata | _tokenizer(), tensors
    signs = {copies * width: np.tile(values, copies) for width, values in _SIGNS.items()}
    folded = [t.name for t in tensors if t.type_id == fmt.type_id]
    return "llama", metadata | _tokenizer() | rotation_keys(BLOCK, signs, folded, latent=False, tied=False), tensors
