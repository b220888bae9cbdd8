"""What a report says when a record has a peer: is it faster than what I run, and are the answers the same?"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

from ...base.markup import plain
from ..records.evidence import Evidence, standing
from ..records.kinds.parity import Parity
from ..records.kinds.tg128 import Tg128
from ..records.peer_notes import caveats, introduction
from ..records.record import AnyRecord
from ..records.statistics import paired_speedup

T = TypeVar("T", bound=AnyRecord)
MOST_LINES = 12


def _best(records: list[T], asked: Callable[[T], Hashable]) -> list[T]:
    """Of those with a peer, the best for each thing that was asked. The newest comes first."""
    best = {
        (record.model.id, asked(record), *(row.label for row in (*record.rows, *record.peer_rows))): record
        for record in sorted(records, key=standing)
        if any(not peer.error for peer in record.peer_rows)
    }
    return sorted(best.values(), key=lambda record: record.created, reverse=True)


def _speeds(records: Sequence[Tg128], cpu_named: str) -> list[str]:
    """A line for each peer and model. The fastest of our sides speaks, and the table has the rest."""
    findings: dict[tuple[str, str], list[str]] = defaultdict(list)
    for record in records:
        sides = [row for row in record.rows if not row.kernel.is_stock] or record.rows
        ours = max(sides, key=lambda row: row.median_ts)
        where = "with" if record.machine.cpu == cpu_named else f"on {record.machine.cpu} with"
        start = f"On {record.model.label}, {where} {record.settings.n_threads} threads and timed alike by llama-bench:"
        coarser = ", which rounds more coarsely," if ours.kernel.takes_encodings else ""
        for peer in record.timed_peers:
            ratio, end = (
                paired_speedup(peer.samples_ns, ours.samples_ns),
                " ".join([introduction(peer), *caveats(peer, record.isa)]),
            )
            findings[start, end].append(
                f"{peer.kernel} runs {peer.test} at {peer.median_ts:.1f} t/s, and {ours.label}{coarser} "
                f"{ratio.outcome} it at {ratio}"
            )
    return [f"{start} {'; '.join(own)}. {end}" for (start, end), own in findings.items()]


def _answers(record: Parity) -> Iterator[str]:
    for peer in record.peer_rows:
        if (kld := peer.kld) and (same_top := peer.same_top_share):
            yield " ".join(
                [
                    f"On {peer.n_tokens} tokens of {record.model.label}, the mean KLD between {peer.kernel} and stock "
                    f"is {kld.text('.2g')}, and they agree on {same_top.text('.1%')} of the top tokens.",
                    *(["That is more than rounding explains."] if peer.fault else []),
                    introduction(peer),
                    *caveats(peer),
                ]
            )


def against_peers(groups: Sequence[Evidence]) -> list[str]:
    """From every machine, since the user's records may lie among ours."""
    timed = [record for group in groups for record in _best(group.sound(Tg128), lambda own: own.occasion)]
    scored = [
        record
        for group in groups
        for record in _best([own for own in group.records.values() if isinstance(own, Parity)], lambda _: None)
    ]
    speeds = _speeds(timed, groups[0].cpu) if timed else []
    lines = [f"- **Speed against a peer:** {plain(line)}" for line in speeds[:MOST_LINES]]
    lines += [f"- **A peer's answers:** {plain(line)}" for record in scored for line in _answers(record)][:MOST_LINES]
    return ["\n".join(lines)] if lines else []
