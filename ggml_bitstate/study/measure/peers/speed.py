"""Our kernels and the peers, all timed by llama-bench."""

from collections.abc import Sequence
from dataclasses import replace

from ....base.programs import BENCH
from ....base.setups import Ran, Setup
from ..bench import Test, bench_arguments, bench_result
from ..rig import Rig
from ..tools import reported_in, run_tool
from .loading import LoadedPeer
from .peer import Peer, PeerFailed
from .rounds import Results, in_rounds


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
