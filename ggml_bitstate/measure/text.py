"""The text that parity scores."""

import codecs
from pathlib import Path

from ..errors import BitStateError
from ..messages import log

DEFAULT_TEXT = Path(__file__).with_name("text.txt")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def _decode(data: bytes, encoding: str, whole: bool) -> str | None:
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data, whole)
    except UnicodeError:
        return None
    return None if "\0" in text else text


def _guess(data: bytes) -> str | None:
    from charset_normalizer import from_bytes  # slow to import

    matches = list(from_bytes(data))
    # Western text fits many code pages equally well, and Windows' is then by far the likeliest.
    western = [m for m in matches if "cp1252" in m.could_be_from_charset and m.chaos <= matches[0].chaos + 0.02]
    return "cp1252" if western else matches[0].encoding if matches else None


def read_text(path: Path, characters: int) -> str:
    """At most `characters` from the start of the file, with \\n for every line ending."""
    limit = 8 * characters + 4
    try:
        with path.open("rb") as file:
            data = file.read(limit)
    except OSError as error:
        raise BitStateError(f"cannot read the text {path} ({error.strerror}): check the path given to -f.") from None
    marked = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None)
    text = _decode(data, marked or "utf-8", len(data) < limit)
    if text is None and not marked and (guess := _guess(data)):
        text = _decode(data, guess, len(data) < limit)
        log.info(f"{path} is not UTF-8: reading it as {guess}; save it as UTF-8 if that is wrong")
    if text is None:
        raise BitStateError(f"{path} is not text in any known encoding: save it as UTF-8.")
    if not text.strip():
        raise BitStateError(f"{path} is empty, so it is too short to score: give a few paragraphs with -f.")
    return text.replace("\r\n", "\n").replace("\r", "\n")[:characters]
