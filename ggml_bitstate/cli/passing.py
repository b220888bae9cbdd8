"""The flags of `chat` and `serve`: those that people use, and which of a command line's are llama.cpp's."""

import argparse
import re
from itertools import islice
from typing import NamedTuple

from ..run.tools.flags import FREE_TEXT


class Shown(NamedTuple):
    """A flag of llama.cpp's that our help lists. It is passed on as it is."""

    flags: str
    value: str | None
    meaning: str


_RUNNING = (
    Shown("-t --threads", "N", "default: the cores that are idle"),
    Shown("-c --ctx-size", "N", "tokens of context (default: as trained, up to 32,768, if that fits)"),
    Shown("--reasoning", "on|off", "whether a model that can think does so (default: on)"),
    Shown("--temp", "T", "the temperature; 0 always takes the likeliest token"),
)
SHOWN = {
    "chat": (
        Shown("-f --file", "FILE", "take the question from a file"),
        Shown("-sys --system-prompt", "TEXT", "instructions that hold for the whole conversation"),
        Shown("-n --n-predict", "N", "the most tokens in an answer"),
        *_RUNNING,
    ),
    "serve": (
        Shown("--host", "HOST", "default: 127.0.0.1"),
        Shown("--port", "PORT", "default: 8080"),
        Shown("--api-key", "KEY", "that clients must send (default: none)"),
        Shown("--models-dir", "DIR", "with no MODEL, serve the GGUFs there, and not those of `bitstate list`"),
        Shown("--embeddings", None, "answer /v1/embeddings too"),
        Shown("-np --parallel", "N", "requests at once (default: 4)"),
        Shown("--cors-origins", "URL,...", "other web pages that may use it (default: none)"),
        *_RUNNING,
    ),
}
_PASSED = "passed"
_SWITCHES = re.compile(r"--no-.*|-(v|st|mli|kvu)|--(verbose|jinja|mlock|offline|simple-io|single-turn|multiline-input)")
_TWO_VALUES = ("--control-vector-layer-range",)


def show_llamas_flags(sub: argparse.ArgumentParser, command: str) -> None:
    for shown in SHOWN[command]:
        nargs, flags = None if shown.value else 0, shown.flags.split()
        sub.add_argument(*flags, action=_Listed, dest=_PASSED, nargs=nargs, metavar=shown.value, help=shown.meaning)


class _Listed(argparse.Action):
    """argparse never meets it, since `sort` has taken it out."""


def _most_values(flag: str) -> int:
    """Of a flag that our help does not list."""
    return 0 if _SWITCHES.fullmatch(flag) else 2 if flag in _TWO_VALUES else 1


def sort(sub: argparse.ArgumentParser, words: list[str]) -> tuple[list[str], list[str]]:
    """Returns our words and llama.cpp's. Only an exact flag is ours, since argparse would read -kvu as our -k."""
    actions = {flag: action for action in sub._actions for flag in action.option_strings}
    ours: list[str] = []
    passed: list[str] = []
    bare: list[str] = []
    left, open_values = iter(words), 0
    for word in left:
        flag, has_value, value = word.partition("=")
        is_value, open_values = open_values > 0, max(open_values - 1, 0)
        if word == "--":
            passed += left
        elif action := actions.get(flag):
            values = [value] if has_value else [] if action.nargs == 0 else [*islice(left, 1)]
            if action.dest == _PASSED:
                passed += [flag, *values]
            else:
                ours.append("=".join([action.option_strings[-1], *values]))
            open_values = 0
        elif re.match(r"--?[A-Za-z]", word):
            passed += [word, *islice(left, word in FREE_TEXT)]
            open_values = 0 if word in FREE_TEXT else _most_values(word)
        else:
            (passed if is_value else bare).append(word)
    return [*ours, *(["--", *bare] if bare else [])], passed
