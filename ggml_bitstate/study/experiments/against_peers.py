"""tg128 and parity with peers: the user's own builds of llama.cpp, beside our kernels."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np

from ...base.isas import Isa
from ...base.messages import log, track
from ...base.programs import BENCH
from ...base.setups import Setup
from ...reference.blocks import Array
from ...verify.process import WorkerProcess
from ...verify.worker import Worker
from ..measure.bench import Test
from ..measure.peers import speed
from ..measure.peers.loading import LoadedPeer
from ..measure.peers.logits import MOST_CONTEXT, Chunking, SavedLogits, saved_logits
from ..measure.peers.peer import PeerFailed
from ..measure.peers.speed import SLOWEST_PEER, Results
from ..measure.rig import Rig
from ..records.kinds.parity import Parity
from ..records.kinds.tg128 import Tg128
from ..records.peers import PeerParityRow, PeerSpeedRow, caveats
from ..records.record import PeerRow
from ..records.statistics import given, mean_over_tokens
from . import tg128
from .parity import BASELINE, STEP, divergence, log_softmax, same_top
from .tg128 import speed_fields

# Rounding explains a peer's mean KLD up to a multiple of stock's own from f32, and always up to a floor. A trained
# model's floor allows for a quantised head. Random weights have logits that hardly move, and get almost none.
TIMES_STOCKS_ROUNDING = 50
TRAINED_FLOOR, RANDOM_FLOOR = 0.05, 1e-6


def warn_of_peers(peers: Sequence[PeerRow], isa: Isa | None) -> None:
    for peer in peers:
        for warning in [peer.error] if peer.error else (f"{peer.kernel}: {own}" for own in caveats(peer, isa)):
            log.warning(warning)


# Speed


def _speed_row(loaded: LoadedPeer, test: Test, times: Results[int]) -> PeerSpeedRow:
    name = loaded.peer.name
    outcome = {"error": times.errors[name]} if name in times.errors else speed_fields(name, test, times.peers[name])
    return PeerSpeedRow(**msgspec.structs.asdict(loaded.row) | outcome, test=str(test), **test.sizes)


def measure_speed(
    rig: Rig, setups: list[Setup], loaded_peers: Sequence[LoadedPeer], test: Test, repetitions: int
) -> Tg128:
    """Every speed is llama-bench's. One repetition in our own harness adds what that cannot give, such as latency."""
    record = tg128.measure(rig, setups, test, 1)
    times, ran_as = speed.by_llama_bench(rig, setups, loaded_peers, test, repetitions)
    record.settings = msgspec.structs.replace(record.settings, repetitions=repetitions, reloaded=True, timed_by=BENCH)
    record.rows = [
        msgspec.structs.replace(
            row, **ran_as[row.setup]._asdict(), **speed_fields(row.label, test, times.ours[row.setup])
        )
        for row in record.rows
    ]
    record.peers = [_speed_row(loaded, test, times) for loaded in loaded_peers]
    warn_of_peers(record.peers, record.isa)
    return record


# Answers


class _Distance:
    """Of one side from one peer, for each token."""

    def __init__(self) -> None:
        self.kld: list[float] = []
        self.same_top: list[bool] = []
        self.nll: list[float] = []
        self.peer_nll: list[float] = []

    def extend(self, peer: Array, own: Array, following: Array) -> None:
        self.kld.extend(divergence(peer, own))
        self.same_top.extend(same_top(peer, own))
        self.nll.extend(-own[np.arange(len(own)), following])
        self.peer_nll.extend(-peer[np.arange(len(own)), following])


