"""Our sides and the peers in turns, each a program that is started once a round."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ....base.messages import track
from ....base.setups import Setup
from ..interleaving import interleaved
from .loading import LoadedPeer
from .peer import PeerFailed

SLOWEST_PEER = 50  # times our slowest side's time, beyond which a peer is taken to hang
T = TypeVar("T")


@dataclass
class Results(Generic[T]):
    """One for each round, by setup and by the peer's name. A peer that failed has an error instead."""

    ours: dict[Setup, list[T]]
    peers: dict[str, list[T]]
    errors: dict[str, str]


def in_rounds(
    title: str,
    rounds: int,
    setups: Sequence[Setup],
    run_ours: Callable[[Setup], T],
    loaded_peers: Sequence[LoadedPeer],
    run_peer: Callable[[LoadedPeer, float], T],
) -> Results[T]:
    """Ours go first in the first round, and set the most seconds that `run_peer` is given."""
    errors, slowest = {own.peer.name: own.row.error for own in loaded_peers if own.row.error}, 0.0

    def run(side: Setup | LoadedPeer, _: int) -> Any:
        nonlocal slowest
        if isinstance(side, Setup):
            start, result = time.monotonic(), run_ours(side)
            slowest = max(slowest, time.monotonic() - start)
            return result
        try:
            return None if side.peer.name in errors else run_peer(side, SLOWEST_PEER * slowest)
        except PeerFailed as error:
            errors[side.peer.name] = str(error)

    sides: list[Setup | LoadedPeer] = [*setups, *loaded_peers]
    found = interleaved(sides, track(range(rounds), title, "rounds"), run)
    peers = {loaded.peer.name: own for loaded, own in zip(loaded_peers, found[len(setups) :], strict=True)}
    return Results(dict(zip(setups, found, strict=False)), peers, errors)
