"""The first page of a report, for one machine and build. It starts with what can be read in a minute."""

from collections.abc import Sequence

from ...base.catalogue import KERNELS
from ...base.markup import listed, plain, table
from ..records.columns import portability_note
from ..records.evidence import Evidence
from ..records.kinds.microbench import best_microbench
from ..records.kinds.tg128 import Tg128
from ..records.record import AnyRecord
from . import headline, verdict, win_map
from .answer import alarms, one_line

NAMES = (
    "A *kernel* is the routine that multiplies weights by activations. Ours, bitstate, rounds activations to 8-bit "
    "logarithms (LNS8) and sums them in the state domain, and bitstate-fine:4 is its finest rounding. The control, "
    "int8, is ordinary multiply-add, and stock is llama.cpp without our kernels. KLD is how far predictions move, and "
    "brackets hold 95% intervals. The proposal is judged by seven criteria."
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


def speeds_of(group: Evidence, others: Sequence[Evidence] = ()) -> list[str]:
    """With the peers of `others` too, since a user's records may lie among ours."""
    parts = []
    if not (idea := headline.idea_against_int8(group)).empty:
        parts += ["## The idea against int8", headline.as_markdown(idea), win_map.qualities(group)]
    for own in [group, *(other for other in others if other.best(Tg128, lambda record: record.timed_peers))]:
        if not (rivals := headline.against_rivals(own)).empty:
            title = "## Against what you would otherwise run" + ("" if own is group else f", on {plain(own.cpu)}")
            parts += [title, headline.as_markdown(rivals), headline.RIVALS_CAPTION]
    if models := [record.model.label for record in group.sound(Tg128)]:
        parts += [plain(f"Timed on {listed(list(dict.fromkeys(models)))}.")]
    return list(filter(None, parts))


def summary_of(group: Evidence, pictures: dict[str, str], others: Sequence[Evidence] = ()) -> list[str]:
    """`pictures` has each plot's Markdown, by name."""
    plots = [text for name, text in pictures.items() if name != "map"]
    return [
        *opening(group, [pictures["map"]] if "map" in pictures else []),
        *speeds_of(group, others),
        *("## In hardware", win_map.in_hardware(group)),
        *(["## Plots", *plots] if plots else []),
    ]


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
