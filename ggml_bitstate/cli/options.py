"""The command line. It imports nothing heavy, so that --help and bad flags answer at once."""

import argparse
import math
import os
from collections.abc import Callable
from pathlib import Path

from ..base import ranges
from ..base.cache_types import CACHE_TYPES, F16_CACHE, CacheTypes
from ..base.catalogue import ISAS, KERNELS, format_names
from ..base.encoding import DEFAULT, WORDS
from ..base.errors import safe_to_show
from ..base.kernel_names import AUTO, BASELINES
from . import passing
from .commands import COMMANDS, overview

USAGE = "bitstate COMMAND [--help] ...   or   bitstate --version"
_MODEL = "a name such as bonsai2-2b, a GGUF, a checkpoint's folder, owner/repo[:TYPE or :FILE], demo or shape:NAME"
_LARGEST_FLOAT32 = 3.4028234e38
_ENCODING = f"how activations become LNS8: a comma list of {WORDS}"
_SOURCE = "another llama.cpp: DIR, GIT_URL[@REF], or prism for PrismML's fork (default: $BITSTATE_SOURCE)"
_THREADS = "threads (default: the usable cores)"
_PEER_FLAGS = {
    "--peer": ("[NAME=]PATH", "its llama-bench, or the folder of its release or build"),
    "--peer-args": (
        '"ARGS"',
        "more flags for the program that is run: llama-bench, -perplexity or -server",
    ),
    "--peer-model": ("FILE", "the model in a format of its own"),
}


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


def shares(text: str) -> list[float]:
    found = []
    for word in words(text):
        try:
            found.append(float(word.removesuffix("%")) / (100 if word.endswith("%") else 1))
        except ValueError:
            found.append(-1)
        if not 0 <= found[-1] <= 1:
            raise argparse.ArgumentTypeError(f"{word!r} is not a share from 0 to 1, or from 0% to 100%")
    return found


def rates(text: str) -> list[float]:
    """Shares, of which some may be the same."""
    return [share for word in text.split(",") for share in shares(word)]


