"""The names of kernels. Each is a string that has been checked, with nothing built."""

import re
from typing import Any

from .catalogue import FORMATS, KERNELS, PHASES, PQ2_0, PTQ1_0, Q2_0, Input, KernelDescriptor, Role, Sum
from .encoding import DEFAULT, Encoding
from .errors import BitStateError
from .messages import say_once

BASELINES = {"stock": "the tree's own path", "mainline": "stock, on the same weights stored as Q2_0"}
AUTO = "auto"  # where a kernel is named, to run a model and not to measure one
_SETTINGS = re.compile(r"(?::([0-9]{1,9}(?:\.5)?))?(?::p([248]))?")


def _settings_advice(text: str, name: str) -> str:
    own = KERNELS.get(name)
    if own and own.max_dial:
        phases = ", and after it :p4 or :p2 for fewer phases" if own.takes_phases else ""
        number = "a whole or half number" if own.takes_half_steps else "a whole number"
        return f"bad setting in kernel {text!r}: use {number} from 0 to {own.max_dial}{phases}."
    if own and own.takes_phases:
        return f"kernel {text!r} takes no setting but its phases: write {name}, or add :p4 or :p2."
    return f"kernel {text!r} takes no setting: write {name}."


class Kernel(str):
    """NAME[:DIAL][:pPHASES], with only the settings that are not the default."""

    def __new__(cls, text: str) -> "Kernel":
        if isinstance(text, FileKernel):
            return text
        cls.require_among(text, (*BASELINES, *KERNELS))
        name, colon, _ = str(text).partition(":")
        if not colon:
            return super().__new__(cls, name)
        own, found = KERNELS.get(name), _SETTINGS.fullmatch(str(text), len(name))
        dial, phases = found.groups() if found else (None, None)
        if (
            not own
            or not found
            or (dial and not (own.max_dial and float(dial) <= own.max_dial))
            or (dial and "." in dial and not own.takes_half_steps)
            or (phases and not own.takes_phases)
        ):
            raise BitStateError(_settings_advice(text, name))
        name += f":{float(dial):g}" if dial and float(dial) != own.dial else ""
        return super().__new__(cls, name + (f":p{phases}" if phases and int(phases) != PHASES else ""))

    @staticmethod
    def require_among(text: str, choices: tuple[str, ...]) -> None:
        if not isinstance(text, FileKernel) and str(text).partition(":")[0] not in choices:
            raise BitStateError(f"unknown kernel {text!r}: choose from {', '.join(choices)}.")

    @property
    def name(self) -> str:
        return self.partition(":")[0]

    @property
    def for_the_library(self) -> str:
        return STOCK if self.is_stock else self

    @property
    def is_stock(self) -> bool:
        return self in BASELINES

    @property
    def reads_in_place(self) -> bool:
        """It uses the mapped file, whose pages all processes share."""
        return self.is_stock or self.descriptor.layout == "BS_AS_STORED"

    @property
    def descriptor(self) -> KernelDescriptor:
        """The baselines have none."""
        return KERNELS[self.name]

    @property
    def dial(self) -> float:
        return next((float(part) for part in self.split(":")[1:] if part[:1].isdigit()), self.descriptor.dial)

    @property
    def phases(self) -> int:
        return int(self.partition(":p")[2] or PHASES)

    @property
    def takes_encodings(self) -> bool:
        """The others round activations in a way of their own."""
        return not self.is_stock and self.descriptor.input is Input.LNS8 and self.phases == PHASES

    def under(self, encoding: Encoding) -> "Kernel":
        """The kernel that runs when this one is asked for with that encoding."""
        if encoding != DEFAULT and not self.takes_encodings:
            raise BitStateError(
                f"{self} rounds activations in its own way, so it cannot take the encoding {encoding}: name bitstate, "
                "or one of the brief's variants, as the kernel."
            )
        if not encoding.generic or self == DIRECT8:
            return self
        if self.descriptor.sum is not Sum.PHASE_INTEGERS:
            raise BitStateError(f"{self} does not form the generic product's eight integers: use {DIRECT8}.")
        say_once(f"the generic product routes each row differently, so {DIRECT8} runs it in place of {self}", None)
        return DIRECT8


class FileKernel(Kernel):
    """A kernel from a file of the user's own. One that is read from a record has only its name and its hash."""

    _descriptor: KernelDescriptor
    library: str  # its compiled plug-in
    sha256: str

    def __new__(cls, text: str, sha256: str = "", library: str = "", **fields: Any) -> "FileKernel":
        own = str.__new__(cls, text)
        unstated: dict[str, Any] = {"source": "", "summary": "", "role": Role.RIVAL, "layout": ""}
        unstated |= {"input": Input.FLOATS, "sum": Sum.FLOAT_SUM}
        own._descriptor, own.library, own.sha256 = KernelDescriptor(name=text, **unstated | fields), library, sha256
        return own

    @property
    def name(self) -> str:
        return self

    @property
    def for_the_library(self) -> str:
        return self.library

    @property
    def descriptor(self) -> KernelDescriptor:
        return self._descriptor


STOCK, MAINLINE = Kernel("stock"), Kernel("mainline")
BITSTATE, INT8, F32 = Kernel("bitstate"), Kernel("int8"), Kernel("f32")
BASE_3, INT8_GROUPS, INT8_MAPPED = Kernel("int8-base3"), Kernel("int8-groups"), Kernel("int8-mapped")
DIRECT8, FINE = Kernel("direct8"), Kernel("bitstate-fine")
# The steps of the dial that are just as accurate as the control: int8, or int8-groups where a row has one scale.
MATCHED, MATCHED_BY_ROW = Kernel(f"{FINE}:3.5"), Kernel(f"{FINE}:1")
FINEST = Kernel(f"{FINE}:{FINE.descriptor.max_dial}")


# What else a microbenchmark times: a plain read, and the tree's own dot products.
READ, STOCK_TQ2_0 = "read", "mainline-tq2_0"
TREE_DOTS: dict[str, int] = {  # each one's ggml type id
    STOCK: PQ2_0.type_id,
    "stock-ptq1_0": PTQ1_0.type_id,
    MAINLINE: Q2_0.type_id,
    STOCK_TQ2_0: FORMATS["TQ2_0"].type_id,
}
