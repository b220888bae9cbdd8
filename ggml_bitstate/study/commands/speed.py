"""`tg128` and `serve-bench`."""

from argparse import Namespace

from ...base import machine
from ...base.cache_types import F16_CACHE
from ...base.errors import BitStateError, size_text
from ...base.isas import Isa
from ...base.messages import log
from ...base.programs import BENCH, SERVER
from ...base.setups import Setup
from ...cli.shared import model_text
from ...models.context_bytes import Context
from ...models.model import Model
from ...run.choice import best_kernel
from ...run.memory import checks_memory, require_sane_context
from ...run.request import Request
from ..experiments import against_peers, scaling, serve_bench, tg128
from ..experiments.tg128 import after_stock
from ..measure import prompts
from ..measure.bench import Test
from ..measure.conversations import NEW_TOKENS
from ..measure.peers.loading import load_peers
from ..measure.peers.peer import peers_from, require_program
from ..measure.room import check_fit, memory_for, warn_of_busy_cores
from ..records.kinds.scaling import CHECKED_THREADS
from ..records.kinds.serve_bench import ServeSettings
from ..records.kinds.tg128 import Tg128
from .inputs import building, cache_types, check_kernel_files, model_and_setups, named_model, rig_for, tests_of
from .outputs import deliver


def _project(options: Namespace) -> int:
    tokens, *more = options.n_gen
    others = (
        options.threads,
        options.reload,
        options.peers,
        cache_types(options) != F16_CACHE,
        *options.n_prompt,
        *options.n_depth,
    )
    if more or not tokens or any(others):
        raise BitStateError(
            "--project times decoding on 1 and 2 threads: give one -n, and no -t, -p, -d, -ctk, -ctv, --reload or "
            "--peer."
        )
    if machine.usable_cores() < CHECKED_THREADS:
        raise BitStateError("--project checks itself on two cores, and one is usable: run it where there are more.")
    with building(options):
        model, setups = model_and_setups(options)
        check_kernel_files(setups, options.isa)
        require_sane_context(model, tokens, "-n")
        for setup in setups:
            check_fit(model, [setup, setup], [CHECKED_THREADS], Context(tokens), options.isa)
    rig = rig_for(options, model)
    warn_of_busy_cores(CHECKED_THREADS)
    record = scaling.measure(rig, after_stock(setups), tokens, options.repetitions)
    return deliver([record], model, options)


def _with_the_control(model: Model, setups: list[Setup], context: Context, isa: Isa | None) -> list[Setup]:
    """The kernel that `chat` would run, with each head, unless memory is too short for it."""
    control = best_kernel([model], isa, machine.resources())
    more = list(dict.fromkeys([*setups, *(Setup(control, setup.head) for setup in setups)]))
    if checks_memory() and (short := memory_for(model, more, context, isa) - machine.free_memory()) > 0:
        log.info(
            f"the control, {control}, is left out for want of {size_text(short)} of memory: time it with -k {control}"
        )
        return setups
    return more


def run_tg128(options: Namespace) -> int:
    if options.project:
        return _project(options)
    threads = options.threads or [machine.usable_cores()]
    tests = tests_of(options, threads, cache_types(options))
    peers = peers_from(options.peers)
    with building(options):
        model, setups = model_and_setups(options)
        check_kernel_files(setups, options.isa)
        setups = after_stock(setups)
        context = max(test.context for test in tests)
        require_sane_context(model, context, "-d and -n or -p")
        copy = Context(max(options.n_depth), *cache_types(options)).state_bytes(model) if any(options.n_depth) else 0
        held = Context(context, *cache_types(options), other_bytes=copy)
        check_fit(model, setups, threads, held, options.isa)
        if not (options.kernel or any(setup.only for setup in setups)):
            setups = _with_the_control(model, setups, held, options.isa)
    loaded_peers = load_peers(peers, model)
    rig = rig_for(options, model, tools=(BENCH,) if peers else ())
    warn_of_busy_cores(max(threads))

    def measure(test: Test) -> Tg128:
        if peers:
            return against_peers.measure_speed(rig, setups, loaded_peers, test, options.repetitions)
        return tg128.measure(rig, setups, test, options.repetitions, options.reload)

    return deliver(map(measure, tests), model, options)


def run_serve_bench(options: Namespace) -> int:
    require_program(peers := peers_from(options.peers), SERVER)
    requests = [
        Request.of(kernel, options.head, options.isa, only=options.only, rest=options.rest) for kernel in options.kernel
    ]
    threads = options.threads or machine.usable_cores()
    sizes = (threads, options.n_prompt, options.n_gen, options.turns, NEW_TOKENS)
    if options.text:
        sizes = (threads, prompts.MOST_TOKENS, options.n_gen, len(prompts.prompts_of(options.text)), 0)
    cache = {"type_k": options.cache_type_k, "type_v": options.cache_type_v}
    drafting = (options.text, options.drafts or bool(options.accept), tuple(options.accept))
    loads = [ServeSettings(*sizes, clients, options.repetitions, *drafting, **cache) for clients in options.clients]
    with building(options):
        model = named_model(options)
    servers = [
        serve_bench.servers_for(model_text(options, "demo"), model, requests, load, options.source) for load in loads
    ]
    loaded_peers = load_peers(peers, model, flags_are_for_bench=False)
    rig = rig_for(options, model, threads, (SERVER,))
    warn_of_busy_cores(threads)
    records = (serve_bench.measure(rig, own, loaded_peers, load) for own, load in zip(servers, loads, strict=True))
    return deliver(records, model, options)
