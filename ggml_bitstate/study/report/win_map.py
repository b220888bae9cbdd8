"""Where the idea wins and loses against the control: by the width of a scale, the work and the instruction set."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...base.catalogue import ISAS, Q1_0
from ...base.heads import DENSE
from ...base.isas import Isa
from ...base.kernel_names import BITSTATE, FINEST, INT8, INT8_GROUPS, MATCHED, MATCHED_BY_ROW, FileKernel, Kernel
from ...base.markup import listed, plain, table
from ...base.setups import Setup
from ...reference.blocks import GROUP
from ..records.evidence import Evidence
from ..records.kinds.hardware import Hardware, verdict
from ..records.kinds.spans import TITLES, best_by_isa
from ..records.kinds.tg128 import Tg128
from ..records.record import AnyRecord
from ..records.statistics import TOO_NOISY, Ratio
from .accuracy import Basis, Quality, accuracy, quality_of

BY_GROUP, BY_SIGNS, BY_ROW = f"{GROUP} weights", f"{GROUP} one-bit weights", "a row"
MAPPED = (BITSTATE, MATCHED_BY_ROW, MATCHED, FINEST)  # from the idea at its fastest to its most accurate
MANY_ZEROS = 0.25  # of the inputs


class Cell(NamedTuple):
    record: AnyRecord
    scale_span: str
    work: str
    isa: Isa
    kernel: Kernel
    quality: Quality
    ratio: Ratio
    control: Kernel = INT8
    test: str = ""  # llama-bench's name for it, if a whole model ran

    @property
    def outcome(self) -> str:
        if self.ratio.is_unclear:
            return TOO_NOISY
        return "tie" if self.ratio.is_tie else "wins" if self.ratio.is_above(1) else "loses"

    def __str__(self) -> str:
        word = self.outcome.replace("wins", "WINS")
        test = f" in {self.test}" if self.test else ""
        return f"{word}: {self.ratio.text('.2f', 'x')} of {self.control}{test}, {self.quality.value}"


def over_control(record: Tg128, kernel: Kernel) -> Ratio | None:
    """With a head in two stages if both have one, since a dense head would dilute the difference."""
    rows = sorted((row for row in record.rows if row.setup == Setup(kernel, row.head)), key=lambda r: r.head == DENSE)
    return next(filter(None, (record.ratio(row, "speedup_control") for row in rows)), None)


def own_kernels(e: Evidence) -> list[Kernel]:
    """Those from the user's files."""
    rows = (row for record in e.sound(Tg128) for row in record.rows)
    return list(dict.fromkeys(row.kernel for row in rows if isinstance(row.kernel, FileKernel)))


def _in_llama_cpp(e: Evidence, kernel: Kernel) -> Iterator[Cell]:
    def place(record: Tg128) -> tuple[str, str, Isa] | None:
        work = "decoding in llama.cpp" if record.settings.n_gen else "a prompt in llama.cpp"
        work += ", with experts" if record.model.experts else ""
        span = BY_SIGNS if record.model.types == [Q1_0.name] else BY_ROW if record.row_scales else BY_GROUP
        return (span, work, record.isa) if record.isa and over_control(record, kernel) else None

    found = e.best_for_each(Tg128, place).items()
    for where, record in sorted(found, key=lambda own: (bool(own[1].model.experts), not own[1].settings.n_gen)):
        if ratio := over_control(record, kernel):
            quality = quality_of(e, kernel, Basis.of(record))
            yield Cell(record, *where, kernel, quality, ratio, record.control, record.rows[0].test)


def _in_one_product(e: Evidence, kernel: Kernel) -> Iterator[Cell]:
    for isa, record in best_by_isa(e).items():
        for row in record.rows:
            zeros = f", {row.zero_inputs:.0%} zero inputs" if row.zero_inputs > MANY_ZEROS else ""
            span = BY_ROW if row.span == row.cols else BY_GROUP if row.span == GROUP and not zeros else None
            if span and row.kernel == kernel and row.vs_int8:
                work, quality = (
                    f"one matrix, {TITLES[row.regime]}{zeros}",
                    quality_of(e, kernel, Basis(INT8, span == BY_ROW)),
                )
                yield Cell(record, span, work, isa, kernel, quality, row.vs_int8)


def cells(e: Evidence) -> list[Cell]:
    """Whole models come first under each span of a scale."""
    kernels = (*MAPPED, *own_kernels(e))
    found = [cell for source in (_in_llama_cpp, _in_one_product) for kernel in kernels for cell in source(e, kernel)]
    return sorted(found, key=lambda cell: [BY_GROUP, BY_SIGNS, BY_ROW].index(cell.scale_span))


def qualities(e: Evidence) -> str:
    """What the map's words for quality rest on."""
    sentences = []
    for basis, span in ((Basis(), f"each {BY_GROUP}"), (Basis(INT8_GROUPS, row_scales=True), BY_ROW)):
        if known := {kernel: own for kernel in MAPPED if (own := accuracy(e, kernel, basis))}:
            first = next(iter(known.values()))
            klds = listed([f"{own.kld:.4f} for {kernel}" for kernel, own in known.items()])
            sentences.append(
                f"With a scale for {span}, the KLD on {first.record.model.name} is {klds}, against "
                f"{first.control_kld:.4f} for {basis.control}."
            )
    if any(cell.scale_span == BY_ROW and cell.control == INT8 and cell.quality is Quality.UNKNOWN for cell in cells(e)):
        sentences.append("BitNet was trained for int8's own rounding, so no stand-in can settle its quality.")
    return plain(" ".join(sentences))


def map_table(e: Evidence) -> str:
    lines: dict[tuple[str, str], dict[tuple[Isa, Kernel], Cell]] = defaultdict(dict)
    for cell in cells(e):
        lines[cell.scale_span, cell.work][cell.isa, cell.kernel] = cell
    if not lines:
        return "No record has both bitstate and the control."
    sides = sorted({side for line in lines.values() for side in line}, key=lambda side: (ISAS.index(side[0]), side[1]))
    rows = [[*place, *(line.get(side, "") for side in sides)] for place, line in lines.items()]
    return table(["one scale for", "work", *(f"{kernel}, {isa}" for isa, kernel in sides)], rows)


def in_hardware(e: Evidence) -> str:
    """Empty without a record."""
    cores = e.best(Hardware)
    limit = "The cores were simulated and never built, so this cannot show wires, SRAM or a modern process."
    return f"{verdict(cores)} {limit}" if cores else ""
