"""The microbenchmark's cases, and a row of its record."""

from dataclasses import dataclass, fields
from typing import Annotated, Literal

import numpy as np
from msgspec import UNSET, Meta, UnsetType

from ....base.catalogue import Role, kernels_in
from ....base.kernel_names import READ, TREE_DOTS, Kernel
from ....reference.blocks import GROUP
from ..record import Positive, Row, Times
from ..statistics import Estimate, OptionalNumber, Ratio, given, median_of, paired_speedup

STAGES = {  # of a kernel's time, in the order of enum bs_stage
    "encode": "encoding",
    "build": "state-set building",
    "route": "routing or popcount",
    "reduce": "reduction",
    "materialise": "materialising",
}
TALLEST_TILE = 512  # rows
DISTURBED = 1.1  # the time from cache over that from memory, beyond which noise is no excuse
Sweep = Literal["headline", "reuse", "width", "states", "zeros", "precision", "dial", "custom"]
Regime = Literal["cache", "stream"]  # one matrix again and again, or copy after copy from memory
Shares = Annotated[list[float], Meta(min_length=len(STAGES), max_length=len(STAGES))]  # by stage
REGIMES: tuple[Regime, ...] = ("stream", "cache")


class ContenderName(str):
    """A kernel, with its dial as it was written, or one of TREE_DOTS, or READ."""

    def __new__(cls, text: str) -> "ContenderName":
        if text not in (*TREE_DOTS, READ):
            Kernel(text)
        return super().__new__(cls, text)


@dataclass(frozen=True)
class Case:
    sweep: Sweep
    regime: Regime
    rows: int = 2048
    cols: int = 2048
    zeros: int = 42  # of 128 weights
    states: int | None = None  # in a group; None for the captured activations
    tokens: int = 1  # in a batch
    zero_inputs: float = 0  # the share of activations that are set to zero
    row_scales: bool = False  # one scale for a row, and so the wide forms

    @property
    def groups(self) -> int:
        """For all its tokens."""
        return self.tokens * self.rows * self.cols // GROUP

    @property
    def suits_tq2_0(self) -> bool:
        """It has a scale for each two groups. One scale for a whole row would put our kernels in their wide forms."""
        return self.cols % (2 * GROUP) == 0 and self.cols > 2 * GROUP and not self.row_scales

    @property
    def padded_weights(self) -> int:
        return (self.rows + TALLEST_TILE) * self.cols

    @property
    def particulars(self) -> str:
        """Each after a comma."""
        parts = {f"{self.tokens} tokens": self.tokens > 1, f"{self.zero_inputs:.0%} zero inputs": self.zero_inputs}
        return "".join(f", {part}" for part, holds in (parts | {"one scale a row": self.row_scales}).items() if holds)

    def __str__(self) -> str:
        states = f", {self.states} states" if self.states else ""
        return f"{self.sweep}, {self.rows} x {self.cols}, {self.zeros} zeros{states}{self.particulars}, {self.regime}"


class MicroRow(Row, kw_only=True):
    sweep: Sweep
    regime: Regime
    rows: int
    cols: int
    zeros: int
    states: int | None
    tokens: int | UnsetType = UNSET
    zero_inputs: float | UnsetType = UNSET
    row_scales: bool | UnsetType = UNSET
    unique_states: float
    nonzero_buckets: float
    kernel: ContenderName
    ns_per_group: Positive
    gweights_per_s: float
    bytes_moved: int
    bytes_per_s: float
    samples_ns: Times
    # A plain read has none of the rest.
    isa: str | UnsetType = UNSET  # an Isa, or "native" for a tree's dot product
    error: OptionalNumber = UNSET
    encode_ns: OptionalNumber = UNSET
    build_ns: OptionalNumber = UNSET
    route_ns: OptionalNumber = UNSET
    reduce_ns: OptionalNumber = UNSET
    materialise_ns: OptionalNumber = UNSET
    popcounts_per_s: OptionalNumber = UNSET
    table_accesses: OptionalNumber = UNSET
    adders: OptionalNumber = UNSET
    depth: OptionalNumber = UNSET
    depth_low: OptionalNumber = UNSET
    depth_high: OptionalNumber = UNSET
    stage_shares: list[Shares] | UnsetType = UNSET  # by sample
    cycles_source: Literal["counted", "estimated from time"] | UnsetType = UNSET
    cycles_per_row: OptionalNumber = UNSET
    cycles_per_weight: OptionalNumber = UNSET
    ipc: OptionalNumber = UNSET
    uops: OptionalNumber = UNSET
    l1_misses: OptionalNumber = UNSET
    llc_misses: OptionalNumber = UNSET

    @property
    def stage_ns(self) -> dict[str, float]:
        """Empty unless the kernel is one of ours."""
        times = (self.encode_ns, self.build_ns, self.route_ns, self.reduce_ns, self.materialise_ns)
        return {stage: ns for stage, ns in zip(STAGES, map(given, times), strict=True) if ns is not None}

    @property
    def case(self) -> Case:
        own = {field.name: getattr(self, field.name) for field in fields(Case)}
        return Case(**{name: value for name, value in own.items() if value is not UNSET})

    @property
    def chain(self) -> Estimate | None:
        return Estimate.of(self.depth, self.depth_low, self.depth_high)

    def share_in(self, *stages: str) -> Estimate:
        """Of its time. A record without the samples gives no interval."""
        if not self.stage_shares:
            return Estimate(sum(self.stage_ns[stage] for stage in stages) / self.ns_per_group)
        by_stage = (dict(zip(STAGES, sample, strict=True)) for sample in self.stage_shares)
        return median_of([sum(shares[stage] for stage in stages) for shares in by_stage])

    def over(self, rival: "MicroRow") -> Ratio:
        """Its speed, over that of another row of the same case."""
        return paired_speedup(rival.samples_ns, self.samples_ns)


def disturbance_in(rows: list[MicroRow]) -> str | None:
    """A matrix cannot be read more slowly from cache than from memory, unless something else held the machine."""
    times = {(row.kernel, row.regime): row.ns_per_group for row in rows if row.sweep == "headline"}
    slowdowns = {
        kernel: ns / streamed
        for (kernel, regime), ns in times.items()
        if regime == "cache" and (streamed := times.get((kernel, "stream")))
    }
    suspects = {"the median kernel": float(np.median([*slowdowns.values()] or [0]))}
    suspects |= {kernel: slowdowns[kernel] for kernel in slowdowns if kernel in kernels_in(Role.TUNED)}
    worst = max(suspects, key=suspects.__getitem__)
    return (
        f"{worst} took {suspects[worst]:.2f}x as long from cache as from memory"
        if suspects[worst] > DISTURBED
        else None
    )
