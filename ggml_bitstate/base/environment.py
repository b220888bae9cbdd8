"""The process's surroundings. This imports nothing heavy, and nothing that Windows lacks."""

import contextlib
import os
import sys
from collections.abc import Iterator

from .errors import BitStateError

_SWITCHES = ("GGML_BITSTATE_PLAIN_", "GGML_CPU_DISABLE_FUSION")
_SETTINGS = ("LLAMA_", "GGML_BITSTATE_")


def switches() -> dict[str, str]:
    """The variables that turn parts of our code off. They reach all of a measurement, and its record."""
    return {name: os.environ[name] for name in sorted(os.environ) if name.startswith(_SWITCHES)}


def without_settings() -> dict[str, str]:
    """The environment, less what would change a measurement."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)}


@contextlib.contextmanager
def variables(values: dict[str, str]) -> Iterator[None]:
    """Sets environment variables for a while."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


def require_unix() -> None:
    if sys.platform in ("win32", "cygwin"):
        raise BitStateError(
            "BitState builds and runs on Linux and macOS. On Windows, run `wsl --install` and use it inside WSL."
        )
