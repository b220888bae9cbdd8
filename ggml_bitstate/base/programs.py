"""The programs that a llama.cpp tree builds, and what each does with a model."""

import os
import re
from dataclasses import dataclass

from .errors import BitStateError

BENCH = "llama-bench"  # it has its own parser, which takes lists and reads neither variables nor config.ini
PERPLEXITY = "llama-perplexity"
CHAT, SERVER = "llama-cli", "llama-server"


@dataclass(frozen=True)
class Program:
    takes_model: bool = True  # by -m, with llama.cpp's common flags; the others get their arguments untouched
    computes: bool = True  # so the model must be ternary, and fit in memory
    reads_text: bool = True
    only_times: bool = False  # so nothing looks at its logits
    generates: bool = False  # for as long as its context lasts
    slots: int = 0  # that it has by default, if it is the server or runs one inside itself
    sees: bool = False  # it takes a vision projector
    default_context: int = 0  # 0 for the model's trained one
    context_setting: str = "-c"  # how the user would shorten it


_FILES_ONLY = Program(takes_model=False, computes=False)
PROGRAMS = {
    BENCH: Program(reads_text=False, only_times=True, context_setting="-d, -p and -n"),
    CHAT: Program(generates=True, slots=1, sees=True),
    SERVER: Program(generates=True, slots=4, sees=True),
    "llama-completion": Program(generates=True),
    PERPLEXITY: Program(default_context=2048),  # its default batch, which it fills with sequences of 512
    "llama-batched-bench": Program(reads_text=False, only_times=True),
    "llama-cvector-generator": Program(),
    "llama-export-lora": Program(computes=False, reads_text=False),
    "llama-fit-params": Program(computes=False, reads_text=False),
    "llama-gguf-split": _FILES_ONLY,
    "llama-imatrix": Program(default_context=2048),
    "llama-mtmd-cli": Program(generates=True, sees=True),
    "llama-mtmd-debug": Program(computes=False),
    "llama-quantize": _FILES_ONLY,
    "llama-results": Program(),
    "llama-tokenize": Program(computes=False),
    "llama-tts": Program(computes=False),
}


def program_named(name: str, source: str | None) -> Program:
    """Another tree may build programs that the default one lacks. Their flags are not known, so none is touched."""
    if name in PROGRAMS:
        return PROGRAMS[name]
    if (source or os.environ.get("BITSTATE_SOURCE") or "default") != "default" and re.fullmatch(r"llama-[\w-]+", name):
        return _FILES_ONLY
    raise BitStateError(f"name the tool after `--`: one of {', '.join(PROGRAMS)}.")
