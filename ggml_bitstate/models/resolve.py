"""From what a user types for MODEL to a model on disk."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ..base import storage
from ..base.errors import BitStateError
from .model import Model, open_model
from .published import in_full, menu
from .stand_ins import PREFIX, StandIn

if TYPE_CHECKING:
    from .hub import HubName

CheckpointReader = Callable[[Path, str], Model]  # takes its folder and its name

_REVISION = r"\w[\w./-]*"
_HUB_NAME = re.compile(
    rf"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:@(?P<before>{_REVISION}))?"
    rf"(?::(?P<wanted>[^@]+))?(?:@(?P<after>{_REVISION}))?",
    re.ASCII,
)


def hub_name(text: str) -> "HubName":
    """A short name or owner/repo, then [:TYPE or :FILE.gguf], with @REVISION after either part."""
    name = _HUB_NAME.fullmatch(in_full(text))
    if not name or name["repository"].lower().endswith(".gguf") or (name["before"] and name["after"]):
        raise BitStateError(
            f"{text} does not exist: give a path, a name, demo, shape:NAME, or owner/repo[:TYPE or :FILE][@REVISION]. "
            + menu()
        )
    from .hub import HubName  # its imports are slow

    return HubName(name["repository"], name["wanted"], name["before"] or name["after"])


def _as_gguf(folder: Path, name: str) -> Model:
    from .checkpoints.cached import as_gguf  # its imports are slow

    return as_gguf(folder, name)


def from_hub(text: str, ternary: bool = True, read_checkpoint: CheckpointReader = _as_gguf) -> Model:
    name = hub_name(text)
    path = name.fetch(ternary)
    return (
        read_checkpoint(path, name.repository.partition("/")[2]) if path.is_dir() else open_model(path, ternary=ternary)
    )


def resolve(text: str, ternary: bool = True, read_checkpoint: CheckpointReader = _as_gguf) -> Model:
    """Without `ternary`, a GGUF of any type will do."""
    path = storage.user_path(text)
    if os.path.lexists(path / "config.json"):
        return read_checkpoint(path, path.resolve().name)
    if PREFIX.match(text) and not path.is_file():
        stand_in = StandIn.parse(text)
        return open_model(stand_in.cached(), str(stand_in))
    return open_model(path, ternary=ternary) if os.path.lexists(path) else from_hub(text, ternary, read_checkpoint)
