"""Writes README.md, tables/ and plots/ from a folder of records."""

import json
import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote

import matplotlib as mpl
import pandas as pd

from .. import storage
from ..errors import BitStateError, say
from ..measure import records
from ..measure.records import Record
from . import plots, tables, verdict
from .evidence import Evidence, standing
from .markup import csv_cell, plain

MARK = "<!-- Written by `bitstate report` from the records in this folder. Edits are lost when it runs again. -->"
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


def _sound(name: str, record: Record) -> bool:
    """Tries everything that the report will ask of this record alone."""
    try:
        _section(record)
        _setting(record)
        standing(record)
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


def _write_tables(groups: list[Evidence], folder: Path) -> list[str]:
    links = []
    for kind in tables.KINDS:
        rows = [
            {"record": name, "machine": r["machine"]["id"], "build": r["build"]["id"], "model": r["model"]["name"]}
            | {"model_title": r["model"]["title"], "stand_in": r["model"]["stand_in"]}
            | {key: value for key, value in row.items() if not isinstance(value, list | dict)}
            for group in groups
            for name, r in group.records.items()
            for row in (r["rows"] if r["kind"] == kind else [])
        ]
        if rows:
            (folder / "tables").mkdir(exist_ok=True)
            frame = pd.DataFrame(rows).map(csv_cell).rename(columns=csv_cell)
            frame.to_csv(folder / "tables" / f"{kind}.csv", index=False, float_format="%.10g")
            links.append(f"[{kind}](tables/{kind}.csv)")
    return links


def _write_plots(group: Evidence, folder: Path, number: int) -> list[str]:
    links = []
    with mpl.rc_context(plots.STYLE):
        for name, plot in plots.PLOTS.items():
            try:
                figure = plot(group)
            except _MALFORMED as error:
                say(f"the {name} plot is left out: its record lacks something ({error!r})")
                continue
            if figure:
                (folder / "plots").mkdir(exist_ok=True)
                figure.savefig(folder / "plots" / f"{number}-{name}.png", dpi=100)
                links.append(f"![{name}](plots/{number}-{name}.png)")
    return links


def _group_parts(group: Evidence, folder: Path, number: int) -> list[str]:
    parts = [verdict.answer(group), f"Measured on: {_setting(next(iter(group.records.values())))}"]
    parts += ["## The falsification criteria", verdict.criteria_table(group)]
    parts += ["## Plots", *links] if (links := _write_plots(group, folder, number)) else []
    for kind, (title, _) in tables.KINDS.items():
        own = {name: record for name, record in group.records.items() if record["kind"] == kind}
        parts += [f"## {title}"] if own else []
        for name, record in own.items():
            parts += [f"### [{plain(name)}]({quote(name)})", *_section(record)]
    return parts


def write_report(folder: Path) -> str:
    """Returns the answer in five lines."""
    readme = folder / "README.md"
    if not folder.is_dir():
        raise BitStateError(
            f"{folder} is not a folder: give one that holds records, or make some with `bitstate study`."
        )
    before = readme.read_text(encoding="utf-8", errors="replace") if readme.exists() else MARK
    if MARK not in before:
        raise BitStateError(
            f"{readme} was not written by `bitstate report`, so it is kept: move it, or use another folder."
        )
    groups, damaged = _groups(folder)
    for name, problem in damaged.items():
        say(f"skipping the damaged record {name}: {problem}")
    if not groups:
        raise BitStateError(f"{folder} holds no usable record: make some with `bitstate study`.")
    for old in re.findall(r"\]\((plots/[\w-]+\.png|tables/[\w-]+\.csv)\)", before):
        (folder / old).unlink(missing_ok=True)

    parts = []
    for number, group in enumerate(groups, 1):
        parts += ["# Does state-domain reduction compete?" if number == 1 else f"# Machine and build {number}"]
        parts += _group_parts(group, folder, number)
    if damaged:
        parts += ["# Damaged records, left out", "\n".join(f"- {plain(n)}: {plain(p)}" for n, p in damaged.items())]
    parts += [f"Every row as CSV: {', '.join(_write_tables(groups, folder))}.", MARK]
    scratch = folder / f".README.{storage.digest(*parts)}.part"
    scratch.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    scratch.replace(readme)
    return verdict.answer(groups[0])
