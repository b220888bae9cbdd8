"""`chat` and `serve`: llama-cli and llama-server, told what a person who only wants to run a model would tell them."""

import errno
import os
import socket
from typing import NoReturn

from ...base import storage
from ...base.errors import BitStateError
from ...base.messages import log
from ...base.programs import CHAT, SERVER
from ...models.model import SHARD, Model
from ...models.repairs import TEMPLATE, repairs_for
from ..request import Request
from . import flags as flag
from . import text_files
from .command import prepare
from .invocation import Invocation

LOOPBACK, DEFAULT_PORT, MOST_PORT = "127.0.0.1", 8080, 65_535
_GIVE_A_TEMPLATE = "use the model's instruction-tuned file, or pass --chat-template NAME, such as chatml"


def _lacks_template(model: Model, call: Invocation) -> bool:
    repaired = any(TEMPLATE in repair.values for repair in repairs_for(model))
    return not (model.metadata.get(TEMPLATE) or repaired or call.values(flag.TEMPLATE))


def _whole_prompt(given: str | None, call: Invocation) -> str | None:
    """That of -p or -f, and then any piped text. None for a conversation. `call` loses its -f."""
    file = call.last(flag.PROMPT_FILE)
    if file and given is not None:
        raise BitStateError("the prompt is given twice: keep either -p or -f.")
    if file:
        given = text_files.file_text(file).removesuffix("\n")
        call.replace(flag.PROMPT_FILE, [])
    if given is None and os.isatty(0):
        return None
    prompt = "\n\n".join(filter(None, [given, text_files.piped_text(file).rstrip()]))
    if not prompt.strip():
        raise BitStateError("there is no prompt: give one with -p, pipe one in, or run this in a terminal.")
    return prompt


def chat(model_text: str, prompt: str | None, passed: list[str], request: Request, source: str | None) -> NoReturn:
    """With a prompt, here, piped in or in a file that `passed` names, it prints one answer and ends."""

    def require_template(model: Model) -> None:
        if _lacks_template(model, call):
            raise BitStateError(f"{model.name} has no chat template, so it cannot take turns: {_GIVE_A_TEMPLATE}.")

    call = Invocation(CHAT, ["-m", model_text, *passed])
    prompt = _whole_prompt(prompt, call)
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


def serve(model_text: str, passed: list[str], request: Request, source: str | None) -> NoReturn:
    call = Invocation(SERVER, ["-m", model_text, *passed])
    call.supply(flag.HOST, LOOPBACK)
    call.supply(flag.PORT, DEFAULT_PORT)
    call.supply(flag.ALIAS, model_id(model_text))
    port = call.values(flag.PORT)[-1]
    if not (port.isdecimal() and int(port) <= MOST_PORT):
        raise BitStateError(f"the port is {port!r}: use a whole number up to {MOST_PORT}.")
    for host in map(str.strip, call.values(flag.HOST)[-1].split(",")):
        if not (host.endswith(".sock") or call.positions(flag.REUSE_PORT)):
            _require_free_address(host, int(port))

    def warn_of(model: Model) -> None:
        embeds = call.positions(flag.EMBEDDINGS) or call.inherited(flag.EMBEDDINGS)
        if embeds and not (model.setting("pooling_type") or call.values(flag.POOLING)):
            log.warning(f"{model.name} names no pooling, so /v1/embeddings will refuse: add --pooling mean")
        if _lacks_template(model, call):
            log.warning(f"{model.name} has no chat template, so chats will be put to it as ChatML: {_GIVE_A_TEMPLATE}")

    prepare(call, request, source, warn_of).exec_tool()
