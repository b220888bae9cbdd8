"""Rows of a record as a Markdown table, and the notes that go with one."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ...base.catalogue import PQ2_0, PTQ1_0
from ...base.markup import plain, table
from .record import AnyRecord, KernelRow
from .statistics import OptionalNumber, given

T = TypeVar("T")
Column = tuple[str, Callable[[T], object]]  # a header, and what to show for a row; None shows as nothing
_PATCHED = "this project's patch 0001, not PrismML's kernel"
_NOT_NATIVE = (
    "Stock and mainline were not compiled for this CPU, as a wheel's are not, and may be slower than in a native "
    "build: set BITSTATE_CMAKE_FLAGS=-DGGML_NATIVE=ON for one."
)


def number(figure: OptionalNumber, spec: str, scale: float = 1, missing: str = "") -> str:
    value = given(figure)
    return missing if value is None else format(value * scale, spec)


def slashed(spec: str, *figures: OptionalNumber) -> str:
    return "/".join(number(figure, spec) for figure in figures).strip("/")


def table_of(rows: Sequence[T], columns: Sequence[Column[T]]) -> str:
    """Columns with nothing in them are left out."""
    shown = {header: ["" if (cell := show(row)) is None else str(cell) for row in rows] for header, show in columns}
    shown = {header: texts for header, texts in shown.items() if any(texts)}
    return table(list(shown), list(zip(*shown.values(), strict=True)))


def portability_note(record: AnyRecord) -> str:
    return _NOT_NATIVE if record.build.native is False else ""


def stock_note(record: AnyRecord) -> str:
    tree, model = record.build.tree, record.model
    in_added_type = bool({PQ2_0.name, PTQ1_0.name} & set(model.types)) and not (tree.legacy_q2_0 and model.legacy)
    path = _PATCHED if in_added_type and not tree.own_types else "the tree's own path"
    mainline = " Mainline is this tree's Q2_0, which has groups of 128." if tree.legacy_q2_0 else ""
    return plain(f"Tree: {tree.name}. Stock is {path}.{mainline} {portability_note(record)}".strip())


def _ops_note(record: AnyRecord, rows: Sequence[KernelRow]) -> list[str]:
    lists = {
        "Ops turned off": record.build.ops_off,
        "Patches skipped": record.build.tree.skipped,
        "Variables set": [f"{name}={value}" for name, value in (record.build.variables or {}).items()],
    }
    sentences = [f"{title}: {', '.join(names)}." for title, names in lists.items() if names]
    shares = [share for row in rows if (share := given(row.attention_share)) is not None]
    if (least := min(shares, default=1)) < 1:
        sentences.append(f"The tree's own attention ran {1 - least:.0%} of the scores.")
    return [plain(" ".join(sentences))] if sentences else []


def side_notes(record: AnyRecord, rows: Sequence[KernelRow]) -> list[str]:
    """What failed, what each head promises, and whatever of ours was off."""
    heads = dict.fromkeys(row.head for row in rows if row.head.has_two_stages)
    failures = [f"**{plain(failure)}.**" for failure in record.failures]
    return [*failures, *(plain(f"Note: {head.notice}") for head in heads), *_ops_note(record, rows)]
