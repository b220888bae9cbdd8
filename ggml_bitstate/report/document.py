"""Writes README.md, tables/ and plots/ from a folder of records."""

import io
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

import matplotlib as mpl

from ..display.figures import STYLE
from ..display.markup import csv_text, plain
from ..errors import BitStateError
from ..experiments import EXPERIMENTS, experiment_of, load_records, verdict
from ..measure.evidence import Evidence
from ..measure.experiment import Experiment
from ..measure.records import AnyRecord, cells
from ..messages import log
from .folder import README, publish, require_free

# What a record can still raise once its types are right: a row that is missing, or a time of zero.
_MALFORMED = (LookupError, TypeError, ValueError, ArithmeticError)
_PLOTS = {name: plot for experiment in EXPERIMENTS for name, plot in experiment.plots.items()}


def _setting(record: AnyRecord) -> str:
    machine, build = record.machine, record.build
    return plain(
        f"{machine.cpu}, {machine.cores} cores, {machine.memory_gib} GiB, {machine.system}; "
        f"{build.compiler}; {build.tree.name} ({build.tree.revision}), patches {build.patches_id}, "
        f"kernels {build.kernels_id}."
    )


def _section(record: AnyRecord) -> list[str]:
    experiment = experiment_of(record)
    return experiment.table(record) + experiment.appendix(record)


def _csv_rows(name: str, record: AnyRecord) -> list[dict[str, object]]:
    model = record.model
    shared = {"record": name, "machine": record.machine.id, "build": record.build.id, "model": model.name}
    scalars = ({k: v for k, v in cells(row).items() if not isinstance(v, list | dict)} for row in record.rows)
    return [{**shared, "model_title": model.title, "stand_in": model.stand_in, **own} for own in scalars]


def _sound(name: str, record: AnyRecord) -> bool:
    """Tries what the report will ask of this record alone."""
    try:
        _section(record)
        alone = Evidence({name: record})
        verdict.answer(alone)
        verdict.findings(alone)
    except _MALFORMED:
        return False
    return True


def _groups(folder: Path) -> tuple[list[Evidence], dict[str, str]]:
    """By machine and build, the fullest first."""
    found, damaged = load_records(folder)
    groups: dict[tuple[str, str], dict[str, AnyRecord]] = defaultdict(dict)
    for name, record in found.items():
        if _sound(name, record):
            groups[record.machine.id, record.build.id][name] = record
        else:
            damaged[name] = "a row or a figure that the report needs is missing"

    def rank(group: dict[str, AnyRecord]) -> tuple[int, str]:
        return len({r.kind() for r in group.values()}), max(r.created for r in group.values())

    return [Evidence(group) for group in sorted(groups.values(), key=rank, reverse=True)], damaged


def _table_name(experiment: Experiment[Any]) -> str:
    return f"tables/{experiment.record.kind()}.csv"


def _tables(groups: list[Evidence]) -> dict[str, bytes]:
    files = {}
    for experiment in EXPERIMENTS:
        own = [(name, r) for group in groups for name, r in group.records.items() if isinstance(r, experiment.record)]
        if rows := [row for name, record in own for row in _csv_rows(name, record)]:
            files[_table_name(experiment)] = csv_text(rows, ".10g").encode()
    return files


def _plots(group: Evidence, number: int) -> dict[str, bytes]:
    files = {}
    with mpl.rc_context(STYLE):
        for name, plot in _PLOTS.items():
            try:
                if figure := plot(group):
                    figure.savefig(image := io.BytesIO(), format="png", dpi=100)
                    files[f"plots/{number}-{name}.png"] = image.getvalue()
            except _MALFORMED as error:
                log.info(f"the {name} plot is left out: its record lacks something ({error!r})")
    return files


def _group_parts(group: Evidence, plotted: list[str]) -> list[str]:
    parts = [verdict.answer(group), f"Measured on: {_setting(next(iter(group.records.values())))}"]
    parts += ["## The falsification criteria", verdict.criteria_table(group)]
    links = [f"![{Path(name).stem.partition('-')[2]}]({name})" for name in plotted]
    parts += ["## Plots", *links] if links else []
    for experiment in EXPERIMENTS:
        own = {name: record for name, record in group.records.items() if isinstance(record, experiment.record)}
        parts += [f"## {experiment.title}"] if own else []
        for name, record in own.items():
            parts += [f"### [{plain(name)}]({quote(name)})", *_section(record)]
    return parts


def require_place_for_report(folder: Path) -> None:
    """Before a study measures anything. Its records may start one more group."""
    numbers = range(1, len(_groups(folder)[0]) + 2)
    names = [f"plots/{number}-{name}.png" for number in numbers for name in _PLOTS]
    require_free(folder, [*names, *map(_table_name, EXPERIMENTS)])


def write_report(folder: Path) -> str:
    """Returns the answer in five lines."""
    if not folder.is_dir():
        raise BitStateError(
            f"{folder} is not a folder: give one that holds records, or make some with `bitstate study`."
        )
    require_free(folder, [README])
    groups, damaged = _groups(folder)
    for name, problem in damaged.items():
        log.info(f"skipping the damaged record {name}: {problem}")
    if not groups:
        raise BitStateError(f"{folder} holds no usable record: make some with `bitstate study`.")
    parts, files = [], _tables(groups)
    links = ", ".join(f"[{Path(name).stem}]({name})" for name in files)
    for number, group in enumerate(groups, 1):
        files |= (plotted := _plots(group, number))
        parts += ["# Does state-domain reduction compete?" if number == 1 else f"# Machine and build {number}"]
        parts += _group_parts(group, list(plotted))
    if damaged:
        parts += ["# Damaged records, left out", "\n".join(f"- {plain(n)}: {plain(p)}" for n, p in damaged.items())]
    publish(folder, "\n\n".join([*parts, f"Every row as CSV: {links}."]), files)
    for failure in (failure for group in groups[1:] for failure in group.failures):
        log.warning(f"on another machine or build, {failure}")
    return verdict.answer(groups[0])
