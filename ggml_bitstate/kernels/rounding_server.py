"""Serves a rounding to llama.cpp, in this process or another. csrc/ggml/rounding.cpp is the other end."""

import contextlib
import socket
import socketserver
import struct
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..base.isas import Isa
from ..base.setups import Setup
from . import native
from .rounding import Rounding

_REQUEST = struct.Struct("qq64s")  # tokens, width, and the tensor's name
VARIABLE = "GGML_BITSTATE_ROUNDING"


class _Handler(socketserver.StreamRequestHandler):
    server: "Server"

    def handle(self) -> None:
        tokens, width, name = _REQUEST.unpack(self.rfile.read(_REQUEST.size))
        x = np.frombuffer(self.rfile.read(4 * tokens * width), np.float32).reshape(tokens, width)
        if not self.server.failure:
            try:
                rounded = self.server.rounding(x, name.rstrip(b"\0").decode(errors="replace"))
            except BaseException as error:  # it belongs to the caller's thread
                self.server.failure = error
            else:
                self.wfile.write(rounded.tobytes())
                return
        if self.server.in_this_process:  # another ends for want of an answer
            self.wfile.write(np.full_like(x, np.nan).tobytes())


class Server(socketserver.UnixStreamServer):
    def __init__(self, path: Path, rounding: Rounding, in_this_process: bool) -> None:
        super().__init__(str(path), _Handler)
        self.rounding, self.in_this_process, self.variables = rounding, in_this_process, {VARIABLE: str(path)}
        self.failure: BaseException | None = None

    def handle_error(self, request: socket.socket | tuple[bytes, socket.socket], client_address: object) -> None:
        """The other end was stopped part way, and whoever stopped it will say why."""

    def raise_any_failure(self) -> None:
        failure, self.failure = self.failure, None
        if failure:
            raise failure


@contextlib.contextmanager
def serving(rounding: Rounding, in_this_process: bool = False) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder, "s"), rounding, in_this_process) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def variables_for(setup: Setup, isa: Isa | None, threads: int, timed: bool) -> Iterator[dict[str, str]]:
    """For a child process that runs within the block. If a rounding fails, its error replaces that of the child."""
    native.asked_isa(isa)
    if not isinstance(setup.function, Rounding):
        yield setup.variables(isa, threads, timed)
        return
    with serving(setup.function) as server:
        try:
            yield setup.variables(isa, threads, timed) | server.variables
        finally:
            server.raise_any_failure()
