"""Runs a narrow core's Verilog under Verilator, and compares every integer with the references."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

import numpy as np

from ..records.cores import Weights
from . import tools
from .cases import Case, Tally, kernel_integers, reference_integers, results_of
from .designs import Design

TESTBENCH = Path(__file__).with_name("testbench.cpp")


def verilog(design: Design, rtlil: str, folder: Path) -> str:
    script = ("memory_collect", "opt_clean -purge", "write_verilog -noattr core.v")
    tools.yosys(f"writing {design.name}", folder, rtlil, *script)
    return (folder / "core.v").read_text()


@dataclass
class Response:
    """To one case."""

    integers: list[list[int]] = field(default_factory=list)
    results: list[int] = field(default_factory=list)
    is_finished: bool = False  # or a reset cut it short


def _commands(design: Design, case: Case, rng: np.random.Generator) -> Iterator[str]:
    beats = np.packbits(case.beats(design), axis=-1, bitorder="little")
    work = [f"x {code:02x}" for code in case.x] + [f"w {beat.tobytes().hex()}" for group in beats for beat in group]
    if case.after_abort:
        yield from ["r", *work[: rng.integers(len(case.x), len(work)) + 1]]
    yield "r"
    for command, idle in zip(work, rng.geometric(1 - case.stalls, len(work)) - 1, strict=True):
        yield from ["i"] * idle + [command]
    yield "f"


def _signed_fields(hex: str, bits: int, count: int) -> list[int]:
    word, half = int.from_bytes(bytes.fromhex(hex), "little"), 1 << (bits - 1)
    return [((word >> (bits * i)) + half) % (2 * half) - half for i in range(count)]


def _responses(design: Design, printed: str) -> list[Response]:
    responses = [Response()]
    for label, _, value in (line.partition(" ") for line in printed.splitlines()):
        if label == "r":
            responses.append(Response())
        elif label == "a":
            responses[-1].integers.append(_signed_fields(value, design.integer_bits, design.integers))
        elif label == "y":
            responses[-1].results += _signed_fields(value, design.result_bits, 1)
        elif label == "f":
            responses[-1].is_finished = True
    return [response for response in responses if response.is_finished]


def _wrong_results(design: Design, case: Case, response: Response) -> list[bool]:
    """For each result that is due, and each one too many."""
    due = reference_integers(design, case)
    from_kernel = kernel_integers(design, case) if design.core.weights is Weights.TERNARY else due
    columns = (
        response.integers,
        due.tolist(),
        from_kernel.tolist(),
        response.results,
        results_of(design, due).tolist(),
    )
    return [not (a == own == kernels and y == result) for a, own, kernels, y, result in zip_longest(*columns)]


def prove(design: Design, source: str, cases: list[Case], folder: Path) -> Tally:
    (folder / "core.v").write_text(source)
    shutil.copy(TESTBENCH, folder)
    flags = ("--cc", "--exe", "--build", "--prefix", "Vcore", "-Wno-fatal", "-Wno-lint", "--x-initial", "unique")
    quickly = ("-MAKEFLAGS", f"OPT_FAST=-O0 OPT_GLOBAL=-O0 OBJCACHE={'ccache' if shutil.which('ccache') else ''}")
    tools.run(f"compiling {design.name}", folder, "verilator", *flags, *quickly, "core.v", TESTBENCH.name)
    rng = np.random.default_rng(0)
    (folder / "stimulus").write_text("\n".join(line for case in cases for line in _commands(design, case, rng)))
    responses = _responses(design, tools.run(f"simulating {design.name}", folder, folder / "obj_dir/Vcore"))
    wrong = [own for pair in zip(cases, responses, strict=True) for own in _wrong_results(design, *pair)]
    return Tally(len(wrong), sum(wrong))
