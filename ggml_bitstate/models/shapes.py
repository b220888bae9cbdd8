"""`shape:` stand-ins: real geometry with random weights. Right for speed and memory, meaningless for quality."""

import functools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import gguf
import numpy as np

from ..base.catalogue import Format
from ..base.errors import BitStateError
from ..reference.blocks import GROUP, Array, pack
from .header import Metadata
from .writer import Contents, NewTensor, dense, f32, rotation_keys


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    width: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    tied: bool
    rotation: int = 0  # the Hadamard block
    rank: int = 0  # value heads of a linear layer
    head: str | None = None  # a dense type for the head

    def keys(self) -> Metadata:
        """Those that every architecture has, without its name before them."""
        return {
            "block_count": self.layers,
            "context_length": 262_144 if self.rank else 4096,
            "embedding_length": self.width,
            "feed_forward_length": self.ffn,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "rope.freq_base": 1e7,
        }


SHAPES = {
    "bonsai2-tiny": Shape("qwen35", 4, 512, 1536, 2, 1, 256, 4096, True, 512, 16),
    "bonsai2-2b": Shape("qwen35", 24, 2048, 6144, 8, 2, 256, 248_320, True, 512, 16),
    "bonsai2-4b": Shape("qwen35", 32, 2560, 9216, 16, 4, 256, 248_320, True, 512, 32),
    "bonsai2-9b": Shape("qwen35", 32, 4096, 12288, 16, 4, 256, 248_320, False, 4096, 32),
    "bonsai2-27b": Shape("qwen35", 64, 5120, 17408, 24, 4, 256, 248_320, False, 1024, 48),
    "bonsai-1.7b": Shape("qwen3", 28, 2048, 6144, 16, 8, 128, 151_669, True),
    "bonsai-4b": Shape("qwen3", 36, 2560, 9728, 32, 8, 128, 151_669, True),
    "bonsai-8b": Shape("qwen3", 36, 4096, 12288, 32, 8, 128, 151_669, False),
    "bonsai-27b": Shape("qwen35", 64, 5120, 17408, 24, 4, 256, 248_320, False, 0, 48),
    "qwen3-tiny": Shape("qwen3", 2, 384, 640, 2, 1, 64, 1001, True),  # no rotation, awkward widths, an odd head
    "qwen35-tiny": Shape("qwen35", 4, 512, 1536, 2, 1, 256, 4096, True, 0, 16),  # for a tree without the rotation
    "bitnet-2b": Shape("llama", 30, 2560, 6912, 20, 5, 128, 128_256, True, head="f16"),
}
USUAL_ZEROS = 42  # in 128 of Bonsai's ternary weights
LONE_BYTES = (*range(94, 188), *range(222, 256))  # the tokens of byte_tokenizer that are not ASCII
_POOL = 1 << 16
_CHUNK = 1 << 24
# Where a block has its scales, and some that give uniform codes a mean near 0 and a deviation near 0.02.
_K_QUANT_SCALES = {
    "q4_k": (0, np.array([7e-5, 7.5 * 7e-5], "<f2").tobytes() + b"\xff" * 12),
    "q6_k": (192, b"\x01" * 16 + np.array(1e-3, "<f2").tobytes()),
}


def random_codes(rng: np.random.Generator, groups: int, zeros: int = USUAL_ZEROS) -> Array:
    """Groups of 128 codes, each with exactly `zeros` zero weights."""
    is_zero = rng.permuted(np.broadcast_to(np.arange(GROUP) < zeros, (groups, GROUP)), axis=1)
    return np.where(is_zero, 1, 2 * rng.integers(0, 2, (groups, GROUP), np.uint8)).astype(np.uint8)


def _drawn(fmt: Format) -> int:
    """The weights that are drawn together, with one scale."""
    return max(GROUP, fmt.weights)


@functools.cache
def _pool(fmt: Format) -> Array:
    rng = np.random.default_rng(0)
    groups = _POOL * _drawn(fmt) // GROUP
    codes = random_codes(rng, groups, 0 if fmt.is_signs else USUAL_ZEROS)
    return pack(codes, rng.uniform(0.010, 0.020, _POOL), fmt).reshape(_POOL, -1)


