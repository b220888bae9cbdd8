"""`parity` and `quality`."""

from argparse import Namespace
from collections.abc import Iterator

from ...base import machine
from ...base.cache_types import F16_CACHE
from ...base.errors import BitStateError
from ...base.heads import DENSE
from ...base.programs import PERPLEXITY
from ...models.context_bytes import Context
from ...run.memory import require_sane_context
from ..experiments import against_peers, corpus, layers, parity
from ..experiments.tg128 import after_stock
from ..measure import text
from ..measure.peers.loading import load_peers
from ..measure.peers.peer import peers_from, require_program
from ..measure.room import check_fit
from ..measure.tasks import DEFAULT_TASKS, read_tasks
from ..records.record import AnyRecord
from .inputs import building, cache_types, check_kernel_files, model_and_setups, rig_for
from .outputs import deliver


def run_parity(options: Namespace) -> int:
    prose = text.read_text(options.file or text.DEFAULT_TEXT, parity.characters_for(options.n_tokens))
    require_program(peers := peers_from(options.peers), PERPLEXITY)
    if peers and cache_types(options) != F16_CACHE:
        raise BitStateError(
            "two builds round a cache in different ways, which would hide whether a peer agrees: leave out either "
            "--peer or -ctk and -ctv."
        )
    with building(options):
        model, setups = model_and_setups(options)
        check_kernel_files(setups, options.isa)
        model.require_tokenizer()
        setups = [setup for setup in setups if setup.head != DENSE] or setups
        threads = options.threads or machine.usable_cores()
        check_fit(
            model, parity.sides_for(setups), [threads], Context(parity.CONTEXT, *cache_types(options)), options.isa
        )
    loaded_peers = load_peers(peers, model, flags_are_for_bench=False)
    rig, checks = rig_for(options, model, threads), not options.no_matmul_check
    record = parity.measure(
        rig,
        setups,
        prose,
        options.n_tokens,
        check_matmuls=checks,
        cache=cache_types(options),
    )
    if peers:
        against_peers.add_answers(record, rig, loaded_peers, prose)
    return deliver([record], model, options)


def run_quality(options: Namespace) -> int:
    prose, tasks = text.read_text(options.file or text.DEFAULT_TEXT), read_tasks(options.tasks or DEFAULT_TASKS)
    with building(options):
        model, setups = model_and_setups(options)
        model.require_tokenizer()
        threads = options.threads or machine.usable_cores()
        require_sane_context(model, options.ctx_size, "-c")
        for setup in setups:
            check_fit(model, [setup], [threads], Context(corpus.cached_tokens(options.ctx_size)), options.isa)
        by_layer = [setup for setup in setups if not setup.kernel.is_stock and setup.head == DENSE]
        if options.layers and not by_layer:
            raise BitStateError("--layers needs one of our kernels, such as bitstate: name one with -k.")
        if options.layers and any(setup.only for setup in by_layer):
            raise BitStateError("--layers chooses the tensors itself: leave out --only and --rest.")

    def measurements() -> Iterator[AnyRecord]:
        rig = rig_for(options, model, threads, (PERPLEXITY,))
        material = corpus.Material(prose, tasks, options.ctx_size, options.chunks)
        yield corpus.measure(rig, after_stock(setups), material)
        if options.layers:
            yield layers.measure(rig, by_layer, prose)

    return deliver(measurements(), model, options)
