"""What a checkpoint says of sampling and of where answers end."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from ..header import Metadata
from .files import Json, read_json, require_known_keys, typed

GENERATION = "generation_config.json"
Index = Annotated[int, Meta(ge=0, lt=1 << 31)]
_INERT = {"bos_token_id", "pad_token_id", "max_length", "max_new_tokens", "use_cache", "cache_implementation"}
_NEUTRAL = {  # what is not followed, and the value at which it does nothing
    **dict.fromkeys(["num_beams", "num_beam_groups", "num_return_sequences", "typical_p", "length_penalty"], 1),
    **dict.fromkeys(["min_length", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "diversity_penalty"], 0),
    **dict.fromkeys(["early_stopping", "remove_invalid_values", "output_scores", "return_dict_in_generate"], False),
    **dict.fromkeys(["output_attentions", "output_hidden_states"], False),
}


class Generation(Struct):
    """With transformers' names and defaults."""

    eos_token_id: Index | list[Index] = []
    suppress_tokens: list[Index] = []
    do_sample: bool | None = None
    temperature: float = 1
    top_k: Index = 50
    top_p: float = 1
    min_p: float = 0
    repetition_penalty: float = 1

    @property
    def ends(self) -> list[int]:
        return self.eos_token_id if isinstance(self.eos_token_id, list) else [self.eos_token_id]

    def keys(self, context: int) -> Metadata:
        """Where it does not say whether to sample, the tool's own settings stand."""
        own: Metadata = {"temp": 0.0} if self.do_sample is False else {}
        if self.do_sample:
            own = {"temp": float(self.temperature), "top_k": self.top_k}
            own |= {"top_p": float(self.top_p), "min_p": float(self.min_p)}
        if self.repetition_penalty != 1:
            own |= {"penalty_repeat": float(self.repetition_penalty), "penalty_last_n": context}
        suppressed = {"tokenizer.ggml.suppress_tokens": self.suppress_tokens} if self.suppress_tokens else {}
        return {f"general.sampling.{key}": value for key, value in own.items()} | suppressed


def without_generation(content: Json) -> Json:
    """Less the keys that are followed here, or that do nothing."""
    known = {*Generation.__struct_fields__, *_INERT}
    return {key: value for key, value in content.items() if key not in known and _NEUTRAL.get(key) != value}


def read_generation(config: Path) -> Generation:
    """As in transformers, the config speaks only where there is no file for generation."""
    if (path := config.with_name(GENERATION)).exists():
        require_known_keys(without_generation(content := read_json(path)), (), path)
    else:
        content = read_json(path := config)
    return typed({key: value for key, value in content.items() if value is not None}, Generation, path)
