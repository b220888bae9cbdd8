"""The models that can be run with no download: stand-ins, converted checkpoints, and GGUFs in the hub's cache."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..base import storage
from ..base.errors import BitStateError
from ..models import twins
from ..models.header import read_header
from ..models.model import SHARD, Model, open_model
from .cache import stand_in_items

_HUB_FOLDER = re.compile(r"/models--([^/]+?)--([^/]+)/(?:blobs|snapshots)/")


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


def _checkpoints() -> Iterator[Ready]:
    for path in sorted(storage.cache().glob("models/twin-*/model.gguf")):
        with suppress(BitStateError, OSError, ValueError):
            origin = twins.Origin.noted_in(path.parent)
            if re.fullmatch(twins.CHECKPOINT_PURPOSE.format(".*"), origin.purpose) and origin.is_unchanged:
                first = origin.files[0].path
                name = "/".join(found.groups()) if (found := _HUB_FOLDER.search(first)) else str(Path(first).parent)
                yield Ready.of(Model(name, [read_header(path)]), "converted checkpoint")


def _downloads() -> Iterator[Ready]:
    """A file that is not a ternary model, or that lacks a shard, is left out."""
    from huggingface_hub import constants, scan_cache_dir  # slow to import

    if not Path(constants.HF_HUB_CACHE).is_dir():
        return
    for repository in scan_cache_dir().repos:
        for revision in repository.revisions if repository.repo_type == "model" else ():
            at = "" if "main" in revision.refs else f"@{min(revision.refs, default=revision.commit_hash)}"
            for path in (file.file_path for file in revision.files if file.file_name.lower().endswith(".gguf")):
                if (shard := SHARD.fullmatch(path.name)) and int(shard[2]) > 1:
                    continue
                name = f"{repository.repo_id}:{path.relative_to(revision.snapshot_path)}{at}"
                with suppress(BitStateError):
                    yield Ready.of(open_model(path, name), "download")


def ready_models() -> list[Ready]:
    return [*sorted(_downloads(), key=lambda model: model.name), *_checkpoints(), *_stand_ins()]
