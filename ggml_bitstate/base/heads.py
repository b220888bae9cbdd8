"""The ways to run a model's last matrix, by name."""

import re

from .errors import BitStateError

HEAD_TOP_K = 40


class Head(str):
    """dense, sketch, planes, planes:CAP, or q8_0 for a copy of the model with its head in that type."""

    def __new__(cls, text: str) -> "Head":
        if not re.fullmatch(r"dense|sketch|q8_0|planes(:[1-9][0-9]{0,8})?", str(text)):
            raise BitStateError(
                f"unknown head {text!r}: use dense, sketch, planes, or planes:CAP with a cap of 1 or more."
            )
        return super().__new__(cls, text)

    @classmethod
    def of_library(cls, text: str) -> "Head":
        """One that llama.cpp can be asked for."""
        if text == "q8_0":
            raise BitStateError("the head q8_0 is for tg128 and parity: use dense, sketch, planes, or planes:CAP.")
        return cls(text)

    @property
    def is_planes(self) -> bool:
        return self.startswith("planes")

    @property
    def has_two_stages(self) -> bool:
        return self.is_planes or self == SKETCH

    @property
    def cap(self) -> int:
        """The most rows that get all eight planes in two stages, or 0 for no limit."""
        return int(self.partition(":")[2] or 0)

    @property
    def top_when_timed(self) -> int:
        """How many of the best logits are asked for where nothing samples: llama.cpp's default k."""
        return min(HEAD_TOP_K, self.cap or HEAD_TOP_K)

    @property
    def notice(self) -> str:
        """What a head with two stages promises."""
        if self == SKETCH:
            return f"with --head {self}, each logit that a sampler sees is the dense head's, but for a chance of 1e-9."
        if self.cap:
            return f"with --head {self}, top-k sampling chooses among the {self.cap} best estimates, and may miss one."
        return f"with --head {self}, every logit that a sampler sees is the eight-plane answer."


DENSE, PLANES, SKETCH, Q8_0_HEAD = Head("dense"), Head("planes"), Head("sketch"), Head("q8_0")
