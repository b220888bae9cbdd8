"""What the clients of a server wait for, through each side's own llama-server."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import msgspec
import numpy as np

from ...base.errors import BitStateError
from ...base.heads import DENSE
from ...base.kernel_names import STOCK
from ...base.programs import PROGRAMS, SERVER
from ...base.setups import Ran, Setup
from ...models.context_bytes import USUAL_DRAFTS
from ...models.model import Model
from ...models.shapes import LONE_BYTES
from ...run.memory import CONTEXT_STEP
from ...run.plan import MTP, NO_DRAFTS, Plan
from ...run.request import Request
from ...run.tools.command import PlannedCommand, prepare
from ...run.tools.invocation import Invocation
from ..measure.conversations import Conversations, Timed
from ..measure.peers.loading import LoadedPeer
from ..measure.peers.speed import in_rounds
from ..measure.rig import Rig, what_ran
from ..measure.running import run_program
from ..measure.tools import reported_in
from ..records.kinds.serve_bench import PeerServeRow, ServeBench, ServeRow, ServeSettings, Waits
from .against_peers import warn_of_peers


def _context(load: ServeSettings) -> int:
    """That holds every conversation, also where a server splits it among its slots."""
    return load.clients * -(-load.tokens // CONTEXT_STEP) * CONTEXT_STEP


def _synthetic_rates(load: ServeSettings, plan: Plan) -> list[str]:
    """llama.cpp wants one for each token of the longest draft."""
    if MTP not in (plan.speculation or ""):
        raise BitStateError("--accept needs an MTP layer, and none runs: use a model such as shape:bonsai2-2b+mtp.")
    longest = plan.paced_drafts or USUAL_DRAFTS
    if len(load.accept) > longest or list(load.accept) != sorted(load.accept, reverse=True):
        raise BitStateError(f"--accept takes up to {longest} rates, each no higher than the last, such as 0.75,0.55.")
    return ["--spec-synth-rates", ",".join(map(str, [*load.accept, *[0] * (longest - len(load.accept))]))]


def _as_serve_would(
    model_text: str, request: Request, drafts: bool, load: ServeSettings, source: str | None
) -> PlannedCommand:
    """With more slots or a longer context only where `serve`'s own would keep a client waiting."""

    def prepared(*more: object) -> PlannedCommand:
        slots = ["-np", load.clients] if load.clients > PROGRAMS[SERVER].slots else []
        arguments = ["-m", model_text, "-t", load.n_threads, *load.cache.arguments(), *slots, *more]
        arguments += [] if drafts else ["--spec-type", NO_DRAFTS]
        return prepare(
            Invocation(SERVER, list(map(str, arguments)), inherits=False), replace(request, chooses=True), source
        )

    command = prepared()
    command = command if (command.plan.context or 0) >= load.clients * load.tokens else prepared("-c", _context(load))
    command.arguments.extend(_synthetic_rates(load, command.plan) if drafts and load.accept else [])
    command.plan.announce()
    return command


def servers_for(
    model_text: str, model: Model, requests: Sequence[Request], load: ServeSettings, source: str | None
) -> dict[Setup, PlannedCommand]:
    """Stock's comes first, unless drafts are what is compared."""
    model.require_tokenizer()
    if load.tokens > (trained := model.setting("context_length") or load.tokens):
        raise BitStateError(
            f"a conversation needs {load.tokens} tokens, and a server gives {model.name} the {trained} that it was "
            "trained for: lower -p, -n or --turns."
        )
    stock = replace(requests[0], kernel=STOCK, head=DENSE)
    sides = product(requests, (False, True)) if load.compares_drafts else product([stock, *requests], [False])
    commands = {side: _as_serve_would(model_text, *side, load, source) for side in dict.fromkeys(sides)}
    return {replace(command.plan.setup, drafts=drafts): command for (_, drafts), command in commands.items()}


