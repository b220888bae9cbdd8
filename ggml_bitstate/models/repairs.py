"""What the metadata of BitNet's files needs before llama.cpp runs them rightly."""

from dataclasses import dataclass, field

from ..base.errors import BitStateError
from .header import Metadata
from .model import Model

ARCHITECTURE, PRE_TYPE, TEMPLATE = "general.architecture", "tokenizer.ggml.pre", "tokenizer.chat_template"
TOKENIZER, BYTE_PAIRS = "tokenizer.ggml.model", "gpt2"
NFC, PREPEND_SCHEME = "tokenizer.ggml.normalizer.nfc", "tokenizer.ggml.metaspace.prepend_scheme"
BITNET, MICROSOFTS = "bitnet", ("bitnet-b1.58", "bitnet-25")  # llama.cpp knows only the first of these names
ACTIVATION, SQUARED_RELU, SILU = "bitnet.hidden_activation", "relu2", "silu"
WRONG_SPEAKER = "BITNETAssistant"  # marks the template that the published file has
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message['role'] | capitalize }}: {{ message['content'] | trim }}<|eot_id|>"
    "{% endfor %}{% if add_generation_prompt %}{{ 'Assistant: ' }}{% endif %}"
)
_ACTIVATION_NAMES = {SQUARED_RELU: "squared ReLU", SILU: "SiLU", "swish": "SiLU"}


@dataclass(frozen=True)
class Repair:
    """One with no values only says what was assumed."""

    notice: str
    values: Metadata = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)  # from the old key to the new


def renamed_key(key: str) -> str:
    """What a key of one of Microsoft's architectures is called in the file that llama.cpp loads."""
    old = next((name for name in MICROSOFTS if key.startswith(f"{name}.")), None)
    return BITNET + key.removeprefix(old) if old else key


def is_bitnet(model: Model) -> bool:
    return model.metadata.get(ARCHITECTURE) in (BITNET, *MICROSOFTS)


def _stated_activation(model: Model) -> str | None:
    stated = model.metadata.get(f"{model.metadata[ARCHITECTURE]}.hidden_activation", model.metadata.get(ACTIVATION))
    if stated is not None and str(stated) not in _ACTIVATION_NAMES:
        raise BitStateError(
            f"{model.name} states the activation {str(stated)[:40]!r}, and BitNet runs only with {SQUARED_RELU} or "
            f"{SILU}: correct its hidden_activation."
        )
    return stated


def _assumed_activation(model: Model) -> tuple[str, str]:
    """With the evidence. Converters give one architecture's name to both generations, whose tokenizers differ."""
    if not model.has_tokenizer:
        return SILU if model.metadata[ARCHITECTURE] == BITNET else SQUARED_RELU, "its architecture's name"
    if model.metadata.get(TOKENIZER) == BYTE_PAIRS:
        return SQUARED_RELU, "its tokenizer, which is of BitNet 2B4T's kind"
    return SILU, "its tokenizer, which is not of BitNet 2B4T's kind"


def has_squared_relu(model: Model) -> bool:
    return is_bitnet(model) and (_stated_activation(model) or _assumed_activation(model)[0]) == SQUARED_RELU


def _architecture_repairs(model: Model) -> list[Repair]:
    if (architecture := model.metadata[ARCHITECTURE]) == BITNET:
        return []
    renamed = {key: renamed_key(key) for key in model.metadata if key.startswith(f"{architecture}.")}
    return [Repair(f"the architecture {architecture} is renamed {BITNET}", {ARCHITECTURE: BITNET}, renamed)]


def _activation_repairs(model: Model) -> list[Repair]:
    if _stated_activation(model):
        return []
    activation, evidence = _assumed_activation(model)
    notice = f"it states no activation, so {_ACTIVATION_NAMES[activation]} is chosen by {evidence}"
    return [Repair(notice, {} if activation == SILU else {ACTIVATION: activation})]


def _tokenizer_repairs(model: Model) -> list[Repair]:
    metadata, found = model.metadata, []
    if metadata.get(TOKENIZER) != BYTE_PAIRS or not (metadata[ARCHITECTURE] in MICROSOFTS or has_squared_relu(model)):
        return []
    if PRE_TYPE not in metadata:
        found.append(Repair("the missing pre-tokenizer type is set to llama-bpe", {PRE_TYPE: "llama-bpe"}))
    if WRONG_SPEAKER in str(metadata.get(TEMPLATE, WRONG_SPEAKER)):
        notice = "the chat template is set to the one that BitNet was trained with, whose turns stop at <|eot_id|>"
        found.append(Repair(notice, {TEMPLATE: CHAT_TEMPLATE}))
    return found


def repairs_for(model: Model) -> list[Repair]:
    """A LoRA adapter needs only the name of the architecture that it is for."""
    if not is_bitnet(model):
        return []
    if model.metadata.get("general.type") == "adapter":
        return _architecture_repairs(model)
    return _architecture_repairs(model) + _activation_repairs(model) + _tokenizer_repairs(model)
