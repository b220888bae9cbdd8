"""Markdown and CSV in which text from a model or a record stays text."""

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tabulate import tabulate

if TYPE_CHECKING:
    import pandas as pd


def printable(value: object) -> str:
    return "".join(c if c.isprintable() else " " for c in str(value))


def plain(value: object) -> str:
    """Escapes what Markdown would act on. An underscore inside a word does nothing, and is left."""
    text = printable(value).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^#", r"\\\g<0>", text)


def listed(parts: Sequence[str]) -> str:
    """For a sentence: A, B and C."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[plain(cell) for cell in row] for row in rows]
    return tabulate(cells, [plain(header) for header in headers], "github", disable_numparse=True)


def _csv_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, list | dict):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_text(rows: "pd.DataFrame | list[dict[str, object]]") -> str:
    import pandas as pd  # slow to import

    frame = pd.DataFrame(rows, dtype=object) if isinstance(rows, list) else rows
    safe = {name: pd.Series(map(_csv_cell, frame[name]), dtype=frame[name].dtype) for name in frame.columns}
    return pd.DataFrame(safe).to_csv(index=False, lineterminator="\n", float_format="%.10g")
