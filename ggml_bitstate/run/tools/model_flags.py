"""The models that a tool's flags name: fetched, checked, and then named again as the files that the build can load."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from ...base import machine, storage
from ...base.environment import variables
from ...base.errors import BitStateError
from ...base.messages import log
from ...base.programs import BENCH, Program
from ...base.setups import Setup
from ...build.builder import Build
from ...kernels.native import ffi
from ...models.context_bytes import Context
from ...models.loadable import file_for
from ...models.model import Model, open_model
from ...models.resolve import from_hub, hub_name, resolve
from ..links import path_without
from ..memory import Budget, checks_memory
from ..order_trial import in_found_order
from ..plan import Plan
from ..request import Request
from . import adapters, router
from . import flags as flag
from .flags import Option
from .invocation import Invocation, read_ini

Models = dict[Option, dict[str, Model]]  # the main and the draft models, by what the user wrote for them


def _wants_projector(call: Invocation, program: Program) -> bool:
    declined = call.is_turned_off(flag.FIND_PROJECTOR, flag.NO_PROJECTOR)
    return program.sees and not declined and not call.values(flag.PROJECTOR)


def download_hub_models(call: Invocation, program: Program) -> None:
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


def _open(text: str, ternary: bool, source: str | None, shards: Sequence[Path] = ()) -> Model:
    model = open_model(storage.user_path(text), more_shards=shards) if shards else resolve(text, ternary)
    model.require_known_graph()
    if not model.types:
        log.info(f"{model.name} is not ternary, so it runs on llama.cpp's own kernels")
    return in_found_order(model, source)


def open_models(call: Invocation, program: Program, request: Request, source: str | None) -> Models:
    """Only a model that is given with -m and computed with must be ternary."""
    shards = [storage.user_path(text) for value in call.values(flag.SHARDS) for text in adapters.items_of(value)]
    ternary = program.computes and not request.takes_any_type
    mains = {text: _open(text, ternary, source, shards) for text in call.values(flag.MODEL)}
    drafts = {text: _open(text, False, source) for text in call.values(flag.DRAFT)}
    for model in mains.values() if program.reads_text else ():
        model.require_tokenizer()
    if call.values(flag.DOWNLOAD):
        log.warning("a model that the tool downloads itself is neither checked nor converted: prefer -m or -hf")
    return {flag.MODEL: mains, flag.DRAFT: drafts}


def require_known_architecture(draft: Model, made: Build) -> None:
    """llama.cpp would find that out only after it has loaded the main model."""
    architecture = str(draft.metadata.get("general.architecture"))
    if not ffi.dlopen(str(made.drive)).drive_knows(architecture.encode(errors="replace")):
        raise BitStateError(
            f"the drafter {draft.name} has the architecture {architecture[:80]!r}, which {made.tree.name} lacks: use "
            "a file of it that says `dflash`, give --source a tree that has it, or leave the drafter out."
        )


def name_loadable_files(call: Invocation, models: Models, setup: Setup, made: Build) -> None:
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


def name_the_routers_files(call: Invocation, plan: Plan, source: str | None, made: Build) -> None:
    """It loads them later, with the plan's kernel."""

    def on_demand(text: str) -> Model:
        model = _open(text, False, source)
        model.require_tokenizer()
        if checks_memory():
            Budget([model], plan.setup.kernel, plan.isa, machine.free_memory()).require_room(Context(0), "-c")
        return file_for(plan.setup, model, made)

    def in_presets(text: str) -> str:
        path = on_demand(text).path
        return text if path == Path(text).absolute() else str(path)

    def checked_presets(text: str) -> str:
        ini = read_ini(path := storage.user_path(text))
        call.set_by_presets |= {key for section in ini.values() for key in section}
        return str(
            router.checked_presets(path, ini, {flag.MODEL: in_presets, flag.DRAFT: in_presets, **adapters.CHANGES})
        )

    call.rewrite(flag.MODELS_FOLDER, lambda text: str(router.checked_folder(storage.user_path(text), on_demand)))
    call.rewrite(flag.PRESETS, checked_presets)
