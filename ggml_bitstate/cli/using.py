"""The commands for using a model: run, chat, serve and convert."""

from argparse import Namespace
from dataclasses import replace

from ..base import storage
from ..base.catalogue import I2_S
from ..base.errors import BitStateError
from ..base.messages import log
from ..models import conversion
from ..models.checkpoints.weights import open_checkpoint
from ..models.resolve import resolve
from ..reference.blocks import type_named
from ..run.order_trial import in_found_order
from ..run.request import Request
from ..run.tools import chat_serve
from ..run.tools.command import run_tool
from .shared import model_text


def _request(options: Namespace) -> Request:
    return Request.of(options.kernel, options.head, options.isa, options.encoding, options.only, options.rest)


def run(options: Namespace) -> None:
    run_tool(options.tool[1:] if options.tool[:1] == ["--"] else options.tool, _request(options), options.source)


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


def convert(options: Namespace) -> None:
    target = type_named(options.type)
    storage.require_absent(options.out)
    if options.round_scales and target is I2_S:
        raise BitStateError("I2_S keeps its scales in float32: leave out --round-scales, or choose another --type.")
    model = in_found_order(resolve(model_text(options), ternary=False, read_checkpoint=open_checkpoint))
    model = conversion.with_rounded_scales(model) if options.round_scales else model
    model = conversion.with_rounded_weights(model, target) if options.round_weights else model
    weights = conversion.convert(model, target, options.out)
    log.info(f"{weights:,} weights are now {target.name}, and every weight was verified")
    print(options.out)
