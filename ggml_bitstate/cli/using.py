"""The commands for using a model: run, chat and serve."""

from argparse import Namespace
from dataclasses import replace

from ..base.errors import BitStateError
from ..base.python import calling
from ..run.request import Request
from ..run.tools import chat_serve
from ..run.tools.command import run_command_line
from .main import bitstate
from .shared import model_text

_CHOICES = ("kernel", "head", "isa", "encoding", "only", "rest")


def _request(options: Namespace) -> Request:
    return Request.of(*(getattr(options, name) for name in _CHOICES))


def run(options: Namespace) -> None:
    run_command_line(
        options.tool[1:] if options.tool[:1] == ["--"] else options.tool, _request(options), options.source
    )


def chat(options: Namespace) -> None:
    if options.model_flag and options.model:  # then the first bare word starts the question
        options.model, options.question = None, [options.model, *options.question]
    if options.question and options.prompt is not None:
        raise BitStateError(f"the question is given twice, by -p and as {options.question[0]!r}: keep one, in quotes.")
    model, request = model_text(options), replace(_request(options), chooses=True)
    chat_serve.chat(model, " ".join(options.question) or options.prompt, options.passed, request, options.source)


def serve(options: Namespace) -> None:
    model = model_text(options) if options.model or options.model_flag else None
    own_flags = [f"--{name}={value}" for name in (*_CHOICES, "source") if (value := getattr(options, name))]
    launcher = [*calling(bitstate), "serve", *own_flags, "--"]
    chat_serve.serve(model, options.passed, replace(_request(options), chooses=True), options.source, launcher)
