"""The first page of a report, for one machine and build. It starts with what can be read in a minute."""

from collections.abc import Sequence

from ...base.catalogue import KERNELS
from ...base.markup import plain, table
from ..records.columns import portability_note
from ..records.evidence import Evidence
from ..records.kinds.microbench import best_microbench
from ..records.record import AnyRecord
from . import headline, verdict, win_map
from .answer import alarms, answer, more_cores, more_states, one_line

NAMES = (
    "A *kernel* is the routine that multiplies weights by activations. Ours, bitstate, rounds activations to 8-bit "
    "logarithms (LNS8) and sums them in the state domain, and bitstate-fine:4 is its finest rounding. The control, "
    "int8, is ordinary multiply-add, and stock is llama.cpp without our kernels. KLD is how far predictions move, and "
    "brackets hold 95% intervals. The proposal is judged by seven criteria."
)
MORE_NAMES = (
    "Mainline is llama.cpp's own Q2_0, and f32 rounds no activation. The control int8-mapped does without repacking. "
    "The brief's own variants are decoded, direct8, tile64, histogram, which counts by popcount, and lns, which adds "
    "as logarithms. The page of verdicts says what each kernel is."
)


def _setting(record: AnyRecord) -> str:
    machine, build = record.machine, record.build
    return plain(
        f"Measured on: {machine.cpu}, {machine.cores} cores, {machine.memory_gib} GiB, {machine.system}; "
        f"{build.compiler}; {build.tree.name} ({build.tree.revision}), patches {build.patches_id}, "
        f"kernels {build.kernels_id}. {portability_note(record)}".strip()
    )


def opening(group: Evidence, picture: Sequence[str] = ()) -> list[str]:
    setting = _setting(next(iter(group.records.values())))
    return [*alarms(group), one_line(group), *picture, NAMES, verdict.criteria_lines(group), setting]


def summary_of(group: Evidence, pictures: dict[str, str], peers: Sequence[str] = ()) -> list[str]:
    """`pictures` has each plot's Markdown, by name. The length does not grow with the number of records."""
    speeds = headline.headline(group)
    sections: dict[str, Sequence[str | None]] = {
        "Against what you would otherwise run": [
            *([] if speeds.empty else [headline.as_markdown(speeds), headline.CAPTION]),
            win_map.qualities(group),
            *peers,
        ],
        "In more detail": [MORE_NAMES, f"{answer(group)}\n- **In hardware:** {win_map.in_hardware(group)}"],
        "More states": [more_states(group)],
        "More cores": [more_cores(group)],
        "Plots": [text for name, text in pictures.items() if name != "map"],
    }
    parts = opening(group, [pictures["map"]] if "map" in pictures else [])
    for title, paragraphs in sections.items():
        parts += [f"## {title}", *filter(None, paragraphs)] if any(paragraphs) else []
    return parts


def evidence_of(group: Evidence) -> list[str]:
    """Every cell of the map and every finding, for the reader who doubts the first page."""
    micro = best_microbench(group)
    judged = (
        "The proposal names seven findings that would falsify it. It survives one, or is falsified by it, only if the "
        "whole interval lies on that side of the threshold. Otherwise the verdict is inconclusive. A criterion's first "
        "case decides it."
    )
    judged += f" The times are from one thread with {micro.isa}." if micro else ""
    kernels = table(["kernel", "what it is"], [[name, own.summary] for name, own in KERNELS.items()])
    return [
        *("## The kernels", kernels),
        *("## The map", win_map.map_table(group)),
        *("## The criteria", judged, verdict.criteria_table(group)),
    ]
