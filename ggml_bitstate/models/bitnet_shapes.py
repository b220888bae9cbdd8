"""Stand-ins laid out as Microsoft publishes BitNet b1.58 2B4T, faults of its metadata included. The weights are random.

About 60% of the real model's gates are closed, so that many inputs of `ffn_down` are zero. Random signs would close
half. So the embedding has a mean, which the norms pass on, and each gate has a few more weights of -1 than of +1.
"""

from collections.abc import Iterator

import numpy as np

from ..base.catalogue import Format, TernaryType
from ..reference import i2_s
from ..reference.blocks import GROUP, Array, pack
from .header import Metadata
from .repairs import PRE_TYPE, TEMPLATE, WRONG_SPEAKER
from .shapes import Shape, byte_tokenizer, gaussian_table, random_codes, rng_for
from .writer import Contents, NewTensor, f32

SHAPES = {
    "bitnet-2b4t": Shape("bitnet-b1.58", 30, 2560, 6912, 20, 5, 128, 128_256, True, head="f16"),
    "bitnet-tiny": Shape("bitnet-b1.58", 2, 512, 1280, 4, 2, 128, 1024, True, head="f16"),
}
ZERO_WEIGHTS = 54  # of 128
EMBEDDING_MEAN = 0.5  # in standard deviations
CLOSING = 0.2533  # standard deviations under zero, which 60% of a Gaussian lies below
RESIDUAL_STEP = 0.001  # the RMS that a block adds to a stream of 0.02: small, so that the mean outlasts every layer
_POOL = 4096
_SPECIAL = {0: "<|begin_of_text|>", 1: "<|end_of_text|>", 9: "<|eot_id|>"}  # among the last 256 tokens, as in Llama 3


def _matrix(name: str, width: int, rows: int, kind: TernaryType, output_rms: float, closing: float = 0) -> NewTensor:
    """For inputs with an RMS of 1. The outputs' mean is `closing` of their standard deviations under zero."""
    non_zero = width * (1 - ZERO_WEIGHTS / GROUP)
    scale = output_rms / np.sqrt(non_zero)
    flipped = closing / (EMBEDDING_MEAN * np.sqrt(non_zero))  # the share of +1 that become -1

    def chunks() -> Iterator[Array]:
        rng = rng_for(name)
        pool = random_codes(rng, _POOL // 2, ZERO_WEIGHTS)
        pool = np.concatenate([pool, 2 - pool])
        pool[(pool == 2) & (rng.random(pool.shape) < flipped)] = 0
        stored = pool if isinstance(kind, Format) else i2_s.encode(pool, i2_s.Order.GROUP_128).reshape(_POOL, -1)
        drawn = stored[rng.integers(0, _POOL, width * rows // GROUP)]
        yield from [pack(drawn, np.array([scale]), kind)] if isinstance(kind, Format) else [drawn, i2_s.trailer(scale)]

    return NewTensor(name, (width, rows), kind.type_id, chunks)


def _layer(s: Shape, index: int, kind: TernaryType) -> list[NewTensor]:
    kv = s.head_size * s.kv_heads
    matrices = {
        "attn_q": (s.width, s.width, 1.0, 0.0),
        "attn_k": (s.width, kv, 1.0, 0.0),
        "attn_v": (s.width, kv, 1.0, 0.0),
        "attn_output": (s.width, s.width, RESIDUAL_STEP, 0.0),
        "ffn_gate": (s.width, s.ffn, 1.0, CLOSING),
        "ffn_up": (s.width, s.ffn, 1.0, 0.0),
        "ffn_down": (s.ffn, s.width, RESIDUAL_STEP, 0.0),
    }
    norms = {"attn_norm": s.width, "attn_sub_norm": s.width, "ffn_norm": s.width, "ffn_sub_norm": s.ffn}
    tensors = [
        _matrix(f"blk.{index}.{name}.weight", width, rows, kind, rms, closing)
        for name, (width, rows, rms, closing) in matrices.items()
    ]
    return tensors + [f32(f"blk.{index}.{name}.weight", np.ones(width)) for name, width in norms.items()]


def _tokenizer(size: int) -> Metadata:
    keys, first = byte_tokenizer(size), size - 256
    del keys[PRE_TYPE]
    for place, text in _SPECIAL.items():
        keys["tokenizer.ggml.tokens"][first + place] = text
        keys["tokenizer.ggml.token_type"][first + place] = 3
    return keys | {
        "tokenizer.ggml.bos_token_id": first,
        "tokenizer.ggml.eos_token_id": first + 1,
        "tokenizer.ggml.padding_token_id": first + 1,
        "tokenizer.ggml.add_bos_token": True,
        TEMPLATE: "{% for message in messages %}Human: {{ message['content'] }}\n{% endfor %}" + f"{WRONG_SPEAKER}:",
    }


def contents(s: Shape, kind: TernaryType, head: str | None) -> Contents:
    tensors = [gaussian_table("token_embd.weight", s.width, s.vocabulary, head or "f16", EMBEDDING_MEAN)]
    tensors += [t for index in range(s.layers) for t in _layer(s, index, kind)]
    tensors += [f32("output_norm.weight", np.ones(s.width))]
    keys = {
        "vocab_size": s.vocabulary,
        "context_length": 4096,
        "embedding_length": s.width,
        "feed_forward_length": s.ffn,
        "block_count": s.layers,
        "attention.head_count": s.heads,
        "attention.head_count_kv": s.kv_heads,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.dimension_count": s.head_size,
        "rope.freq_base": 5e5,
    }
    return (
        s.architecture,
        {f"{s.architecture}.{key}": value for key, value in keys.items()} | _tokenizer(s.vocabulary),
        tensors,
    )
