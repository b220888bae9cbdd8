"""Reads records for the report, `compare`, a study that resumes and `load_results`, which agree on what is damaged."""

import os
from pathlib import Path

import pandas as pd

from ...base import storage
from ...base.errors import BitStateError
from ...base.markup import listed
from ...base.messages import log
from ..records.evidence import Evidence, by_origin
from ..records.files import load, load_records
from ..records.kinds import KINDS
from ..records.record import AnyRecord
from .frames import NAMES, frame_of

# What a record can still raise once its types are right: a row that is missing, or a time of zero.
MALFORMED = (LookupError, TypeError, ValueError, ArithmeticError)
_INCOMPLETE = "a row or a figure that the report needs is missing"


def _is_whole(record: AnyRecord) -> bool:
    """Whether its figures can be worked out. No prose is tried, since a fault there is ours and not the record's."""
    try:
        list(record.readings())
        frame_of([Evidence({"": record})], record.kind())
    except MALFORMED:
        return False
    return True


def usable_records(folder: Path) -> tuple[dict[str, AnyRecord], dict[str, str]]:
    """By name, with what is wrong with each of the others."""
    found, damaged = load_records(folder)
    usable = {name: record for name, record in found.items() if _is_whole(record)}
    return usable, damaged | {name: _INCOMPLETE for name in found if name not in usable}


def _usable_record(path: Path) -> AnyRecord:
    if not _is_whole(record := load(path)):
        raise BitStateError(_INCOMPLETE)
    return record


def records_at(path: Path) -> dict[str, AnyRecord]:
    """One record, or those of a folder, whose damaged ones are named and left out."""
    if not path.exists():
        raise BitStateError(f"{path} does not exist: give a record's JSON file, or a folder of them.")
    if not path.is_dir():
        try:
            return {path.name: _usable_record(path)}
        except BitStateError as error:
            raise BitStateError(f"{path} cannot be read, because {error}: give a record that BitState wrote.") from None
    found, damaged = usable_records(path)
    for name, problem in damaged.items():
        log.info(f"skipping the damaged record {path / name}: {problem}")
    return found


def load_results(path: str | os.PathLike[str], experiment: str = "tg128", samples: bool = False) -> pd.DataFrame:
    """The measurements of one kind in a record or a folder of records: a row for each, or for each repetition.

    `experiment` is a kind of record, or "verdicts" or "map" for what the report makes of them.
    """
    if not isinstance(path, str | os.PathLike):
        raise BitStateError(f"path is {path!r}: pass the path of a record, or of a folder of them.")
    if experiment not in NAMES:
        raise BitStateError(f"unknown experiment {experiment!r}: choose from {', '.join(NAMES)}.")
    if samples and experiment not in (sampled := [own.kind() for own in KINDS if "samples" in vars(own)]):
        raise BitStateError(f"{experiment} has no samples: leave samples=True out, which is for {listed(sampled)}.")
    found = records_at(storage.user_path(Path(path)))
    if (frame := frame_of(by_origin(found), experiment, samples)).empty:
        kinds = listed(sorted({record.kind() for record in found.values()})) or "no record"
        raise BitStateError(f"{path} has nothing for {experiment}, since it holds {kinds}: name another experiment.")
    return frame
