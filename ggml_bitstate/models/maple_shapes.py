"""Stand-ins laid out as Maple 20B-A1B, a mixture of experts with one scale a row. The weights are random.

Each block adds little to the residual stream, so tokens stay unlike each other and are spread over all the experts.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..base.catalogue import Format
from ..reference.blocks import Array, set_scales
from .bitnet_shapes import RESIDUAL_STEP
from .header import Metadata
from .shapes import Shape, byte_tokenizer, dense_table, drawn_blocks, rng_for
from .writer import Contents, NewTensor, f32

WINDOW, CLAMP = 512, 7.0


@dataclass(frozen=True)
class Mixture(Shape):
    """`ffn` is one expert's."""

    experts: int = 0
    used: int = 0


SHAPES = {
    "maple": Mixture("maple", 24, 2048, 512, 16, 4, 128, 151_936, False, head="q4_k", experts=256, used=8),
    "maple-tiny": Mixture("maple", 4, 512, 256, 4, 1, 128, 1024, False, head="q4_k", experts=12, used=3),
}


def _by_row(name: str, shape: tuple[int, ...], fmt: Format, output_rms: float) -> NewTensor:
    """For inputs with an RMS of 1."""
    width, rows = shape[:2]

    def chunks() -> Iterator[Array]:
        rng = rng_for(name)
        for _ in range(np.prod(shape[2:], dtype=int)):
            blocks = drawn_blocks(rng, width * rows, fmt).reshape(-1, fmt.bytes)
            yield set_scales(blocks, rng.uniform(0.8, 1.6, rows) * output_rms / np.sqrt(width), fmt)

    return NewTensor(name, shape, fmt.type_id, chunks)


def _layer(s: Mixture, index: int, fmt: Format) -> list[NewTensor]:
    q, kv = s.head_size * s.heads, s.head_size * s.kv_heads
    matrices = {
        "attn_q": ((s.width, q), 1.0),
        "attn_k": ((s.width, kv), 1.0),
        "attn_v": ((s.width, kv), 1.0),
        "attn_output": ((q, s.width), RESIDUAL_STEP),
        "ffn_gate_exps": ((s.width, s.ffn, s.experts), 1.0),
        "ffn_up_exps": ((s.width, s.ffn, s.experts), 1.0),
        "ffn_down_exps": ((s.ffn, s.width, s.experts), RESIDUAL_STEP),
    }
    norms = {"attn_norm": s.width, "attn_q_norm": s.head_size, "attn_k_norm": s.head_size, "ffn_norm": s.width}
    small = {name: np.ones(width) for name, width in norms.items()}
    small["ffn_gate_inp"] = rng_for(f"blk.{index}").normal(0, s.width**-0.5, (s.experts, s.width))
    ternary = [_by_row(f"blk.{index}.{name}.weight", shape, fmt, rms) for name, (shape, rms) in matrices.items()]
    return ternary + [f32(f"blk.{index}.{name}.weight", values) for name, values in small.items()]


def contents(s: Mixture, fmt: Format, head: str | None) -> Contents:
    tensors = [
        dense_table("token_embd.weight", s.width, s.vocabulary, "f16"),
        dense_table("output.weight", s.width, s.vocabulary, head or s.head or "f16"),
        f32("output_norm.weight", np.ones(s.width)),
        *(tensor for index in range(s.layers) for tensor in _layer(s, index, fmt)),
    ]
    keys: Metadata = s.keys() | {
        "expert_count": s.experts,
        "expert_used_count": s.used,
        "expert_feed_forward_length": s.ffn,
        "attention.sliding_window": WINDOW,
        "attention.sliding_window_pattern": [index % 4 != 3 for index in range(s.layers)],
        "swiglu_clamp_exp": [CLAMP] * s.layers,
    }
    metadata = {f"{s.architecture}.{key}": value for key, value in keys.items()}
    return s.architecture, metadata | byte_tokenizer(s.vocabulary), tensors
