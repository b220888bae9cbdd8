"""`chat` and `serve`: llama-cli and llama-server, told what a person who only wants to run a model would tell them."""

import errno
import os
import socket
from dataclasses import replace
from typing import NoReturn

from ...base import machine, storage
from ...base.errors import BitStateError
from ...base.messages import log
from ...base.programs import CHAT, SERVER
from ...build.page import page_for_a_server
from ...models.model import SHARD, Model
from ...models.repairs import TEMPLATE, repairs_for
from ..request import Request
from . import flags as flag
from . import routed, text_files
from .command import Command, PlannedCommand, prepare
from .invocation import Invocation

LOOPBACK, DEFAULT_PORT, MOST_PORT = "127.0.0.1", 8080, 65_535
_MICRO_BATCH, _WARNINGS = 512, 2  # llama.cpp's default, and its level of the log
_PAGE_PATCH = "0026"
_GIVE_A_TEMPLATE = "use the model's instruction-tuned file, or pass --chat-template NAME, such as chatml"


def _lacks_template(model: Model, call: Invocation) -> bool:
    repaired = any(TEMPLATE in repair.values for repair in repairs_for(model))
    return not (model.metadata.get(TEMPLATE) or repaired or call.values(flag.TEMPLATE))


def _compute_whole_batches(call: Invocation) -> None:
    call.supply(flag.BATCH, None if call.values(flag.MICRO_BATCH) else _MICRO_BATCH)


def _whole_prompt(given: str | None, call: Invocation) -> str | None:
    """That of -p or -f, and then any piped text. None for a conversation. `call` loses its -f."""
    file = call.last(flag.PROMPT_FILE)
    if file and given is not None:
        raise BitStateError("the prompt is given twice: keep either the question or -f.")
    if file:
        given = text_files.file_text(file).removesuffix("\n")
        call.replace(flag.PROMPT_FILE, [])
    if given is None and os.isatty(0):
        return None
    prompt = "\n\n".join(filter(None, [given, text_files.piped_text(file).rstrip()]))
    if not prompt.strip():
        raise BitStateError("there is no prompt: put a question after MODEL, pipe one in, or run this in a terminal.")
    return prompt


def chat(model_text: str, prompt: str | None, passed: list[str], request: Request, source: str | None) -> NoReturn:
    """With a prompt, here, piped in or in a file that `passed` names, it prints one answer and ends."""

    def require_template(model: Model) -> None:
        if _lacks_template(model, call):
            raise BitStateError(f"{model.name} has no chat template, so it cannot take turns: {_GIVE_A_TEMPLATE}.")

    call = Invocation(CHAT, ["-m", model_text, *passed])
    prompt = _whole_prompt(prompt, call)
    _compute_whole_batches(call)  # progress is shown, and Ctrl-C is heard, between batches
    command = prepare(call, request, source, require_template)
    if prompt is not None:
        command.arguments.extend(["--single-turn", "--simple-io", "--no-escape", "--color", "off"])
        command.arguments.extend(["-f", text_files.unnamed_file(os.fsencode(prompt))])  # too long for an argument
        command.env["GGML_BITSTATE_ANSWER_ONLY"] = "1"
    command.exec_tool()


def model_id(model_text: str) -> str:
    """What was typed, or for a path the file's own name. llama-server would split an id at its commas."""
    if (path := storage.user_path(model_text)).exists():
        model_text = shard[1] if (shard := SHARD.fullmatch(path.name)) else path.name.removesuffix(".gguf")
    return model_text.replace(",", "-")


def _require_free_address(host: str, port: int) -> None:
    """Before a download or a build, and in words."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise BitStateError(
                f"port {port} on {host} is in use: stop what holds it, or choose another with --port."
            ) from None
        cause = str(error.strerror).partition(" (")[0]
        raise BitStateError(f"cannot listen on port {port} of {host} ({cause}): check --host and --port.") from None


def _give_an_address(call: Invocation) -> None:
    call.supply(flag.HOST, LOOPBACK)
    call.supply(flag.PORT, DEFAULT_PORT)
    port = call.values(flag.PORT)[-1]
    if not (port.isdecimal() and int(port) <= MOST_PORT):
        raise BitStateError(f"the port is {port!r}: use a whole number up to {MOST_PORT}.")
    for host in map(str.strip, call.values(flag.HOST)[-1].split(",")):
        if not (host.endswith(".sock") or call.positions(flag.REUSE_PORT)):
            _require_free_address(host, int(port))


def _one_model(call: Invocation, request: Request, source: str | None) -> PlannedCommand:
    embeds = call.positions(flag.EMBEDDINGS) or call.inherited(flag.EMBEDDINGS) not in (None, *flag.FALSE)
    if embeds:  # llama.cpp would warn of the batch, and of its own warm-up
        _compute_whole_batches(call)
        call.arguments.insert(0, "--no-warmup")

    def suit(model: Model) -> None:
        if embeds and not model.setting("pooling_type"):
            call.supply(flag.POOLING, "mean")
        if _lacks_template(model, call) and not embeds:
            log.warning(f"{model.name} has no chat template, so chats will be put to it as ChatML: {_GIVE_A_TEMPLATE}")

    return prepare(call, request, source, suit)


def _exec_for_people(command: Command, spare_memory: int) -> NoReturn:
    """With a page, and with a log of warnings alone."""
    call = Invocation(SERVER, command.arguments)
    call.env = command.env
    if not (call.values(flag.PAGE_FOLDER) or call.is_turned_off(flag.PAGE, flag.NO_PAGE)):
        call.env["GGML_BITSTATE_PAGE"] = str(page_for_a_server(command.made, spare_memory))
        call.supply(flag.PAGE_FOLDER, call.env["GGML_BITSTATE_PAGE"])
    if command.made.has_patch(_PAGE_PATCH) and not (call.positions(flag.MORE_LOG) or call.inherited(flag.MORE_LOG)):
        call.supply(flag.VERBOSITY, _WARNINGS)
    call.env["GGML_BITSTATE_SAY_ADDRESS"] = "1"
    replace(command, arguments=call.arguments).exec_tool()


def serve(
    model_text: str | None, passed: list[str], request: Request, source: str | None, launcher: list[str]
) -> NoReturn:
    """`launcher` is this same command without its model and `passed`, for a router to start each model with."""
    call = Invocation(SERVER, ["-m", model_text, *passed] if model_text else passed)
    if routed.is_routed():
        del call.env["GGML_BITSTATE_SAY_ADDRESS"]
        with routed.telling_the_router_of_refusals():
            command = _one_model(call, request := routed.as_if_alone(request), source)
        routed.wait_for_room(command.plan, request)
        command.exec_tool()
    _give_an_address(call)
    if not any(map(call.values, (flag.MODEL, flag.REPOSITORY, flag.DOWNLOAD))):
        _exec_for_people(routed.router(call, launcher, source), machine.free_memory())
    call.supply(flag.ALIAS, model_id(model_text) if model_text else None)
    command = _one_model(call, request, source)
    _exec_for_people(command, machine.free_memory() - command.plan.memory)
