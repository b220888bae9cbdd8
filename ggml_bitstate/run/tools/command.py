"""llama.cpp's own programs, built on demand and run with a kernel."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NoReturn

from ...base import machine, storage
from ...base.background import meanwhile
from ...base.environment import variables
from ...base.errors import BitStateError
from ...base.heads import DENSE, Head
from ...base.isas import Isa
from ...base.kernel_names import INT8_GROUPS, Kernel
from ...base.messages import log
from ...base.programs import BENCH, SERVER, Program, program_named
from ...base.setups import Setup
from ...build.builder import Build
from ...build.patches import read_source
from ...kernels import native
from ...models.context_bytes import Context
from ...models.loadable import file_for
from ...models.model import Model, open_model
from ...models.resolve import from_hub, hub_name, resolve
from ...verify.tree_trial import trusted_build
from .. import budget, choice, sampling
from ..choice import Request
from ..links import path_without
from ..memory import require_room
from ..mixing import mixed_as_asked
from ..order_trial import in_found_order
from ..room import usable_heads, warn_of_threads
from . import adapters, flag_values, router, text_files
from . import flags as flag
from .flags import Option
from .invocation import Invocation, read_ini

Models = dict[Option, dict[str, Model]]  # the main and the draft models, by what the user wrote for them
_ORIGINS_PATCH = "0019"


def _require_repacking(call: Invocation, setup: Setup) -> None:
    """Our kernels and heads exist only as a repacking buffer."""
    if call.tool == BENCH:
        off = set(call.values(flag.REPACK)) == {"0"}
    else:
        off = call.is_turned_off(flag.REPACK, flag.NO_REPACK)
    if off and not (setup.kernel.is_stock and setup.head == DENSE):
        raise BitStateError(
            f"repacking is turned off (--no-repack, --repack 0 or LLAMA_ARG_REPACK), so stock would run in place of "
            f"{setup}: leave it on, or use -k stock."
        )


def _wants_projector(call: Invocation, program: Program) -> bool:
    declined = call.is_turned_off(flag.FIND_PROJECTOR, flag.NO_PROJECTOR)
    return program.sees and not declined and not call.values(flag.PROJECTOR)


def _download_hub_models(call: Invocation, program: Program) -> None:
    """Turns -hf into -m and -mm, and -hfd into -md. The tools are built without HTTPS, and could not convert a file."""
    settings = {"HF_TOKEN": tokens[-1]} if (tokens := call.values(flag.HUB_TOKEN)) else {}
    with variables(settings | ({"HF_HUB_OFFLINE": "1"} if call.positions(flag.OFFLINE) else {})):
        for repository, file, model in (
            (flag.REPOSITORY, flag.REPOSITORY_FILE, flag.MODEL),
            (flag.DRAFT_REPOSITORY, flag.DRAFT, flag.DRAFT),
        ):
            if not (repositories := call.values(repository)):
                continue
            pairs = zip_longest(repositories, call.values(file)[: len(repositories)])
            texts = [f"{name.partition(':')[0]}:{wanted}" if wanted else name for name, wanted in pairs]
            paths = [str(from_hub(text, ternary=program.computes and model is flag.MODEL).path) for text in texts]
            others = call.values(model) if call.tool == BENCH else []
            call.replace(repository, [])
            call.replace(file, [])
            call.replace(model, others + paths)
            if model is flag.MODEL and _wants_projector(call, program):
                call.replace(flag.PROJECTOR, [str(path) for path in [hub_name(texts[-1]).fetch_projector()] if path])


def _open(text: str, head: Head, ternary: bool, source: str | None, shards: list[Path] | None = None) -> Model:
    model = open_model(storage.user_path(text), more_shards=shards) if shards else resolve(text, ternary)
    model.require_known_graph()
    if not model.types:
        log.info(f"{model.name} is not ternary, so it runs on llama.cpp's own kernels")
    usable_heads(model, [head])
    return in_found_order(model, source)


def _open_models(call: Invocation, program: Program, setup: Setup, source: str | None) -> Models:
    """Only a model that is given with -m and computed with must be ternary."""
    shards = [storage.user_path(text) for value in call.values(flag.SHARDS) for text in adapters.items_of(value)]
    mains = {text: _open(text, setup.head, program.computes, source, shards) for text in call.values(flag.MODEL)}
    drafts = {text: _open(text, setup.head, False, source) for text in call.values(flag.DRAFT)}
    for model in mains.values() if program.reads_text else ():
        model.require_tokenizer()
    if call.values(flag.DOWNLOAD):
        log.warning("a model that the tool downloads itself is neither checked nor converted: prefer -m or -hf")
    return {flag.MODEL: mains, flag.DRAFT: drafts}


def _name_loadable_files(call: Invocation, models: Models, setup: Setup, made: Build, request: Request) -> None:
    def on_demand(text: str) -> Model:
        model = _open(text, setup.head, False, request.source)
        model.require_tokenizer()
        require_room([model], setup.kernel, Context(0), "-c", request.isa)
        return file_for(setup, model, made)

    for option, found in models.items():
        loadable = {text: file_for(setup, model, made) for text, model in found.items()}
        paths = {text: own.path for text, own in loadable.items()}
        if call.tool == BENCH:  # it splits a path at its commas, and has no way to quote one
            paths = {text: path_without(own, ",") for text, own in loadable.items()}
        call.rewrite(option, {text: str(path) for text, path in paths.items()}.__getitem__)
        if option is flag.MODEL and loadable and call.values(flag.SHARDS):
            call.replace(flag.SHARDS, [adapters.as_list([path]) for path in [*loadable.values()][-1].paths[1:]])
    for option, change in adapters.CHANGES.items():
        call.rewrite(option, change)
    call.rewrite(flag.MODELS_FOLDER, lambda text: str(router.checked_folder(storage.user_path(text), on_demand)))

    def in_presets(text: str) -> str:
        path = on_demand(text).path
        return text if path == Path(text).absolute() else str(path)

    def checked_presets(text: str) -> str:
        ini = read_ini(path := storage.user_path(text))
        call.set_by_presets |= {key for section in ini.values() for key in section}
        changes = {flag.MODEL: in_presets, flag.DRAFT: in_presets, **adapters.CHANGES}
        return str(router.checked_presets(path, ini, changes))

    call.rewrite(flag.PRESETS, checked_presets)


def _chosen_setup(call: Invocation, program: Program, models: Models, request: Request) -> Setup:
    """Fills in the kernel, the head, speculation and the context, where the user has not."""
    mains, drafts = ([*models[option].values()] for option in (flag.MODEL, flag.DRAFT))
    kernel = request.kernel or (
        choice.best_kernel(mains, request.isa) if mains else INT8_GROUPS
    )  # a router may load anything
    if program.slots and mains and not drafts:
        _choose_speculation(call, program, mains[-1], kernel, request.isa)
    if program.generates and mains:
        context = budget.context_of(call, program, mains[-1])
        call.supply(flag.CONTEXT, choice.best_context([mains[-1], *drafts], kernel, context, request.isa))
    return Setup(kernel, request.head or choice.best_head(mains), request.encoding)


def _choose_speculation(call: Invocation, program: Program, model: Model, kernel: Kernel, isa: Isa | None) -> None:
    if call.values(flag.SPECULATION) or not (choice.has_mtp_layer(model) and flag_values.has_room_for_drafts(call)):
        return
    if budget.has_memory_for_mtp(call, program, model, kernel, isa):
        call.supply(flag.SPECULATION, budget.MTP)
    else:
        log.info("drafts would not fit in memory, so the model's MTP layer is left unused: a lower -np or -c may help")


def _drop_speculation_if_unknown(call: Invocation, made: Build) -> None:
    speculates = call.values(flag.SPECULATION) == [budget.MTP] and not made.is_default
    if speculates and budget.MTP not in read_source(made.home / "llama.cpp/common/speculative.cpp"):
        call.replace(flag.SPECULATION, [])
        log.info(f"{made.tree.name} cannot draft with the model's MTP layer, so that is left unused")


def _announce(call: Invocation, program: Program, setup: Setup, isa: Isa | None, chose_threads: bool) -> None:
    context, threads = (next(reversed(call.numbers(option)), None) for option in (flag.CONTEXT, flag.THREADS))
    speculates = budget.MTP in call.values(flag.SPECULATION)
    choice.Choice(setup, isa, context, threads, speculates, budget.slots_of(call, program), chose_threads).announce()


def _fitted(call: Invocation, program: Program, models: Models, setup: Setup, request: Request) -> Setup:
    """With what the user left to us filled in, and a kernel whose weights fit in memory."""
    setup = _chosen_setup(call, program, models, request) if request.chooses else setup
    for model in models[flag.MODEL].values() if program.computes else ():
        together = [model, *models[flag.DRAFT].values()]
        setup = replace(setup, kernel=budget.fit(call, program, together, setup.kernel, request.isa))
    return mixed_as_asked(setup, [*models[flag.MODEL].values()]) if program.computes else setup


def _complete(call: Invocation, program: Program, models: Models, setup: Setup, request: Request, made: Build) -> None:
    _name_loadable_files(call, models, setup, made, request)
    chose_threads = not call.values(flag.THREADS)
    call.supply(flag.THREADS, machine.idle_cores() if request.chooses else machine.usable_cores())
    warn_of_threads(max(call.numbers(flag.THREADS), default=0))
    if call.tool == SERVER and not made.has_patch(_ORIGINS_PATCH):
        log.warning(f"patch {_ORIGINS_PATCH} did not fit {made.tree.name}, so web pages may reach it: set --api-key")
    if call.tool == SERVER and request.chooses and not call.inherited(flag.SHARED_CONTEXT):
        call.env[flag.SHARED_CONTEXT.variables[0]] = "1"  # an argument overrides it, and an older tree ignores it
    if program.computes and request.chooses:
        _drop_speculation_if_unknown(call, made)
        _announce(call, program, setup, request.isa, chose_threads)
    if program.generates and models[flag.MODEL]:
        sampling.supply(call, [*models[flag.MODEL].values()][-1])


@contextmanager
def preparing(call: Invocation, request: Request) -> Iterator[list[Model]]:
    """Gives the main models to a block that may refuse them, while the program builds. Then `call` is ready to run."""
    program = program_named(call.tool, request.source)
    setup = Setup(request.kernel or INT8_GROUPS, request.head or DENSE, request.encoding)
    native.asked_isa(request.isa)
    for option in flag.TEXT_FILES if program.computes else ():
        call.rewrite(option, text_files.as_utf_8)
    if program.takes_model:
        _require_repacking(call, setup)
        flag_values.check(call, program)
        with meanwhile(lambda: trusted_build(request.source, (call.tool,))):
            _download_hub_models(call, program)
            models = _open_models(call, program, setup, request.source)
            yield [*models[flag.MODEL].values()]
            setup = _fitted(call, program, models, setup, request)
    else:
        yield []
    made = trusted_build(request.source, (call.tool,))
    if program.takes_model:
        _complete(call, program, models, setup, request, made)
    call.env |= setup.variables(request.isa, program.only_times) | {"GGML_BITSTATE_ABORT_HANDLER": "1"}
    call.program, call.setup = made.bin / call.tool, setup


def prepare_call(call: Invocation, request: Request) -> None:
    with preparing(call, request):
        pass


def exec_tool(call: Invocation) -> NoReturn:
    """Signals and the exit status are then the program's own."""
    sys.stdout.flush()
    os.execve(call.program, [call.tool, *call.arguments], call.env)


def run_tool(command: list[str], request: Request) -> NoReturn:
    tool, *arguments = command or [""]
    call = Invocation(tool, arguments)
    call.env["GGML_BITSTATE_REPORT"] = "1"
    prepare_call(call, request)
    exec_tool(call)