def real(text: str) -> float:
    try:
        value = float(text.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not abs(value) <= _LARGEST_FLOAT32:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number that float32 holds: write one like -0.5 or 1e-3")
    return value


def reals(text: str) -> list[float]:
    """Separated by commas, or by white space as in a row from a spreadsheet. Brackets around them are dropped."""
    inner = text.strip().strip("[]()").strip().removesuffix(",")
    return [real(word.strip()) for word in (inner.split(",") if "," in inner else inner.split() or [inner])]


def words(text: str) -> list[str]:
    return list(dict.fromkeys(word.strip() for word in text.split(",")))


def _kernel_list() -> str:
    own = {
        k.name + f"[:0-{k.max_dial}]" * bool(k.max_dial) + "[:p4|:p2]" * k.takes_phases: k.summary
        for k in KERNELS.values()
    }
    return "\n".join(["kernels:", *(f"  {name:28}  {summary}" for name, summary in (BASELINES | own).items())])


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata

        from ..base.machine import best_isa
        from ..build.sources import Source

        tree = Source.parse(os.environ.get("BITSTATE_SOURCE")).name
        print(safe_to_show(f"bitstate {metadata.version('ggml-bitstate')}, tree {tree}, instruction set {best_isa()}"))
        parser.exit()


class _InOrder(argparse.Action):
    """Keeps each flag with its value, since a peer's other flags belong to the --peer before them."""

    def __call__(self, _: argparse.ArgumentParser, namespace: argparse.Namespace, value: object, *__: object) -> None:
        setattr(namespace, self.dest, [*getattr(namespace, self.dest), (self.option_strings[0], value)])


def _with_peer_args_joined(words: list[str]) -> list[str]:
    """argparse would take a value such as "-rtr 1" for a flag of ours."""
    left = iter(words)
    return [f"{word}={next(left, '')}" if word == "--peer-args" else word for word in left]


def parse(words: list[str]) -> argparse.Namespace:
    """For chat and serve, what is not ours is kept as `passed`."""
    top = parser()
    if words[:1] not in (["chat"], ["serve"]):
        return top.parse_args(_with_peer_args_joined(words))
    commands = next(action for action in top._actions if isinstance(action, argparse._SubParsersAction))
    ours, passed = passing.sort(commands.choices[words[0]], words[1:])
    return argparse.Namespace(**vars(top.parse_args([words[0], *ours])) | {"passed": passed})


def _add_shared(sub: argparse._ActionsContainer, *shared: str) -> None:
    """The kinds of option that several commands have."""
    if "model" in shared:
        sub.add_argument("model", nargs="?", metavar="MODEL", help=_MODEL)
        sub.add_argument("-m", "--model", dest="model_flag", metavar="MODEL", help="the same, as a flag")
    if {"model", "tool"} & set(shared):
        sub.add_argument(
            "--i2s-order", metavar="ORDER", help="of an I2_S file: GROUP_128 or GROUP_64 (default: by trial)"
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
        sub.add_argument("-t", "--threads", type=number(1, 512), help=_THREADS)
    if "sides" in shared:
        kernels = "from those below (default: bitstate, and in tg128 the control too)"
        sub.add_argument("-k", "--kernel", type=words, metavar="K,...", help=kernels)
        heads = "for a dense head: sketch, planes, planes:CAP or q8_0, each beside the dense one"
        sub.add_argument("--head", type=words, default=[], metavar="H,...", help=heads)
        sub.add_argument("--encoding", action="append", metavar="E", help=f"{_ENCODING}; repeat it to compare")
    if {"sides", "chosen", "mixed"} & set(shared):
        sub.add_argument("--only", metavar="PART", help="the tensors that get the kernel, as ffn_down or blk.3.")
        sub.add_argument("--rest", metavar="KERNEL", help="for those that --only leaves out (default: f32)")
    if "rounding" in shared:
        own = "your own function from activations to rounded ones; repeat it to compare"
        sub.add_argument("--rounding", action="append", default=[], metavar="FILE.py:FUNCTION", help=own)
    if "kernel-file" in shared:
        own = "a kernel of your own, as in examples/bands.h; repeat it to compare"
        sub.add_argument("--kernel-file", action="append", default=[], metavar="FILE.h", help=own)
    if "peers" in shared:
        peers = sub.add_argument_group("to compare with a llama.cpp of your own; repeat these for several")
        for flag, (value, meaning) in _PEER_FLAGS.items():
            peers.add_argument(flag, action=_InOrder, dest="peers", default=[], metavar=value, help=meaning)
    if "cache" in shared:
        for letter, held, usual in zip("kv", CacheTypes._fields, F16_CACHE, strict=True):
            flags, meaning = (f"-ct{letter}", f"--cache-type-{letter}"), f"of the context's {held} (default: f16)"
            sub.add_argument(*flags, type=str.lower, choices=CACHE_TYPES, default=usual, metavar="TYPE", help=meaning)
    if "encoding" in shared:
        sub.add_argument("--encoding", default=DEFAULT, metavar="E", help=_ENCODING)
    if "chosen" in shared:
        sub.add_argument("-k", "--kernel", default=AUTO, help="default: the fastest at stock's quality")
        sub.add_argument("--head", help="dense, sketch, planes or planes:CAP (default: sketch, if it helps)")


def parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    top = argparse.ArgumentParser("bitstate", USAGE, overview(), formatter_class=layout, add_help=False)
    top.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)
    top.add_argument("--version", action=_ShowVersion, nargs=0, help=argparse.SUPPRESS)
    commands = top.add_subparsers(
        prog="bitstate", dest="command", required=True, metavar="COMMAND", help=argparse.SUPPRESS
    )

    def command(name: str, *shared: str, more: str = "") -> argparse.ArgumentParser:
        epilog = _kernel_list() if {"sides", "kernels"} & set(shared) else None
        sub = commands.add_parser(
            name, description=COMMANDS[name].purpose + more, epilog=epilog, formatter_class=layout
        )
        _add_shared(sub, *shared)
        return sub

    for name, usage, more in (
        ("chat", 'MODEL ["QUESTION"]', ". Flags that are not listed go to llama-cli."),
        ("serve", "[MODEL]", ". With no MODEL it serves all that are ready.\nOther flags go to llama-server."),
    ):
        sub = command(name, more=more)
        sub.usage = f"bitstate {name} {usage} [FLAGS]"
        sub.add_argument("model", nargs="?", metavar="MODEL", help=_MODEL)
        if name == "chat":
            sub.add_argument("question", nargs="*", metavar="QUESTION", help="answer it and any piped text, and end")
            sub.add_argument("-p", "--prompt", metavar="TEXT", help="the question, as a flag")
        passing.show_llamas_flags(sub, name)
        sub.add_argument("-m", "--model", dest="model_flag", metavar="MODEL", help="the model, as a flag")
        _add_shared(sub.add_argument_group("for research"), "memory", "chosen", "encoding", "tool", "source", "isa")

    command("pull", "model", "source", more=", and print its path")
    command("list", "output")

    sub = command("convert", "model")
    sub.add_argument("--round-scales", action="store_true", help="let a tensor's float32 scale be rounded to fp16")
    sub.add_argument("--round-weights", action="store_true", help="level magnitudes in a block that are within 1%%")
    sub.add_argument("--type", required=True, help=format_names())
    sub.add_argument("--out", required=True, type=Path, metavar="FILE", help="a new file")

    sub = command("cache", "output")
    sub.add_argument("action", nargs="?", choices=("list", "remove", "clean"), default="list")
    sub.add_argument("name", nargs="?", metavar="NAME", help="for remove")
    sub.add_argument("--all", action="store_true", help="for remove: everything that is not in use")

    measuring = ("model", "source", "isa", "memory", "results")
    command("build", "source")

    sub = command("inspect", "model", "output")
    sub.add_argument("--scan", action="store_true", help="read every weight: zeros, +2 codes, unusual scales")

    sub = command("make-model")
    sub.add_argument("name", metavar="NAME", help="demo, demo-rows, demo-even or shape:NAME")
    sub.add_argument("--type", help=f"{format_names()} (default: as published)")
    sub.add_argument("--head", help="a dense head: f16, bf16 or q8_0")
    sub.add_argument("--out", type=Path, metavar="FILE", help="a new file (default: the cache)")

    sub = command("tg128", *measuring, "output", "sides", "peers", "kernel-file", "cache")
    sub.add_argument("-t", "--threads", type=numbers(1, 512), help=_THREADS)
    sub.add_argument("-n", "--n-gen", type=numbers(0), default=[128], help="tokens to generate (default: 128)")
    sub.add_argument("-p", "--n-prompt", type=numbers(0), default=[0], help="tokens in a prompt test (default: none)")
    sub.add_argument("-d", "--n-depth", type=numbers(0), default=[0], help="tokens already in the context")
    sub.add_argument("-r", "--repetitions", type=number(1), default=7, help="of each side (default: 7)")
    sub.add_argument("--reload", action="store_true", help="load every side again for each repetition")
    sub.add_argument("--project", action="store_true", help="instead, time 1 and 2 threads, and project to 32 cores")

    sub = command("serve-bench", *measuring, "output", "threads", "peers", "cache", "kernels", "mixed")
    sub.add_argument("-k", "--kernel", type=words, default=[AUTO], metavar="K,...", help="default: auto, as in serve")
    sub.add_argument("--head", help="as in serve")
    sub.add_argument("-p", "--n-prompt", type=number(1), default=3000, help="tokens in a first prompt (default: 3000)")
    sub.add_argument("-n", "--n-gen", type=number(2), default=128, help="tokens in each answer (default: 128)")
    sub.add_argument("--turns", type=number(1), default=3, help="in each conversation (default: 3)")
    sub.add_argument("--clients", type=numbers(1, 256), default=[1, 4], metavar="N,...", help="at once (default: 1,4)")
    sub.add_argument("-r", "--repetitions", type=number(1), default=3, help="of each side (default: 3)")
    sub.add_argument("--drafts", action="store_true", help="time each kernel with drafts and without, and not stock")
    sub.add_argument("--accept", type=rates, default=[], metavar="S,...", help="made-up rates for MTP's drafts")
    sub.add_argument("--text", choices=("edits", "writing", "questions"), help="real requests, for -p and --turns")

    sub = command("parity", *measuring, "output", "sides", "threads", "peers", "rounding", "kernel-file", "cache")
    sub.add_argument("-f", "--file", type=Path, metavar="TEXT", help="the text to score (default: a built-in one)")
    sub.add_argument("-n", "--n-tokens", type=number(1), default=512, metavar="TOKENS", help="default: 512")
    sub.add_argument("--no-matmul-check", action="store_true", help="skip the references, which take long")

    sub = command("quality", *measuring, "output", "sides", "threads", "rounding")
    sub.add_argument("-f", "--file", type=Path, metavar="TEXT", help="the corpus (default: a built-in text)")
    sub.add_argument(
        "-c", "--ctx-size", type=number(8), default=512, metavar="TOKENS", help="in a chunk (default: 512)"
    )
    sub.add_argument("--chunks", type=number(1), metavar="N", help="the most to score (default: all)")
    sub.add_argument("--tasks", type=Path, metavar="FILE", help="as JSON Lines (default: 60 built-in ones)")
    sub.add_argument("--layers", action="store_true", help="also find the layers in which each kernel loses most")

    sub = command("microbench", *measuring, "output", "kernels", "kernel-file")
    sub.add_argument("-k", "--kernel", type=words, metavar="K,...", help="default: all")
    sub.add_argument("-r", "--repetitions", type=number(1), help="interleaved rounds (default: 15, or 3 if quick)")
    sub.add_argument("--quick", action="store_true", help="fewer points and rounds")
    sub.add_argument("--spans", action="store_true", help="instead, sweep the columns that one scale spans")
    own = sub.add_argument_group("your own cases, in place of the sweeps")
    own.add_argument("--rows", type=numbers(1), metavar="N,...", help="default: 6144")
    own.add_argument("--width", "--cols", type=numbers(1), metavar="N,...", help="a multiple of 128 (default: 2048)")
    own.add_argument("--zeros", type=shares, metavar="S,...", help="the share of weights that are 0 (default: 0.33)")
    own.add_argument("--states", type=numbers(1), metavar="N,...", help="in a group, up to 64 (default: as in MODEL)")
    own.add_argument("--tokens", type=numbers(1), metavar="N,...", help="in a batch, up to 64 (default: 1)")
    own.add_argument("--zero-inputs", type=shares, metavar="S,...", help="the share of activations set to 0")
    own.add_argument("--row-scales", action="store_true", help="one scale for a row, as in BitNet")

    sub = command("study", *measuring, "threads", "peers")
    sub.add_argument("--quick", action="store_true", help="about 3 minutes on two cores, instead of 45")
    sub.add_argument("--fresh", action="store_true", help="measure again what is recorded already")

    sub = command("rtl", "model", "source", "memory", "results", "output")
    sub.add_argument("--quick", action="store_true", help="only ternary weights with a scale for 128 columns")
    sub.add_argument("--cores", type=words, metavar="C,...", help="default: the strongest, and the brief's own")
    sub.add_argument("--lanes", type=numbers(1), metavar="N,...", help="weights in a beat, for each row of an array")
    sub.add_argument("--rows", type=numbers(1), metavar="N,...", help="of an array")
    sub.add_argument("--spans", type=numbers(1), metavar="N,...", help="columns that a scale spans")
    sub.add_argument("--liberty", type=Path, metavar="FILE", help="the cell library (default: OSU's 180 nm)")
    sub.add_argument("--emit", type=Path, metavar="DIR", help="also write each core's Verilog there")

    sub = command("gpu", "results", "output")
    sub.add_argument("-r", "--repetitions", type=number(1), default=15, help="interleaved rounds (default: 15)")

    sub = command("report", "results")
    sub.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="default: results")
    sub.add_argument("--figures", choices=("png", "svg", "pdf"), default="png", help="write the plots in this type too")

    sub = command("compare", "output")
    sub.add_argument("a", type=Path, metavar="A", help="a record, or a folder of them")
    sub.add_argument("b", type=Path, metavar="B", help="another")
    sub.add_argument("--all", action="store_true", help="list every figure, however many there are")

    sub = command("explain", "model", "source", "output", "encoding")
    sub.add_argument("--weights", type=reals, metavar="W,...", help="up to 128 of -1, 0 and 1, as --weights=-1,0,1")
    sub.add_argument("--activations", type=reals, metavar="X,...", help="one for each weight (default: MODEL's own)")
    sub.add_argument("--scale", type=real, metavar="D", help="of the typed weights (default: 1)")
    sub.add_argument("--tensor", metavar="NAME", help="of MODEL, in place of --weights (default: its first matrix)")
    sub.add_argument("--row", type=number(0), metavar="N", help="of that tensor (default: 0)")
    sub.add_argument("--group", type=number(0), metavar="N", help="of 128 weights in that row (default: 0)")

    sub = command("run", "tool", "source", "isa", "memory", "kernels", "encoding", "mixed")
    sub.add_argument("-k", "--kernel", default="bitstate", help="or auto, to choose as chat does (default: bitstate)")
    sub.add_argument("--head", help="for a dense head: sketch, planes or planes:CAP")
    sub.add_argument("tool", nargs=argparse.REMAINDER, metavar="-- TOOL ARGS", help="such as llama-cli -m demo")
    return top
