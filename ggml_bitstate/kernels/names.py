"""Kernel and head names, checked before anything is built. A test keeps them equal to catalog.c's."""

import re
from dataclasses import dataclass

from ..errors import BitStateError

STOCK = "stock"
MAINLINE = "mainline"  # stock, on the same weights stored as Q2_0
PHASE_B = ("decoded", "direct8", "tile64", "histogram", "histogram-local", "lns")
INT8_RIVALS = ("int8-lookup", "int8-select", "int8-bitserial")
OWN = ("f32", "bitstate", "bitstate-fine", "int8", *PHASE_B, *INT8_RIVALS)
TAKES_ANY_TENSOR = ("f32", "int8")
DIALS = {"bitstate-fine": (3, 4), "lns": (6, 12)}  # default and largest
HEAD_TOP_K = 40


@dataclass(frozen=True)
class Kernel:
    name: str
    dial: int = 0

    @classmethod
    def parse(cls, text: str, also: tuple[str, ...] = ()) -> "Kernel":
        name, colon, dial = str(text).partition(":")
        if name not in (*also, *OWN):
            raise BitStateError(f"unknown kernel {text!r}: choose from {', '.join((*also, *OWN))}.")
        default, largest = DIALS.get(name, (0, 0))
        if colon and not largest:
            raise BitStateError(f"kernel {text!r} takes no setting: write {name}.")
        if colon and not (dial.isascii() and dial.isdigit() and len(dial) < 9 and int(dial) <= largest):
            raise BitStateError(f"bad setting in kernel {text!r}: use a whole number from 0 to {largest}.")
        return cls(name, int(dial) if colon else default)

    @property
    def is_stock(self) -> bool:
        return self.name in (STOCK, MAINLINE)

    def __str__(self) -> str:
        return self.name if self.dial == DIALS.get(self.name, (0, 0))[0] else f"{self.name}:{self.dial}"


def check_head(head: str) -> str:
    if not re.fullmatch(r"dense|planes(:[1-9][0-9]{0,8})?", str(head)):
        raise BitStateError(f"unknown head {head!r}: use dense, planes, or planes:CAP with a cap of 1 or more.")
    return head


def head_notice(head: str) -> str:
    cap = int(head.partition(":")[2] or 0)
    k = min(cap or HEAD_TOP_K, HEAD_TOP_K)
    promise = f"at most {cap} rows get all eight planes" if cap else f"the top {k} logits are the eight-plane answer"
    return f"with --head {head}, {promise} when decoding; the other logits are stage-1 estimates."


def environment(kernel: Kernel, head: str = "dense", isa: str | None = None) -> dict[str, str]:
    """The variables that make llama.cpp load a model this way."""
    chosen = {"GGML_BITSTATE_KERNEL": STOCK if kernel.is_stock else str(kernel), "GGML_BITSTATE_HEAD": head}
    return chosen | ({"GGML_BITSTATE_ISA": isa} if isa else {})
