"""The command line. It imports nothing heavy, so that --help and bad flags answer at once."""

import argparse
from collections.abc import Callable
from pathlib import Path

from ..catalogue import ISAS, KERNELS, format_names
from ..kernels.names import BASELINES
from ..runtime import ranges

_MODEL = "a GGUF's path, demo (the default), shape:NAME, or owner/repo[:TYPE or :FILE][@REVISION] on Hugging Face"
_SOURCE = "another llama.cpp: DIR, GIT_URL[@REF], or prism for PrismML's fork (default: $BITSTATE_SOURCE)"


def number(least: int, most: int = 1 << 30) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.strip().isascii() and text.strip().isdigit() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
        return int(text)

    return parse


def numbers(least: int, most: int = 1 << 30) -> Callable[[str], list[int]]:
    def parse(text: str) -> list[int]:
        try:
            return list(dict.fromkeys(number(least, most)(str(value)) for value in ranges.expand(text)))
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def words(text: str) -> list[str]:
    return list(dict.fromkeys(word.strip() for word in text.split(",")))


def _kernel_list() -> str:
    own = {
        k.name + f"[:0-{k.max_dial}]" * bool(k.max_dial) + "[:p4|:p2]" * k.takes_phases: k.summary
        for k in KERNELS.values()
    }
    return "\n".join(["kernels:", *(f"  {name:28}  {summary}" for name, summary in (BASELINES | own).items())])


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="bitstate", description="State-domain ternary kernels for llama.cpp.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    threads = "threads (default: the usable cores)"

    def command(name: str, summary: str, *shared: str) -> argparse.ArgumentParser:
        epilog = _kernel_list() if {"sides", "kernels"} & set(shared) else None
        layout = argparse.RawDescriptionHelpFormatter
        sub = commands.add_parser(name, help=summary, description=summary, epilog=epilog, formatter_class=layout)
        if "model" in shared:
            sub.add_argument("model", nargs="?", metavar="MODEL", help=_MODEL)
            sub.add_argument("-m", "--model", dest="model_flag", metavar="MODEL", help="the same, as a flag")
        if {"model", "tool"} & set(shared):
            sub.add_argument(
                "--i2s-order", metavar="ORDER", help="GROUP_64 for an I2_S file from Microsoft's ARM quantizer"
            )
        if "source" in shared:
            sub.add_argument("--source", help=_SOURCE)
        if "isa" in shared:
            sub.add_argument("--isa", help=f"for our kernels: {', '.join(ISAS)} (default: the best)")
        if "memory" in shared:
            sub.add_argument("--no-memory-check", action="store_true", help="try even what does not seem to fit")
        if "results" in shared:
            sub.add_argument("--results", type=Path, default=Path("results"), metavar="DIR", help="where records go")
        if "output" in shared:
            sub.add_argument("-o", "--output", choices=("md", "csv", "json"), default="md", help="what to print")
        if "threads" in shared:
            sub.add_argument("-t", "--threads", type=number(1, 512), help=threads)
        if "sides" in shared:
            kernels = "from those below (default: bitstate)"
            sub.add_argument("-k", "--kernel", type=words, default=["bitstate"], metavar="K,...", help=kernels)
            heads = "for a dense head: planes, planes:CAP or q8_0, each beside the dense one"
            sub.add_argument("--head", type=words, default=[], metavar="H,...", help=heads)
        return sub

    measuring = ("model", "source", "isa", "memory", "results")
    command("build", "fetch, patch and build llama.cpp", "source")

    sub = command("inspect", "say what a model holds, and which kernels take it", "model", "output")
    sub.add_argument("--scan", action="store_true", help="read every weight: zeros, +2 codes, unusual scales")

    sub = command("make-model", "write a stand-in model")
    sub.add_argument("name", metavar="NAME", help="demo, demo-rows or shape:NAME")
    sub.add_argument("--type", help=f"{format_names()} (default: PQ2_0, or I2_S for BitNet 2B4T)")
    sub.add_argument("--head", help="a dense head: f16, bf16 or q8_0")
    sub.add_argument("--out", type=Path, metavar="FILE", help="a new file (default: the cache)")

    sub = command("tg128", "measure tokens a second and latency against stock", *measuring, "output", "sides")
    sub.add_argument("-t", "--threads", type=numbers(1, 512), help=threads)
    sub.add_argument("-n", "--n-gen", type=numbers(0), default=[128], help="tokens to generate (default: 128)")
    sub.add_argument("-p", "--n-prompt", type=numbers(0), default=[0], help="tokens in a prompt test (default: none)")
    sub.add_argument("-d", "--n-depth", type=numbers(0), default=[0], help="tokens already in the context")
    sub.add_argument("-r", "--repetitions", type=number(1), default=7, help="of each side (default: 7)")

    summary = "compare logits with stock, and each matmul with its reference"
    sub = command("parity", summary, *measuring, "output", "sides", "threads")
    sub.add_argument("-f", "--file", type=Path, metavar="TEXT", help="the text to score (default: a built-in one)")
    sub.add_argument("-n", "--n-tokens", type=number(1), default=512, metavar="TOKENS", help="default: 512")

    sub = command(
        "microbench", "time one matrix-vector product, on activations from MODEL", *measuring, "output", "kernels"
    )
    sub.add_argument("-k", "--kernel", type=words, metavar="K,...", help="default: all")
    sub.add_argument("-r", "--repetitions", type=number(1), help="interleaved rounds (default: 15, or 3 if quick)")
    sub.add_argument("--quick", action="store_true", help="fewer points and rounds")
    sub.add_argument("--spans", action="store_true", help="instead, sweep the columns that one scale spans")

    sub = command("study", "answer the brief on this machine, and write the report", *measuring, "threads")
    sub.add_argument("--quick", action="store_true", help="about 2 minutes on two cores, instead of 25")
    sub.add_argument("--fresh", action="store_true", help="measure again what is recorded already")

    sub = command("report", "turn a folder of records into README.md, tables and plots", "results")
    sub.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="default: results")

    sub = command("run", "run one of llama.cpp's tools with a kernel", "tool", "source", "isa", "memory", "kernels")
    sub.add_argument("-k", "--kernel", default="bitstate", help="default: bitstate")
    sub.add_argument("--head", default="dense", help="for a dense head: planes or planes:CAP")
    sub.add_argument("tool", nargs=argparse.REMAINDER, metavar="-- TOOL ARGS", help="such as llama-cli -m demo")
    return top
