"""Text from the user: what parity and quality score, and a prompt that is piped in."""

import codecs
import io
from pathlib import Path

import chardet

from ..errors import BitStateError
from ..messages import log

DEFAULT_TEXT = Path(__file__).with_name("text.txt")
_MOST_BYTES_A_CHARACTER = 8  # a Windows line ending in UTF-32


def decoded(data: bytes, subject: object, characters: int = -1) -> str:
    """With \\n for every line ending."""
    try:
        encoding = chardet.detect(data, max_bytes=len(data) + 1)["encoding"]
        text = io.TextIOWrapper(io.BytesIO(data), encoding or "no encoding").read(characters)
    except (LookupError, UnicodeError):
        raise BitStateError(f"{subject} is not text in any known encoding: save it as UTF-8.") from None
    if text.strip() and not (name := codecs.lookup(str(encoding)).name).startswith(("ascii", "utf")):
        log.info(f"{subject} is not UTF-8: reading it as {name}; save it as UTF-8 if that is wrong")
    return text


def read_text(path: Path, characters: int = -1, flag: str = "-f") -> str:
    """At most `characters` from the start of the file, or all of it. `flag` is the one that named it."""
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES_A_CHARACTER * (characters + 1) or -1)
    except OSError as error:
        raise BitStateError(
            f"cannot read the text {path} ({error.strerror}): check the path given to {flag}."
        ) from None
    if not (text := decoded(data, path, characters)).strip():
        raise BitStateError(f"{path} is empty, so it is too short to score: give a longer file with {flag}.")
    return text
