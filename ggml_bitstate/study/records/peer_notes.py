"""Peers in tables and in words."""

from collections.abc import Callable, Sequence
from typing import Any

from ...base.catalogue import ISAS
from ...base.errors import size_text
from ...base.isas import Isa
from ...base.markup import plain
from .columns import Column
from .record import AnyRecord, PeerRow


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
