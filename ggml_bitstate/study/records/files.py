"""Records on disk: one JSON file for each measurement, written whole and never replaced."""

import functools
import json
import os
import uuid
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from ...base import storage
from ...base.errors import BitStateError
from ...base.kernel_names import FileKernel, Kernel
from ...base.messages import log
from .kinds import KINDS
from .kinds.microbench_rows import ContenderName
from .record import FORMAT, AnyRecord, Row, speed_over
from .statistics import Cells, with_interval


def _to_builtin(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)


def _to_name(file_kernels: object, kind: type, value: object) -> object:
    """Kernel, Head and the like check their own text."""
    if not isinstance(value, str):
        raise TypeError(f"Expected `str`, got `{type(value).__name__}`")
    is_from_a_file = kind in (Kernel, ContenderName) and isinstance(file_kernels, dict) and value in file_kernels
    return kind(FileKernel(value) if is_from_a_file else value)


def _in_unicode(value: object) -> object:
    """A file's name, or a flag, may hold bytes that are not UTF-8. They become escapes."""
    if isinstance(value, dict):
        return {key: _in_unicode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_in_unicode, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def encode(value: Struct) -> bytes:
    """As JSON, with null for NaN and infinity."""
    return msgspec.json.encode(_in_unicode(msgspec.to_builtins(value, enc_hook=_to_builtin)))


def cells(record: AnyRecord, row: Row) -> Cells:
    """A row's stored and derived figures, for frames and for JSON and CSV output."""
    found = msgspec.json.decode(encode(row), type=Cells)
    for name, rival in record.rivals_of(row).items():
        found |= with_interval(name, speed_over(row, rival))
    found.pop("stored_ratios", None)
    return found | record.derived(row) | (row.stored_ratios or {})


def check_folder(folder: Path) -> None:
    """Before measuring, so that no result is lost for want of a place."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise BitStateError(f"records cannot be written to {folder}: give a writable folder with --results.")


def save(record: AnyRecord, folder: Path) -> Path:
    when = datetime.fromisoformat(record.created).strftime("%Y%m%d-%H%M%S")
    path = folder / f"{record.kind()}-{when}-{uuid.uuid4().hex[:6]}.json"
    with storage.new_file(path) as scratch:
        scratch.write_bytes(encode(record) + b"\n")
    log.info(f"saved {path}")
    return path


def _upgrade_format_1(stored: dict[str, Any]) -> None:
    """It stored ratios beside their samples. They are kept, since rounded samples would give slightly other ones."""
    lists = (rows for key in ("rows", "peers") if isinstance(rows := stored.get(key), list))
    for row in (row for rows in lists for row in rows if isinstance(row, dict)):
        if names := [name for name in row if name.startswith(("speedup", "roofline_share", "ppl_ratio"))]:
            row["stored_ratios"] = {name: row.pop(name) for name in names}
    stored["format"] = 2


def load(path: Path) -> AnyRecord:
    """Upgraded to the current format, and checked. The error says what is wrong with it."""
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise BitStateError(f"it is not readable JSON ({type(error).__name__})") from None
    if not isinstance(stored, dict) or "format" not in stored:
        raise BitStateError("it is not a BitState record")
    if stored["format"] == 1:
        _upgrade_format_1(stored)
    if stored["format"] != FORMAT:
        raise BitStateError(
            f"it has format {stored['format']!r} and this version reads up to {FORMAT}; upgrade ggml-bitstate"
        )
    if not (kind := next((kind for kind in KINDS if kind.kind() == stored.get("kind")), None)):
        raise BitStateError(f"its kind, {stored.get('kind')!r}, is unknown to this version")
    try:
        return msgspec.convert(stored, kind, dec_hook=functools.partial(_to_name, stored.get("kernel_files")))
    except msgspec.ValidationError as error:
        raise BitStateError(f"a field is missing or malformed: {error}") from None


def load_records(folder: Path) -> tuple[dict[str, AnyRecord], dict[str, str]]:
    """The records under `folder`, oldest first, and what is wrong with each other JSON file; both by relative path."""
    records, damaged = {}, {}
    for path in sorted(folder.rglob("*.json")):
        name = path.relative_to(folder).as_posix()
        try:
            records[name] = load(path)
        except BitStateError as error:
            damaged[name] = str(error)
    return dict(sorted(records.items(), key=lambda item: item[1].created)), damaged


def records_at(path: Path) -> dict[str, AnyRecord]:
    """One record, or those of a folder, whose damaged ones are named and left out."""
    if not path.exists():
        raise BitStateError(f"{path} does not exist: give a record's JSON file, or a folder of them.")
    if not path.is_dir():
        try:
            return {path.name: load(path)}
        except BitStateError as error:
            raise BitStateError(f"{path} cannot be read, because {error}: give a record that BitState wrote.") from None
    found, damaged = load_records(path)
    for name, problem in damaged.items():
        log.info(f"skipping the damaged record {path / name}: {problem}")
    return found
