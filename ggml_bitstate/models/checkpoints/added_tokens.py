"""A checkpoint's special and added tokens, from the four files that may hold them, in transformers' order."""

from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from .files import Json, read_json, typed

SETTINGS, ADDED, SPECIAL = "tokenizer_config.json", "added_tokens.json", "special_tokens_map.json"
DECODER = "added_tokens_decoder"
LISTS = ("additional_special_tokens", "extra_special_tokens", "model_specific_special_tokens")


class Added(Struct):
    content: str
    id: int | None = None
    special: bool = False
    normalized: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False


@dataclass(frozen=True)
class AddedTokens:
    tokens: list[Added]  # in the order in which they get their ids
    roles: dict[str, str]  # such as bos_token, with its text


def _special(given: str | Json, path: Path) -> Added:
    return typed(({"content": given} if isinstance(given, str) else given) | {"special": True}, Added, path)


def read_added_tokens(folder: Path, settings: Json, in_the_tokenizer: list[Json]) -> AddedTokens:
    """`settings` are those of tokenizer_config.json, and `in_the_tokenizer` are the entries of tokenizer.json."""
    path = folder / SETTINGS
    if DECODER in settings:
        entries = [*in_the_tokenizer, *(own | {"id": int(id)} for id, own in settings[DECODER].items())]
    else:
        settings = settings | read_json(folder / SPECIAL, optional=True)
        by_text = read_json(folder / ADDED, optional=True)
        entries = [
            *({"content": text, "id": id, "normalized": True} for text, id in by_text.items()),
            *in_the_tokenizer,
        ]
    by_id = {own.id or 0: own for own in (typed(entry, Added, path) for entry in entries)}
    tokens = {own.content: own for _, own in sorted(by_id.items())}
    named = {key: own for key, own in settings.items() if key.endswith("_token") and isinstance(own, str | dict)}
    roles = {role: _special(own, path) for role, own in named.items()}
    lists = (own.values() if isinstance(own, dict) else own for own in filter(None, map(settings.get, LISTS)))
    for own in (*roles.values(), *(_special(item, path) for items in lists for item in items)):
        tokens.setdefault(own.content, own)
    for own in roles.values():
        tokens[own.content].special = True
    return AddedTokens(list(tokens.values()), {role: own.content for role, own in roles.items()})