def _distances(workers: Sequence[WorkerProcess], saved: SavedLogits, name: str) -> dict[Setup, _Distance]:
    """Our sides get the peer's own tokens. The scored ones are decoded one at a time."""
    found: dict[Setup, _Distance] = defaultdict(_Distance)
    chunking, start = saved.chunking, workers[0].call(Worker.tokenize, "")  # which is BOS, if the model has one
    runs = [(chunk, first) for chunk in range(chunking.chunks) for first in range(0, chunking.scored, STEP)]
    for chunk, first in track(runs, f"scoring the tokens of {name}", f"runs of {STEP}"):
        tokens = saved.tokens[chunk].tolist()
        tokens[: len(start)] = start  # as llama-perplexity does, after it has saved them
        scored = slice(first, min(first + STEP, chunking.scored))
        fed, following = (tokens[chunking.first + shift :][scored] for shift in (0, 1))
        for worker in workers:
            if first == 0:
                worker.call(Worker.clear)
                worker.call(Worker.prompt, tokens[: chunking.first])
            own = log_softmax(worker.call(Worker.logits, fed))
            found[worker.setup].extend(log_softmax(saved.logits(chunk, scored, own)), own, following)
    return found


def _fill(row: PeerParityRow, stock: _Distance, record: Parity) -> None:
    row.n_tokens = len(stock.kld)
    row.mean_kld, row.mean_kld_low, row.mean_kld_high = mean_over_tokens(stock.kld)
    row.median_kld, row.p99_kld, row.max_kld = np.percentile(stock.kld, [50, 99, 100]).tolist()
    row.token_kld = [float(f"{value:.3g}") for value in stock.kld]
    row.same_top = float(np.mean(stock.same_top))
    row.ppl, row.ppl_stock = (float(np.exp(np.mean(nll))) for nll in (stock.peer_nll, stock.nll))
    row.quality_meaningful = record.rows[0].quality_meaningful
    rounding = given(record.rows[0].stock_kld_f32) or 0
    row.kld_limit = max(TIMES_STOCKS_ROUNDING * rounding, TRAINED_FLOOR if row.quality_meaningful else RANDOM_FLOOR)
    row.check = "failed" if row.fault else "skipped" if row.other_graph else "passed"


def _against(loaded: LoadedPeer, workers: list[WorkerProcess], text: str, record: Parity) -> dict[Setup, _Distance]:
    start = time.monotonic()
    tokens = workers[0].call(Worker.tokenize, text)
    workers[0].call(Worker.clear)
    vocabulary = workers[0].call(Worker.logits, tokens[:STEP]).shape[1]
    chunking = Chunking.for_scoring(record.settings.n_tokens, len(tokens))
    limit = SLOWEST_PEER * (time.monotonic() - start) * chunking.context * chunking.chunks / STEP
    enough = "\n".join([text] * (2 + 2 * chunking.context // len(tokens)))  # though it scores no more than `chunks`
    log.info(f"running the llama-perplexity of {loaded.peer.name}")
    with tempfile.TemporaryDirectory() as scratch:
        saved = saved_logits(loaded, enough, chunking, vocabulary, record.settings.n_threads, limit, Path(scratch))
        return _distances(workers, saved, loaded.peer.name)


def add_answers(record: Parity, rig: Rig, loaded_peers: Sequence[LoadedPeer], text: str) -> Parity:
    """Gives each peer a row, and each of our rows its distance from the first peer that ran."""
    record.peers = [PeerParityRow(**msgspec.structs.asdict(loaded.row)) for loaded in loaded_peers]
    with ExitStack() as stack:
        workers = [
            stack.enter_context(rig.worker(setup, MOST_CONTEXT))
            for setup in dict.fromkeys([BASELINE, *(row.setup for row in record.rows)])
        ]
        for loaded, row in zip(loaded_peers, record.peers, strict=True):
            if row.error:
                continue
            is_first = not any(other.n_tokens for other in record.peers)
            try:
                distances = _against(loaded, workers if is_first else workers[:1], text, record)
            except PeerFailed as error:
                row.error = str(error)
                continue
            _fill(row, distances[BASELINE], record)
            for own in record.rows if is_first else ():
                own.mean_kld_peer = float(np.mean(distances[own.setup].kld))
                own.same_top_peer = float(np.mean(distances[own.setup].same_top))
    warn_of_peers(record.peers, None)
    return record
