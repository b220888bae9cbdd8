"""The record of what the clients of a server waited for, and how it is shown."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from msgspec import Struct

from ....base.markup import plain, printable
from ....base.setups import Setup
from ..columns import Column, number, side_notes, slashed, stock_note, table_of
from ..peers import peer_notes
from ..record import CacheSettings, Count, KernelRow, PeerRow, Reading, Record, Times, require_pairs
from ..statistics import Cells, Estimate, Number, Ratio, median_of, paired_speedup, with_interval


class ServeSettings(CacheSettings):
    n_threads: int
    n_prompt: int
    n_gen: int
    turns: int
    n_new: int  # tokens that each later turn adds to the prompt
    clients: int
    repetitions: int
    text: str | None = None  # the kind of real requests, one a turn, in place of random tokens
    compares_drafts: bool = False
    accept: tuple[
        float, ...
    ] = ()  # synthetic rates: that the first draft is accepted, that the first two are, and so on

    def prompt_tokens(self, turn: int) -> int:
        return self.n_prompt + self.n_new * turn

    @property
    def tokens(self) -> int:
        """Of context, that one conversation needs. A server keeps one spare for its next step, and ends at another."""
        return self.prompt_tokens(self.turns - 1) + self.n_gen + 2

    @property
    def test(self) -> str:
        clients, turns = (f"{n} {noun}{'s' * (n > 1)}" for n, noun in ((self.clients, "client"), (self.turns, "turn")))
        work = f"{self.text}, greedy, up to tg{self.n_gen}" if self.text else f"tg{self.n_gen} after pp{self.n_prompt}"
        rates = f", drafts accepted at synthetic rates of {'/'.join(map(str, self.accept))}" if self.accept else ""
        return self.cache.after(f"{clients}, {turns} of {work}{rates}")


class Waits(Struct):
    """Each list has a time for each repetition."""

    first_token_ns: Times  # in the first turn, as the clients' mean
    later_first_token_ns: list[Count]  # the same in later turns, if there are any
    token_ns: Times  # of decoding, over the tokens of all clients
    whole_ns: Times
    latency_p50_ms: float  # between two pieces of one answer
    latency_p95_ms: float
    latency_p99_ms: float
    later_prompt_tokens: Number  # that the server read for a later turn, on average
    drafted: int = 0  # tokens, in all repetitions
    accepted: int = 0
    turns_that_looped: int = 0  # in all repetitions; `token_ns` and the counts of drafts leave them out


class ServeRow(KernelRow, kw_only=True):
    n_ctx: int
    waits: Waits
    drafts: bool = False

    @property
    def setup(self) -> Setup:
        return replace(super().setup, drafts=self.drafts)


class PeerServeRow(PeerRow, kw_only=True):
    waits: Waits | None = None


AnyRow = ServeRow | PeerServeRow


class Figure(NamedTuple):
    name: str  # in a frame
    title: str
    field: str  # of Waits
    is_rate: bool = False

    def times(self, row: AnyRow) -> list[int]:
        return getattr(row.waits, self.field) if row.waits else []

    def samples(self, row: AnyRow) -> list[float]:
        return [1e9 / ns if self.is_rate else ns / 1e9 for ns in self.times(row)]

    def of(self, row: AnyRow) -> Estimate | None:
        return median_of(samples) if (samples := self.samples(row)) else None

    def fastest(self, rows: list[AnyRow]) -> AnyRow:
        return (max if self.is_rate else min)(rows, key=lambda row: self.of(row) or ())

    def speedup(self, row: AnyRow, rival: AnyRow) -> Ratio | None:
        return paired_speedup(self.times(rival), times) if (times := self.times(row)) and row is not rival else None


FIGURES = (
    Figure("first_token_s", "first token, s", "first_token_ns"),
    Figure("later_first_token_s", "first token of a later turn, s", "later_first_token_ns"),
    Figure("ts", "t/s", "token_ns", is_rate=True),
    Figure("whole_s", "all turns, s", "whole_ns"),
)


class ServeBench(Record[ServeSettings, ServeRow], tag="serve-bench", kw_only=True):
    TITLE = "Speed through the server"
    IS_TIMED = True
    peers: list[PeerServeRow]

    def __post_init__(self) -> None:
        for figure in FIGURES:
            require_pairs(*(figure.times(row) for row in self.sides if row.waits))

    @property
    def peer_rows(self) -> list[PeerServeRow]:
        return self.peers

    @property
    def sides(self) -> list[AnyRow]:
        return [*self.rows, *self.peers]

    @property
    def rivals(self) -> list[AnyRow]:
        """Stock, or each kernel without its drafts; and each peer that ran."""
        own = [row for row in self.rows if not row.drafts] if self.settings.compares_drafts else self.rows[:1]
        return [*own, *(peer for peer in self.peers if peer.waits)]

    @property
    def occasion(self) -> str:
        return f"{self.settings.test} on {self.model.name}, {self.settings.n_threads} threads, {self.isa}"

    def table(self) -> list[str]:
        own = self.settings
        title = f"{own.test} on {self.model.label}, {own.n_threads} threads, {own.repetitions} repetitions."
        title += f" Each later turn adds {own.n_new} tokens." if own.turns > 1 and not own.text else ""
        title += " Tokens a second are of all clients together." if own.clients > 1 else ""
        medians: list[Column[AnyRow]] = [
            ("kernel", lambda r: r.label),
            ("isa", lambda r: r.isa),
            *((figure.title, functools.partial(_median_text, figure)) for figure in FIGURES),
            ("p50/p95/p99 ms", _latencies),
            ("tokens read in a later turn", lambda r: r.waits and number(r.waits.later_prompt_tokens, ".0f")),
        ]
        medians += [("drafts accepted", _acceptance)] if own.compares_drafts else []
        medians += [("turns left out for looping", lambda r: r.waits and r.waits.turns_that_looped)] if own.text else []
        parts = [f"{plain(title)} {stock_note(self)}", table_of(self.sides, medians)]
        for rival in self.rivals:
            ratios: list[Column[AnyRow]] = [
                (f"speed over {rival.label} (95%{', synthetic rates' * bool(own.accept)})", lambda r: r.label),
                *(
                    (figure.title.removesuffix(", s"), functools.partial(figure.speedup, rival=rival))
                    for figure in FIGURES
                ),
            ]
            if others := [row for row in self.sides if row.waits and row is not rival]:
                parts.append(table_of(others, ratios))
        return [*parts, *peer_notes(self), *side_notes(self, self.rows)]

    def readings(self) -> Iterable[Reading]:
        for row in self.sides:
            for figure in FIGURES:
                yield Reading(row.label, figure.title, figure.of(row))

    def derived(self, row: AnyRow) -> Cells:
        own = self.settings
        found: Cells = {"test": own.test, "clients": own.clients, **own.cache_cells}
        for name in ("latency_p50_ms", "latency_p95_ms", "latency_p99_ms", "later_prompt_tokens"):
            found[name] = getattr(row.waits, name, None)
        found |= {name: getattr(row.waits, name, None) for name in ("drafted", "accepted")}
        for figure in FIGURES:
            found |= with_interval(figure.name, figure.of(row))
            stem = figure.name.removesuffix("_s")
            for rival in self.rivals:
                found |= with_interval(f"{stem}_speedup_over_{printable(rival.label)}", figure.speedup(row, rival))
            found |= with_interval(f"{stem}_speedup_rival", figure.speedup(row, figure.fastest(self.rivals)))
        return found

    def samples(self, row: AnyRow) -> Iterable[Cells]:
        columns = {f"sample_{figure.name}": samples for figure in FIGURES if (samples := figure.samples(row))}
        for repetition, values in enumerate(zip(*columns.values(), strict=True)):
            yield {"repetition": repetition, **dict(zip(columns, values, strict=True))}


def _median_text(figure: Figure, row: AnyRow) -> str | None:
    estimate = figure.of(row)
    return estimate and f"{estimate.value:.{1 if figure.is_rate else 2}f}"


def _acceptance(row: AnyRow) -> str | None:
    return f"{row.waits.accepted} of {row.waits.drafted}" if row.waits and row.waits.drafted else None


def _latencies(row: AnyRow) -> str:
    own = row.waits
    return slashed(".1f", own.latency_p50_ms, own.latency_p95_ms, own.latency_p99_ms) if own else "no result"