def _waits(runs: Sequence[Timed]) -> Waits:
    later = [answer.prompt_tokens_read for run in runs for turn in run.turns[1:] for answer in turn]
    counted = [answer for run in runs for turn in run.counted for answer in turn]
    p50, p95, p99 = np.percentile([gap for run in runs for gap in run.gaps_ns], [50, 95, 99]) / 1e6
    return Waits(
        first_token_ns=[ns for run in runs if (ns := run.first_token_ns(slice(1)))],
        later_first_token_ns=[ns for run in runs if (ns := run.first_token_ns(slice(1, None)))],
        token_ns=[run.token_ns for run in runs],
        whole_ns=[run.whole_ns for run in runs],
        latency_p50_ms=float(p50),
        latency_p95_ms=float(p95),
        latency_p99_ms=float(p99),
        later_prompt_tokens=float(np.mean(later)) if later else None,
        drafted=sum(answer.drafted for answer in counted),
        accepted=sum(answer.accepted for answer in counted),
        turns_that_looped=sum(len(run.turns) - len(run.counted) for run in runs),
    )


def measure(
    rig: Rig,
    servers: dict[Setup, PlannedCommand],
    loaded_peers: Sequence[LoadedPeer],
    load: ServeSettings,
) -> ServeBench:
    vocabulary, ran = rig.model.tensors["token_embd.weight"].rows, dict[Setup, Ran]()
    # Random weights write bytes that are not UTF-8, which one server holds back and another fails on.
    banned = LONE_BYTES if rig.model.stand_in == "random" else ()

    def run_ours(setup: Setup) -> Timed:
        command, clients = servers[setup], Conversations(load, vocabulary, banned)
        variables = command.env | {"GGML_BITSTATE_REPORT": "1"}
        ended = run_program(command.program, [], [*command.arguments, *clients.address], variables, client=clients)
        if problem := ended.problem or (None if clients.timed else clients.problem):
            raise BitStateError(
                f"{SERVER} {problem} ({rig.model.name}, {setup}). The end of its log:\n{ended.end_of_log}"
            )
        assert clients.timed
        if not (setup in ran and ran[setup].isa):  # patch 0017 cuts a slow exit short, and its report with it
            ran[setup] = reported_in(ended.log, setup.kernel)
        return clients.timed

    def run_peer(loaded: LoadedPeer, most_seconds: float) -> Timed:
        peer, clients = loaded.peer, Conversations(load, vocabulary, banned)
        arguments = ["-t", load.n_threads, "-np", load.clients, "-c", _context(load), *load.cache.arguments()]
        ended = peer.run(SERVER, loaded.shards, [*arguments, *peer.arguments, *clients.address], most_seconds, clients)
        if not clients.timed:  # how it ends after its last answer is its own affair
            raise peer.failure(SERVER, ended, ended.problem if ended.hung else clients.problem)
        return clients.timed

    results = in_rounds(f"{load.test} by {SERVER}", load.repetitions, list(servers), run_ours, loaded_peers, run_peer)
    for setup in (setup for setup in servers if not ran[setup].isa):
        run_ours(setup)  # only for its report
        if not (ran[setup].isa or setup.kernel.is_stock):
            raise BitStateError(f"{SERVER} never reported that it ran {setup}: quiet the machine, and try again.")
    peers = [PeerServeRow(**msgspec.structs.asdict(loaded.row)) for loaded in loaded_peers]
    for peer in peers:
        peer.error = results.errors.get(peer.kernel)
        peer.waits = None if peer.error else _waits(results.peers[peer.kernel])
    record = ServeBench(
        **rig.provenance(),
        settings=load,
        rows=[
            ServeRow(
                **what_ran(setup, ran[setup]),
                n_ctx=command.plan.context or 0,
                waits=_waits(results.ours[setup]),
                drafts=setup.drafts,
            )
            for setup, command in servers.items()
        ],
        peers=peers,
    )
    warn_of_peers(peers, record.isa)
    return record
