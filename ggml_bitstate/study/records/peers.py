"""What a record keeps of a peer, and what a table says of one."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec import UNSET, UnsetType, field

from ...base.catalogue import ISAS
from ...base.errors import size_text
from ...base.isas import Isa
from ...base.markup import plain
from .columns import Column
from .record import NOT_FINITE, AnyRecord, Count, PeerRow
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


def ours_alone(columns: Sequence[Column[Any]]) -> list[Column[Any]]:
    """The same columns, left empty in a peer's row."""

    def unless_a_peer(show: Callable[[Any], object]) -> Callable[[Any], object]:
        return lambda row: None if isinstance(row, PeerRow) else show(row)

    return [(header, unless_a_peer(show)) for header, show in columns]


def introduction(peer: PeerRow) -> str:
    ran = {
        "the same": "the same file",
        "its own": f"{peer.file} ({size_text(peer.file_bytes or 0)})",
        "a copy": f"an exact copy in {peer.copy_type} ({size_text(peer.file_bytes or 0)})",
    }
    flags = f" with {' '.join(peer.flags)}" if peer.flags else ""
    return f"{peer.kernel} is build {peer.version} ({peer.commit}), and ran {ran[peer.file_is]}{flags}."


def is_weak(peer: PeerRow, our_isa: Isa | None) -> bool:
    return bool(peer.isa and our_isa and ISAS.index(peer.isa) < ISAS.index(our_isa))


def caveats(peer: PeerRow, our_isa: Isa | None = None) -> list[str]:
    """What keeps the comparison from being like for like. `our_isa` is given where speed is compared."""
    found = (
        [f"It runs another graph, with {peer.other_graph}, so its answers are not the model's."]
        if peer.other_graph
        else []
    )
    if peer.uses_gpu:
        found.append("Its flags ask for a GPU.")
    if is_weak(peer, our_isa):
        found.append(f"It was built for {peer.isa} code and ours for {our_isa}, so it is a weak baseline.")
    return found


def peer_notes(record: AnyRecord) -> list[str]:
    notes = []
    for peer in record.peer_rows:
        if peer.error:
            notes.append(f"**No result:** {plain(peer.error)}")
            continue
        features = ", ".join(peer.cpu_features or ["not known, for want of its llama-perplexity"])
        warnings = (f"**{plain(caveat)}**" for caveat in caveats(peer, record.isa))
        notes.append(" ".join([plain(f"{introduction(peer)} Its CPU features are {features}."), *warnings]))
    return notes
