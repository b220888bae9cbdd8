"""What one of llama.cpp's tools is being told: by its arguments, its environment, or llama.cpp's config.ini."""

import configparser
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...base import ranges
from ...base.errors import BitStateError
from ...base.programs import BENCH
from ...base.setups import Setup

FALSE = ("0", "false", "off", "disabled")
FREE_TEXT = ("-p", "--prompt", "-sys", "--system-prompt", "-r", "--reverse-prompt", "--in-prefix", "--in-suffix")


@dataclass(frozen=True)
class Option:
    flags: tuple[str, ...]
    variables: tuple[str, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        """Its names in an INI file."""
        return (*(flag.lstrip("-") for flag in self.flags), *self.variables)


MODEL = Option(("-m", "--model"), ("LLAMA_ARG_MODEL",))
SHARDS = Option(("--shard", "--ple"), ("LLAMA_ARG_SHARD",))
REPOSITORY = Option(("-hf", "-hfr", "--hf-repo"), ("LLAMA_ARG_HF_REPO",))
REPOSITORY_FILE = Option(("-hff", "--hf-file"), ("LLAMA_ARG_HF_FILE",))
HUB_TOKEN = Option(("-hft", "--hf-token"))
OFFLINE = Option(("--offline",))
DOWNLOAD = Option(("-mu", "--model-url", "-dr", "--docker-repo"), ("LLAMA_ARG_MODEL_URL", "LLAMA_ARG_DOCKER_REPO"))
DRAFT = Option(("-md", "--model-draft", "--spec-draft-model"), ("LLAMA_ARG_SPEC_DRAFT_MODEL", "LLAMA_ARG_MODEL_DRAFT"))
DRAFT_REPOSITORY = Option(
    ("-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf"), ("LLAMA_ARG_SPEC_DRAFT_HF_REPO", "LLAMA_ARG_HFD_REPO")
)
PROJECTOR = Option(("-mm", "--mmproj"), ("LLAMA_ARG_MMPROJ",))
FIND_PROJECTOR = Option(("--mmproj-auto",), ("LLAMA_ARG_MMPROJ_AUTO",))
NO_PROJECTOR = Option(("--no-mmproj", "--no-mmproj-auto"), ("LLAMA_ARG_NO_MMPROJ_AUTO",))
ADAPTERS = Option(("--lora",))
SCALED_ADAPTERS = Option(("--lora-scaled",))
KEY_OVERRIDES = Option(("--override-kv",))
MODELS_FOLDER = Option(("--models-dir",), ("LLAMA_ARG_MODELS_DIR",))
PRESETS = Option(("--models-preset",), ("LLAMA_ARG_MODELS_PRESET",))
THREADS = Option(("-t", "--threads"), ("LLAMA_ARG_THREADS",))
CONTEXT = Option(("-c", "--ctx-size"), ("LLAMA_ARG_CTX_SIZE",))
PARALLEL = Option(("-np", "--parallel"), ("LLAMA_ARG_N_PARALLEL",))
SHARED_CONTEXT = Option(("--kv-unified", "--no-kv-unified"), ("LLAMA_ARG_KV_UNIFIED", "LLAMA_ARG_NO_KV_UNIFIED"))
PROMPT_CACHE = Option(("-cram", "--cache-ram"), ("LLAMA_ARG_CACHE_RAM",))
CHECKPOINTS = Option(("-ctxcp", "--ctx-checkpoints", "--swa-checkpoints"), ("LLAMA_ARG_CTX_CHECKPOINTS",))
BATCH = Option(("-b", "--batch-size"), ("LLAMA_ARG_BATCH",))
MICRO_BATCH = Option(("-ub", "--ubatch-size"), ("LLAMA_ARG_UBATCH",))
EMBEDDINGS = Option(("--embedding", "--embeddings"), ("LLAMA_ARG_EMBEDDINGS",))
POOLING = Option(("--pooling",), ("LLAMA_ARG_POOLING",))
KEY_TYPE = Option(("-ctk", "--cache-type-k"), ("LLAMA_ARG_CACHE_TYPE_K",))
VALUE_TYPE = Option(("-ctv", "--cache-type-v"), ("LLAMA_ARG_CACHE_TYPE_V",))
REPACK = Option(("--repack",), ("LLAMA_ARG_REPACK",))
NO_REPACK = Option(("-nr", "--no-repack"), ("LLAMA_ARG_NO_REPACK",))
SPECULATION = Option(("--spec-type",), ("LLAMA_ARG_SPEC_TYPE",))
DRAFTED_TOKENS = Option(("--spec-draft-n-max",), ("LLAMA_ARG_SPEC_DRAFT_N_MAX",))
PROMPT_FILE = Option(("-f", "--file"))
TEXT_FILES = (
    PROMPT_FILE,
    Option(("-sysf", "--system-prompt-file")),
    Option(("--grammar-file",)),
    Option(("-jf", "--json-schema-file")),
    Option(("--chat-template-file",), ("LLAMA_ARG_CHAT_TEMPLATE_FILE",)),
    Option(("--api-key-file",), ("LLAMA_ARG_API_KEY_FILE",)),
)
TEMPLATE = Option(
    ("--chat-template", "--chat-template-file"), ("LLAMA_ARG_CHAT_TEMPLATE", "LLAMA_ARG_CHAT_TEMPLATE_FILE")
)
ALIAS = Option(("-a", "--alias"), ("LLAMA_ARG_ALIAS",))
HOST = Option(("--host",), ("LLAMA_ARG_HOST",))
PORT = Option(("--port",), ("LLAMA_ARG_PORT",))
REUSE_PORT = Option(("--reuse-port",))
BENCH_PROMPT = Option(("-p", "--n-prompt"))
BENCH_GENERATED = Option(("-n", "--n-gen"))
BENCH_BOTH = Option(("-pg",))
BENCH_DEPTH = Option(("-d", "--n-depth"))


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
    program: Path  # this and the setup, once it is prepared
    setup: Setup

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
        if not (self.values(option) or self.set_by_presets & set(option.keys)):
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
