"""Writes a short README.md, its tables/ and plots/, and all of them as report.html, from a folder of records."""

import io
import os
from pathlib import Path
from urllib.parse import quote

import matplotlib as mpl

from ...base.errors import BitStateError
from ...base.markup import csv_text, plain
from ...base.messages import log
from ..records.evidence import Evidence, by_origin
from ..records.figures import STYLE
from ..records.files import load_records
from ..records.kinds import KINDS, PLOTS
from . import headline
from .folder import HTML, README, publish, require_free
from .frames import NAMES as FRAMES
from .frames import frame_of
from .map_picture import MAP
from .page import one_file
from .summary import evidence_of, in_brief, later_plots, summary_of

TITLE = "# Does state-domain reduction compete?"
VERDICTS, MORE_PLOTS, LATEX = "tables/verdicts.md", "tables/plots.md", "tables/headline.tex"
PAGE, SHEET, GROUP_PAGE = "tables/{}.md", "tables/{}.csv", "machine-{}.md"
DOTS_AN_INCH = 200
_UNDATED = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}  # so that a repeat changes nothing
_PLOTS = {"map": MAP} | PLOTS


def _sheets(groups: list[Evidence]) -> dict[str, str]:
    return {SHEET.format(name): csv_text(frame) for name in FRAMES if not (frame := frame_of(groups, name)).empty}


def _pages(groups: list[Evidence]) -> dict[str, str]:
    """One of Markdown for each kind of record."""
    pages = {}
    for kind in KINDS:
        own = [(name, r) for group in groups for name, r in group.records.items() if isinstance(r, kind)]
        if not own:
            continue
        parts = [f"# {kind.TITLE}"]
        for name, record in own:
            source = (
                f"From [{plain(name)}](../{quote(os.fsencode(name))}), on {plain(record.machine.cpu)}, build "
                f"{plain(record.build.id)}."
            )
            parts += [f"## {plain(record.occasion)}", source, *record.table(), *record.appendix()]
        pages[PAGE.format(kind.kind())] = "\n\n".join(parts) + "\n"
    return pages


def _plots(group: Evidence, number: int, figures: str) -> tuple[dict[str, str], dict[str, bytes]]:
    """Each one's Markdown by its name, and the files. There is always a PNG, which every reader of Markdown shows."""
    pictures, files = {}, {}
    with mpl.rc_context(STYLE):
        for name, plot in _PLOTS.items():
            try:
                if figure := plot.draw(group):
                    for kind in dict.fromkeys(["png", figures]):
                        figure.savefig(image := io.BytesIO(), format=kind, dpi=DOTS_AN_INCH, metadata=_UNDATED[kind])
                        files[f"plots/{number}-{name}.{kind}"] = image.getvalue()
                    pictures[name] = f"![{name}](plots/{number}-{name}.png)\\\n*{plot.caption}*"
            except (LookupError, TypeError, ValueError, ArithmeticError) as error:  # a record may lack its rows
                log.info(f"the {name} plot is left out, since it could not be drawn ({error!r})")
    return pictures, files


def _contents(groups: list[Evidence], pages: dict[str, str], damaged: dict[str, str]) -> list[str]:
    titles = {PAGE.format(kind.kind()): kind.TITLE for kind in KINDS} | {MORE_PLOTS: "More plots"}
    links = ", ".join(f"[{title}]({name})" for name, title in titles.items() if name in pages)
    parts = [
        "## The rest",
        f"[The verdicts in full]({VERDICTS}) have every model, the peers and the hardware. See also {links}.",
    ]
    if others := [f"[{plain(group.cpu)}]({GROUP_PAGE.format(number)})" for number, group in enumerate(groups[1:], 2)]:
        parts += [f"Other machines and builds have pages of their own: {', '.join(others)}."]
    if damaged:
        parts += [f"Damaged records were left out. {' '.join(f'{plain(n)}: {plain(p)}.' for n, p in damaged.items())}"]
    return parts


def require_place_for_report(folder: Path) -> None:
    """Before a study measures anything. Its records may start one more group."""
    numbers = range(1, len(by_origin(load_records(folder)[0])) + 2)
    plots = [f"plots/{number}-{name}.png" for number in numbers for name in _PLOTS]
    tables = [VERDICTS, MORE_PLOTS, LATEX, *(PAGE.format(kind.kind()) for kind in KINDS), *map(SHEET.format, FRAMES)]
    require_free(folder, [HTML, *plots, *tables, *map(GROUP_PAGE.format, numbers[1:])])


def write_report(folder: Path, figures: str = "png") -> str:
    """Returns what a terminal should show of it."""
    if not folder.is_dir():
        raise BitStateError(
            f"{folder} is not a folder: give one that holds records, or make some with `bitstate study`."
        )
    require_free(folder, [README])
    found, damaged = load_records(folder)
    groups = by_origin(found)
    for name, problem in damaged.items():
        log.info(f"skipping the damaged record {name}: {problem}")
    if not groups:
        raise BitStateError(f"{folder} holds no usable record: make some with `bitstate study`.")
    pages = {VERDICTS: "\n\n".join(["# The verdicts", *evidence_of(groups[0], groups[1:])]) + "\n"} | _pages(groups)
    sheets = _sheets(groups)
    pictures, images = _plots(groups[0], 1, figures)
    if rest := later_plots(pictures):
        pages[MORE_PLOTS] = "\n\n".join(["# More plots", *rest]).replace("](plots/", "](../plots/") + "\n"
    summary = "\n\n".join([TITLE, *summary_of(groups[0], pictures, groups[1:]), *_contents(groups, pages, damaged)])
    for number, group in enumerate(groups[1:], 2):
        pictures, more = _plots(group, number, figures)
        images |= more
        rest = later_plots(pictures)
        parts = [f"# Machine and build {number}", *summary_of(group, pictures), *rest, *evidence_of(group)]
        pages[GROUP_PAGE.format(number)] = "\n\n".join(parts) + "\n"
    texts = pages | sheets | {HTML: one_file(summary, pages, images)}
    ending = f"[{HTML}]({HTML}) holds all of this in one file, and `tables/` has every figure as CSV."
    frames = (headline.idea_against_control(groups[0]), headline.against_rivals(groups[0]))
    if latex := "\n".join(headline.as_latex(frame) for frame in frames if not frame.empty):
        texts[LATEX] = latex
        ending += f" The tables of speeds are also [in LaTeX]({LATEX})."
    publish(folder, f"{summary}\n\n{ending}", images | {name: text.encode() for name, text in texts.items()})
    for failure in (failure for group in groups[1:] for failure in group.failures):
        log.warning(f"on another machine or build, {failure}")
    return "\n\n".join(in_brief(groups[0], groups[1:]))
