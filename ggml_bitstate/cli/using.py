"""The commands for using a model: run, chat and serve."""

from argparse import Namespace
from dataclasses import replace

from ..run.request import Request
from ..run.tools import chat_serve
from ..run.tools.command import run_command_line
from .shared import model_text


def _request(options: Namespace) -> Request:
    return Request.of(options.kernel, options.head, options.isa, options.encoding, options.only, options.rest)


def run(options: Namespace) -> None:
    run_command_line(
        options.tool[1:] if options.tool[:1] == ["--"] else options.tool, _request(options), options.source
    )


def _passed(options: Namespace, *names: str) -> list[str]:
    """The flags for llama.cpp, with those of its own that our help lists."""
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    return [
        *(word for name, value in given.items() for word in (f"--{name.replace('_', '-')}", str(value))),
        *options.passed,
    ]


def chat(options: Namespace) -> None:
    model, request = model_text(options), replace(_request(options), chooses=True)
    chat_serve.chat(model, options.prompt, _passed(options, "n_predict"), request, options.source)


def serve(options: Namespace) -> None:
    chat_serve.serve(
        model_text(options), _passed(options, "host", "port"), replace(_request(options), chooses=True), options.source
    )
