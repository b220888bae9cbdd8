"""The commands for what is kept on disk: build, pull, list and cache."""

import os
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime, timezone

from ..base import storage
from ..base.errors import BitStateError, safe_to_show, size_text
from ..base.markup import table
from ..base.messages import log
from ..build.builder import build
from ..kernels import native
from ..models import cached_copies
from ..models.header import TERNARY
from ..models.published import menu
from ..run import cache
from ..run.order_trial import resolve_in_order
from ..verify.tree_trial import trusted_build
from .shared import model_text, print_data


def pull(options: Namespace) -> None:
    """The default tree reads every format under its own id. Another must be built to say what it reads."""
    model = resolve_in_order(model_text(options), options.source)
    model.require_known_graph()
    source = options.source or os.environ.get("BITSTATE_SOURCE")
    print(safe_to_show(str(cached_copies.loadable(model, build(source).formats if source else TERNARY).path)))


def list_models(options: Namespace) -> None:
    from ..run.ready import ready_models  # its imports are slow

    models = ready_models()
    shown = [[model.name, model.type, size_text(model.bytes), model.kind] for model in models]
    print_data(options.output, list(map(asdict, models)), lambda: table(["MODEL", "type", "size", "what"], shown))
    if not models:
        log.info("no model is ready: get one with `bitstate pull NAME` or `bitstate chat NAME`. " + menu())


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


def _remove_everything() -> None:
    if busy := [item.name for item in cache.items() if not _remove(item)]:
        raise BitStateError(f"{', '.join(busy)} could not be removed: stop the programs that use them, and try again.")
    log.info("the cache is empty; downloads stay in Hugging Face's own cache, which `hf cache` manages")


def _clean() -> None:
    """A copy of a copy is stale only once the first has gone."""

    def remove_what_is_stale() -> list[cache.Item]:
        return [item for item in cache.items() if item.stale and _remove(item)]

    if not (removed := remove_what_is_stale()):
        log.info("nothing is stale")
    while removed:
        removed = remove_what_is_stale()


def manage_cache(options: Namespace) -> None:
    if (options.action == "remove") != bool(options.name) + options.all:
        raise BitStateError("write `bitstate cache`, or add `clean`, `remove NAME` or `remove --all`.")
    with cache.one_at_a_time():
        if options.action == "list":
            _list_cache(options.output)
        elif options.all:
            _remove_everything()
        elif options.action == "remove":
            _remove_by_name(options.name)
        else:
            _clean()


def build_tree(options: Namespace) -> None:
    made = trusted_build(options.source)
    native.available_isas()  # since its programs may be run with any
    log.info(
        f"built {made.tree.name} ({made.tree.revision}) with patches {', '.join(p[:4] for p in made.tree.patches)}"
    )
    print(made.bin)
