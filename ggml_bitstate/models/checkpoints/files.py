"""Reads a checkpoint's JSON files, and refuses what they say that would not be followed."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ...base.errors import BitStateError

T = TypeVar("T")
Json = dict[str, Any]

USE_THEIR_CONVERTER = "make an F16 GGUF with llama.cpp's convert_hf_to_gguf.py, and pass that to `bitstate convert`"


def _unreadable(path: Path, error: Exception) -> BitStateError:
    return BitStateError(f"{path} cannot be read ({str(error)[:200]}): mend it, or download it again.")


def read_json(path: Path, optional: bool = False) -> Json:
    try:
        return typed(json.loads(path.read_bytes()), dict, path)
    except FileNotFoundError:
        if optional:
            return {}
        raise BitStateError(f"{path} is missing: copy it from the model's repository.") from None
    except (ValueError, RecursionError) as error:
        raise _unreadable(path, error) from None


def typed(content: object, kind: type[T], path: Path) -> T:
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        raise _unreadable(path, error) from None


def require_known_keys(content: Json, known: Iterable[str], path: Path) -> None:
    """A key that is null, private or a version changes nothing."""
    for key in sorted(content.keys() - set(known)):
        if content[key] is not None and not key.startswith("_") and not key.endswith("_version"):
            raise BitStateError(
                f"{path} has the key {key[:80]!r}, which is not followed here and could change the result: if it does "
                f"not, remove it from a copy of the folder; otherwise {USE_THEIR_CONVERTER}."
            )


def refuse_any(found: Mapping[str, object], name: str) -> None:
    """`found` says, for each thing that would not be run rightly, whether the checkpoint has it."""
    if what := next((what for what, is_there in found.items() if is_there), None):
        raise BitStateError(f"{name} has {what}, which is not converted: use its GGUF, or {USE_THEIR_CONVERTER}.")
