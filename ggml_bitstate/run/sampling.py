"""The sampling settings that a model's publisher gives, wherever the user has set none."""

import math
import re
from typing import NamedTuple

from ..models.model import Model

Settings = dict[str, float]  # by their fields in a request

# From SMALL-MODELS.md in PrismML-Eng/Bonsai-demo.
THINKING: Settings = {"temperature": 1.0, "top_p": 0.95, "top_k": 20, "min_p": 0, "presence_penalty": 1.0}
PLAIN: Settings = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "min_p": 0, "presence_penalty": 1.5}
# What differs when a 27B thinks, from that repository's README and from the card of Bonsai 2.5.
BONSAI_2_27B: Settings = {"min_p": 0.05, "presence_penalty": 0}
BONSAI_2_5: Settings = {"presence_penalty": 0}
LAYERS_OF_27B = 64
_KEYS = {"temperature": "temp", "top_p": "top_p", "top_k": "top_k", "min_p": "min_p"}  # under general.sampling


class Sampling(NamedTuple):
    family: str  # whose settings they are
    thinking: Settings
    plain: Settings

    def when(self, thinks: bool) -> Settings:
        return self.thinking if thinks else self.plain

    def notice(self, thinks: bool) -> str:
        listed = ", ".join(f"{field} {value:g}" for field, value in self.when(thinks).items())
        return f"sampling as {self.family} does {'with' if thinks else 'without'} thinking: {listed}"


def _family(model: Model) -> tuple[str, Settings]:
    """Bonsai 2.5 has the geometry of Bonsai 2 27B, so only a name tells them apart."""
    if model.setting("block_count") < LAYERS_OF_27B:
        return "Bonsai 2", {}
    names = " ".join(map(str, [model.name, *map(model.metadata.get, ("general.name", "general.basename"))]))
    is_newer = re.search(r"bonsai[\W_]*2[._]5", names, re.IGNORECASE)
    return ("Bonsai 2.5", BONSAI_2_5) if is_newer else ("Bonsai 2 27B", BONSAI_2_27B)


def _stated(model: Model) -> Settings:
    """A file's own keys cannot tell the two modes apart, so they stand for thinking, which is the default."""
    found = {field: model.metadata.get(f"general.sampling.{key}") for field, key in _KEYS.items()}
    return {field: value for field, value in found.items() if isinstance(value, int | float) and math.isfinite(value)}


def published_sampling(model: Model, users_own: frozenset[str]) -> Sampling | None:
    """Without the fields that the user has set. None if that leaves nothing, or the model is no Bonsai 2."""
    unset = [field for field in THINKING if field not in users_own]
    if not (unset and model.metadata.get("general.architecture") == "qwen35" and model.rotated):
        return None
    family, differences = _family(model)
    thinking = THINKING | differences | _stated(model)
    return Sampling(family, {field: thinking[field] for field in unset}, {field: PLAIN[field] for field in unset})
