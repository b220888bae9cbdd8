"""What a record keeps of a peer."""

from typing import Literal

from msgspec import UNSET, UnsetType, field

from .record import NOT_FINITE, Count, PeerRow
from .statistics import Estimate, Number, given, share_of


class PeerSpeedRow(PeerRow, kw_only=True):
    test: str
    n_threads: int
    n_prompt: int
    n_gen: int
    n_depth: int
    avg_ts: Number = None
    stddev_ts: Number = None
    median_ts: Number = None
    samples_ns: list[Count] = field(default_factory=list)


class PeerParityRow(PeerRow, kw_only=True):
    """Its distance from stock, on the tokens that its llama-perplexity scores."""

    n_tokens: int = 0
    mean_kld: Number = None
    mean_kld_low: Number = None
    mean_kld_high: Number = None
    max_kld: Number = None
    median_kld: Number = None
    p99_kld: Number = None
    token_kld: list[Number] = field(default_factory=list)
    same_top: Number = None
    ppl: Number = None
    ppl_stock: Number = None
    quality_meaningful: bool = False
    kld_limit: Number = None  # beyond which rounding cannot be the cause
    check: Literal["passed", "failed", "skipped"] | UnsetType = UNSET

    @property
    def kld(self) -> Estimate | None:
        return Estimate.of(self.mean_kld, self.mean_kld_low, self.mean_kld_high)

    @property
    def same_top_share(self) -> Estimate | None:
        return None if self.same_top is None else share_of(self.same_top, self.n_tokens)

    @property
    def fault(self) -> str | None:
        """A peer that is known to run another graph is expected to differ."""
        if self.error or self.other_graph:
            return None
        if (kld := given(self.mean_kld)) is None:
            return NOT_FINITE
        if kld <= (given(self.kld_limit) or 0):
            return None
        return (
            f"its logits are further from stock's than rounding explains (mean KLD {kld:.3g}, over "
            f"{self.kld_limit:.3g}), so one of the two misreads the model or they ran different weights"
        )
