"""What each command does. Input is checked before anything slow begins."""

import json
import os
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ..base import machine, markup, storage
from ..base.background import meanwhile
from ..base.cache_types import F16_CACHE, CacheTypes
from ..base.encoding import DEFAULT, Encoding
from ..base.environment import variables
from ..base.errors import BitStateError, safe_to_show, size_text
from ..base.heads import DENSE, Head
from ..base.isas import Isa
from ..base.kernel_names import BITSTATE, INT8, TREE_DOTS, FileKernel, Kernel
from ..base.messages import log
from ..base.programs import BENCH, PERPLEXITY, SERVER
from ..base.setups import ONLY, REST, Setup, setups_of
from ..build.builder import is_built
from ..kernels import native
from ..kernels.kernel_file import compile_kernel
from ..models import inspection
from ..models.context_bytes import Context
from ..models.model import ORDER_VARIABLE, Model
from ..models.resolve import resolve
from ..models.stand_ins import StandIn
from ..reference.i2_s import Order
from ..run.memory import NO_CHECK, require_sane_context
from ..run.mixing import Mix
from ..run.order_trial import in_found_order
from ..run.request import Request
from ..study.experiments import (
    against_peers,
    corpus,
    gpu,
    hardware,
    layers,
    microbench,
    parity,
    scaling,
    serve_bench,
    spans,
    tg128,
)
from ..study.experiments.study import run_study
from ..study.experiments.tg128 import after_stock, setups_for
from ..study.gpu.device import Gpu
from ..study.measure import text
from ..study.measure.bench import Test
from ..study.measure.capture import capture, pooled
from ..study.measure.checks import likely_cause
from ..study.measure.conversations import Load
from ..study.measure.peers.loading import enter_all
from ..study.measure.peers.peer import peers_from, require_program
from ..study.measure.room import check_fit, usable_heads, warn_of_busy_cores
from ..study.measure.study import Study
from ..study.measure.tasks import DEFAULT_TASKS, read_tasks
from ..study.records.files import check_folder, save
from ..study.records.kinds import experiment_of
from ..study.records.kinds.hardware import Hardware
from ..study.records.kinds.scaling import CHECKED_THREADS
from ..study.records.kinds.tg128 import Tg128
from ..study.records.record import AnyRecord
from ..study.rtl import tools as rtl_tools
from ..study.rtl.choices import chosen_designs
from ..study.rtl.synthesis import first_buffer
from ..verify.tree_trial import trusted_build
from . import stored, using
from .explain import explain
from .shared import keep_stdout_for_results, model_text, print_data


def _model(options: Namespace, default: str = "demo") -> Model:
    return in_found_order(resolve(model_text(options, default)), options.source)


def _cache(options: Namespace) -> CacheTypes:
    return CacheTypes(options.cache_type_k, options.cache_type_v)


@contextmanager
def _building(options: Namespace) -> Iterator[None]:
    """Starts the build if getting the model is slow. The shared options are checked before the wait for it."""
    with meanwhile(lambda: trusted_build(options.source)):
        yield
        check_folder(options.results)
        if "isa" in options and (options.isa or os.environ.get("GGML_BITSTATE_ISA")):
            native.isa_number(options.isa)


def _from_files(options: Namespace) -> list[Kernel]:
    if files := getattr(options, "kernel_file", ()):
        said = f"a kernel crashed: check the pointers and sizes in {safe_to_show(' and '.join(files))}."
        native.library().bs_explain_crashes(f"\nbitstate: error: {said}\n".encode(), 1)
    return [compile_kernel(path, options.isa) for path in files]


def _sides(options: Namespace) -> tuple[Model, list[Setup]]:
    """Each kernel under each encoding, with the dense head and with any other that suits the model."""
    kernels = list(map(Kernel, options.kernel or ()))
    heads = list(map(Head, options.head))
    encodings = list(map(Encoding, options.encoding or [DEFAULT]))
    roundings = parity.rounding_setups(getattr(options, "rounding", ()))
    kernels += _from_files(options)
    kernels = kernels or ([] if roundings and not options.encoding else [BITSTATE])
    dense = setups_of(kernels, encodings=encodings) + roundings
    model = _model(options)
    heads = usable_heads(model, heads)
    mix = Mix.asked(options.only, options.rest)
    return model, [mix.applied_to(replace(setup, head=head), [model]) for setup in dense for head in heads]


def _check_files(setups: list[Setup], isa: Isa | None) -> None:
    for kernel in {setup.kernel for setup in setups if isinstance(setup.kernel, FileKernel)}:
        microbench.check(kernel, isa)


