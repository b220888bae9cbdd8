"""The files and settings that go with a model, made to fit the copy of it that llama.cpp loads."""

import csv
import io
from collections.abc import Callable, Iterable

from ...models.cached_copies import fitted_adapter
from ...models.repairs import renamed_key
from .flags import ADAPTERS, KEY_OVERRIDES, SCALED_ADAPTERS, Option


def items_of(value: str) -> list[str]:
    """A flag's list, which llama.cpp reads as a row of CSV."""
    return next(csv.reader([value]), [])


def as_list(items: Iterable[object]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="").writerow(items)
    return text.getvalue()


def _scaled_adapter(item: str) -> str:
    path, colon, scale = item.rpartition(":")
    return f"{fitted_adapter(path)}:{scale}" if colon else item


def _for_each(change: Callable[[str], str]) -> Callable[[str], str]:
    return lambda value: as_list(map(change, items_of(value)))


CHANGES: dict[Option, Callable[[str], str]] = {
    ADAPTERS: _for_each(fitted_adapter),
    SCALED_ADAPTERS: _for_each(_scaled_adapter),
    KEY_OVERRIDES: _for_each(renamed_key),
}
