"""What several commands do with their options."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable

from ..base import markup
from ..base.errors import BitStateError
from ..models.published import menu


def model_text(options: Namespace, default: str | None = None) -> str:
    if options.model and options.model_flag:
        raise BitStateError("the model is given twice: keep either MODEL or -m.")
    if not (text := options.model or options.model_flag or default):
        raise BitStateError(f"name the model: bitstate {options.command} MODEL. {menu()}")
    return str(text)


def keep_stdout_for_results() -> None:
    """What a user's C code or child process prints goes to standard error from now on."""
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")
    os.dup2(2, 1)


def print_data(output: str, rows: list[dict[str, object]], text: Callable[[], str]) -> None:
    """`rows` for a program to read, or `text` for a person."""
    if output == "json":
        print(json.dumps(rows, indent=1))
    elif output == "csv":
        print(markup.csv_text(rows), end="")
    else:
        print(text())
