"""The child process that holds one loaded model. It runs the methods that its parent sends."""

import contextlib
import os
import re
import resource
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from ..base.isas import Isa
from ..base.kernel_names import STOCK, Kernel
from ..base.setups import Ran
from ..kernels.native import ffi, pointer
from ..reference.blocks import Array


class Product(NamedTuple):
    name: str  # of the tensor
    x: Array
    y: Array
    expert: int  # 0 for a plain matrix


class Failed(Exception):
    """llama.cpp refused, and has said why in its log."""


class Tally(Struct):
    """What ran, as the library counted it. `weights` and `isa` are by kernel; the ticks are thread 0's."""

    weights: dict[str, int]
    isa: dict[str, str]
    stage_ticks: dict[str, int]
    op_ticks: dict[str, int]
    head_tokens: int
    head_rescored: int
    head_cut: int
    ops: dict[str, int]  # how often each of ours ran
    states_in_place: int  # recurrent ones that were not gathered into a copy
    unread_bytes: int  # behind closed gates, while profiling
    trial_error: float  # the worst of the op on trial
    attention_scores: int
    our_attention_scores: int

    def share_of(self, kernel: Kernel) -> float:
        return self.weights.get(STOCK if kernel.is_stock else kernel.name, 0) / max(1, sum(self.weights.values()))

    def isa_of(self, kernel: Kernel) -> Isa | None:
        """If the kernel did not run, that of whatever did."""
        return Isa.optional(
            self.isa.get(STOCK if kernel.is_stock else kernel.name) or next(iter(self.isa.values()), None)
        )

    def ran(self, kernel: Kernel) -> Ran:
        attention = self.our_attention_scores / self.attention_scores if self.attention_scores else None
        return Ran(self.isa_of(kernel), self.share_of(kernel), list(self.ops), attention)


class ContextOptions(NamedTuple):
    """As drive_open takes them."""

    slots: int
    drafts: int
    shared: bool
    key_type: int
    value_type: int


class Worker:
    def open(self, library: str, path: str, context: int, threads: int, watchable: bool, more: ContextOptions) -> float:
        """Returns the seconds that loading took."""
        self.lib = ffi.dlopen(library)
        self._saved_depth = 0
        start = time.perf_counter()
        self.drive = self.lib.drive_open(os.fsencode(path), context, threads, watchable, *more)
        if not self.drive:
            raise Failed("load the model")
        self.vocabulary: int = self.lib.drive_vocabulary(self.drive)
        return time.perf_counter() - start

    def _as_array(self, logits: Any) -> Array:
        if not logits:
            raise Failed("decode")
        return np.frombuffer(ffi.buffer(logits, 4 * self.vocabulary), np.float32)

    def _decode(self, tokens: Array) -> Array:
        return self._as_array(self.lib.drive_decode(self.drive, pointer(tokens, "int32_t"), len(tokens)))

    def in_slots(self, slots: list[int], token: int) -> Array:
        """The last logits after one batch, in which each of `slots` gets a token of its own."""
        return self._as_array(self.lib.drive_decode_slots(self.drive, slots, len(slots), token)).copy()

    def clear(self) -> None:
        self.lib.drive_clear(self.drive)

    def fill(self, depth: int) -> None:
        """Leaves that many random tokens in the context."""
        self.clear()
        if depth:
            self._decode(self._random_tokens(depth, 0))

    def _return_to(self, depth: int) -> None:
        """As in llama-bench, a depth is filled once, and then put back from a copy."""
        if depth and depth != self._saved_depth:
            self.fill(depth)
            self.lib.drive_save(self.drive)
            self._saved_depth = depth
        self.clear()
        if depth and not self.lib.drive_restore(self.drive):
            raise Failed("restore the context")

    def bench(self, n_prompt: int, n_gen: int, depth: int, seed: int, profile: bool = False) -> list[int]:
        """llama-bench's test on random tokens. Returns nanoseconds: for the prompt if any, then for each token."""
        self._return_to(depth)
        self.lib.drive_reset(profile)
        return self.time(n_prompt, n_gen, seed)

    def _random_tokens(self, count: int, seed: int) -> Array:
        return np.random.default_rng(seed).integers(0, self.vocabulary, count, np.int32)

    def time(self, n_prompt: int, n_gen: int, seed: int) -> list[int]:
        """The timed part of `bench`, after whatever the context holds."""
        tokens = self._random_tokens(n_prompt + n_gen, seed)
        batches = [tokens[:n_prompt]] * bool(n_prompt) + list(tokens[n_prompt:, None])
        marks = [time.perf_counter_ns()]
        for batch in batches:
            self._decode(batch)
            marks.append(time.perf_counter_ns())
        return [int(step) for step in np.diff(marks)]

    def tokenize(self, text: str) -> list[int]:
        data = text.encode()
        tokens = np.empty(len(data) + 8, np.int32)
        count = self.lib.drive_tokenize(self.drive, data, len(data), pointer(tokens, "int32_t"), len(tokens))
        return [int(token) for token in tokens[:count]]

    def detokenize(self, tokens: list[int]) -> str:
        piece = ffi.new("char[256]")
        parts = (ffi.buffer(piece, self.lib.drive_piece(self.drive, token, piece, 256))[:] for token in tokens)
        return b"".join(parts).decode(errors="replace")

    def prompt(self, tokens: list[int]) -> Array:
        """The last logits after one batch."""
        return self._decode(np.array(tokens, np.int32)).copy()

    def logits(self, tokens: list[int]) -> Array:
        """The logits after each token, fed one at a time."""
        return np.stack([self.prompt([token]) for token in tokens])

    def batch_logits(self, tokens: list[int]) -> Array:
        """The same from one batch."""
        logits = np.empty((len(tokens), self.vocabulary), np.float32)
        if not self.lib.drive_decode_all(self.drive, tokens, len(tokens), pointer(logits, "float")):
            raise Failed("decode")
        return logits

    def watch(self, tokens: list[int]) -> list[Product]:
        """Every product of a ternary matrix or the head, while `tokens` are fed one at a time."""
        seen: list[Product] = []

        def watcher(name: Any, expert: int, x: Any, cols: int, y: Any, rows: int) -> None:
            vectors = [np.frombuffer(ffi.buffer(p, 4 * n), np.float32).copy() for p, n in ((x, cols), (y, rows))]
            seen.append(Product(ffi.string(name).decode(errors="replace"), vectors[0], vectors[1], expert))

        callback = ffi.callback("drive_watcher", watcher)
        self.lib.drive_watch(self.drive, callback)
        self.logits(tokens)
        self.lib.drive_watch(self.drive, ffi.NULL)
        return seen

    def tally(self) -> Tally:
        """Since the last tally, or the start of the last bench."""
        counts = msgspec.json.decode(ffi.string(self.lib.drive_tally()), type=Tally)
        self.lib.drive_reset(False)
        return counts

    def peak_rss(self) -> int:
        status = Path("/proc/self/status")  # Linux's getrusage would include the parent's peak
        if status.exists() and (found := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
            return int(found[1]) << 10
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _end_with(parent: int) -> None:
    """A call can take minutes, and nothing reads the closed pipe meanwhile."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def serve(parent: str, descriptor: str) -> None:
    threading.Thread(target=_end_with, args=(int(parent),), daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    worker = Worker()
    with Connection(int(descriptor)) as connection, contextlib.suppress(EOFError):
        while True:
            method, arguments = connection.recv()
            try:
                connection.send(method(worker, *arguments))
            except Failed as error:
                connection.send(error)
