"""What a checkpoint's config.json says, and the GGUF keys and shapes that follow from it."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType

from ...base.errors import BitStateError
from ...reference.blocks import Array
from ..header import KEPT_ARRAY, Metadata
from ..repairs import BITNET, SILU, SQUARED_RELU
from .files import USE_THEIR_CONVERTER, read_json, refuse_any, require_known_keys, typed
from .generation import without_generation

Count = Annotated[int, Meta(gt=0, lt=1 << 31)]
Positive = Annotated[float, Meta(gt=0)]

CONFIG = "config.json"
LLAMA, QWEN3 = "llama", "qwen3"
FIRST_BITNET = "BitnetForCausalLM"  # 1bitLLM's class, which rounds its master weights though its config does not say so
FAMILIES = {"LlamaForCausalLM": LLAMA, "Qwen3ForCausalLM": QWEN3, "BitNetForCausalLM": BITNET, FIRST_BITNET: BITNET}
_INERT = """
    add_cross_attention attention_dropout auto_map chunk_size_feed_forward dtype id2label initializer_range input_bits
    is_decoder is_encoder_decoder is_llama_config label2id max_window_layers name_or_path output_attentions
    output_hidden_states pretraining_tp problem_type pruned_heads return_dict tf_legacy_loss tie_encoder_decoder
    torch_dtype torchscript transformers.js_config unsloth_fixed use_bfloat16 weight_bits