def _show(made: list[AnyRecord], output: str) -> None:
    rows = [
        {"model": r.model.name, "stand_in": r.model.stand_in, **experiment_of(r).cells(r, row)}
        for r in made
        for row in (*r.rows, *r.peer_rows)
    ]
    print_data(output, rows, lambda: "\n\n".join(part for r in made for part in experiment_of(r).table(r)))


def _exit_status(made: Sequence[tuple[AnyRecord, Model | None]]) -> int:
    """1, with what failed and why, if any check did."""
    failed = dict.fromkeys(failure for record, _ in made for failure in record.failures)
    for failure in failed:
        log.error(f"{failure}")
    ran = ((record, model) for record, model in made if model and record.failures and not isinstance(record, Hardware))
    for record, model in {model.name: (record, model) for record, model in ran}.values():
        log.info(likely_cause(model, record))
    return int(bool(failed))


def _deliver(measurements: Iterable[AnyRecord], model: Model | None, options: Namespace) -> int:
    """Saves each record as it comes. Whatever goes wrong, what has been measured is printed."""
    made: list[AnyRecord] = []
    try:
        for record in measurements:
            made.append(record)
            save(record, options.results)
    finally:
        if made:
            _show(made, options.output)
    return _exit_status([(record, model) for record in made])


def _build(options: Namespace) -> None:
    made = trusted_build(options.source)
    native.available_isas()  # since its programs may be run with any
    log.info(
        f"built {made.tree.name} ({made.tree.revision}) with patches {', '.join(p[:4] for p in made.tree.patches)}"
    )
    print(made.bin)


def _inspect(options: Namespace) -> None:
    facts = inspection.inspect(in_found_order(resolve(model_text(options)), may_run=False), options.scan)
    if options.output == "json":
        print(json.dumps(facts, indent=1))
    elif options.output == "csv":
        print(markup.csv_text([facts]), end="")
    else:
        shown = {
            key: size_text(value) if "bytes" in key and isinstance(value, int) else value
            for key, value in facts.items()
            if value is not None
        }
        rows = [
            (key.removesuffix("_bytes").replace("_", " "), f"{v:.4g}" if isinstance(v, float) else v)
            for key, v in shown.items()
        ]
        print(markup.table(["fact", "value"], rows))


def _make_model(options: Namespace) -> None:
    stand_in = StandIn.parse(options.name, options.type, options.head)
    if options.out:
        stand_in.write(options.out)
    print(options.out or stand_in.cached())


