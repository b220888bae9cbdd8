"""Adder trees and pipeline registers. Every core is built from these, so none has better adders than another."""

from collections.abc import Sequence
from dataclasses import dataclass

from amaranth import Cat, Module, Mux, Signal, Value

LEVELS_A_STAGE = 3  # of full adders: of 3, 4 and 6, the most throughput for the area, in int8 and bitstate alike


@dataclass
class Pipeline:
    """Data needs neither a reset nor an enable: an idle beat adds zero, and a reset closes every stage's sum unseen."""

    m: Module
    closes: Value  # this stage holds the last beat of a sum
    emits: Value  # and that sum is wanted

    def wire(self, value: Value) -> Signal:
        """Amaranth would build an expression again for each use."""
        self.m.d.comb += (named := Signal(len(value), name="net")).eq(value)
        return named

    def register(self, values: Sequence[Value]) -> list[Signal]:
        """Moves on by one stage."""
        held = [Signal(len(value), name="stage", reset_less=True) for value in values]
        closes, emits = Signal(init=1), Signal()
        self.m.d.sync += [own.eq(value) for own, value in zip(held, values, strict=True)]
        self.m.d.sync += [closes.eq(self.closes), emits.eq(self.emits)]
        self.closes, self.emits = closes, emits
        return held


def spread(bit: Value, width: int) -> Value:
    return bit.replicate(width)


def _full_adders(pipe: Pipeline, words: list[Value], ones: list[Value], width: int) -> list[Value]:
    """One level, which makes two words of every three. Each carry has a free low bit, and takes one of `ones`."""
    whole = len(words) // 3 * 3
    sums, carries = [], []
    for a, b, c in zip(words[0:whole:3], words[1:whole:3], words[2:whole:3], strict=True):
        differ = pipe.wire(a ^ b)
        sums.append(pipe.wire(differ ^ c))
        carries.append(pipe.wire(Cat(ones.pop() if ones else 0, a & b | differ & c)[:width]))
    return [*words[whole:], *sums, *carries]


def compress(pipe: Pipeline, sums: Sequence[tuple[list[Value], list[Value]]], width: int) -> list[list[Value]]:
    """Reduces each sum, of unsigned words and of single bits, to two words in registers, and any bits that are left."""
    trees = [(list(words), list(ones)) for words, ones in sums]
    while True:
        for _ in range(LEVELS_A_STAGE):
            trees = [(_full_adders(pipe, words, ones, width), ones) for words, ones in trees]
        held = iter(pipe.register([value for words, ones in trees for value in (*words, *ones)]))
        trees = [([next(held) for _ in words], [next(held) for _ in ones]) for words, ones in trees]
        if all(len(words) <= 2 for words, _ in trees):
            return [[*words, *ones] for words, ones in trees]


def accumulate(pipe: Pipeline, sums: Sequence[list[Value]], width: int, shift: int = 0, start: int = 0) -> list[Signal]:
    """Adds each sum's words to a total, which first moves up by `shift`. After a beat that closes, it is `start`."""
    pipe.register([])
    totals = [Signal(width, name="total", reset_less=True) for _ in sums]
    for total, addends in zip(totals, sums, strict=True):
        kept = pipe.wire(Mux(pipe.closes, start % (1 << width), total << shift)[:width])
        words, ones = [word for word in addends if len(word) > 1], [bit for bit in addends if len(bit) == 1]
        words.append(kept)
        while len(words) > 2:
            words = _full_adders(pipe, words, ones, width)
        pipe.m.d.sync += total.eq(sum([*words[1:], *ones], words[0]))
    return totals
