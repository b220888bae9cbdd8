"""The commands for running a model and looking after its files: run, chat, serve, convert and cache."""

from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timezone

from ..base import storage
from ..base.catalogue import I2_S
from ..base.errors import BitStateError, safe_to_show, size_text
from ..base.messages import log
from ..launch import front
from ..launch.tools import run_tool
from ..models import conversion
from ..models.checkpoints.weights import open_checkpoint
from ..models.resolve import resolve
from ..records.markup import table
from ..reference.blocks import type_named
from ..runtime import cache
from ..runtime.choice import Wish
from .shared import model_text, print_data


def _wish(options: Namespace) -> Wish:
    return Wish.of(options.kernel, options.head, options.isa, options.source, options.encoding)


def run(options: Namespace) -> None:
    run_tool(options.tool[1:] if options.tool[:1] == ["--"] else options.tool, _wish(options))


def _passed(options: Namespace, *names: str) -> list[str]:
    """The flags for llama.cpp, with those of its own that our help lists."""
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    return [
        *(word for name, value in given.items() for word in (f"--{name.replace('_', '-')}", str(value))),
        *options.passed,
    ]


def chat(options: Namespace) -> None:
    model, wish = model_text(options), replace(_wish(options), chooses=True)
    front.chat(model, options.prompt, _passed(options, "n_predict"), wish)


def serve(options: Namespace) -> None:
    front.serve(model_text(options), _passed(options, "host", "port"), replace(_wish(options), chooses=True))


def convert(options: Namespace) -> None:
    target = type_named(options.type)
    storage.require_absent(options.out)
    if options.round_scales and target is I2_S:
        raise BitStateError("I2_S keeps its scales in float32: leave out --round-scales, or choose another --type.")
    model = resolve(model_text(options), ternary=False, read_checkpoint=open_checkpoint)
    model = conversion.with_rounded_scales(model) if options.round_scales else model
    weights = conversion.convert(model, target, options.out)
    log.info(f"{weights:,} weights are now {target.name}, and every weight was verified")
    print(options.out)


@dataclass(frozen=True)
class _Listed:
    name: str
    kind: str
    last_use: str
    bytes: int
    in_use: bool
    stale: str | None
    path: str

    @property
    def shown(self) -> list[str]:
        state = "in use" if self.in_use else f"stale: {self.stale}" if self.stale else ""
        return [self.name, self.kind, size_text(self.bytes), self.last_use[:16].replace("T", " "), state]


def _list_cache(output: str) -> None:
    rows = []
    for item in cache.items():
        with suppress(FileNotFoundError):  # its maker has finished with it
            used = datetime.fromtimestamp(storage.last_use(item.path), timezone.utc).isoformat(timespec="seconds")
            stale = None if (in_use := cache.in_use(item)) else item.stale
            rows.append(_Listed(item.name, item.kind, used, item.bytes, in_use, stale, str(item.path)))
    headers = ["name", "what", "size", "last use (UTC)", "state"]
    print_data(output, list(map(asdict, rows)), lambda: table(headers, [row.shown for row in rows]))
    log.info(f"{size_text(sum(row.bytes for row in rows))} in all, under {storage.cache()} and {storage.vendor()}")


def _remove(item: cache.Item) -> bool:
    size = item.bytes
    if removed := cache.remove(item):
        print(safe_to_show(f"removed {item.name} ({size_text(size)})"))
    return removed


def _remove_by_name(name: str) -> None:
    if not (item := next((item for item in cache.items() if name in (item.name, item.path.name)), None)):
        raise BitStateError(f"nothing stored is called {name!r}: take a name from `bitstate cache`.")
    if not _remove(item):
        raise BitStateError(f"{item.name} is in use: stop the program that runs it, and try again.")


def manage_cache(options: Namespace) -> None:
    if (options.action == "remove") != bool(options.name):
        raise BitStateError("write `bitstate cache`, `bitstate cache remove NAME` or `bitstate cache clean`.")
    with cache.one_at_a_time():
        if options.action == "list":
            _list_cache(options.output)
        elif options.action == "remove":
            _remove_by_name(options.name)
        elif not [item for item in cache.items() if item.stale and _remove(item)]:
            log.info("nothing is stale")
