"""The record of logits against stock, and how it is shown."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from msgspec import UNSET, UnsetType

from ....base.cache_types import F16_CACHE
from ....base.kernel_names import BITSTATE, STOCK, Kernel
from ....base.markup import plain
from ....base.setups import Setup
from ....reference.matvec import TOLERANCE
from ..columns import Column, number, side_notes, slashed, stock_note, table_of
from ..evidence import Evidence
from ..figures import Drawn, Plot, colour, legend_below, model_name, new_figure
from ..peers import PeerParityRow, ours_alone, peer_notes
from ..record import NOT_FINITE, CacheSettings, KernelRow, Reading, Record, dense_row
from ..statistics import Cells, Estimate, Number, OptionalNumber, given, mean_over_tokens, share_of, with_interval
from .tg128 import plotted_sides

# Stand-ins with one scale a row. Their quality stands beside that of the model under study, and never in its place.
EVEN_ROWS, UNEVEN_ROWS = "demo-even", "demo-rows"
BY_BITS = "quality by bits"  # a step of the study
NEAREST, STOCHASTIC, INTEGERS = "LNS", "LNS, stochastic", "integers"
# Its file in examples/, its curve, and its bits. LNS has a sign, three bits for the band, and the phase.
BITS_OF_ROUNDINGS = {
    "two_phases": ("phases.py", NEAREST, 5),
    "four_phases": ("phases.py", NEAREST, 6),
    "eight_phases": ("phases.py", NEAREST, 7),
    "sixteen_phases": ("phases.py", NEAREST, 8),
    "stochastic": ("stochastic.py", STOCHASTIC, 7),
    "int4": ("integers.py", INTEGERS, 4),
    "int6": ("integers.py", INTEGERS, 6),
    "int8": ("integers.py", INTEGERS, 8),
}


class ParitySettings(CacheSettings):
    n_tokens: int
    n_threads: int
    text_id: str


class ParityRow(KernelRow, kw_only=True):
    n_tokens: int
    mean_kld: Number
    max_kld: Number
    median_kld: Number
    p99_kld: Number
    mean_kld_f32: Number
    max_kld_f32: Number
    median_kld_f32: Number
    p99_kld_f32: Number
    same_top: float
    same_top_f32: Number
    head_top1: OptionalNumber = UNSET
    head_recall: OptionalNumber = UNSET
    ppl: Number
    ppl_stock: Number
    ppl_f32: Number
    stock_kld_f32: Number
    head_rescored: OptionalNumber = UNSET
    head_cut: OptionalNumber = UNSET
    mean_kld_peer: OptionalNumber = UNSET  # from the first peer that ran, on the tokens that it scored
    same_top_peer: OptionalNumber = UNSET
    quality_meaningful: bool
    max_matmul_error: Number
    matmuls_checked: bool | UnsetType = UNSET  # every record that lacks this had the check
    check: Literal["passed", "failed", "skipped"] | UnsetType = UNSET

    @property
    def same_top_share(self) -> Estimate:
        return share_of(self.same_top, self.n_tokens)

    @property
    def fault(self) -> str | None:
        error = given(self.max_matmul_error)
        if self.matmuls_checked is not False and not self.kernel.is_stock and (error is None or error > TOLERANCE):
            return f"a matmul differs from its reference by more than {TOLERANCE:g}"
        return NOT_FINITE if given(self.mean_kld) is None else None

    @property
    def outcome(self) -> Literal["passed", "failed", "skipped"]:
        return "failed" if self.fault else "skipped" if self.matmuls_checked is False else "passed"


class Parity(Record[ParitySettings, ParityRow], tag="parity", kw_only=True):
    TITLE = "Quality"
    kld: list[list[Number]]  # [row][token]
    peers: list[PeerParityRow] | UnsetType = UNSET
    row_scales: bool | UnsetType = UNSET  # the model has one scale a row

    @property
    def peer_rows(self) -> list[PeerParityRow]:
        return self.peers or []

    @property
    def is_aside(self) -> bool:
        return self.model.name.startswith((EVEN_ROWS, UNEVEN_ROWS))

    def row(self, kernel: str) -> ParityRow | None:
        return dense_row(self.rows, kernel)

    def __post_init__(self) -> None:
        if len(self.kld) != len(self.rows):
            raise ValueError("kld does not have one entry for each row")

    @property
    def occasion(self) -> str:
        own = self.settings
        return own.cache.after(f"{self.model.name}, {own.n_tokens} tokens of text {own.text_id}")

    def mean_kld(self, row: ParityRow) -> Estimate | None:
        """From stock."""
        by_token = [value for value in self.kld[self.rows.index(row)] if value is not None]
        return Estimate.of(row.mean_kld, *mean_over_tokens(by_token)[1:]) if by_token else None

    def table(self) -> list[str]:
        first, random = self.rows[0], self.model.stand_in == "random"
        title = self.settings.cache.after(f"Parity with stock on {self.model.label}, {self.settings.n_tokens} tokens")
        title += ". "
        if random:
            title += "On random weights no quality figure is meaningful, so none is shown."
        elif given(first.ppl_stock) is None:
            title += "Stock's own logits are not finite."
        else:
            title += f"Stock's perplexity is {number(first.ppl_stock, '.2f')}."
            if given(first.stock_kld_f32) is not None:
                title += (
                    f" Its mean KLD is {number(first.stock_kld_f32, '.4f')} from f32, whose perplexity is "
                    f"{number(first.ppl_f32, '.2f')}."
                )
            title += (
                "" if first.quality_meaningful else " Warning: that is absurd, so these figures are not meaningful."
            )
        columns: list[Column[Any]] = [("kernel", lambda r: r.label), ("isa", lambda r: r.isa)]
        columns += [] if random else _FROM_STOCK + ours_alone(_QUALITY)
        columns += [*ours_alone(_CHECKS), ("check", lambda r: r.outcome if r in self.rows else r.check or "no result")]
        return [
            f"{plain(title)} {stock_note(self)}",
            table_of([*self.rows, *self.peer_rows], columns),
            *peer_notes(self),
            *(_peer_scope(peer) for peer in self.peer_rows if not peer.error),
            *side_notes(self, self.rows),
        ]

    def readings(self) -> Iterable[Reading]:
        for row in self.rows:
            yield Reading(row.label, "mean KLD from stock", self.mean_kld(row))
            yield Reading(row.label, "same top", row.same_top_share)
        for peer in self.peer_rows:
            yield Reading(peer.label, "mean KLD from stock", peer.kld)
            yield Reading(peer.label, "same top", peer.same_top_share)

    def derived(self, row: ParityRow | PeerParityRow) -> Cells:
        kld = self.mean_kld(row) if isinstance(row, ParityRow) else row.kld
        return (
            with_interval("mean_kld", kld) | with_interval("same_top", row.same_top_share) | self.settings.cache_cells
        )

    def samples(self, row: ParityRow | PeerParityRow) -> Iterable[Cells]:
        by_token = self.kld[self.rows.index(row)] if isinstance(row, ParityRow) else row.token_kld
        return ({"token": i, "sample_kld": kld} for i, kld in enumerate(by_token))


def best_quality(evidence: Evidence, fits: Callable[[Parity], object]) -> Parity | None:
    """Of those whose figures say something of the kernels. A rounded cache would blur them."""
    return evidence.best(Parity, lambda r: r.settings.cache == F16_CACHE and r.rows[0].quality_meaningful and fits(r))


_FROM_STOCK: list[Column[Any]] = [
    ("Mean KLD", lambda r: number(r.mean_kld, ".4f", missing="not finite" if r.fault else "")),
    ("median/99%/max", lambda r: slashed(".4f", r.median_kld, r.p99_kld, r.max_kld)),
    ("Same top p", lambda r: number(r.same_top, ".1%")),
]
_QUALITY: list[Column[ParityRow]] = [
    ("PPL", lambda r: number(r.ppl, ".2f")),
    ("Mean KLD vs f32", lambda r: number(r.mean_kld_f32, ".4f")),
    ("Same top vs f32", lambda r: number(r.same_top_f32, ".1%")),
    ("Mean KLD vs peer", lambda r: number(r.mean_kld_peer, ".4f")),
    ("Same top vs peer", lambda r: number(r.same_top_peer, ".1%")),
    ("top-1 vs dense head", lambda r: number(r.head_top1, ".1%")),
    ("top-40 recall", lambda r: number(r.head_recall, ".2%")),
    ("rows rescored", lambda r: number(r.head_rescored, ".0f")),
    ("tokens cut", lambda r: number(r.head_cut, ".0%")),
]


def _error_text(row: ParityRow) -> str:
    missing = "not checked" if row.matmuls_checked is False else "not finite"
    return "" if row.kernel.is_stock else number(row.max_matmul_error, ".1e", missing=missing)


_CHECKS: list[Column[ParityRow]] = [
    ("max matmul error", _error_text),
    ("share", lambda r: number(r.kernel_share, ".3g") if r.kernel_share < 1 else ""),
]


def _peer_scope(peer: PeerParityRow) -> str:
    text = (
        f"On the {peer.n_tokens} tokens that {peer.label} scored, its perplexity is {number(peer.ppl, '.2f')} and "
        f"stock's is {number(peer.ppl_stock, '.2f')}. Its mean KLD is {number(peer.mean_kld, '.2g')}, and rounding "
        f"explains up to {number(peer.kld_limit, '.2g')}."
    )
    if peer.file_is == "a copy":
        text += " We wrote its copy, so it checks our arithmetic but not how we read the file: --peer-model does that."
    return plain(text)


def distances_from_f32(record: Parity) -> dict[Kernel, float]:
    """Each kernel's mean KLD, with the head and the encoding left as they are."""
    return {row.kernel: row.mean_kld_f32 for row in record.rows if row.setup == Setup(row.kernel) and row.mean_kld_f32}


