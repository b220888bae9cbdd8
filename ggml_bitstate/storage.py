"""Where things are kept, and how they are written without loss."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import platformdirs

from .errors import BitStateError, say, size_text

PACKAGE = Path(__file__).resolve().parent
C_SOURCES = PACKAGE / "csrc"
IN_CHECKOUT = not (PACKAGE / "patches").is_dir()
PATCHES = (PACKAGE.parent if IN_CHECKOUT else PACKAGE) / "patches"


def user_path(text: str | os.PathLike[str]) -> Path:
    """Expands the ~ that a shell leaves alone after `=` and inside quotes."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        if os.path.lexists(text):
            return Path(text)
        raise BitStateError(f"{os.fspath(text)} starts with the home of no known user: give the full path.") from None


def cache() -> Path:
    """Holds downloads and models."""
    return user_path(os.environ.get("BITSTATE_CACHE") or platformdirs.user_cache_dir("ggml-bitstate")).resolve()


def vendor() -> Path:
    """Holds source trees and builds."""
    if os.environ.get("BITSTATE_VENDOR"):
        return user_path(os.environ["BITSTATE_VENDOR"]).resolve()
    return PACKAGE.parent / "vendor" if IN_CHECKOUT else cache() / "vendor"


def digest(*parts: str | bytes) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(hashlib.sha256(os.fsencode(part)).digest())
    return hasher.hexdigest()[:12]


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def digest_files(*folders: Path) -> str:
    return digest(*(part for f in folders for p in files_under(f) for part in (p.name, p.read_bytes())))


def require_space(folder: Path, size: int, what: str) -> None:
    free = shutil.disk_usage(folder).free
    if free < size:
        raise BitStateError(
            f"{what} needs {size_text(size)} but the disk holding {folder} has {size_text(free)} free: "
            "free some space, or set BITSTATE_CACHE to a folder on another disk."
        )


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other processes from making `path` at the same time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(timeout=1)
    except filelock.Timeout:
        say(f"waiting for another process that is making {path}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` whole or not at all, and never replaces a file."""
    exists = BitStateError(f"{path} exists already: remove it or choose another name.")
    if os.path.lexists(path):
        raise exists
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield scratch
        try:
            os.link(scratch, path)
        except OSError:  # taken meanwhile, or a file system without links
            if os.path.lexists(path):
                raise exists from None
            scratch.rename(path)
    finally:
        scratch.unlink(missing_ok=True)
