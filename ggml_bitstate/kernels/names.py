"""The names of kernels, heads and instruction sets. Each is a string that has been checked, with nothing built."""

import re

from ..catalogue import ISAS, KERNELS, KernelDescriptor
from ..errors import BitStateError

BASELINES = {"stock": "the tree's own path", "mainline": "stock, on the same weights stored as Q2_0"}
HEAD_TOP_K = 40


class Kernel(str):
    """NAME, or NAME:DIAL where the dial is not the default."""

    def __new__(cls, text: str) -> "Kernel":
        name, colon, dial = str(text).partition(":")
        cls.require_among(text, (*BASELINES, *KERNELS))
        default, largest = (KERNELS[name].dial, KERNELS[name].max_dial) if name in KERNELS else (0, 0)
        if colon and not largest:
            raise BitStateError(f"kernel {text!r} takes no setting: write {name}.")
        if colon and not (re.fullmatch(r"[0-9]{1,9}", dial) and int(dial) <= largest):
            raise BitStateError(f"bad setting in kernel {text!r}: use a whole number from 0 to {largest}.")
        return super().__new__(cls, f"{name}:{int(dial)}" if colon and int(dial) != default else name)

    @staticmethod
    def require_among(text: str, choices: tuple[str, ...]) -> None:
        if str(text).partition(":")[0] not in choices:
            raise BitStateError(f"unknown kernel {text!r}: choose from {', '.join(choices)}.")

    @property
    def name(self) -> str:
        return self.partition(":")[0]

    @property
    def is_stock(self) -> bool:
        return self in BASELINES

    @property
    def descriptor(self) -> KernelDescriptor:
        """The baselines have none."""
        return KERNELS[self.name]

    @property
    def dial(self) -> int:
        return int(self.partition(":")[2] or self.descriptor.dial)


class Head(str):
    """dense, planes, planes:CAP, or q8_0 for a copy of the model with its head in that type."""

    def __new__(cls, text: str) -> "Head":
        if not re.fullmatch(r"dense|q8_0|planes(:[1-9][0-9]{0,8})?", str(text)):
            raise BitStateError(f"unknown head {text!r}: use dense, planes, or planes:CAP with a cap of 1 or more.")
        return super().__new__(cls, text)

    @classmethod
    def of_library(cls, text: str) -> "Head":
        """One that llama.cpp can be asked for."""
        if text == "q8_0":
            raise BitStateError("the head q8_0 is for tg128 and parity: use dense, planes, or planes:CAP.")
        return cls(text)

    @property
    def is_planes(self) -> bool:
        return self.startswith("planes")

    @property
    def notice(self) -> str:
        """What a planes head promises."""
        cap = int(self.partition(":")[2] or 0)
        promise = (
            f"at most {cap} rows get all eight planes"
            if cap
            else f"the top {HEAD_TOP_K} logits are the eight-plane answer"
        )
        return f"with --head {self}, {promise} when decoding; the other logits are stage-1 estimates."


class Isa(str):
    """Whether this CPU has it is for the library to say."""

    def __new__(cls, text: str) -> "Isa":
        if text not in ISAS:
            raise BitStateError(f"instruction set '{text}' is not available: the names are {', '.join(ISAS)}.")
        return super().__new__(cls, text)

    @classmethod
    def optional(cls, text: str | None) -> "Isa | None":
        return cls(text) if text else None


STOCK, MAINLINE = Kernel("stock"), Kernel("mainline")
BITSTATE, INT8, F32 = Kernel("bitstate"), Kernel("int8"), Kernel("f32")
BASE_3 = Kernel("int8-base3")
DENSE, Q8_0_HEAD = Head("dense"), Head("q8_0")


def environment(kernel: Kernel, head: Head = DENSE, isa: Isa | None = None) -> dict[str, str]:
    """The variables that make llama.cpp load a model this way."""
    chosen: dict[str, str] = {
        "GGML_BITSTATE_KERNEL": STOCK if kernel.is_stock else kernel,
        "GGML_BITSTATE_HEAD": head if head.is_planes else DENSE,
    }
    return chosen | ({"GGML_BITSTATE_ISA": isa} if isa else {})