def _plot_quality(evidence: Evidence) -> Drawn:
    """A kernel that the leading record of quality lacks is taken from another of the same model."""
    decode, sides = plotted_sides(evidence)
    scored = best_quality(evidence, lambda r: BITSTATE in distances_from_f32(r)) or best_quality(
        evidence, distances_from_f32
    )
    if not decode or not scored:
        return None

    def kld_of(kernel: Kernel) -> float | None:
        if kernel == STOCK:
            return scored.rows[0].stock_kld_f32
        own = best_quality(evidence, lambda r: r.model == scored.model and kernel in distances_from_f32(r))
        return distances_from_f32(own)[kernel] if own else None

    figure, (axis,) = new_figure(f"Quality on {model_name(scored)} against speed on {model_name(decode)}")
    for row, _ in sides:
        if row.setup == Setup(row.kernel) and (kld := kld_of(row.kernel)):
            axis.semilogy(row.median_ts, kld, linestyle="", color=colour(row.kernel), markersize=6, label=row.kernel)
    axis.set(xlabel="tokens/s", ylabel="mean KLD from f32")
    axis.margins(0.15)
    legend_below(figure, axis)
    return figure


def _plot_bits(evidence: Evidence) -> Drawn:
    if not (record := evidence.best(Parity, lambda own: own.study and own.study.topic == BY_BITS)):
        return None
    figure, (axis,) = new_figure(f"Quality against bits, on {model_name(record)}")
    rows = [(row, *BITS_OF_ROUNDINGS[row.rounding]) for row in record.rows if row.rounding in BITS_OF_ROUNDINGS]
    for curve in (NEAREST, INTEGERS, STOCHASTIC):
        points = [(bits, row.mean_kld_f32) for row, _, own, bits in rows if own == curve]
        axis.semilogy([bits for bits, _ in points], [kld for _, kld in points], label=curve)
    axis.set(xlabel="bits an activation", ylabel="mean KLD from unrounded", xticks=range(4, 9))
    legend_below(figure, axis, 3)
    return figure


PLOTS = {
    "quality": Plot(
        _plot_quality,
        "Right is faster and lower is more accurate. A kernel wins outright only if no other lies to its right "
        "and below it.",
    ),
    "bits": Plot(_plot_bits, "For a given number of bits, the lower curve is the better way to round an activation."),
}
