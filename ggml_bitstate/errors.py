"""How the package speaks to its user."""

import sys


class BitStateError(ValueError):
    """A problem that the user can mend. The message names the cause and the remedy."""


def say(message: str) -> None:
    """Progress and notices go to standard error, so that standard output holds results alone."""
    print(f"bitstate: {message}", file=sys.stderr, flush=True)


def size_text(size: float) -> str:
    for unit, step in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= step:
            return f"{size / step:.1f} {unit}"
    return f"{size:.0f} bytes"
