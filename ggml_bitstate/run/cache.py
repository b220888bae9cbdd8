"""What this project has stored, and its removal. A file that it does not recognise as its own is never touched."""

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from ..base import storage
from ..base.errors import BitStateError
from ..build.builder import build_folder, kernels_folder
from ..build.sources import PINNED_VERSION, Source
from ..models import cached_copies, stand_ins
from ..models.model import Model

IDLE_DAYS = 30  # after which a build that this machine would not choose by default is stale
_DIGEST = "[0-9a-f]{12}"


@dataclass(frozen=True)
class Item:
    name: str
    kind: str
    path: Path  # its users hold this
    parts: list[Path]  # what removal deletes; `path` follows if it is then an empty folder
    locks: list[Path]  # whoever is making it has one of these locked
    stale: str | None = None  # why it is of no more use

    @property
    def bytes(self) -> int:
        return sum(_size(path) for part in self.parts for path in _files(part))


def _size(path: Path) -> int:
    with contextlib.suppress(FileNotFoundError):  # a build or a download may be under way
        return path.lstat().st_size
    return 0


def _files(path: Path) -> Iterator[Path]:
    """Links are not followed."""
    if path.is_dir() and not path.is_symlink():
        yield from (Path(root, name) for root, _, names in os.walk(path) for name in names)
    elif os.path.lexists(path):
        yield path


def _named(folder: Path, pattern: str) -> Iterator[Path]:
    yield from (path for path in storage.entries(folder) if re.fullmatch(pattern, path.name) and not path.is_symlink())


def stand_in_items() -> Iterator[Item]:
    names = "|".join(re.escape(name.replace(":", "-")) for name in stand_ins.NAMES)
    for path in _named(storage.cache() / "models", rf"({names})(-[A-Z0-9_]+)?(\+\w+){{0,2}}\.r\d+\.gguf"):
        current = path.name.removesuffix(f".r{stand_ins.RECIPE}.gguf")
        stale = "made by another version" if current == path.name else None
        name = re.sub(r"^shape-|-(?=[A-Z])", lambda found: found[0].replace("-", ":"), current)
        yield Item(name, "stand-in", path, [path, storage.stamp_of(path)], [path], stale)


def _cached_copies() -> Iterator[Item]:
    for folder in _named(storage.cache() / "models", f"twin-{_DIGEST}"):
        files = [path for path in storage.entries(folder) if not path.name.startswith(".")]
        copies = [path for path in files if storage.stamp_of(path).exists()]
        try:
            origin = cached_copies.Origin.noted_in(folder)
            kind = f"copy of {Path(origin.files[0].path).name} {origin.purpose}"
            stale = None if origin.is_unchanged else "its original has changed or gone"
        except (OSError, ValueError):
            kind, stale = "copy of a model", "its original is not recorded"
        notes = list(_named(folder, r"\..+\.(written|lock)"))
        making = [folder / path.stem[1:] for path in notes if path.suffix == ".lock"]
        if copies == files:  # otherwise the origin stays, so that what is left is never taken for a copy
            notes.append(folder / cached_copies.ORIGIN)
        if copies or not files:
            yield Item(folder.name, kind, folder, [*copies, *notes], [folder, *making], stale)


def _leftovers() -> Iterator[Item]:
    downloads = storage.cache() / "downloads"
    for path in _named(downloads, r"llama_cpp_python-[\d.]+\.tar\.gz"):
        stale = None if f"-{PINNED_VERSION}.tar" in path.name else "not the pinned version"
        yield Item(path.name, "source package", path, [path], [path], stale)
    for path in _named(downloads, r"fetching-[\d.]+"):
        archive = downloads / f"llama_cpp_python-{path.name.partition('-')[2]}.tar.gz"
        yield Item(path.name, "unfinished download", path, [path], [archive], "abandoned")
    for path in storage.parts_under(storage.cache() / "models", deep=True):
        yield Item(path.name, "unfinished file", path, [path], [], "abandoned")
    for path in _named(storage.cache() / "router", rf"{_DIGEST}(\.ini)?"):
        yield Item(f"router-{path.name}", "a list of models for a tool", path, [path], [path], "made again when needed")


def _idle(path: Path) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        if time.time() - storage.last_use(path) > IDLE_DAYS * 24 * 3600:
            return f"unused for over {IDLE_DAYS} days"
    return None


def _builds() -> Iterator[Item]:
    home = storage.vendor()
    sources = home / "llama.cpp"
    if (home / "tree.json").exists() and sources.is_dir() and not sources.is_symlink():
        yield Item(sources.name, "patched tree", sources, [home / "tree.json", sources, home / "llama_cpp"], [sources])
    try:
        current = [build_folder(Source()), kernels_folder()]
    except BitStateError:  # there is no compiler
        current = []
    for path in _named(home, f"(build|kernels)-{_DIGEST}"):
        lock = sources if path.name.startswith("build") else path
        yield Item(path.name, "build", path, [path], [lock], None if path in current else _idle(path))
    for path in _named(home, f"page-{_DIGEST}"):
        yield Item(path.name, "the server's chat page", path, [path], [path], _idle(path))
    for path in _named(home / "trees", _DIGEST):
        used = path / "llama.cpp" if (path / "llama.cpp").is_dir() else path
        yield Item(f"tree-{path.name}", "another tree and its build", used, [path], [path / "llama.cpp"], _idle(used))
    for path in _named(home / "commits", "[0-9a-f]{40}"):
        yield Item(f"commit-{path.name[:12]}", "a commit and its build", path, [path], [path], _idle(path))


def items() -> list[Item]:
    return [*stand_in_items(), *_cached_copies(), *_leftovers(), *_builds()]


@contextlib.contextmanager
def _claimed(item: Item) -> Iterator[bool]:
    """Yields whether nobody is making or using it. If so, nobody can start to until the block ends."""
    held = [item.path, *(part for part in item.parts if part.suffix == ".gguf")]
    with contextlib.ExitStack() as stack:
        try:
            for path in item.locks:
                stack.enter_context(storage.lock_for(path).acquire(timeout=0))
            for path in dict.fromkeys(held):
                stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_free = True
        except (filelock.Timeout, BlockingIOError, FileNotFoundError):  # the last if its maker has just renamed it
            is_free = False
        yield is_free


def one_at_a_time() -> contextlib.AbstractContextManager[object]:
    """For whoever lists the items and then acts on them. Two at once would each take the other for a user."""
    homes = [home for home in (storage.cache(), storage.vendor()) if os.access(home, os.W_OK)]
    return storage.lock_for(homes[0] / "items") if homes else contextlib.nullcontext()


def in_use(item: Item) -> bool:
    with _claimed(item) as is_free:
        return not is_free


def remove(item: Item) -> bool:
    """False, with nothing removed, if it is in use."""
    with _claimed(item) as is_free:
        if not is_free:
            return False
        for part in item.parts:
            if part.is_dir() and not part.is_symlink():
                shutil.rmtree(part)
            else:
                part.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # it is gone, or holds a file that is not ours
        item.path.rmdir()
    return True


def discard(copy: Model) -> None:
    """Removes a copy that this process has finished with, unless another uses it."""
    for path in (folder := copy.path.parent, *copy.paths):
        storage.release(path)
    for item in _cached_copies():
        if item.path == folder:
            remove(item)
