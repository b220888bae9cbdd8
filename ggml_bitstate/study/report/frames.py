"""Records as tidy pandas frames. The report's CSV files are these."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import pandas as pd

from ...base import storage
from ...base.catalogue import KERNELS
from ...base.encoding import DEFAULT
from ...base.errors import BitStateError, safe_to_show
from ...base.kernel_names import Kernel
from ...base.markup import listed
from ..records import files
from ..records.evidence import Evidence, by_origin
from ..records.files import records_at
from ..records.kinds import KINDS
from ..records.record import AnyRecord, Row
from ..records.statistics import Cells, with_interval
from . import verdict, win_map

VERDICTS, MAP = "verdicts", "map"
NAMES = (*(kind.kind() for kind in KINDS), VERDICTS, MAP)
NOT_APPLICABLE = "none"  # in a column to group by, where pandas would drop a row with a missing value
_LEADING = ("record", "cpu", "isa", "n_threads", "model", "kernel", "head", "encoding", "tree")
_TEXT_THAT_MAY_BE_ABSENT = {"stand_in", "step", "check", "limit", "test", "commit", "copy_type", "other_graph", "error"}


def _origin(name: str, record: AnyRecord) -> Cells:
    return {
        "record": safe_to_show(name),
        "created": record.created,
        "machine": record.machine.id,
        "cpu": record.machine.cpu,
        "cores": record.machine.cores,
        "memory_gib": record.machine.memory_gib,
        "build": record.build.id,
        "tree": record.build.tree.name,
        "model": record.model.name,
        "model_title": record.model.title,
        "stand_in": record.model.stand_in,
        "step": record.study.topic if record.study else None,
        "record_failed": bool(record.failures),
        "isa": record.isa,
        "n_threads": record.threads,
    }


def _completed(cells: Cells) -> Cells:
    """With every column that says what ran, and with no list."""
    kernel = str(cells.get("kernel") or NOT_APPLICABLE)
    rounds_to_lns8 = kernel.partition(":")[0] in KERNELS and Kernel(kernel).takes_encodings
    encoding = cells.get("encoding") or (DEFAULT if rounds_to_lns8 else NOT_APPLICABLE)
    cells = cells | {"kernel": kernel, "isa": cells["isa"] or NOT_APPLICABLE, "encoding": encoding}
    cells |= {"head": cells.get("head") or NOT_APPLICABLE}
    cells |= {
        key: " ".join(words) for key in ("flags", "cpu_features", "ops") if isinstance(words := cells.get(key), list)
    }
    scalars = {key: value for key, value in cells.items() if not isinstance(value, list | dict)}
    return {key: str(value) if isinstance(value, str) else value for key, value in scalars.items()}


def _lines(name: str, record: AnyRecord, samples: bool) -> Iterator[Cells]:
    shared = msgspec.to_builtins(record.settings, enc_hook=str) | _origin(name, record)
    rows: list[Row] = [*record.rows, *record.peer_rows]
    for row in rows:
        own = shared | files.cells(record, row)
        each = record.samples(row) if samples else [{}]
        yield from (_completed(own | sample) for sample in each)


def _verdicts(group: Evidence) -> Iterator[Cells]:
    for number, (criterion, findings) in enumerate(zip(verdict.CRITERIA, verdict.findings(group), strict=True), 1):
        for finding in findings:
            judged = finding.judged
            yield _completed(
                _origin(group.name_of(judged.record), judged.record)
                | {"isa": judged.record.isa or next((getattr(row, "isa", None) for row in judged.record.rows), None)}
                | {"criterion": number, "falsified_if": criterion, "kernel": finding.kernel, "figure": finding.figure}
                | {"case": finding.case, "decides": finding.case == findings[0].case, "encoding": finding.encoding}
                | with_interval("value", judged.value)
                | {"unit": judged.unit, "threshold": judged.threshold, "verdict": finding.verdict.value}
                | {"limit": finding.limit if finding.verdict is verdict.Verdict.FALSIFIED else None}
            )


def _map(group: Evidence) -> Iterator[Cells]:
    for cell in win_map.cells(group):
        yield _completed(
            _origin(group.name_of(cell.record), cell.record)
            | {"kernel": cell.kernel, "scale_span": cell.scale_span, "work": cell.work, "test": cell.test or None}
            | with_interval("speedup_int8", cell.ratio)
            | {"control": cell.control, "outcome": cell.outcome, "quality": cell.quality.value}
        )


def frame_of(groups: Sequence[Evidence], experiment: str, samples: bool = False) -> pd.DataFrame:
    """It has no rows if no record is of that kind."""
    if summary := {VERDICTS: _verdicts, MAP: _map}.get(experiment):
        lines = [line for group in groups for line in summary(group)]
    else:
        named = (pair for group in groups for pair in group.records.items() if pair[1].kind() == experiment)
        lines = [line for name, record in named for line in _lines(name, record, samples)]
    frame = pd.DataFrame(lines, columns=list(dict.fromkeys([*_LEADING, *(key for line in lines for key in line)])))
    empty = {name for name in frame.columns if frame[name].isna().all()}
    return frame.astype(dict.fromkeys(empty - _TEXT_THAT_MAY_BE_ABSENT, float))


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
