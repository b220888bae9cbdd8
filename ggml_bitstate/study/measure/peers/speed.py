"""Times our sides and the peers in turns, each as a program that is started once a round."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from ....base.messages import track
from ....base.programs import BENCH
from ....base.setups import Ran, Setup
from ..bench import Test, bench_arguments, bench_result
from ..interleaving import interleaved
from ..rig import Rig
from ..tools import reported_in, run_tool
from .loading import LoadedPeer
from .peer import Peer, PeerFailed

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


def _asked_of(peer: Peer, test: Test) -> tuple[list[object], Test]:
    """Its arguments, and the test that it will say it ran. ik_llama.cpp has -gp, which decodes after a prompt."""
    if not test.n_depth or peer.takes(BENCH, "-d"):
        return bench_arguments(test, peer.takes(BENCH, "--no-warmup")), test
    if test.n_gen and peer.takes(BENCH, "-gp"):
        arguments = [*bench_arguments(Test(test.n_threads)), "-gp", f"{test.n_depth},{test.n_gen}"]
        return arguments, replace(test, n_prompt=test.n_depth, n_depth=0)
    raise PeerFailed(f"the {BENCH} of {peer.name} has no -d, so it cannot time {test}: race it with serve-bench.")


def _time_peer(loaded: LoadedPeer, test: Test, most_seconds: float) -> int:
    peer = loaded.peer
    asked, expected = _asked_of(peer, test)
    arguments = ["-t", test.n_threads, *asked, *test.cache.arguments(peer.arguments), *peer.arguments]
    ended = peer.run(BENCH, loaded.shards, arguments, most_seconds)
    if ended.problem:
        raise peer.failure(BENCH, ended)
    try:
        return bench_result(ended.results, expected).nanoseconds
    except ValueError as error:
        raise peer.failure(BENCH, ended, str(error)) from None


def by_llama_bench(
    rig: Rig, setups: Sequence[Setup], loaded_peers: Sequence[LoadedPeer], test: Test, rounds: int
) -> tuple[Results[int], dict[Setup, Ran]]:
    """Nanoseconds, and what ran on each of our sides."""
    rig, ran = replace(rig, threads=test.n_threads).with_tool(BENCH), dict[Setup, Ran]()

    def time_ours(setup: Setup) -> int:
        output = run_tool(rig, BENCH, setup, *bench_arguments(test), *test.cache.arguments())
        ran[setup] = reported_in(output.log, setup.kernel)
        return bench_result(output.results, test).nanoseconds

    title = f"{test} by {BENCH}, {test.n_threads} threads"
    return in_rounds(title, rounds, setups, time_ours, loaded_peers, lambda own, most: _time_peer(own, test, most)), ran
