"""Puts a report's files in a folder that may also hold the user's own."""

import os
import re
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from ...base import storage
from ...base.errors import BitStateError

README, HTML = "README.md", "report.html"
MARK = "<!-- Written by `bitstate report` from the records in this folder. Edits are lost when it runs again. -->"
_FILE = r"plots/[\w-]+\.(?:png|svg|pdf)|tables/[\w-]+\.(?:csv|md|tex)|machine-\d+\.md|report\.html"


def _digest(content: bytes) -> str:
    return storage.digest(content.replace(b"\r\n", b"\n"))  # git may have changed the line endings


def _kept(path: Path) -> BitStateError:
    return BitStateError(f"{path} is not as `bitstate report` wrote it, so it is kept: move it, or use another folder.")


def _own_files(folder: Path) -> set[str]:
    """What the last report wrote, and nobody has changed since."""
    if not os.path.lexists(readme := folder / README):
        return set()
    text = readme.read_text(encoding="utf-8", errors="replace") if readme.is_file() else ""
    if MARK not in text:
        raise _kept(readme)
    digests = dict(re.findall(rf"<!-- ({_FILE}) (\w+) -->", text))
    kept = {name for name in digests if (folder / name).is_file()}
    return {README, *(name for name in kept if digests[name] == _digest((folder / name).read_bytes()))}


def require_free(folder: Path, names: Iterable[str]) -> None:
    """Refuses if writing any of `names` would replace something of the user's."""
    own = _own_files(folder)
    for name in names:
        path = folder / name
        if os.path.lexists(path) and name not in own:
            raise _kept(path)
        if os.path.lexists(path.parent) and not path.parent.is_dir():
            raise _kept(path.parent)


def publish(folder: Path, text: str, files: dict[str, bytes]) -> None:
    """The old report stays until all of the new one is on the disk."""
    digests = "".join(f"<!-- {name} {_digest(content)} -->" for name, content in files.items())
    files = files | {README: f"{text}\n\n{digests}\n{MARK}\n".encode()}
    changed = {n: new for n, new in files.items() if not (folder / n).is_file() or (folder / n).read_bytes() != new}
    require_free(folder, changed)
    stale = _own_files(folder) - files.keys()
    with ExitStack() as stack:
        scratches = {name: stack.enter_context(storage.scratch_for(folder / name)) for name in changed}
        for name, scratch in scratches.items():
            scratch.write_bytes(changed[name])
        for name, scratch in scratches.items():
            scratch.replace(folder / name)
    for name in stale:
        (folder / name).unlink()
