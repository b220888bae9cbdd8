"""The sampling settings that a model's publisher gives, wherever the user has set none."""

import contextlib
import json
import math
import re
from typing import NamedTuple

from ..base.messages import log
from ..models.model import Model
from .tools.flags import FALSE, Option
from .tools.invocation import Invocation

REASONING = Option(("-rea", "--reasoning"), ("LLAMA_ARG_REASONING",))
REASONING_BUDGET = Option(("--reasoning-budget",), ("LLAMA_ARG_THINK_BUDGET",))
TEMPLATE_ARGUMENTS = Option(("--chat-template-kwargs",), ("LLAMA_ARG_CHAT_TEMPLATE_KWARGS",))


class Setting(NamedTuple):
    field: str  # of a request
    key: str  # under general.sampling in a file
    option: Option
    thinking: float
    plain: float


# From SMALL-MODELS.md in PrismML-Eng/Bonsai-demo.
BONSAI_2 = (
    Setting("temperature", "temp", Option(("--temp", "--temperature"), ("LLAMA_ARG_TEMPERATURE",)), 1.0, 0.7),
    Setting("top_p", "top_p", Option(("--top-p",), ("LLAMA_ARG_TOP_P",)), 0.95, 0.8),
    Setting("top_k", "top_k", Option(("--top-k",), ("LLAMA_ARG_TOP_K",)), 20, 20),
    Setting("min_p", "min_p", Option(("--min-p",), ("LLAMA_ARG_MIN_P",)), 0, 0),
    Setting("presence_penalty", "", Option(("--presence-penalty",), ("LLAMA_ARG_PRESENCE_PENALTY",)), 1.0, 1.5),
)
# What differs when a 27B thinks, from that repository's README and from the card of Bonsai 2.5.
BONSAI_2_27B, BONSAI_2_5 = {"min_p": 0.05, "presence_penalty": 0}, {"presence_penalty": 0}
LAYERS_OF_27B = 64


def _thinks(call: Invocation) -> bool:
    """Unless a request says otherwise."""
    reasoning, budget, arguments = (
        (call.values(option) or [""])[-1] for option in (REASONING, REASONING_BUDGET, TEMPLATE_ARGUMENTS)
    )
    with contextlib.suppress(ValueError, AttributeError):  # the tool will judge it
        if json.loads(arguments).get("enable_thinking") is False:
            return False
    return reasoning not in FALSE and budget != "0"


def _published_for(model: Model) -> tuple[str, list[Setting]]:
    """Bonsai 2.5 has the geometry of Bonsai 2 27B, so only a name tells them apart."""
    if model.setting("block_count") < LAYERS_OF_27B:
        return "Bonsai 2", list(BONSAI_2)
    names = " ".join(map(str, [model.name, *map(model.metadata.get, ("general.name", "general.basename"))]))
    is_newer = re.search(r"bonsai[\W_]*2[._]5", names, re.IGNORECASE)
    name, own = ("Bonsai 2.5", BONSAI_2_5) if is_newer else ("Bonsai 2 27B", BONSAI_2_27B)
    return name, [setting._replace(thinking=own.get(setting.field, setting.thinking)) for setting in BONSAI_2]


def _when_thinking(setting: Setting, model: Model) -> float:
    """A file's own keys cannot tell the two modes apart, so they stand for thinking, which is the default."""
    stated = model.metadata.get(f"general.sampling.{setting.key}")
    return stated if isinstance(stated, int | float) and math.isfinite(stated) else setting.thinking


def supply(call: Invocation, model: Model) -> None:
    if not (model.metadata.get("general.architecture") == "qwen35" and model.rotated):
        return
    name, published = _published_for(model)
    unset = [setting for setting in published if not call.values(setting.option)]
    modes = {
        "thinking": {s.field: _when_thinking(s, model) for s in unset},
        "plain": {s.field: s.plain for s in unset},
    }
    thinks = _thinks(call)
    chosen = modes["thinking" if thinks else "plain"]
    for setting in unset:
        call.supply(setting.option, chosen[setting.field])
    call.env["GGML_BITSTATE_SAMPLING"] = json.dumps(modes)  # patch 0018 chooses again for each request
    if unset:
        listed = ", ".join(f"{field} {value:g}" for field, value in chosen.items())
        log.info(f"sampling as {name} does {'with' if thinks else 'without'} thinking: {listed}")
