"""How activations become LNS8, by the words of csrc/encodings.def. This imports nothing heavy."""

import contextlib

from .catalogue import PRESETS, SETTINGS
from .errors import BitStateError

WORDS = "default, brief, generic, gain=peak, gain=NUMBER, floor=1-127 and phases=1|2|4|8"


def _settings_of(word: str) -> dict[str, float]:
    key, equals, value = (part.strip() for part in word.partition("="))
    if means := PRESETS.get(key + equals + value):
        return {own: float(number) for own, number in (part.split("=") for part in means.split(","))}
    with contextlib.suppress(KeyError, ValueError):
        if SETTINGS[key].allows(float(value)):
            return {key: float(f"{float(value):.9g}")}
    hint = SETTINGS[key].hint if key in SETTINGS else f"use {WORDS}, with commas between"
    raise BitStateError(f"bad encoding {word.strip()!r}: {hint}.")


def _name(settings: dict[str, float]) -> str:
    """In the fewest words."""
    changed = {key: value for key, value in settings.items() if value != _DEFAULTS[key]}
    words = ["brief"] if _settings_of("brief").items() <= changed.items() else []
    said = {"generic", *(_settings_of("brief") if words else ())}
    words += [f"{key}={value:.9g}" for key, value in changed.items() if key not in said]
    return ",".join(words + ["generic"] * ("generic" in changed)) or "default"


_DEFAULTS = _settings_of("default")
FLOOR = int(_DEFAULTS["floor"])  # the smallest state that the kernels' own encoder keeps


class Encoding(str):
    """A comma list of WORDS, in which a later word overrides an earlier one. Equal settings get equal names."""

    gain: float | None  # activation = gain * decoded code; None puts each group's peak on state 127
    floor: int
    phases: int
    generic: bool

    def __new__(cls, text: str) -> "Encoding":
        own = dict(_DEFAULTS)
        for word in str(text).lower().split(","):
            own |= _settings_of(word)
        made = super().__new__(cls, _name(own))
        made.gain, made.generic = own["gain"] or None, bool(own["generic"])
        made.floor, made.phases = int(own["floor"]), int(own["phases"])
        return made


DEFAULT = Encoding("default")
BRIEF = Encoding("brief")
BRIEF_GENERIC = Encoding("brief,generic")
