"""llama.cpp's own programs, built on demand and run with a kernel."""

import os
import sys
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NoReturn

from .. import machine, storage
from ..build.builder import Build
from ..environment import variables
from ..errors import BitStateError
from ..kernels import names, native
from ..kernels.names import DENSE, Head, Isa, Kernel
from ..messages import log
from ..models.footprint import Context, kernel_that_fits, require_room, require_sane_context
from ..models.model import Model, open_model
from ..models.resolve import from_hub, resolve
from . import invocation as flag
from . import router
from .invocation import BENCH, Invocation, Option
from .side import Setup, usable_heads, warn_of_threads
from .trial import trusted_build

TOOLS = (BENCH, "llama-cli", "llama-completion", "llama-perplexity", "llama-server")
_BENCH_DEFAULTS = {flag.BENCH_PROMPT: 512, flag.BENCH_GENERATED: 128}
_PERPLEXITY_CONTEXT = 2048  # its default batch, which it fills with sequences of 512
_FALSE = ("0", "false", "off", "disabled")


def _require_repacking(call: Invocation, setup: Setup) -> None:
    """Our kernels and the planes head exist only as a repacking buffer."""
    if call.tool == BENCH:
        off = set(call.values(flag.REPACK)) == {"0"}
    elif (on_at := call.positions(flag.REPACK)) + (off_at := call.positions(flag.NO_REPACK)):
        off = max(off_at, default=-1) > max(on_at, default=-1)
    else:
        off = call.inherited(flag.REPACK) in _FALSE or call.inherited(flag.NO_REPACK) not in (None, *_FALSE)
    if off and not (setup.kernel.is_stock and setup.head == DENSE):
        raise BitStateError(
            f"repacking is turned off (--no-repack, --repack 0 or LLAMA_ARG_REPACK), so stock would run in place of "
            f"{setup}: leave it on, or use -k stock."
        )


def _download_hub_models(call: Invocation) -> None:
    """Turns -hf into -m, and -hfd into -md. The tools are built without HTTPS, and could not convert a file."""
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
            paths = [str(from_hub(text, ternary=model is flag.MODEL).path) for text in texts]
            others = call.values(model) if call.tool == BENCH else []
            call.replace(repository, [])
            call.replace(file, [])
            call.replace(model, others + paths)


def _context(call: Invocation, model: Model) -> tuple[Context, str]:
    """The largest that the tool will make, and the flags that shorten it."""
    key, value = ((call.values(option) or ["f16"])[-1] for option in (flag.KEY_TYPE, flag.VALUE_TYPE))
    if call.tool == BENCH:
        lengths = [max(call.numbers(option) or [default]) for option, default in _BENCH_DEFAULTS.items()]
        pairs = call.numbers(flag.BENCH_BOTH)
        lengths += map(sum, zip(pairs[::2], pairs[1::2], strict=False))
        tokens = max(lengths) + max(call.numbers(flag.BENCH_DEPTH), default=0)
        require_sane_context(model, tokens, "-d and -n or -p")
        return Context(tokens, key, value), "-d, -p and -n"
    default = _PERPLEXITY_CONTEXT if call.tool == "llama-perplexity" else 0
    sequences = (call.numbers(flag.PARALLEL) or [1])[-1]
    tokens = (call.numbers(flag.CONTEXT) or [default])[-1] or model.setting("context_length")
    return Context(tokens, key, value, sequences), "-c"


def _open(text: str, head: Head, ternary: bool, shards: list[Path] | None = None) -> Model:
    """Only the model given with -m must be ternary."""
    model = open_model(storage.user_path(text), more_shards=shards) if shards else resolve(text, ternary)
    if not model.types:
        log.info(f"{model.name} is not ternary, so it runs on llama.cpp's own kernels")
    usable_heads(model, [head])
    return model


