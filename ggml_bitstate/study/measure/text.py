"""The text that parity and quality score."""

from pathlib import Path

from ...base import storage
from ...base.errors import BitStateError
from ...base.text import decoded

DEFAULT_TEXT = Path(__file__).with_name("text.txt")
_MOST_BYTES_A_CHARACTER = 8  # a Windows line ending in UTF-32


def read_text(path: Path, characters: int = -1, flag: str = "-f") -> str:
    """At most `characters` from the start of the file, or all of it. `flag` is the one that named it."""
    data = storage.read_users_file(path, _MOST_BYTES_A_CHARACTER * (characters + 1) or -1)
    if not (text := decoded(data, path, characters)).strip():
        raise BitStateError(f"{path} is empty, so it is too short to score: give a longer file with {flag}.")
    return text
