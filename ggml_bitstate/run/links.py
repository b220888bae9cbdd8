"""Folders of links to models, for readers that cannot be given the real paths."""

import os
import re
from pathlib import Path

from ..base import storage
from ..base.errors import BitStateError
from ..models.model import Model


def folder_of_links(targets: dict[Path, Path]) -> Path:
    """In the cache. `targets` gives what each path within it points to."""
    links = storage.cache() / "router" / storage.digest(repr(targets))
    with storage.locked(links):
        links.mkdir(exist_ok=True)
        for path, target in targets.items():
            (links / path).parent.mkdir(exist_ok=True)
            if not os.path.lexists(links / path):
                (links / path).symlink_to(target)
        storage.hold(links)
    return links


def path_without(model: Model, unwanted: str) -> Path:
    """Its own path, or that of links to its shards, for a reader that cannot take the pattern `unwanted`."""
    if not re.search(unwanted, str(model.path)):
        return model.path
    links = {Path(re.sub(unwanted, "-", path.name)): path for path in model.paths}
    first = folder_of_links(links) / next(iter(links))
    if found := re.search(unwanted, str(first)):
        raise BitStateError(f"{first} cannot be opened, for its {found[0]!r}: set BITSTATE_CACHE to a path with none.")
    return first
