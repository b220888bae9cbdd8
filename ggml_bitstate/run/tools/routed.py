"""`serve` with no model: llama-server's router, which starts each model as a `serve` of its own.

That `serve` plans as if it were alone, and asks the router for its room. csrc/tools/routing.h is the other side.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import psutil

from ...base import machine, storage
from ...base.errors import BitStateError
from ...base.messages import log
from ...base.programs import SERVER
from ...models.published import menu
from ...verify.tree_trial import trusted_build
from ..plan import Plan
from ..request import Request
from . import flags as flag
from . import text_files
from .command import Command, warn_if_open_to_pages
from .invocation import Invocation

SETTINGS = "GGML_BITSTATE_ROUTER"
_PATCH = "0025"
_ASKING_SECONDS = 0.1


def _offered(call: Invocation) -> dict[str, str]:
    """Paths by ids, beside those that llama-server finds by its own flags."""
    from ..ready import ready_models  # its imports are slow

    if folder := call.last(flag.MODELS_FOLDER):
        path = storage.user_path(folder)
        if not any(found for pattern in ("*.gguf", "*/*.gguf") for found in path.glob(pattern)):
            raise BitStateError(f"{folder} is no folder with GGUFs in it: check --models-dir, or leave it out.")
        call.replace(flag.MODELS_FOLDER, [str(path)])
        return {}
    models = {model.name.replace(",", "-"): model.path for model in ready_models()}
    if not (models or call.values(flag.PRESETS)):
        raise BitStateError(f"no model is ready: name the model, as in `bitstate serve NAME`. {menu()}")
    return models


def router(call: Invocation, launcher: list[str], source: str | None) -> Command:
    """`launcher` is the command for `serve`, with our own flags."""
    models = _offered(call)
    made = trusted_build(source, (SERVER,))
    if not made.has_patch(_PATCH):
        raise BitStateError(
            f"patch {_PATCH} did not fit {made.tree.name}, so it cannot plan for several models: name one, or use "
            "`bitstate run -- llama-server --models-dir DIR`."
        )
    warn_if_open_to_pages(made)
    call.rewrite(flag.KEY_FILE, text_files.as_utf_8)
    # The cores are watched now, since later the other models may be at work on them.
    call.env[SETTINGS] = json.dumps({"launcher": launcher, "models": models, "idle_cores": machine.idle_cores()})
    log.info(f"serving {call.last(flag.MODELS_FOLDER) or 'the models that are ready'}; each loads on its first request")
    return Command(made, SERVER, call.arguments, call.env)


def is_routed() -> bool:
    return SETTINGS in os.environ


def _held_by_the_others() -> int:
    """Pages of files are left out, since they count as free already."""
    held = 0
    for other in psutil.Process(os.getppid()).children():
        with suppress(psutil.Error):
            memory = other.memory_info()
            held += memory.rss - getattr(memory, "shared", 0) if other.name() == SERVER else 0
    return held


def as_if_alone(request: Request) -> Request:
    idle_cores = json.loads(os.environ[SETTINGS])["idle_cores"]
    alone = machine.resources()._replace(free_memory=machine.free_memory(_held_by_the_others()), idle_cores=idle_cores)
    return replace(request, resources=alone, takes_any_type=True)


def _tell_the_router(**facts: object) -> None:
    print(f"bitstate:{json.dumps(facts)}", flush=True)


@contextmanager
def telling_the_router_of_refusals() -> Iterator[None]:
    try:
        yield
    except BitStateError as error:
        _tell_the_router(refusal=os.fsencode(str(error)).decode(errors="replace"))
        raise


def wait_for_room(plan: Plan, request: Request) -> None:
    """The router unloads idle models meanwhile. Any other line from it says that this one is not wanted any more."""
    assert request.resources
    with open(0, "rb", buffering=0, closefd=False) as answers:  # unbuffered, since the server reads on from here
        while True:
            _tell_the_router(needs=plan.memory * request.checks_memory, may_hold=request.resources.free_memory)
            if (answer := answers.readline()) == b"yes\n":
                return
            if answer != b"wait\n":
                sys.exit()
            time.sleep(_ASKING_SECONDS)
