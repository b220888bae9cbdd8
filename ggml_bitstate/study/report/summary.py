"""The first page of a report, for one machine and build. It starts with what can be read in a minute."""

from collections import defaultdict
from collections.abc import Sequence

from ...base.catalogue import KERNELS
from ...base.kernel_names import FileKernel
from ...base.markup import listed, plain, table
from ..records.columns import portability_note
from ..records.evidence import Evidence
from ..records.kinds.microbench import best_microbench
from ..records.kinds.tg128 import Tg128
from ..records.record import AnyRecord
from . import headline, hypothesis, verdict, win_map
from .answer import alarms, one_line

NAMES = (
    "A *kernel* is the routine that multiplies weights by activations. Ours, bitstate, rounds activations to 8-bit "
    "logarithms (LNS8) and sums them in the state domain; bitstate-fine rounds them more finely. The *control* is the "
    "ordinary kernel that `bitstate chat` runs on a model, such as int8. Stock is llama.cpp without our kernels. KLD "
    "is how far predictions move, and brackets hold 95% intervals."
)
FIRST_PLOTS = ("cost-split", "quality", "latency")  # after the map; the others have a page of their own


def _setting(record: AnyRecord) -> str:
    machine, build = record.machine, record.build
    return plain(
        f"Measured on: {machine.cpu}, {machine.cores} cores, {machine.memory_gib} GiB, {machine.system}; "
        f"{build.compiler}; {build.tree.name} ({build.tree.revision}), patches {build.patches_id}, "
        f"kernels {build.kernels_id}. {portability_note(record)}".strip()
    )


def _section(title: str, *parts: str) -> list[str]:
    """Nothing, if it has nothing to say."""
    return [f"## {title}", *said] if (said := list(filter(None, parts))) else []


def _decoding(group: Evidence, others: Sequence[Evidence]) -> list[str]:
    if not (records := headline.by_instruction_set(group, others)):
        return []
    lead, *more = records
    text = f"This is {lead.rows[0].test} on {lead.model.label}, with {lead.threads} threads, on {group.cpu}."
    for record in (own for own in more if own not in group.records.values()):
        day = record.created[:10]
        text += f" The figures for {record.isa} are from {record.machine.cpu} on {day}, with the build of that day."
    speeds = headline.as_markdown(headline.side_by_side(group, records))
    return _section("Decoding a whole model", speeds, plain(text), win_map.qualities(group))


def _own_work(group: Evidence) -> list[str]:
    """The user's kernel files and roundings."""
    lines: dict[str, list[str]] = defaultdict(list)
    for cell in (cell for cell in win_map.cells(group) if isinstance(cell.kernel, FileKernel)):
        lines[cell.kernel].append(f"in {cell.test} it is {cell.ratio.against(cell.control)}")
    for finding in verdict.findings(group)[5]:
        if finding.case.startswith("with your") and finding.judged.unit == "nats":
            lines[finding.case.rpartition(" ")[2]].append(finding.figure)
    return _section(
        "Your own work", "\n".join("- " + plain(f"{name}: {'; '.join(parts)}.") for name, parts in lines.items())
    )


def _against_rivals(group: Evidence, others: Sequence[Evidence]) -> list[str]:
    """With the peers of `others` too, since a user's records may lie among ours."""
    parts = []
    for own in [group, *(other for other in others if other.best(Tg128, lambda record: record.timed_peers))]:
        if not (rivals := headline.against_rivals(own)).empty:
            title = "Against what you would otherwise run" + ("" if own is group else f", on {plain(own.cpu)}")
            parts += _section(title, headline.as_markdown(rivals), headline.RIVALS_CAPTION)
    return parts


def opening(group: Evidence, others: Sequence[Evidence] = (), picture: Sequence[str] = ()) -> list[str]:
    return [
        *alarms(group),
        one_line(group),
        NAMES,
        *_decoding(group, others),
        *picture,
        *_own_work(group),
        *_section("Does it shorten the chain of additions?", *hypothesis.chain_of_additions(group)),
        *_section("What would have to change", *hypothesis.what_would_have_to_change(group)),
        *_section("The brief's seven criteria", verdict.criteria_lines(group)),
    ]


def in_brief(group: Evidence, others: Sequence[Evidence]) -> list[str]:
    """For a terminal."""
    return [*opening(group, others), *_against_rivals(group, others)]


def summary_of(group: Evidence, pictures: dict[str, str], others: Sequence[Evidence] = ()) -> list[str]:
    """`pictures` has each plot's Markdown, by name."""
    return [
        *opening(group, others, [pictures["map"]] if "map" in pictures else []),
        *_section("Plots", *(pictures.get(name, "") for name in FIRST_PLOTS)),
    ]


def later_plots(pictures: dict[str, str]) -> list[str]:
    return [text for name, text in pictures.items() if name not in ("map", *FIRST_PLOTS)]


def evidence_of(group: Evidence, others: Sequence[Evidence] = ()) -> list[str]:
    """Every cell of the map and every finding, for the reader who doubts the first page."""
    micro = best_microbench(group)
    judged = (
        "The proposal names seven findings that would falsify it. It survives one, or is falsified by it, only if the "
        "whole interval lies on that side of the threshold. Otherwise the verdict is inconclusive. A criterion's first "
        "case decides it."
    )
    judged += f" The times are from one thread with {micro.isa}." if micro else ""
    kernels = table(["kernel", "what it is"], [[name, own.summary] for name, own in KERNELS.items()])
    idea = headline.idea_against_control(group)
    models = list(dict.fromkeys(record.model.label for record in group.sound(Tg128)))
    return [
        _setting(next(iter(group.records.values()))),
        *_section("Whole models, over the control", "" if idea.empty else headline.as_markdown(idea)),
        *_against_rivals(group, others),
        *([plain(f"Timed on {listed(models)}.")] if models else []),
        *_section("In hardware", win_map.in_hardware(group)),
        *("## The kernels", kernels),
        *("## The map", win_map.map_table(group)),
        *("## The criteria", judged, verdict.criteria_table(group)),
    ]
