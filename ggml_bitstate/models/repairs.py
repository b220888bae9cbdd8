"""What the metadata of Microsoft's BitNet files needs before llama.cpp runs them rightly."""

from dataclasses import dataclass, field
from typing import Any

from .model import Model

ARCHITECTURE, PRE_TYPE, TEMPLATE = "general.architecture", "tokenizer.ggml.pre", "tokenizer.chat_template"
MICROSOFTS = ("bitnet-b1.58", "bitnet-25")  # mainline's `bitnet` is the same graph with SiLU
ACTIVATION, SQUARED_RELU = "bitnet.hidden_activation", "relu2"
WRONG_SPEAKER = "BITNETAssistant"  # marks the template that the published file has
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message['role'] | capitalize }}: {{ message['content'] | trim }}<|eot_id|>"
    "{% endfor %}{% if add_generation_prompt %}{{ 'Assistant: ' }}{% endif %}"
)


@dataclass(frozen=True)
class Repair:
    notice: str
    values: dict[str, Any]
    renamed: dict[str, str] = field(default_factory=dict)  # from the old key to the new


def repairs_for(model: Model) -> list[Repair]:
    metadata, architecture = model.metadata, model.metadata.get(ARCHITECTURE)
    if architecture not in MICROSOFTS:
        return []
    renamed = {key: "bitnet" + key.removeprefix(architecture) for key in metadata if key.startswith(f"{architecture}.")}
    graph = {ARCHITECTURE: "bitnet", ACTIVATION: SQUARED_RELU}
    found = [Repair(f"the architecture {architecture} runs as bitnet with squared ReLU", graph, renamed)]
    if metadata.get("tokenizer.ggml.model") != "gpt2":
        return found
    if PRE_TYPE not in metadata:
        found.append(Repair("the missing pre-tokenizer type is set to llama-bpe", {PRE_TYPE: "llama-bpe"}))
    if WRONG_SPEAKER in str(metadata.get(TEMPLATE, WRONG_SPEAKER)):
        notice = "the chat template is set to the one that BitNet was trained with, whose turns stop at <|eot_id|>"
        found.append(Repair(notice, {TEMPLATE: CHAT_TEMPLATE}))
    return found


def has_squared_relu(model: Model) -> bool:
    return model.metadata.get(ARCHITECTURE) in MICROSOFTS or model.metadata.get(ACTIVATION) == SQUARED_RELU
