"""Notices and progress. Both go to standard error, so that standard output holds results alone."""

import functools
import logging
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from .errors import safe_to_show

T = TypeVar("T")
PLAIN_INTERVAL = 15  # seconds between lines of progress, where there is no terminal to draw a bar on
PERCENT = "%"  # the unit of work that has no natural one
QUIET_START = 3  # seconds, for a step that is often over at once


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return f"bitstate: {level}{safe_to_show(record.getMessage())}"


class _StandardError(logging.StreamHandler):  # type: ignore[type-arg]
    """Follows sys.stderr when a program replaces it."""

    stream = property(lambda _: sys.stderr, lambda *_: None)


log = logging.getLogger("ggml_bitstate")
log.setLevel(logging.INFO)
log.propagate = False
log.addHandler(_StandardError())
log.handlers[-1].setFormatter(_Formatter())


@functools.cache
def say_once(notice: str, subject: object) -> None:
    """For what every side of a comparison would say again of one subject."""
    log.info(notice)


class _PlainLines:
    """A file for tqdm, which turns each drawing of a bar into a line of the log."""

    def write(self, text: str) -> None:
        if line := re.sub(r": 0( of None |%, \?).*|, \? left$", "", text.strip()):  # parts that are not known yet
            log.info(line)


@contextmanager
def progress(
    what: str, unit: str, total: int | None = None, delay: float = 0
) -> Iterator[Callable[[float, int], None]]:
    """Yields a function to call with how many `unit`s are done, and of how many; 0 if that is not known yet."""
    from tqdm import tqdm  # slow to import, and --help needs none of it
    from tqdm.contrib.logging import logging_redirect_tqdm

    with ExitStack() as stack:
        style: dict[str, Any] = {"desc": safe_to_show(what), "unit": unit, "unit_scale": unit == "B"}
        if sys.stderr.isatty():
            stack.enter_context(logging_redirect_tqdm([log]))
            style["bar_format"] = "{l_bar}{bar}| {remaining} left" if unit == PERCENT else None
        else:
            share = "{n:.0f}%" if unit == PERCENT else "{n} of {total} {unit}"
            plain = "{desc}: " + share + ", {remaining} left"
            style |= {"file": _PlainLines(), "mininterval": delay or PLAIN_INTERVAL, "bar_format": plain}
            style["position"] = 0  # a second bar would otherwise move the cursor
        bar = stack.enter_context(tqdm(total=total, delay=delay, leave=False, miniters=0, smoothing=0, **style))

        def advance(done: float, of: int) -> None:
            bar.total = of or None
            bar.last_print_n = min(bar.last_print_n, done)  # tqdm draws nothing while an estimate falls
            if bar.update(done - bar.n) and not sys.stderr.isatty():
                bar.mininterval = PLAIN_INTERVAL

        yield advance


def track(items: Collection[T], what: str, unit: str, delay: float = 0) -> Iterator[T]:
    with progress(what, unit, len(items), delay) as advance:
        for done, item in enumerate(items):
            advance(done, len(items))
            yield item