def _project(options: Namespace) -> int:
    tokens, *more = options.n_gen
    others = (
        options.threads,
        options.reload,
        options.peers,
        _cache(options) != F16_CACHE,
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
    with _building(options):
        model, setups = _sides(options)
        _check_files(setups, options.isa)
        require_sane_context(model, tokens, "-n")
        for setup in setups:
            check_fit(model, [setup, setup], [CHECKED_THREADS], Context(tokens), options.isa)
    made = trusted_build(options.source)
    warn_of_busy_cores(CHECKED_THREADS)
    record = scaling.measure(made, model, after_stock(setups), tokens, options.repetitions, options.isa)
    return _deliver([record], model, options)


def _tg128(options: Namespace) -> int:
    if options.project:
        return _project(options)
    threads = options.threads or [machine.usable_cores()]
    lengths = [(p, 0) for p in options.n_prompt if p] + [(0, n) for n in options.n_gen if n]
    if not lengths:
        raise BitStateError("-n and -p are both 0, so there is nothing to measure: give one a number of tokens.")
    peers = peers_from(options.peers)
    with _building(options):
        model, setups = _sides(options)
        _check_files(setups, options.isa)
        setups = after_stock(setups)
        tests = [Test(t, p, n, d, _cache(options)) for t in threads for d in options.n_depth for p, n in lengths]
        context = max(test.context for test in tests)
        require_sane_context(model, context, "-d and -n or -p")
        copy = Context(max(options.n_depth), *_cache(options)).state_bytes(model) if any(options.n_depth) else 0
        check_fit(model, setups, threads, Context(context, *_cache(options), other_bytes=copy), options.isa)
    entrants = enter_all(peers, model)
    made = trusted_build(options.source, (BENCH,) if peers else ())
    warn_of_busy_cores(max(threads))

    def measure(test: Test) -> Tg128:
        if peers:
            return against_peers.measure_speed(
                options.source, model, setups, entrants, test, options.repetitions, options.isa
            )
        return tg128.measure(made, model, setups, test, options.repetitions, options.isa, options.reload)

    return _deliver(map(measure, tests), model, options)


def _serve_bench(options: Namespace) -> int:
    require_program(peers := peers_from(options.peers), SERVER)
    requests = [
        Request.of(kernel, options.head, options.isa, only=options.only, rest=options.rest) for kernel in options.kernel
    ]
    threads = options.threads or machine.usable_cores()
    loads = [Load(threads, options.n_prompt, options.n_gen, options.turns, n, _cache(options)) for n in options.clients]
    with _building(options):
        model = _model(options)
    servers = [
        serve_bench.servers_for(model_text(options, "demo"), model, requests, load, options.source) for load in loads
    ]
    entrants = enter_all(peers, model, flags_are_for_bench=False)
    made = trusted_build(options.source, (SERVER,))
    warn_of_busy_cores(threads)
    records = (
        serve_bench.measure(made, model, own, entrants, load, options.repetitions)
        for own, load in zip(servers, loads, strict=True)
    )
    return _deliver(records, model, options)


def _parity(options: Namespace) -> int:
    prose = text.read_text(options.file or text.DEFAULT_TEXT, parity.characters_for(options.n_tokens))
    require_program(peers := peers_from(options.peers), PERPLEXITY)
    if peers and _cache(options) != F16_CACHE:
        raise BitStateError(
            "two builds round a cache in different ways, which would hide whether a peer agrees: leave out either "
            "--peer or -ctk and -ctv."
        )
    with _building(options):
        model, setups = _sides(options)
        _check_files(setups, options.isa)
        model.require_tokenizer()
        setups = [setup for setup in setups if setup.head != DENSE] or setups
        threads = options.threads or machine.usable_cores()
        check_fit(model, parity.sides_for(setups), [threads], Context(parity.CONTEXT, *_cache(options)), options.isa)
    entrants = enter_all(peers, model, flags_are_for_bench=False)
    made, checks = trusted_build(options.source), not options.no_matmul_check
    record = parity.measure(
        made, model, setups, prose, options.n_tokens, threads, options.isa, check_matmuls=checks, cache=_cache(options)
    )
    if peers:
        against_peers.add_answers(record, made, model, entrants, prose, options.isa)
    return _deliver([record], model, options)


def _quality(options: Namespace) -> int:
    prose, tasks = text.read_text(options.file or text.DEFAULT_TEXT), read_tasks(options.tasks or DEFAULT_TASKS)
    with _building(options):
        model, setups = _sides(options)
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
        material = corpus.Material(prose, tasks, options.ctx_size, options.chunks)
        yield corpus.measure(options.source, model, after_stock(setups), material, threads, options.isa)
        if options.layers:
            yield layers.measure(trusted_build(options.source), model, by_layer, prose, threads, options.isa)

    return _deliver(measurements(), model, options)


def _contender(name: str) -> str:
    Kernel.require_among(name, microbench.EVERY_KERNEL)
    return name if name in TREE_DOTS else Kernel(name)


def _model_for_activations(options: Namespace, default: str) -> Model:
    with _building(options):
        model = _model(options, default)
        model.require_tokenizer()
        check_fit(model, [parity.BASELINE], [machine.usable_cores()], Context(parity.CONTEXT))
    return model


def _spans(options: Namespace) -> int:
    for name in (kernels := options.kernel or [BITSTATE]):
        Kernel.require_among(name, spans.SWEPT_KERNELS)
    model = _model_for_activations(options, spans.model_for(options.quick))
    rounds = options.repetitions or microbench.default_rounds(options.quick)
    record = spans.measure(
        trusted_build(options.source), model, list(map(Kernel, kernels)), rounds, options.quick, options.isa
    )
    return _deliver([record], model, options)


def _microbench(options: Namespace) -> int:
    custom = microbench.custom_cases(options.rows, options.width, options.zeros, options.states)
    if options.spans and (custom or options.kernel_file):
        raise BitStateError(
            "--spans has matrices and kernels of its own: leave it out, or --rows, --width, --zeros, --states and "
            "--kernel-file."
        )
    if options.spans:
        return _spans(options)
    kernels, from_files = list(map(_contender, options.kernel or ())), _from_files(options)
    if from_files:
        kernels = [*from_files, *(kernels or (INT8, BITSTATE))]
        custom = custom or microbench.custom_cases([microbench.HEADLINE_ROWS], None, None, None)
    rounds = options.repetitions or microbench.default_rounds(options.quick)
    if custom and not (options.model or options.model_flag):
        check_folder(options.results)
        wants_tree = options.source or is_built(options.source) or any(name in TREE_DOTS for name in kernels)
        model, made = None, trusted_build(options.source) if wants_tree else None
        tiles = microbench.gaussian_tiles()
    else:
        model, made = _model_for_activations(options, "demo"), trusted_build(options.source)
        tiles = pooled(capture(made, model, machine.usable_cores()))
    facts = model or microbench.GAUSSIAN
    record = microbench.measure(made, facts, tiles, kernels or None, rounds, options.quick, options.isa, custom)
    return _deliver([record], model, options)


def _rtl(options: Namespace) -> int:
    designs = chosen_designs(options.cores, options.lanes, options.spans, options.rows, options.quick)
    liberty = options.liberty or rtl_tools.DEFAULT_LIBERTY
    rtl_tools.require(*rtl_tools.PACKAGES, liberty=liberty)
    first_buffer(liberty)
    check_folder(options.results)
    if options.emit:
        log.info(f"wrote {len(hardware.emit(designs, options.emit))} cores to {options.emit}")
    model = _model_for_activations(options, "demo-rows")
    record = hardware.measure(trusted_build(options.source), model, designs, liberty, options.quick)
    return _deliver([record], model, options)


def _gpu(options: Namespace) -> int:
    device = Gpu()
    check_folder(options.results)
    return _deliver([gpu.measure(device, options.repetitions)], None, options)


def _compare(options: Namespace) -> None:
    from .compare import compare  # pandas is slow to import

    compare(options)


def _write_report(folder: Path, figures: str = "png") -> None:
    from ..study.report.document import write_report  # matplotlib is slow to import

    print(write_report(folder, figures))
    log.info(f"the report is {folder / 'README.md'}, and in one file {folder / 'report.html'}")


def _study(options: Namespace) -> int:
    peers = tuple(peers_from(options.peers))
    with _building(options):
        model, threads = _model(options), options.threads or machine.usable_cores()
        model.require_tokenizer()
        from ..study.report.document import require_place_for_report
        from ..study.report.loading import usable_records

        require_place_for_report(options.results)
        check_fit(model, setups_for([BITSTATE]), [threads], Context(parity.CONTEXT))
    build = trusted_build(options.source)
    study, made = Study(build, model, threads, options.quick, options.isa, options.source, peers), []
    warn_of_busy_cores(threads)
    earlier = {} if options.fresh else usable_records(options.results)[0]
    for record, measured, is_new in run_study(study, earlier.values()):
        made.append((record, measured))
        try:
            if is_new:
                save(record, options.results)
        except (OSError, BitStateError):
            _show([record], "md")
            raise
    _write_report(options.results)
    return _exit_status(made)


def _warn_of_unused_variables(options: Namespace) -> None:
    unused = [f"GGML_BITSTATE_{name}" for name in ("KERNEL", "HEAD", "HEAD_TOP", "ENCODING", "TRY_OP", "ROUNDING")]
    for name in filter(os.environ.get, unused if "only" in options else [*unused, ONLY, REST]):
        log.warning(f"{name} has no effect on `bitstate {options.command}`, whose flags say what runs")


def dispatch(options: Namespace) -> int:
    """Runs the command, and returns its exit status."""
    for name, value in vars(options).items():
        if isinstance(value, Path):
            setattr(options, name, storage.user_path(value))
    if "isa" in options:
        options.isa = Isa.optional(options.isa)
        _warn_of_unused_variables(options)
    if getattr(options, "rounding", None) or getattr(options, "kernel_file", None):
        keep_stdout_for_results()
    settings = {NO_CHECK: "1"} if getattr(options, "no_memory_check", False) else {}
    if order := getattr(options, "i2s_order", None):
        settings[ORDER_VARIABLE] = Order.named(order).name
    with variables(settings):
        return COMMANDS[options.command](options) or 0


COMMANDS: dict[str, Callable[[Namespace], int | None]] = {
    "build": _build,
    "inspect": _inspect,
    "make-model": _make_model,
    "tg128": _tg128,
    "serve-bench": _serve_bench,
    "parity": _parity,
    "quality": _quality,
    "microbench": _microbench,
    "study": _study,
    "rtl": _rtl,
    "gpu": _gpu,
    "report": lambda options: _write_report(options.folder or options.results, options.figures),
    "compare": _compare,
    "explain": explain,
    "run": using.run,
    "chat": using.chat,
    "serve": using.serve,
    "convert": using.convert,
    "pull": stored.pull,
    "list": stored.list_models,
    "cache": stored.manage_cache,
}
