"""What one side of a comparison is asked to run."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .encoding import DEFAULT, Encoding
from .environment import switches
from .heads import DENSE, Head
from .isas import Isa
from .kernel_names import F32, Kernel

RoundingFunction = Callable[..., Any]
ONLY, REST = "GGML_BITSTATE_ONLY", "GGML_BITSTATE_REST"


@dataclass(frozen=True)
class Setup:
    kernel: Kernel
    head: Head = DENSE
    encoding: Encoding = DEFAULT
    only: str = ""  # if given, only these tensors get the kernel: "blk.3." or "ffn_down", say
    op_on_trial: str = ""  # if given, no other op of ours runs: see csrc/ggml/trial.h
    rest: Kernel = F32  # for the tensors that `only` leaves out
    rounding: str = ""  # the name of a function of the user's own, which rounds the inputs of f32
    function: RoundingFunction | None = field(default=None, compare=False)  # unless it is read from a record
    drafts: bool = False  # through the server

    def __str__(self) -> str:
        kernel = str(self.kernel) if self.encoding == DEFAULT else f"{self.kernel} ({self.encoding})"
        kernel = f"{kernel} ({self.rounding})" if self.rounding else kernel
        kernel = f"{kernel} on {self.only}, else {self.rest}" if self.only else kernel
        return (kernel if self.head == DENSE else f"{kernel} + {self.head}") + " + drafts" * self.drafts

    def picks(self, tensor: str) -> bool:
        """Whether the tensor of that name gets `kernel`, and not `rest`."""
        return f".{self.only}" in f".{tensor}"

    def variables(self, isa: Isa | None, threads: int, timed: bool = False) -> dict[str, str]:
        """A run that is `timed` has no sampler, and stands for one that has the default."""
        own: dict[str, str] = {
            "KERNEL": self.kernel.for_the_library,
            "ISA": isa or os.environ.get("GGML_BITSTATE_ISA", ""),
            "THREADS": str(threads),
            "HEAD": self.head if self.head.has_two_stages else DENSE,
            "HEAD_TOP": str(self.head.top_when_timed if timed else 0),
            "ENCODING": self.encoding,
            "ONLY": self.only,
            "REST": self.rest,
            "TRY_OP": self.op_on_trial,
            "ROUNDING": "",
        }
        return switches() | {f"GGML_BITSTATE_{name}": value for name, value in own.items()}


def setups_of(
    kernels: Iterable[Kernel], heads: Sequence[Head] = (DENSE,), encodings: Sequence[Encoding] = (DEFAULT,)
) -> list[Setup]:
    """Every combination. Kernels that round in their own way, such as int8, stand beside those with an encoding."""
    kernels = list(kernels)
    any_takes = any(kernel.takes_encodings for kernel in kernels)
    found = (
        Setup(kernel.under(encoding), head, encoding)
        for kernel in kernels
        for encoding in (encodings if kernel.takes_encodings or not any_takes else [DEFAULT])
        for head in heads
    )
    return list(dict.fromkeys(found))


class Ran(NamedTuple):
    """What really ran, when a kernel was asked for."""

    isa: Isa | None
    kernel_share: float
    ops: list[str]
    attention_share: float | None  # that our ops ran, if there was any
