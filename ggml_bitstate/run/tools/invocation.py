"""What one of llama.cpp's tools is being told: by its arguments, its environment, or llama.cpp's config.ini."""

import configparser
import os
import re
from collections.abc import Callable
from pathlib import Path

from ...base import ranges
from ...base.errors import BitStateError
from ...base.programs import BENCH
from .flags import FALSE, FREE_TEXT, Option


def read_ini(path: Path) -> configparser.ConfigParser:
    """As llama.cpp reads one: keys before any section belong to `default`, and indentation means nothing."""
    ini = configparser.ConfigParser(delimiters=["="], inline_comment_prefixes=";#", strict=False, interpolation=None)
    ini.optionxform = str  # type: ignore[assignment,method-assign]
    try:
        ini.read_file(["[default]", *map(str.strip, path.read_text(encoding="utf-8-sig").splitlines())], str(path))
    except (configparser.Error, UnicodeError) as error:
        raise BitStateError(f"{path} is not an INI file in UTF-8 ({str(error).splitlines()[-1]}): mend it.") from None
    return ini


def _user_config() -> dict[str, str]:
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path("~/.config").expanduser())
    files = [read_ini(path) for top in (Path("/etc"), home) if (path := top / "llama.cpp/config.ini").is_file()]
    return {key: value for ini in files for part in ("*", "default") if part in ini for key, value in ini[part].items()}


class Invocation:
    def __init__(self, tool: str, arguments: list[str], inherits: bool = True) -> None:
        """A measurement `inherits` no variables and no config.ini, since its record would not name them."""
        self.tool, self.arguments, self.env = tool, list(arguments), dict(os.environ) if inherits else {}
        self._config = _user_config() if inherits and tool != BENCH else {}
        self.set_by_presets: set[str] = set()  # keys that a router gives its models, which an argument would override

    def positions(self, option: Option) -> list[int]:
        """Where its flags stand. llama.cpp reads an underscore in a long flag as a hyphen."""
        before = ["", *self.arguments]
        return [
            i
            for i, word in enumerate(self.arguments)
            if (word.replace("_", "-") if word.startswith("--") else word) in option.flags
            and before[i] not in FREE_TEXT
        ]

    def _value_positions(self, option: Option) -> list[int]:
        return [i + 1 for i in self.positions(option) if i + 1 < len(self.arguments)]

    def inherited(self, option: Option) -> str | None:
        """Its value from outside the arguments."""
        if self.tool == BENCH:
            return None
        found = [*map(self.env.get, option.variables), *map(self._config.get, option.keys)]
        return next(filter(None, found), None)

    def _items(self, value: str) -> list[str]:
        return value.split(",") if self.tool == BENCH and not os.path.lexists(value) else [value]

    def values(self, option: Option) -> list[str]:
        """In order. llama-bench uses them all, and the other tools use the last."""
        given = [item for i in self._value_positions(option) for item in self._items(self.arguments[i])]
        return given or list(filter(None, [self.inherited(option)]))

    def last(self, option: Option) -> str | None:
        return next(reversed(self.values(option)), None)

    def number(self, option: Option) -> int | None:
        """0 for a value that is no whole number, which is left for the tool to judge."""
        if (value := self.last(option)) is None:
            return None
        return int(value) if re.fullmatch(r"\s*[+-]?[0-9]{1,18}\s*", value) else 0

    def numbers(self, option: Option) -> list[int]:
        """Whatever is no number is left for the tool to judge."""
        try:
            return [number for value in self.values(option) for number in ranges.expand(value)]
        except ValueError:
            return []

    def is_turned_off(self, on: Option, off: Option) -> bool:
        """For a switch with a flag each way, of which the last counts."""
        if (on_at := self.positions(on)) + (off_at := self.positions(off)):
            return max(off_at, default=-1) > max(on_at, default=-1)
        return self.inherited(on) in FALSE or self.inherited(off) not in (None, *FALSE)

    def supply(self, option: Option, value: object) -> None:
        """An argument would override every other setting, so it is added only where the user has none."""
        if value is not None and not (self.values(option) or self.set_by_presets & set(option.keys)):
            self.arguments += [option.flags[0], str(value)]

    def rewrite(self, option: Option, change: Callable[[str], str]) -> None:
        for i in (positions := self._value_positions(option)):
            self.arguments[i] = ",".join(map(change, self._items(self.arguments[i])))
        if not positions and (value := self.inherited(option)) and (changed := change(value)) != value:
            self.replace(option, [changed])

    def replace(self, option: Option, values: list[str]) -> None:
        """Drops the option wherever it was given, and gives it `values`."""
        for i in reversed(self._value_positions(option)):
            del self.arguments[i - 1 : i + 1]
        for name in option.variables:
            self.env.pop(name, None)
        if not values and self._config.keys() & set(option.keys):
            values = [""]  # the only way to undo config.ini
        self.arguments += [word for value in values for word in (option.flags[0], value)]
