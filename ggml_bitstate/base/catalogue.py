"""The kernels, formats, ops and instruction sets, read from the .def files that the C is compiled from.

It needs nothing built and imports nothing heavy, so --help and bad flags answer at once.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

C_SOURCES = Path(__file__).resolve().parents[1] / "csrc"
PHASES = 8  # the brief's, and every kernel's default


class Role(Enum):
    YARDSTICK = auto()
    TUNED = auto()
    PHASE_B = auto()
    RIVAL = auto()


class Input(Enum):
    FLOATS = auto()
    LNS8 = auto()
    LNS8_TWO_TERMS = auto()
    INT8 = auto()


class Sum(Enum):
    FLOAT_SUM = auto()
    ONE_INTEGER = auto()
    PHASE_INTEGERS = auto()
    LOG_SUM = auto()


@dataclass(frozen=True)
class KernelDescriptor:
    """csrc/core/catalog.h says what the fields and their values mean."""

    name: str
    source: str
    summary: str
    role: Role
    layout: str
    input: Input
    sum: Sum
    takes_any: bool = False
    dial: int = 0
    max_dial: int = 0
    has_wide_form: bool = False
    keeps_base_3: bool = False
    takes_phases: bool = False
    sign_layout: str = ""
    stays_in_log: bool = False

    @property
    def takes_half_steps(self) -> bool:
        return self.input is Input.LNS8_TWO_TERMS

    @property
    def in_state_domain(self) -> bool:
        return self.sum in (Sum.PHASE_INTEGERS, Sum.LOG_SUM)


@dataclass(frozen=True)
class Format:
    """csrc/formats/format.h says what the fields mean."""

    name: str
    type_id: int
    file_type: int
    weights: int
    bytes: int
    scale_at: int
    codes_at: int
    coding: str
    largest_code: int
    tags: str
    in_base_3: bool = False
    is_signs: bool = False

    def bytes_for(self, weights: int) -> int:
        return weights // self.weights * self.bytes


@dataclass(frozen=True)
class Setting:
    """Of an encoding: see csrc/encodings.def."""

    least: float
    most: float
    numbers: str
    hint: str

    def allows(self, number: float) -> bool:
        if not self.least <= number <= self.most:
            return False
        is_whole = number.is_integer() and (self.numbers == "BS_WHOLE_NUMBER" or int(number).bit_count() == 1)
        return is_whole or self.numbers == "BS_ANY_NUMBER"


@dataclass(frozen=True)
class Op:
    """csrc/ggml/op_entry.h says what the fields mean."""

    name: str
    is_fusion: bool
    starts_at: str
    tolerance: float
    variable: str
    applies: str


@dataclass(frozen=True)
class WholeTensorType:
    """A type with one scale for a tensor, and so with no blocks."""

    name: str
    type_id: int
    file_type: int
    tags: str


TernaryType = Format | WholeTensorType

_CONSTANTS = {f"BS_{value.name}": value for kind in (Role, Input, Sum) for value in kind} | {
    "true": True,
    "false": False,
}


def _value(text: str) -> object:
    if text[0].isdigit():
        return int(text) if text.isdigit() else float(text)
    return _CONSTANTS.get(text, text.strip('"'))


def fields_in(entry: str) -> dict[str, Any]:
    entry = re.sub(r"BS_TYPE_ID\((\d+)\)", r".type_id = \1", entry)
    return {name: _value(raw) for name, raw in re.findall(r'\.(\w+) ?= ?("[^"]*"|[\w-]+)', entry)}


def _entries(file: str, macro: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each entry's first argument, and its labelled fields."""
    text = re.sub(r"(?m)^//.*", "", (C_SOURCES / file).read_text(encoding="utf-8"))
    for entry in re.findall(rf"(?ms)^{macro}\((.*?)\)$", text):
        yield entry.partition(",")[0], fields_in(entry)


PRESETS: dict[str, str] = {f["word"]: f["means"] for _, f in _entries("encodings.def", "BS_PRESET")}
SETTINGS = {key: Setting(**fields) for key, fields in _entries("encodings.def", "BS_SETTING")}
OPS = {fields["name"]: Op(**fields) for _, fields in _entries("ggml/ops.def", "BS_OP")}
KERNELS = {fields["name"]: KernelDescriptor(**fields) for _, fields in _entries("kernels.def", "BS_KERNEL")}
FORMATS = {name: Format(name, **fields) for name, fields in _entries("formats.def", "BS_FORMAT")}
ISA_FLAGS: dict[str, str] = {fields["name"]: fields["flags"] for _, fields in _entries("isas.def", "BS_ISA")}
ISAS = tuple(ISA_FLAGS)
PQ2_0, PTQ1_0, Q2_0 = FORMATS["PQ2_0"], FORMATS["PTQ1_0"], FORMATS["Q2_0"]
TQ2_0, TQ1_0, Q1_0 = FORMATS["TQ2_0"], FORMATS["TQ1_0"], FORMATS["Q1_0"]
I2_S = WholeTensorType("I2_S", type_id=36, file_type=40, tags="I2_S")
TERNARY_TYPES: dict[str, TernaryType] = {**FORMATS, I2_S.name: I2_S}


def kernels_in(*roles: Role) -> tuple[str, ...]:
    return tuple(name for name, kernel in KERNELS.items() if kernel.role in roles)


def format_names() -> str:
    """For a sentence: A, B or C."""
    *others, last = TERNARY_TYPES
    return f"{', '.join(others)} or {last}"
