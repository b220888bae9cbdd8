"""The models that can be run with no download: stand-ins, converted checkpoints, and GGUFs in the hub's cache."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..base import storage
from ..base.errors import BitStateError
from ..models import cached_copies
from ..models.checkpoints.cached import is_current
from ..models.header import read_header
from ..models.hub import HubName, cached_revisions, choose
from ..models.model import SHARD, Model, open_model
from ..models.published import PUBLISHED
from ..models.resolve import hub_name
from .cache import stand_in_items


@dataclass(frozen=True)
class Ready:
    name: str  # what to give as MODEL
    type: str
    bytes: int
    kind: str
    path: str

    @classmethod
    def of(cls, model: Model, kind: str) -> "Ready":
        return cls(model.name, " and ".join(model.types), model.file_bytes, kind, str(model.path))


def _stand_ins() -> Iterator[Ready]:
    """Here and for checkpoints only the header is read, since opening the model would count as a use."""
    for item in stand_in_items():
        with suppress(BitStateError):
            if not item.stale:
                yield Ready.of(Model(item.name, [read_header(item.path)]), "stand-in")


def _snapshots() -> dict[Path, HubName]:
    """The hub's cached revisions of models, by their folders."""
    return {
        own.snapshot_path.resolve(): HubName(
            name, None, None if "main" in own.refs else min(own.refs, default=own.commit_hash)
        )
        for name, own in cached_revisions()
    }


def _name(on_hub: HubName | None, path: Path) -> str:
    """The path, wherever the hub's name would be read as something else."""
    if not on_hub:
        return str(path)
    text = on_hub.repository + f":{on_hub.wanted}" * bool(on_hub.wanted) + f"@{on_hub.revision}" * bool(on_hub.revision)
    with suppress(BitStateError):
        if hub_name(text) == on_hub and not os.path.lexists(text):
            return text
    return str(path)


def _checkpoints(snapshots: dict[Path, HubName]) -> Iterator[Ready]:
    for path in sorted(storage.cache().glob("models/twin-*/model.gguf")):
        with suppress(BitStateError, OSError, ValueError):
            origin = cached_copies.Origin.noted_in(path.parent)
            if origin.checkpoint and is_current(origin, path.parent):
                name = _name(snapshots.get(folder := Path(origin.checkpoint)), folder)
                yield Ready.of(Model(name, [read_header(path)]), "converted checkpoint")


def _short_names(on_hub: HubName, files: list[str]) -> dict[str, str]:
    """By the file that the name stands for, if that is among those downloaded."""
    for name, model in PUBLISHED.items():
        if on_hub == HubName(model.repository) and not os.path.lexists(name):
            with suppress(BitStateError):
                return {choose(model.repository, files, model.file or model.type)[0]: name}
    return {}


def _downloads(snapshots: dict[Path, HubName]) -> Iterator[Ready]:
    """A file that is not a ternary model, or that lacks a shard, is left out."""
    for folder, on_hub in snapshots.items():
        files = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.suffix.lower() == ".gguf"]
        short_names = _short_names(on_hub, files)
        for file in files:
            if (shard := SHARD.fullmatch(file)) and int(shard[2]) > 1:
                continue
            name = short_names.get(file) or _name(replace(on_hub, wanted=file), folder / file)
            with suppress(BitStateError):
                yield Ready.of(open_model(folder / file, name), "download")


def ready_models() -> list[Ready]:
    snapshots = _snapshots()
    return [*sorted(_downloads(snapshots), key=lambda model: model.name), *_checkpoints(snapshots), *_stand_ins()]
