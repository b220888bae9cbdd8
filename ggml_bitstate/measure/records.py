"""Result records: one JSON file for each measurement, written whole and never replaced."""

import json
import math
import os
import uuid
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from .. import machine, storage
from ..build.builder import Build
from ..errors import BitStateError
from ..messages import log
from ..models.model import Model

FORMAT = 1
Record = dict[str, Any]
Row = dict[str, Any]

_FIELDS = {"kind": str, "created": str, "machine": dict, "build": dict, "model": dict, "settings": dict, "rows": list}


def strict(value: Any) -> Any:
    """With null for NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def new_record(kind: str, build: Build, model: Model, settings: dict[str, Any], rows: list[Row], **more: Any) -> Record:
    return {
        "format": FORMAT,
        "kind": kind,
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "machine": machine.describe(),
        "build": build.describe(),
        "model": model.describe(),
        "settings": settings,
        "rows": rows,
        **more,
    }


def check_folder(folder: Path) -> None:
    """Before measuring, so that no result is lost for want of a place."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise BitStateError(f"records cannot be written to {folder}: give a writable folder with --results.")


def save(record: Record, folder: Path) -> Path:
    when = datetime.fromisoformat(record["created"]).strftime("%Y%m%d-%H%M%S")
    path = folder / f"{record['kind']}-{when}-{uuid.uuid4().hex[:6]}.json"
    with storage.new_file(path) as scratch:
        scratch.write_text(json.dumps(strict(record), separators=(",", ":")) + "\n")
    log.info(f"saved {path}")
    return path


def load(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise BitStateError(f"it is not readable JSON ({type(error).__name__})") from None
    if not isinstance(record, dict) or "format" not in record:
        raise BitStateError("it is not a BitState record")
    if record["format"] != FORMAT:
        raise BitStateError(
            f"it has format {record['format']!r} and this version reads {FORMAT}; upgrade ggml-bitstate"
        )
    for field, kind in _FIELDS.items():
        value = record.get(field)
        if not isinstance(value, kind) or (field in ("machine", "build", "model") and "id" not in record[field]):
            raise BitStateError(f"its {field} is missing or malformed")
    if not record["rows"] or not all(isinstance(row, dict) for row in record["rows"]):
        raise BitStateError("its rows are missing or malformed")
    return record


def load_all(folder: Path) -> tuple[dict[str, Record], dict[str, str]]:
    """The records under `folder`, oldest first, and what is wrong with each other JSON file; both by relative path."""
    records, damaged = {}, {}
    for path in sorted(folder.rglob("*.json")):
        name = path.relative_to(folder).as_posix()
        try:
            records[name] = load(path)
        except BitStateError as error:
            damaged[name] = str(error)
    return dict(sorted(records.items(), key=lambda item: item[1]["created"])), damaged
