"""llama.cpp's own programs, built on demand and run with a kernel."""

import os
import re
import sys
from typing import NoReturn

from .. import machine
from ..errors import BitStateError
from ..kernels import names, native
from ..kernels.names import Kernel
from ..models.footprint import Context, require_room
from ..models.resolve import resolve
from .build import build
from .side import Setup, usable_heads, warn_of_threads

TOOLS = ("llama-bench", "llama-cli", "llama-completion", "llama-perplexity", "llama-server")


def _values_of(arguments: list[str], *flags: str) -> list[int]:
    return [i + 1 for i, word in enumerate(arguments[:-1]) if word in flags]


def run_tool(command: list[str], kernel: Kernel, head: str, isa: str | None, source: str | None) -> NoReturn:
    """Becomes the tool, so that signals and the exit status are its own. Its -m takes any MODEL."""
    if not command or command[0] not in TOOLS:
        raise BitStateError(f"name the tool after `--`: one of {', '.join(TOOLS)}.")
    tool, *arguments = command
    if isa:
        native.configure("f32", isa)
    models = {}
    for i in _values_of(arguments, "-m", "--model"):
        listed = tool == "llama-bench" and not os.path.lexists(arguments[i])
        models[i] = [resolve(text) for text in (arguments[i].split(",") if listed else [arguments[i]])]
        for model in models[i]:
            require_room([model], kernel, Context(0), "-c")
            usable_heads(model, [head])
    threads = [int(n) for i in _values_of(arguments, "-t", "--threads") for n in re.findall(r"\d+", arguments[i])]
    if not threads and "LLAMA_ARG_THREADS" not in os.environ:
        arguments += ["-t", str(machine.usable_cores())]
    warn_of_threads(max(threads, default=0))
    made = build(source, (tool,))
    for i, found in models.items():
        arguments[i] = ",".join(str(Setup(kernel).model_for(model, made).path) for model in found)
    env = os.environ | names.environment(kernel, head, isa) | {"GGML_BITSTATE_REPORT": "1"}
    sys.stdout.flush()
    os.execve(made.bin / tool, [tool, *arguments], env)
