"""Text for llama.cpp's tools, which take whatever bytes they are given for UTF-8."""

import os
import sys
import tempfile

from ...base import storage
from ...base.errors import BitStateError, size_text
from ...base.text import decoded

MOST_BYTES = 1 << 30  # so that an endless source is an error


def _decoded(data: bytes, subject: str) -> str:
    if len(data) > MOST_BYTES:
        raise BitStateError(f"{subject} is over {size_text(MOST_BYTES)} long: give a shorter text.")
    return decoded(data, subject)


def _bytes_at(name: str) -> bytes:
    return storage.read_users_file(storage.user_path(name), MOST_BYTES + 1)


def file_text(name: str) -> str:
    return _decoded(_bytes_at(name), name)


def piped_text(read_already: str | None = None) -> str:
    """Standard input, unless it is closed, a terminal or the file `read_already`."""
    if not sys.stdin or sys.stdin.isatty():
        return ""
    if read_already and os.path.samestat(storage.user_path(read_already).stat(), os.fstat(0)):
        return ""
    return _decoded(sys.stdin.buffer.read(MOST_BYTES + 1), "the piped input")


def unnamed_file(data: bytes) -> str:
    """A path for the program that this process becomes. It leaves nothing behind."""
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        os.set_inheritable(descriptor := os.dup(file.fileno()), True)
    return f"/dev/fd/{descriptor}"


def as_utf_8(name: str) -> str:
    """The file itself if it is plain UTF-8 and can be read again, or else a copy that is."""
    clean = _decoded(data := _bytes_at(name), name).encode()
    return str(path) if clean == data and (path := storage.user_path(name)).is_file() else unnamed_file(clean)