def rng_for(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def drawn_blocks(rng: np.random.Generator, weights: int, fmt: Format) -> Array:
    return _pool(fmt).take(rng.integers(0, _POOL, weights // _drawn(fmt)), axis=0)


def _ternary(name: str, width: int, rows: int, fmt: Format) -> NewTensor:
    """Groups are drawn from a pool by the tensor's name, so types with a scale for every 128 hold the same weights."""
    if width % fmt.weights:
        raise BitStateError(f"{fmt.name} cannot hold this stand-in's rows of {width}: choose another type or shape.")

    def chunks() -> Iterator[Array]:
        rng, step = rng_for(name), _CHUNK // GROUP * _drawn(fmt)
        for done in range(0, width * rows, step):
            yield drawn_blocks(rng, min(step, width * rows - done), fmt)

    return NewTensor(name, (width, rows), fmt.type_id, chunks)


def gaussian_table(name: str, width: int, rows: int, head: str, mean: float = 0) -> NewTensor:
    """`mean` is in standard deviations."""

    def chunks() -> Iterator[Array]:
        rng, step = rng_for(name), _CHUNK // width
        for done in range(0, rows, step):
            yield 0.02 * (rng.standard_normal((min(step, rows - done), width), np.float32) + np.float32(mean))

    return dense(name, (width, rows), head, chunks)


def _k_quant_table(name: str, width: int, rows: int, head: str) -> NewTensor:
    """The gguf package cannot quantise to these types, so the codes are drawn, under scales that are all alike."""
    kind = gguf.GGMLQuantizationType[head.upper()]
    weights, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    at, scales = _K_QUANT_SCALES[head]

    def chunks() -> Iterator[Array]:
        rng, step = rng_for(name), _CHUNK // width
        for done in range(0, rows, step):
            blocks = rng.integers(0, 256, (min(step, rows - done) * width // weights, block_bytes), np.uint8)
            blocks[:, at : at + len(scales)] = list(scales)
            yield blocks

    return NewTensor(name, (width, rows), kind, chunks)


def dense_table(name: str, width: int, rows: int, head: str) -> NewTensor:
    return (_k_quant_table if head in _K_QUANT_SCALES else gaussian_table)(name, width, rows, head)


def _layer(s: Shape, index: int, fmt: Format) -> list[NewTensor]:
    rng, hybrid = rng_for(f"blk.{index}"), s.architecture == "qwen35"
    matrices = {"ffn_gate": (s.width, s.ffn), "ffn_up": (s.width, s.ffn), "ffn_down": (s.ffn, s.width)}
    small = {
        f"{name}.weight": np.ones(s.width) for name in ("attn_norm", "post_attention_norm" if hybrid else "ffn_norm")
    }
    if hybrid and index % 4 != 3:
        inner = 128 * s.rank
        matrices |= {"attn_qkv": (s.width, 4096 + inner), "attn_gate": (s.width, inner), "ssm_out": (inner, s.width)}
        small |= {
            "ssm_alpha.weight": rng.normal(0, 0.02, (s.rank, s.width)),
            "ssm_beta.weight": rng.normal(0, 0.02, (s.rank, s.width)),
            "ssm_conv1d.weight": rng.normal(0, 0.5, (4096 + inner, 4)),
            "ssm_a": -rng.uniform(0.05, 1, s.rank),
            "ssm_dt.bias": rng.normal(0, 0.5, s.rank),
            "ssm_norm.weight": np.ones(128),
        }
    else:
        q, kv = s.head_size * s.heads, s.head_size * s.kv_heads
        matrices |= {"attn_q": (s.width, 2 * q if hybrid else q), "attn_k": (s.width, kv), "attn_v": (s.width, kv)}
        matrices |= {"attn_output": (q, s.width)}
        if s.architecture != "llama":
            small |= {"attn_q_norm.weight": np.ones(s.head_size), "attn_k_norm.weight": np.ones(s.head_size)}
    ternary = [_ternary(f"blk.{index}.{name}.weight", *shape, fmt) for name, shape in matrices.items()]
    return ternary + [f32(f"blk.{index}.{name}", values) for name, values in small.items()]


def with_mtp_layer(model: Contents) -> Contents:
    """One more attention layer, which predicts one more token. It is in Q8_0, as PrismML publishes it."""
    architecture, metadata, tensors = model
    layers, width = (metadata[f"{architecture}.{key}"] for key in ("block_count", "embedding_length"))
    last, own = f"blk.{layers - 1}.", f"blk.{layers}."
    copies = [replace(t, name=t.name.replace(last, own)) for t in tensors if t.name.startswith(last)]
    added = [gaussian_table(t.name, t.shape[0], t.shape[1], "q8_0") if t.shape[1:] else t for t in copies]
    added += [gaussian_table(f"{own}nextn.eh_proj.weight", 2 * width, width, "q8_0")]
    added += [f32(f"{own}nextn.{norm}.weight", np.ones(width)) for norm in ("enorm", "hnorm")]
    keys = {f"{architecture}.block_count": layers + 1, f"{architecture}.nextn_predict_layers": 1}
    return architecture, metadata | keys, [*tensors, *added]


def byte_tokenizer(size: int) -> Metadata:
    """Byte-level BPE with one merge, padded with unused tokens."""
    visible = [b for b in range(256) if 33 <= b <= 126 or (b >= 161 and b != 173)]
    tokens = [chr(b) for b in visible] + [chr(256 + i) for i in range(256 - len(visible))] + ["Ġt", "<|endoftext|>"]
    end = len(tokens) - 1
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens + [f"<{i}>" for i in range(len(tokens), size)],
        "tokenizer.ggml.token_type": [3 if i == end else 1 for i in range(size)],
        "tokenizer.ggml.merges": ["Ġ t"],
        "tokenizer.ggml.bos_token_id": end,
        "tokenizer.ggml.eos_token_id": end,
        "tokenizer.ggml.add_bos_token": False,
    }


def contents(s: Shape, fmt: Format, head: str | None) -> Contents:
    head = head or s.head
    tables = ["token_embd.weight"] if s.tied else ["token_embd.weight", "output.weight"]
    tensors = [_ternary(name, s.width, s.vocabulary, fmt) for name in tables]
    if head:
        tensors[-1] = dense_table(tables[-1], s.width, s.vocabulary, head)
    tensors += [f32("output_norm.weight", np.ones(s.width))]
    tensors += [t for index in range(s.layers) for t in _layer(s, index, fmt)]
    keys = s.keys()
    if s.rank:
        keys |= {"rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0], "full_attention_interval": 4}
        keys |= {"ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16}
        keys |= {"ssm.time_step_rank": s.rank, "ssm.inner_size": 128 * s.rank}
    metadata = {f"{s.architecture}.{key}": value for key, value in keys.items()} | byte_tokenizer(s.vocabulary)
    if s.rotation:
        folded = [t for t in tensors if t.type_id == fmt.type_id and t.name != "token_embd.weight"]
        signs = {w: rng_for(f"signs {w}").choice([-1, 1], w) for w in sorted({t.shape[0] for t in folded})}
        metadata |= rotation_keys(s.rotation, signs, [t.name for t in folded], latent=True, tied=s.tied)
    return s.architecture, metadata, tensors
