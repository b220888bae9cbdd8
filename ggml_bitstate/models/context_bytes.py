"""The memory that a model's context needs."""

from dataclasses import dataclass, replace

from .header import TYPES
from .model import Model

RUNTIME_BYTES = 300 << 20  # the vocabulary and compute buffers, roughly
FLOAT_BYTES = 4
USUAL_DRAFTS = 3  # llama.cpp's tokens a step
_BYTES_A_VALUE = {name.lower(): size / weights for name, weights, size in TYPES.values()}


def _state_bytes(model: Model) -> int:
    """One sequence's recurrent state, with the inputs that its convolutions remember. It does not grow."""
    state = model.setting("ssm.state_size") * model.setting("ssm.inner_size")
    convolutions = [t for t in model.decoded_with if t.name.endswith(".ssm_conv1d.weight")]
    return sum(FLOAT_BYTES * (state + t.weights - t.rows) for t in convolutions)


@dataclass(frozen=True)
class Context:
    tokens: int
    key_type: str = "f16"
    value_type: str = "f16"
    sequences: int = 1
    checkpoints: int = 0  # that a server keeps for each sequence
    other_bytes: int = 0  # that its process holds too, such as a prompt cache
    drafts: int = 0  # tokens a step; a sequence keeps its recurrent state after each, to go back to
    drafts_by_mtp: bool = False

    def cache_bytes(self, model: Model) -> int:
        """The keys and values of every attention layer. A sliding window is counted as a whole context."""
        key_bytes, value_bytes = (_BYTES_A_VALUE.get(name.lower(), 2) for name in (self.key_type, self.value_type))
        total = 0.0
        tensors = model.decoded_with + (model.drafted_with if self.drafts_by_mtp else [])
        for layer in {t.layer or 0 for t in tensors if t.name.endswith(".attn_output.weight")}:
            heads = model.setting("attention.head_count", layer)
            size = model.setting("embedding_length") // max(heads, 1)
            key, value = (model.setting(f"attention.{part}_length") or size for part in ("key", "value"))
            total += (model.setting("attention.head_count_kv", layer) or heads) * (
                key * key_bytes + value * value_bytes
            )
        return round(total * self.tokens)

    def checkpoint_bytes(self, model: Model) -> int:
        """What cannot be wound back: a recurrent state, and a sliding window."""
        window = min(model.setting("attention.sliding_window"), self.tokens)
        return _state_bytes(model) + replace(self, tokens=window).cache_bytes(model)

    def state_bytes(self, model: Model) -> int:
        """Of all its sequences."""
        each = (1 + self.drafts) * _state_bytes(model) + self.checkpoints * self.checkpoint_bytes(model)
        return self.cache_bytes(model) + self.sequences * each

    def memory(self, *models: Model) -> int:
        """All but the weights, for models that one process holds."""
        predicting = [model for model in models if self.drafts_by_mtp and model.drafted_with]
        drafting = sum(RUNTIME_BYTES + sum(t.size for t in model.drafted_with) for model in predicting)
        return sum(self.state_bytes(model) + RUNTIME_BYTES for model in models) + drafting + self.other_bytes
