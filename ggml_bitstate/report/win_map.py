"""Where bitstate wins and loses against int8: by the width of a scale, the batch, the instruction set and hardware."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ..base.catalogue import ISAS, Q1_0
from ..base.names import BITSTATE, DENSE, INT8, Isa
from ..base.setups import Setup
from ..records.evidence import Evidence
from ..records.kinds.hardware import Hardware, verdict
from ..records.kinds.spans import TITLES, best_by_isa
from ..records.kinds.tg128 import Tg128, best_speed
from ..records.markup import plain, table
from ..records.record import AnyRecord
from ..records.statistics import Ratio
from ..reference.blocks import GROUP

BY_GROUP, BY_SIGNS, BY_ROW = f"{GROUP} weights", f"{GROUP} one-bit weights", "a row"
MANY_ZEROS = 0.25  # of the inputs


class Cell(NamedTuple):
    record: AnyRecord
    scale_span: str
    work: str
    isa: Isa
    ratio: Ratio
    test: str = ""  # llama-bench's name for it, if a whole model ran

    @property
    def outcome(self) -> str:
        return "tie" if self.ratio.is_tie else "wins" if self.ratio.is_above(1) else "loses"

    def __str__(self) -> str:
        word = self.outcome.replace("wins", "WINS")
        return f"{word}: {self.ratio.text('.2f', 'x')}" + (f" in {self.test}" if self.test else "")


def _over_int8(record: Tg128) -> Ratio | None:
    """With a planes head if both have one, since a dense head would dilute the difference."""
    rows = sorted(
        (row for row in record.rows if row.setup == Setup(BITSTATE, row.head)), key=lambda row: row.head == DENSE
    )
    return next(filter(None, (record.against(row, INT8) for row in rows)), None)


def _in_llama_cpp(e: Evidence) -> Iterator[Cell]:
    def place(record: Tg128) -> tuple[str, str, Isa | None]:
        work = "decoding in llama.cpp" if record.settings.n_gen else "a prompt in llama.cpp"
        span = BY_SIGNS if record.model.types == [Q1_0.name] else BY_ROW if record.row_scales else BY_GROUP
        return span, work + (", with experts" if record.model.experts else ""), record.isa

    def best_at(wanted: tuple[str, str, Isa | None]) -> Tg128 | None:
        return best_speed(e, lambda own: place(own) == wanted and _over_int8(own))

    for wanted in dict.fromkeys(map(place, e.sound(Tg128))):
        record = best_at(wanted)
        if record and record.isa and (ratio := _over_int8(record)):
            yield Cell(record, *wanted[:2], record.isa, ratio, record.rows[0].test)


def _in_one_product(e: Evidence) -> Iterator[Cell]:
    for isa, record in best_by_isa(e).items():
        for row in record.rows:
            zeros = f", {row.zero_inputs:.0%} zero inputs" if row.zero_inputs > MANY_ZEROS else ""
            span = BY_ROW if row.span == row.cols else BY_GROUP if row.span == GROUP and not zeros else None
            if span and row.kernel == BITSTATE and row.vs_int8:
                yield Cell(record, span, f"one matrix, {TITLES[row.regime]}{zeros}", isa, row.vs_int8)


def cells(e: Evidence) -> list[Cell]:
    return sorted([*_in_llama_cpp(e), *_in_one_product(e)], key=lambda cell: cell.scale_span)


def win_map(e: Evidence) -> list[str]:
    lines: dict[tuple[str, str], dict[Isa, Cell]] = defaultdict(dict)
    for cell in cells(e):
        lines[cell.scale_span, cell.work][cell.isa] = cell
    isas = sorted({isa for line in lines.values() for isa in line}, key=ISAS.index)
    caption = (
        f"This is the speed of bitstate over that of int8 on {e.cpu}, with its 95% interval. The two do not round "
        "alike: int8 is the more accurate where each 128 activations have a gain, and can be the less so where a row "
        "has one scale."
    )
    rows = [[*place, *(line.get(isa, "") for isa in isas)] for place, line in lines.items()]
    on_a_cpu = (
        [plain(caption), table(["one scale for", "work", *isas], rows)]
        if rows
        else ["No record has both bitstate and int8."]
    )
    cores = e.best(Hardware)
    in_hardware = (
        f"{verdict(cores)} The cores were simulated and synthesised, and never built, so this cannot show "
        "wires, SRAM or a modern process."
        if cores
        else "No record has the cores, which `bitstate rtl` measures."
    )
    return [*on_a_cpu, f"**In hardware:** {in_hardware}"]