"""  # keys that change no logit of these families


class Quantization(Struct):
    quant_method: str = ""
    linear_class: Literal["bitlinear", "autobitlinear"] = "bitlinear"
    quantization_mode: Literal["offline", "online"] = "offline"
    use_rms_norm: bool = False
    rms_norm_eps: float | None = None  # of that norm
    modules_to_not_convert: list[str] | None = None


class Rope(Struct):
    rope_type: str | None = None
    type: str | None = None  # its older name
    rope_theta: Positive | None = None
    partial_rotary_factor: float = 1
    factor: Positive | None = None
    original_max_position_embeddings: Count | None = None
    low_freq_factor: Positive = 1
    high_freq_factor: Positive = 4
    attention_factor: Positive | None = None
    mscale: Annotated[float, Meta(ge=0)] | None = None
    mscale_all_dim: Annotated[float, Meta(ge=0)] | None = None
    beta_fast: float | None = None
    beta_slow: float | None = None
    truncate: bool = True

    @property
    def kind(self) -> str:
        return self.rope_type or self.type or "default"


class Config(Struct, kw_only=True):
    """With transformers' names and defaults."""

    architectures: list[str]
    model_type: str | None = None
    tokenizer_class: str | None = None
    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Annotated[int, Meta(gt=0, le=KEPT_ARRAY)]
    num_attention_heads: Count
    num_key_value_heads: Count | UnsetType | None = UNSET
    head_dim: Count | None = None
    max_position_embeddings: Count | None = None
    original_max_position_embeddings: Count | None = None
    rms_norm_eps: Positive | None = None
    hidden_act: str | None = None
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    is_causal: bool = True
    use_sliding_window: bool = False
    sliding_window: int | None = None
    layer_types: list[str] | None = None
    rope_interleaved: bool = False
    partial_rotary_factor: float = 1
    rope_theta: Positive | None = None
    rope: Rope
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
        unstated = 32 if self.family == QWEN3 else 5 if self._is_2b4t else None
        return (unstated if self.num_key_value_heads is UNSET else self.num_key_value_heads) or self.num_attention_heads

    @property
    def context(self) -> int:
        return self.max_position_embeddings or (32_768 if self.family == QWEN3 else 2048)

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
        return (self.quantization_config or Quantization()).linear_class == "bitlinear"

    def unsupported(self) -> dict[str, object]:
        """What would not be run rightly, and whether it has that."""
        own, rope = self.quantization_config or Quantization("bitnet"), self.rope
        ropes = ("default", "linear", "yarn", *(["llama3"] if self.family == LLAMA else []))
        return {
            "MLX's quantisation": self.quantization,
            f"the quantisation {own.quant_method[:40]!r}": own.quant_method != "bitnet",
            "a norm before each projection (use_rms_norm)": own.use_rms_norm,
            "layers that are left unrounded": set(own.modules_to_not_convert or ()) - {"lm_head"},
            f"the activation {self.activation[:40]!r}": self.activation != SILU
            and (self.family, self.activation) != (BITNET, SQUARED_RELU),
            f"the rope type {rope.kind[:40]!r}": rope.kind not in ropes,
            "YaRN with beta_fast, beta_slow or truncate of its own": rope.kind == "yarn"
            and (rope.beta_fast or 32, rope.beta_slow or 1, rope.truncate) != (32, 1, True),
            "a rope factor below 1": self._rope_factor < 1,
            "rope on part of each head": (rope.partial_rotary_factor, self.partial_rotary_factor) != (1, 1),
            "rope_interleaved": self.rope_interleaved,
            "a sliding window": self.use_sliding_window if self.family == QWEN3 else self.sliding_window,
            "layer_types other than full_attention": set(self.layer_types or ()) - {"full_attention"},
            "attention that is not causal (is_causal)": not self.is_causal,
            "biases (attention_bias or mlp_bias)": self.family != LLAMA and (self.attention_bias or self.mlp_bias),
            f"the model_type {str(self.model_type)[:40]!r} for another architecture": self.model_type
            not in (None, self.family, *[LLAMA] * (self.architectures[0] == FIRST_BITNET)),
        }

    def keys(self) -> Metadata:
        own: Metadata = {
            "vocab_size": self.vocab_size,
            "block_count": self.num_hidden_layers,
            "context_length": self.context,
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
            own["rope.scaling.type"], own["rope.scaling.factor"] = self.rope.kind, self._rope_factor
            own["rope.scaling.original_context_length"] = self._original_context
        if self.rope.kind == "yarn" and self._attention_factor != self._yarn_gain(1):
            own["rope.scaling.attn_factor"] = self._attention_factor / self._yarn_gain(1)  # llama.cpp adds the latter
        if self.family == BITNET:
            own["hidden_activation"] = self.activation
        return {"general.architecture": self.family} | {f"{self.family}.{key}": value for key, value in own.items()}

    @property
    def _original_context(self) -> int:
        return self.original_max_position_embeddings or self.rope.original_max_position_embeddings or self.context

    @property
    def _rope_factor(self) -> float:
        return float(self.rope.factor or (self.context / self._original_context if self.rope.kind == "yarn" else 1))

    def _yarn_gain(self, mscale: float) -> float:
        return 1 + 0.1 * mscale * math.log(self._rope_factor)

    @property
    def _attention_factor(self) -> float:
        """What YaRN multiplies the queries and the keys by."""
        if self.rope.attention_factor:
            return self.rope.attention_factor
        if self.rope.mscale and self.rope.mscale_all_dim:
            return self._yarn_gain(self.rope.mscale) / self._yarn_gain(self.rope.mscale_all_dim)
        return self._yarn_gain(1)

    def llama_3_rope_factors(self) -> Array:
        """What divides each frequency: 1 for the fast ones, the whole factor for the slow, and a blend between."""
        rope = self.rope
        frequencies = self.rope_base ** -(np.arange(0, self.head_size, 2) / self.head_size)
        turns = self._original_context * frequencies / (2 * np.pi)
        kept = np.interp(turns, [rope.low_freq_factor, rope.high_freq_factor], [0, 1])
        return np.asarray(1 / (kept + (1 - kept) / self._rope_factor), np.float32)

    def shapes(self, has_own_head: bool) -> dict[str, tuple[int, ...]]:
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
        tables = ["token_embd", "output"] if has_own_head or not self.tie_word_embeddings else ["token_embd"]
        found: dict[str, tuple[int, ...]] = dict.fromkeys(tables, (width, self.vocab_size))
        found["output_norm"] = (width,)
        found |= {f"blk.{i}.{name}": shape for i in range(self.num_hidden_layers) for name, shape in layer.items()}
        biased = [part for part, is_so in ((".attn_", self.attention_bias), (".ffn_", self.mlp_bias)) if is_so]
        biases = {name: shape[1:] for name, shape in found.items() if shape[1:] and any(own in name for own in biased)}
        return {f"{name}.weight": own for name, own in found.items()} | {f"{n}.bias": own for n, own in biases.items()}


class _Named(Struct):
    architectures: list[str] = []


def read_config(path: Path, name: str) -> Config:
    """Of a checkpoint that can be converted."""
    content = read_json(path)
    if (architecture := next(iter(typed(content, _Named, path).architectures), "none")) not in FAMILIES:
        raise BitStateError(
            f"{name} has the architecture {architecture[:80]}, and only the checkpoints of Llama, Qwen3 and BitNet are "
            f"read: {USE_THEIR_CONVERTER}."
        )
    older, newer = content.pop("rope_scaling", None), content.pop("rope_parameters", None)
    config = typed(content | {"rope": (rope := older or newer or {})}, Config, path)
    refuse_any(config.unsupported(), name)
    require_known_keys(without_generation(content), {*Config.__struct_fields__, *_INERT.split()} - {"rope"}, path)
    require_known_keys(rope, Rope.__struct_fields__, path)
    require_known_keys(content.get("quantization_config") or {}, Quantization.__struct_fields__, path)
    return config
