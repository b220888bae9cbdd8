"""Where things are kept, and how they are written without loss."""

import fcntl
import hashlib
import itertools
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import platformdirs

from .background import stop_if_unwanted
from .errors import BitStateError, size_text
from .messages import log

PACKAGE = Path(__file__).resolve().parents[1]
IN_CHECKOUT = not (PACKAGE / "patches").is_dir()
PATCHES = (PACKAGE.parent if IN_CHECKOUT else PACKAGE) / "patches"
EXAMPLES = PATCHES.with_name("examples")
_PART = re.compile(r"\..+\.[0-9a-f]{8}\.part")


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
        ours = folder.resolve().is_relative_to(cache())
        elsewhere = "see `bitstate cache`, or set BITSTATE_CACHE to a folder on" if ours else "or use"
        raise BitStateError(
            f"{what} needs {size_text(size)} but the disk holding {folder} has {size_text(free)} free: "
            f"free some space, {elsewhere} another disk."
        )


def lock_for(path: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(path.with_name(f".{path.name}.lock"))


@contextmanager
def locked(path: Path, unless: Callable[[], object] = lambda: False) -> Iterator[bool]:
    """Keeps other processes from making `path` at the same time.

    If another is making it and `unless` is or becomes true, this stops waiting and yields False, with no lock.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = lock_for(path)
    for seconds_waited in itertools.count():
        with suppress(filelock.Timeout):
            lock.acquire(timeout=min(seconds_waited, 1))
        if lock.is_locked or unless():
            break
        if seconds_waited == 1:
            log.info(f"waiting for another process that is making {path}")
        stop_if_unwanted()
    try:
        yield lock.is_locked
    finally:
        lock.release()


def entries(folder: Path) -> list[Path]:
    """Empty if it is absent, since another process may remove it at any time."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return sorted(folder.iterdir())
    return []


def parts_under(folder: Path, deep: bool) -> list[Path]:
    """The scratch files in it, and with `deep` in its folders too."""
    paths = (Path(root, name) for root, _, names in os.walk(folder) for name in names) if deep else entries(folder)
    return [path for path in paths if _PART.fullmatch(path.name)]


def remove_abandoned_parts(folder: Path, deep: bool = False) -> None:
    """Removes the scratch files of processes that were killed. A live writer holds a lock on its own."""
    for path in parts_under(folder, deep):
        with suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


@contextmanager
def scratch_for(path: Path) -> Iterator[Path]:
    """A file beside `path` that is gone afterwards, unless it has been renamed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_parts(path.parent)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    with scratch.open("xb") as held:
        try:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(held, fcntl.LOCK_SH)
            yield scratch
        finally:
            scratch.unlink(missing_ok=True)


def require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise BitStateError(f"{path} exists already: remove it or choose another name.")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` whole or not at all, and never replaces a file."""
    require_absent(path)
    with scratch_for(path) as scratch:
        yield scratch
        try:
            os.link(scratch, path)
        except OSError:  # taken meanwhile, or a file system without links
            require_absent(path)
            scratch.rename(path)


_held: dict[Path, int] = {}  # descriptors


def hold(path: Path) -> None:
    """Notes the use of a stored file or folder, and keeps `bitstate cache` off it until this process ends.

    The descriptor stays open when the process becomes one of llama.cpp's tools.
    """
    descriptor, now = os.open(path, os.O_RDONLY), time.time_ns()
    os.set_inheritable(descriptor, True)
    with suppress(OSError):  # some network file systems have no locks, and a shared cache may be another user's
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        os.utime(path, ns=(now, now if path.is_dir() else path.stat().st_mtime_ns))
    release(path)
    _held[path] = descriptor


def release(path: Path) -> None:
    if path in _held:
        os.close(_held.pop(path))


def last_use(path: Path) -> float:
    """A file's date of change is left alone, since its stamp has it. Listing a folder would move its date of access."""
    return path.stat().st_mtime if path.is_dir() else path.stat().st_atime


def stamp_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.written")


def cached_file(path: Path, write: Callable[[Path], None]) -> Path:
    """A file in the cache, which is made again if its size or date has changed since it was written."""

    def state() -> str:
        return f"{path.stat().st_size} {path.stat().st_mtime_ns}"

    stamp = stamp_of(path)
    remove_abandoned_parts(cache() / "models", deep=True)
    with locked(path):
        if path.exists() and stamp.exists() and stamp.read_text(errors="replace") == state():
            hold(path)
            return path
        if os.path.lexists(path):
            log.info(f"{path} is not known to be as it was written, so it is made again")
            path.unlink()
        try:
            write(path)
        except BaseException:
            if entries(path.parent) == [lock := Path(lock_for(path).lock_file)]:
                lock.unlink()
                with suppress(OSError):  # another process has begun
                    path.parent.rmdir()
            raise
        stamp.write_text(state())
        hold(path)
    return path


def read_users_file(path: Path, most_bytes: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most_bytes)
    except OSError as error:
        raise BitStateError(f"cannot read {path} ({error.strerror}): check the path and its permissions.") from None
