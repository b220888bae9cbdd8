"""The table of commands. A command's module is imported when it is chosen, so `chat` loads none of the study."""

from argparse import Namespace
from importlib import import_module
from typing import NamedTuple


class Entry(NamedTuple):
    home: str  # MODULE:FUNCTION, within the package. The function takes the options, and may return an exit status
    purpose: str


GROUPS = {
    "Run a model": {
        "chat": Entry("cli.using:chat", "talk to a model, or get one answer"),
        "serve": Entry("cli.using:serve", "serve models to a browser and to API clients"),
        "pull": Entry("cli.stored:pull", "download and prepare a model"),
        "list": Entry("cli.stored:list_models", "show the models that are ready"),
        "inspect": Entry("cli.files:inspect_model", "say what a model holds"),
        "convert": Entry("cli.files:convert", "write a model in a ternary type, losslessly"),
        "run": Entry("cli.using:run", "run one of llama.cpp's tools with a kernel"),
        "build": Entry("cli.stored:build_tree", "fetch, patch and build llama.cpp"),
        "cache": Entry("cli.stored:manage_cache", "list or remove what is stored"),
    },
    "Measure": {
        "tg128": Entry("study.commands.speed:run_tg128", "tokens a second and latency, against stock"),
        "serve-bench": Entry("study.commands.speed:run_serve_bench", "what clients of the server wait for"),
        "parity": Entry("study.commands.quality:run_parity", "logits against stock"),
        "study": Entry("study.commands.reports:run_whole_study", "answer the brief on this machine"),
        "report": Entry("study.commands.reports:run_report", "turn records into a report"),
        "compare": Entry("study.commands.compare:compare", "set two records or folders side by side"),
        "make-model": Entry("cli.files:make_model", "write a stand-in model"),
    },
    "Vary the idea": {
        "explain": Entry("study.commands.explain:explain", "work through one group of weights"),
        "quality": Entry("study.commands.quality:run_quality", "score a kernel, an encoding or your own rounding"),
        "microbench": Entry("study.commands.matrices:run_microbench", "time single products, or your own kernel"),
        "rtl": Entry("study.commands.matrices:run_rtl", "simulate and synthesise hardware cores"),
        "gpu": Entry("study.commands.matrices:run_gpu", "time state sets on an NVIDIA GPU"),
    },
}
COMMANDS = {name: entry for group in GROUPS.values() for name, entry in group.items()}


def overview() -> str:
    """What `bitstate --help` says: every command on one screen, by what a person wants."""
    return "\n".join(
        f"{'' if at else title:15}{name:13}{entry.purpose}"
        for title, group in GROUPS.items()
        for at, (name, entry) in enumerate(group.items())
    )


def run_command(options: Namespace) -> int:
    """Returns its exit status."""
    module, _, function = COMMANDS[options.command].home.partition(":")
    return getattr(import_module(f"..{module}", __package__), function)(options) or 0
