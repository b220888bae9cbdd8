"""Writes README.md, tables/ and plots/ from a folder of records."""

import io
import json
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote

import matplotlib as mpl
import pandas as pd

from ..display.markup import csv_cell, plain
from ..errors import BitStateError
from ..experiments import verdict
from ..measure import records
from ..measure.evidence import Evidence, standing
from ..measure.records import Record, Row
from ..messages import log
from . import plots, tables
from .folder import README, publish, require_free

_MALFORMED = (KeyError, TypeError, ValueError, IndexError, AttributeError, ArithmeticError)


def _setting(record: Record) -> str:
    machine, build = record["machine"], record["build"]
    return plain(
        f"{machine['cpu']}, {machine['cores']} cores, {machine['memory_gib']} GiB, {machine['system']}; "
        f"{build['compiler']}; {build['tree']['name']} ({build['tree']['revision']}), patches {build['patches_id']}, "
        f"kernels {build['kernels_id']}."
    )


def _section(record: Record) -> list[str]:
    parts = tables.KINDS[record["kind"]][1](record)
    return parts + (tables.cost_split(record) if record["kind"] == "tg128" and record["settings"]["n_gen"] else [])


def _csv_rows(name: str, record: Record) -> list[Row]:
    model = record["model"]
    shared = {
        "record": name,
        "machine": record["machine"]["id"],
        "build": record["build"]["id"],
        "model": model["name"],
    }
    shared |= {"model_title": model.get("title", ""), "stand_in": model["stand_in"]}
    return [shared | {k: v for k, v in row.items() if not isinstance(v, list | dict)} for row in record["rows"]]


def _sound(name: str, record: Record) -> bool:
    """Tries everything that the report will ask of this record alone."""
    try:
        _section(record)
        _setting(record)
        standing(record)
        _csv_rows(name, record)
        alone = Evidence({name: record})
        verdict.answer(alone)
        verdict.findings(alone)
        if record["kind"] == "tg128":
            pd.DataFrame(record["steps_us"], index=record["rows"])
    except _MALFORMED:
        return False
    return True


def _groups(folder: Path) -> tuple[list[Evidence], dict[str, str]]:
    """By machine and build, the fullest first."""
    found, damaged = records.load_all(folder)
    groups: dict[str, dict[str, Record]] = defaultdict(dict)
    for name, record in found.items():
        if record["kind"] not in tables.KINDS:
            damaged[name] = f"its kind, {record['kind']!r}, is unknown to this version"
        elif not _sound(name, record):
            damaged[name] = "a field of its rows is missing or malformed"
        else:
            groups[json.dumps([record["machine"]["id"], record["build"]["id"]])][name] = record

    def rank(group: dict[str, Record]) -> tuple[int, str]:
        return len({r["kind"] for r in group.values()}), max(r["created"] for r in group.values())

    return [Evidence(group) for group in sorted(groups.values(), key=rank, reverse=True)], damaged


def _tables(groups: list[Evidence]) -> dict[str, bytes]:
    files = {}
    for kind in tables.KINDS:
        own = [(name, r) for group in groups for name, r in group.records.items() if r["kind"] == kind]
        if rows := [row for name, record in own for row in _csv_rows(name, record)]:
            frame = pd.DataFrame(rows).map(csv_cell).rename(columns=csv_cell)
            files[f"tables/{kind}.csv"] = frame.to_csv(index=False, float_format="%.10g").encode()
    return files


def _plots(group: Evidence, number: int) -> dict[str, bytes]:
    files = {}
    with mpl.rc_context(plots.STYLE):
        for name, plot in plots.PLOTS.items():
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
    for kind, (title, _) in tables.KINDS.items():
        own = {name: record for name, record in group.records.items() if record["kind"] == kind}
        parts += [f"## {title}"] if own else []
        for name, record in own.items():
            parts += [f"### [{plain(name)}]({quote(name)})", *_section(record)]
    return parts


def require_place_for_report(folder: Path) -> None:
    """Before a study measures anything. Its records may start one more group."""
    numbers = range(1, len(_groups(folder)[0]) + 2)
    names = [f"plots/{number}-{name}.png" for number in numbers for name in plots.PLOTS]
    require_free(folder, [*names, *(f"tables/{kind}.csv" for kind in tables.KINDS)])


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
