"""What a checkpoint's config.json says, and the GGUF keys and shapes that follow from it."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from ...base.errors import BitStateError
from ...reference.blocks import Array
from ..header import KEPT_ARRAY, Metadata
from ..repairs import BITNET, SILU, SQUARED_RELU

T = TypeVar("T")
Count = Annotated[int, Meta(gt=0, lt=1 << 31)]
Positive = Annotated[float, Meta(gt=0)]

CONFIG = "config.json"
LLAMA, QWEN3 = "llama", "qwen3"
FIRST_BITNET = "BitnetForCausalLM"  # 1bitLLM's class, which rounds its master weights though its config does not say so
FAMILIES = {"LlamaForCausalLM": LLAMA, "Qwen3ForCausalLM": QWEN3, "BitNetForCausalLM": BITNET, FIRST_BITNET: BITNET}
USE_THEIR_CONVERTER = "make an F16 GGUF with llama.cpp's convert_hf_to_gguf.py, and pass that to `bitstate convert`"


def read_json(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind)
    except FileNotFoundError:
        raise BitStateError(f"{path} is missing: copy it from the model's repository.") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise BitStateError(f"{path} cannot be read ({str(error)[:200]}): mend it, or download it again.") from None


class Quantization(Struct):
    quant_method: str = ""
    linear_class: Literal["bitlinear", "autobitlinear"] = "bitlinear"
    quantization_mode: Literal["offline", "online"] = "offline"
    use_rms_norm: bool = False
    modules_to_not_convert: list[str] | None = None


class Rope(Struct):
    rope_type: str | None = None
    type: str | None = None  # its older name
    rope_theta: Positive | None = None
    partial_rotary_factor: float = 1
    factor: Positive = 1
    original_max_position_embeddings: Count | None = None
    low_freq_factor: Positive = 1
    high_freq_factor: Positive = 4
    attention_factor: float | None = None
    beta_fast: float = 32
    beta_slow: float = 1

    @property
    def kind(self) -> str:
        return self.rope_type or self.type or "default"


class Config(Struct, kw_only=True):
    """With transformers' names and defaults."""

    architectures: list[str]
    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Annotated[int, Meta(gt=0, le=KEPT_ARRAY)]
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    max_position_embeddings: Count = 2048
    rms_norm_eps: Positive | None = None
    hidden_act: str | None = None
    tie_word_embeddings: bool = False
    use_sliding_window: bool = False
    partial_rotary_factor: float = 1
    rope_theta: Positive | None = None
    rope_scaling: Rope | None = None
    rope_parameters: Rope | None = None
    quantization_config: Quantization | None = None
    quantization: dict[str, Any] | None = None  # MLX's

    @property
    def family(self) -> str:
        return FAMILIES[self.architectures[0]]

    @property
    def _is_2b4t(self) -> bool:
        return self.family == BITNET and self.architectures[0] != FIRST_BITNET

    @property
    def activation(self) -> str:
        return self.hidden_act or (SQUARED_RELU if self._is_2b4t else SILU)

    @property
    def head_size(self) -> int:
        return self.head_dim or (128 if self.family == QWEN3 else self.hidden_size // self.num_attention_heads)

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def rope(self) -> Rope:
        return self.rope_scaling or self.rope_parameters or Rope()

    @property
    def rope_base(self) -> float:
        return float(self.rope.rope_theta or self.rope_theta or (500_000 if self._is_2b4t else 10_000))

    @property
    def has_master_weights(self) -> bool:
        """They are rounded to ternary as the model runs."""
        if not (own := self.quantization_config):
            return self.architectures[0] == FIRST_BITNET
        return (own.linear_class, own.quantization_mode) == ("autobitlinear", "online")

    @property
    def divides_by_scale(self) -> bool:
        return not self.quantization_config or self.quantization_config.linear_class == "bitlinear"

    def unsupported(self) -> str | None:
        """What it has that would not be run rightly."""
        own, rope = self.quantization_config or Quantization("bitnet"), self.rope
        ropes = ("default", "linear", "yarn", *(["llama3"] if self.family == LLAMA else []))
        found = {
            "MLX's quantisation": self.quantization,
            f"the quantisation {own.quant_method[:40]!r}": own.quant_method != "bitnet",
            "a norm before each projection (use_rms_norm)": own.use_rms_norm,
            "layers that are left unrounded": set(own.modules_to_not_convert or ()) - {"lm_head"},
            f"the activation {self.activation[:40]!r}": self.activation != SILU
            and (self.family, self.activation) != (BITNET, SQUARED_RELU),
            f"the rope type {rope.kind[:40]!r}": rope.kind not in ropes,
            "settings of its own for YaRN": (rope.attention_factor, rope.beta_fast, rope.beta_slow) != (None, 32, 1),
            "rope on part of each head": (rope.partial_rotary_factor, self.partial_rotary_factor) != (1, 1),
            "a sliding window": self.use_sliding_window,
        }
        return next((what for what, is_there in found.items() if is_there), None)

    def keys(self) -> Metadata:
        own: Metadata = {
            "vocab_size": self.vocab_size,
            "block_count": self.num_hidden_layers,
            "context_length": self.max_position_embeddings,
            "embedding_length": self.hidden_size,
            "feed_forward_length": self.intermediate_size,
            "attention.head_count": self.num_attention_heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": float(self.rms_norm_eps or (1e-5 if self._is_2b4t else 1e-6)),
            "rope.dimension_count": self.head_size,
            "rope.freq_base": self.rope_base,
        }
        if self.rope.kind in ("linear", "yarn"):
            own["rope.scaling.type"], own["rope.scaling.factor"] = self.rope.kind, float(self.rope.factor)
            own["rope.scaling.original_context_length"] = self._original_context
        if self.family == BITNET:
            own["hidden_activation"] = self.activation
        return {"general.architecture": self.family} | {f"{self.family}.{key}": value for key, value in own.items()}

    @property
    def _original_context(self) -> int:
        return self.rope.original_max_position_embeddings or self.max_position_embeddings

    def llama_3_rope_factors(self) -> Array:
        """What divides each frequency: 1 for the fast ones, the whole factor for the slow, and a blend between."""
        rope = self.rope
        frequencies = self.rope_base ** -(np.arange(0, self.head_size, 2) / self.head_size)
        turns = self._original_context * frequencies / (2 * np.pi)
        kept = np.interp(turns, [rope.low_freq_factor, rope.high_freq_factor], [0, 1])
        return np.asarray(1 / (kept + (1 - kept) / rope.factor), np.float32)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the weights that llama.cpp needs, by its names for them, with the width first."""
        width, ffn = self.hidden_size, self.intermediate_size
        q, kv = self.head_size * self.num_attention_heads, self.head_size * self.kv_heads
        layer: dict[str, tuple[int, ...]] = {"attn_norm": (width,), "ffn_norm": (width,)}
        layer |= {"attn_q": (width, q), "attn_k": (width, kv), "attn_v": (width, kv), "attn_output": (q, width)}
        layer |= {"ffn_gate": (width, ffn), "ffn_up": (width, ffn), "ffn_down": (ffn, width)}
        if self.family == QWEN3:
            layer |= {"attn_q_norm": (self.head_size,), "attn_k_norm": (self.head_size,)}
        if self.family == BITNET:
            layer |= {"attn_sub_norm": (width,), "ffn_sub_norm": (ffn,)}
        tables = ["token_embd"] if self.tie_word_embeddings else ["token_embd", "output"]
        found: dict[str, tuple[int, ...]] = dict.fromkeys(tables, (width, self.vocab_size))
        found["output_norm"] = (width,)
        found |= {f"blk.{i}.{name}": shape for i in range(self.num_hidden_layers) for name, shape in layer.items()}
        return {f"{name}.weight": shape for name, shape in found.items()}


class _Named(Struct):
    architectures: list[str] = []


def read_config(path: Path, name: str) -> Config:
    """Of a checkpoint that can be converted."""
    if (architecture := next(iter(read_json(path, _Named).architectures), "none")) not in FAMILIES:
        raise BitStateError(
            f"{name} has the architecture {architecture[:80]}, and only the checkpoints of Llama, Qwen3 and BitNet are "
            f"read: {USE_THEIR_CONVERTER}."
        )
    config = read_json(path, Config)
    if what := config.unsupported():
        raise BitStateError(f"{name} has {what}, which is not converted: use its GGUF, or {USE_THEIR_CONVERTER}.")
    return config