def _open_models(call: Invocation, setup: Setup) -> dict[Option, dict[str, Model]]:
    """The main and the draft models, by what the user wrote for them."""
    shards = [storage.user_path(text) for value in call.values(flag.SHARDS) for text in value.split(",")]
    mains = {text: _open(text, setup.head, True, shards) for text in call.values(flag.MODEL)}
    drafts = {text: _open(text, setup.head, False) for text in call.values(flag.DRAFT)}
    for model in mains.values() if call.tool != BENCH else ():
        model.require_tokenizer()
    if call.values(flag.DOWNLOAD):
        log.warning("a model that the tool downloads itself is neither checked nor converted: prefer -m or -hf")
    return {flag.MODEL: mains, flag.DRAFT: drafts}


def _fitted(call: Invocation, models: dict[Option, dict[str, Model]], setup: Setup, isa: Isa | None) -> Setup:
    """A setup with which each main model fits in memory beside the drafts."""
    kernel = setup.kernel
    for model in models[flag.MODEL].values():
        together, (context, setting) = [model, *models[flag.DRAFT].values()], _context(call, model)
        kernel = kernel_that_fits(together, kernel, context, isa)
        require_room(together, kernel, context, setting, isa)
    return replace(setup, kernel=kernel)


def _name_loadable_files(
    call: Invocation, models: dict[Option, dict[str, Model]], setup: Setup, made: Build, isa: Isa | None
) -> None:
    def on_demand(text: str) -> Model:
        model = _open(text, setup.head, False)
        model.require_tokenizer()
        require_room([model], setup.kernel, Context(0), "-c", isa)
        return setup.model_for(model, made)

    for option, found in models.items():
        loadable = {text: setup.model_for(model, made) for text, model in found.items()}
        call.rewrite(option, {text: str(model.path) for text, model in loadable.items()}.__getitem__)
        if option is flag.MODEL and loadable and call.values(flag.SHARDS):
            call.replace(flag.SHARDS, [str(header.path) for header in [*loadable.values()][-1].headers[1:]])
    call.rewrite(flag.MODELS_FOLDER, lambda text: str(router.checked_folder(storage.user_path(text), on_demand)))
    call.rewrite(flag.PRESETS, lambda text: str(router.checked_presets(storage.user_path(text), on_demand)))


def _choose_threads(call: Invocation) -> None:
    """An argument would override every other setting, so it is added only where the user has none."""
    in_presets = any(router.sets_threads(storage.user_path(text)) for text in call.values(flag.PRESETS))
    if not call.values(flag.THREADS) and not in_presets:
        call.arguments += ["-t", str(machine.usable_cores())]
    warn_of_threads(max(call.numbers(flag.THREADS), default=0))


def prepare_tool(command: list[str], setup: Setup, isa: Isa | None, source: str | None) -> tuple[Path, Invocation]:
    """The program, and what to tell it. Wherever it takes a model, it now takes any MODEL."""
    if not command or command[0] not in TOOLS:
        raise BitStateError(f"name the tool after `--`: one of {', '.join(TOOLS)}.")
    call = Invocation(command[0], command[1:])
    if isa:
        native.isa_number(isa)
    _require_repacking(call, setup)
    _download_hub_models(call)
    models = _open_models(call, setup)
    setup = _fitted(call, models, setup, isa)
    _choose_threads(call)
    made = trusted_build(source, (call.tool,))
    _name_loadable_files(call, models, setup, made, isa)
    call.env |= names.environment(setup.kernel, setup.head, isa) | {"GGML_BITSTATE_REPORT": "1"}
    return made.bin / call.tool, call


def run_tool(command: list[str], kernel: Kernel, head: Head, isa: Isa | None, source: str | None) -> NoReturn:
    """Becomes the tool, so that signals and the exit status are its own."""
    program, call = prepare_tool(command, Setup(kernel, head), isa, source)
    sys.stdout.flush()
    os.execve(program, [call.tool, *call.arguments], call.env)
