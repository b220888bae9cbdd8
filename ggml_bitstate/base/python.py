"""Another process of this very package, whatever the working folder holds."""

import sys
from collections.abc import Callable

from .storage import PACKAGE


def calling(function: Callable[..., object]) -> list[str]:
    """The command that calls it with the words that are added, and takes its result for the exit status."""
    found = f"import sys; sys.path[0] = {str(PACKAGE.parent)!r}; from {function.__module__} import {function.__name__}"
    return [sys.executable, "-c", f"{found}; sys.exit({function.__name__}(*sys.argv[1:]))"]
