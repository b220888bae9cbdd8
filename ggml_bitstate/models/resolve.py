"""From what a user types for MODEL to a model on disk."""

import os
import re

from .. import storage
from ..errors import BitStateError
from .model import Model, open_model
from .stand_ins import StandIn


def resolve(text: str) -> Model:
    path = storage.user_path(text)
    if re.match(r"demo($|[:+])|shape:", text) and not path.is_file():
        stand_in = StandIn.parse(text)
        return open_model(stand_in.cached(), str(stand_in))
    if os.path.lexists(path):
        return open_model(path)
    hub_name = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?::(\w+))?", text, re.ASCII)
    if hub_name and not text.lower().endswith(".gguf"):
        from .hub import fetch  # its imports are slow

        return open_model(fetch(hub_name[1], hub_name[2]))
    raise BitStateError(f"{text} does not exist: give a GGUF's path, demo, shape:NAME, or owner/repo[:TYPE].")
