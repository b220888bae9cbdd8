"""Our sides and the peers in turns, each a program that is started once a round."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ....base.messages import track
from ....base.setups import Setup
from ...records.statistics import rotated
from .loading import Entrant
from .peer import PeerFailed

SLOWEST_PEER = 50  # times our slowest side's time, beyond which a peer is taken to hang
T = TypeVar("T")


@dataclass
class Results(Generic[T]):
    """One for each round, by setup and by the peer's name. A peer that failed has an error instead."""

    ours: dict[Setup, list[T]] = field(default_factory=dict)
    peers: dict[str, list[T]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


def in_rounds(
    title: str,
    rounds: int,
    setups: Sequence[Setup],
    run_ours: Callable[[Setup], T],
    entrants: Sequence[Entrant],
    run_peer: Callable[[Entrant, float], T],
) -> Results[T]:
    """Ours go first in the first round, and set the most seconds that `run_peer` is given."""
    results = Results[T](errors={own.peer.name: own.row.error for own in entrants if own.row.error})
    sides: list[Setup | Entrant] = [*setups, *entrants]
    slowest = 0.0
    for turn in track(range(rounds), title, "rounds"):
        for side in (sides[i] for i in rotated(len(sides), turn)):
            if isinstance(side, Setup):
                start = time.monotonic()
                results.ours.setdefault(side, []).append(run_ours(side))
                slowest = max(slowest, time.monotonic() - start)
            elif (name := side.peer.name) not in results.errors:
                try:
                    results.peers[name] = [*results.peers.get(name, []), run_peer(side, SLOWEST_PEER * slowest)]
                except PeerFailed as error:
                    results.errors[name] = str(error)
                    results.peers.pop(name, None)
    return results
