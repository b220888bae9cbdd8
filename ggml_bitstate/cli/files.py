"""The commands that read or write one model: inspect, convert and make-model."""

import json
from argparse import Namespace

from ..base import markup, storage
from ..base.catalogue import I2_S
from ..base.errors import BitStateError, size_text
from ..base.messages import log
from ..models import conversion, inspection
from ..models.checkpoints.weights import open_checkpoint
from ..models.resolve import resolve
from ..models.stand_ins import StandIn
from ..reference.blocks import type_named
from ..run.order_trial import in_found_order
from .shared import model_text


def inspect_model(options: Namespace) -> None:
    facts = inspection.inspect(in_found_order(resolve(model_text(options)), may_run=False), options.scan)
    if options.output == "json":
        print(json.dumps(facts, indent=1))
    elif options.output == "csv":
        print(markup.csv_text([facts]), end="")
    else:
        shown = {
            key: size_text(value) if "bytes" in key and isinstance(value, int) else value
            for key, value in facts.items()
            if value is not None
        }
        rows = [
            (key.removesuffix("_bytes").replace("_", " "), f"{v:.4g}" if isinstance(v, float) else v)
            for key, v in shown.items()
        ]
        print(markup.table(["fact", "value"], rows))


def make_model(options: Namespace) -> None:
    stand_in = StandIn.parse(options.name, options.type, options.head)
    if options.out:
        stand_in.write(options.out)
    print(options.out or stand_in.cached())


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
