"""The record of perplexity and tasks on a whole text, and how it is shown."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from ....base.kernel_names import STOCK
from ....base.markup import plain
from ....base.programs import PERPLEXITY
from ..columns import Column, number, side_notes, stock_note, table_of
from ..record import NOT_FINITE, KernelRow, Reading, Record, require_pairs
from ..statistics import Cells, Estimate, Number, exponential, given, mean_of, share_of, with_interval

NORMAL_95 = 1.96  # standard errors


class CorpusSettings(Struct):
    n_ctx: int
    n_chunks: int
    n_threads: int
    text_id: str
    n_tasks: int
    tasks_id: str
    chance: float


class CorpusRow(KernelRow, kw_only=True):
    ppl: Number
    ppl_error: Number  # one standard error, as the tool prints it
    chunk_nll: list[Number]
    accuracy: float
    right: list[bool]  # by task

    @property
    def fault(self) -> str | None:
        return NOT_FINITE if given(self.ppl) is None else None

    @property
    def perplexity(self) -> Estimate | None:
        value, half = given(self.ppl), NORMAL_95 * (given(self.ppl_error) or 0)
        return None if value is None else Estimate(value, value - half, value + half)

    @property
    def share_right(self) -> Estimate | None:
        """With logits that are not finite, the tool takes each first choice."""
        return None if self.fault else share_of(self.accuracy, len(self.right))


class Corpus(Record[CorpusSettings, CorpusRow], tag="corpus"):
    TITLE = "Quality on a corpus"

    @property
    def occasion(self) -> str:
        own = self.settings
        return f"{self.model.name}, {own.n_chunks} x {own.n_ctx} tokens of text {own.text_id}, tasks {own.tasks_id}"

    def __post_init__(self) -> None:
        require_pairs(*(row.right for row in self.rows))
        require_pairs(*(row.chunk_nll for row in self.rows if not row.fault))

    def over_stock(self, row: CorpusRow) -> Estimate | None:
        """Its perplexity over that of the first row, from paired chunks."""
        stock = self.rows[0]
        if row is stock or row.fault or stock.fault:
            return None
        return exponential(mean_of((np.array(row.chunk_nll, float) - np.array(stock.chunk_nll, float)).tolist()))

    def table(self) -> list[str]:
        own, stock = self.settings, self.rows[0]

        def changed(row: CorpusRow) -> str | None:
            pairs = list(zip(stock.right, row.right, strict=True))
            return (
                None
                if row.kernel == STOCK or row.fault
                else f"{pairs.count((False, True))}/{pairs.count((True, False))}"
            )

        columns: list[Column[CorpusRow]] = [
            ("kernel", lambda r: r.label),
            ("isa", lambda r: r.isa),
            ("PPL", lambda r: "failed" if r.fault else f"{r.ppl:.4f} +/- {number(r.ppl_error, '.5f')}"),
            ("over stock's (95%)", lambda r: (ratio := self.over_stock(r)) and ratio.text(".3f", "x")),
            ("tasks right (95%)", lambda r: r.share_right and r.share_right.text(".1%")),
            ("gained/lost on stock", changed),
            ("share", lambda r: number(r.kernel_share, ".3g")),
        ]
        title = (
            f"{PERPLEXITY} on {self.model.label}: {own.n_chunks} chunks of {own.n_ctx} tokens, and {own.n_tasks} "
            f"multiple-choice tasks, of which chance gets {own.chance:.0%} right."
        )
        title += " On random weights these figures are not meaningful." if self.model.stand_in == "random" else ""
        return [f"{plain(title)} {stock_note(self)}", table_of(self.rows, columns), *side_notes(self, self.rows)]

    def readings(self) -> Iterable[Reading]:
        for row in self.rows:
            yield Reading(row.label, "perplexity", row.perplexity)
            yield Reading(row.label, "perplexity over stock's", self.over_stock(row))
            yield Reading(row.label, "tasks right", row.share_right)

    def derived(self, row: CorpusRow) -> Cells:
        intervals = with_interval("ppl", row.perplexity) | with_interval("accuracy", row.share_right)
        return intervals | with_interval("ppl_ratio", self.over_stock(row)) | {"tasks_right": sum(row.right)}

    def samples(self, row: CorpusRow) -> Iterable[Cells]:
        return ({"chunk": i, "sample_nll": nll} for i, nll in enumerate(row.chunk_nll))
