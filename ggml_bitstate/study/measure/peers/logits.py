"""A peer's own predictions, as its llama-perplexity saves them with --kl-divergence-base."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ....base import storage
from ....base.programs import PERPLEXITY
from ....reference.blocks import Array
from .loading import LoadedPeer

LEAST_CONTEXT, MOST_CONTEXT = 32, 512
_HEADER = np.dtype([("mark", "S8"), ("context", "<i4"), ("vocabulary", "<i4"), ("chunks", "<i4")])


@dataclass(frozen=True)
class Chunking:
    """llama-perplexity cuts a text into contexts, and scores the second half of each."""

    context: int
    chunks: int

    @classmethod
    def for_scoring(cls, wanted: int, text_tokens: int) -> "Chunking":
        context = max(LEAST_CONTEXT, min(MOST_CONTEXT, 2 * (wanted + 1), text_tokens) // 2 * 2)
        return cls(context, max(1, min(round(wanted / (context // 2 - 1)), text_tokens // context)))

    @property
    def first(self) -> int:
        """The first position whose prediction is scored. The last has nothing after it."""
        return self.context // 2

    @property
    def scored(self) -> int:
        return self.context - 1 - self.first


def _prediction(vocabulary: int) -> np.dtype[np.void]:
    """Each log-probability is floor + step * code. Any that is 16 or more under the best has the code 0."""
    return np.dtype([("step", "<f4"), ("floor", "<f4"), ("codes", "<u2", vocabulary + vocabulary % 2)])


class SavedLogits:
    def __init__(self, path: Path, chunking: Chunking, vocabulary: int) -> None:
        """Raises ValueError unless the file is whole, and is what was asked for."""
        wanted = (b"_logits_", chunking.context, vocabulary, chunking.chunks)
        start = _HEADER.itemsize + 4 * chunking.context * chunking.chunks
        shape, kind = (chunking.chunks, chunking.scored), _prediction(vocabulary)
        is_whole = path.exists() and path.stat().st_size == start + math.prod(shape) * kind.itemsize
        if not is_whole or np.fromfile(path, _HEADER, 1)[0].item() != wanted:
            raise ValueError(f"did not save the logits of {vocabulary} words for {math.prod(shape)} tokens")
        self.chunking, self._vocabulary = chunking, vocabulary
        self.tokens = np.memmap(path, "<i4", "r", _HEADER.itemsize, (chunking.chunks, chunking.context))
        if not np.all((self.tokens >= 0) & (self.tokens < vocabulary)):
            raise ValueError("saved tokens that the model does not have")
        self._predictions = np.memmap(path, kind, "r", start, shape)

    def logits(self, chunk: int, scored: slice, ours: Array) -> Array:
        """Where it says only that a word is under its floor, our log-probability stands in, as far as that allows."""
        saved = self._predictions[chunk, scored]
        codes, floor = saved["codes"][:, : self._vocabulary], saved["floor"][:, None].astype(float)
        return np.asarray(np.where(codes > 0, floor + saved["step"][:, None] * codes, np.minimum(ours, floor)))


def saved_logits(
    loaded: LoadedPeer, text: str, chunking: Chunking, vocabulary: int, threads: int, most_seconds: float, folder: Path
) -> SavedLogits:
    """`text` must fill two contexts."""
    peer, files = loaded.peer, (folder / "text", folder / "logits")
    size = chunking.chunks * chunking.scored * _prediction(vocabulary).itemsize
    storage.require_space(folder, size, f"saving the logits of {peer.name}")
    files[0].write_bytes(text.encode())
    arguments = ["-t", threads, "-c", chunking.context, "-b", chunking.context, "--chunks", chunking.chunks]
    arguments += ["-f", files[0], "--kl-divergence-base", files[1], *peer.arguments]
    ended = peer.run(PERPLEXITY, loaded.shards, arguments, most_seconds)
    if ended.problem:
        raise peer.failure(PERPLEXITY, ended)
    try:
        return SavedLogits(files[1], chunking, vocabulary)
    except ValueError as error:
        raise peer.failure(PERPLEXITY, ended, str(error)) from None
