"""Where a peer's programs are, and how one of them is run."""

import functools
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ....base import storage
from ....base.errors import BitStateError
from ....base.programs import BENCH, PROGRAMS
from ....models.header import read_metadata
from ..running import Client, Ended, run_program

PEER = "peer"
LEAST_SECONDS = 30  # that any run may take
_PLACES = ("", "bin/", "*/", "*/bin/", "*/build/bin/")  # within a release, an environment or a source tree
_ASKS_FOR_A_GPU = {"-ngl", "--gpu-layers", "--n-gpu-layers", "-dev", "--device"}
_HIDDEN_GPUS = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1", "GGML_VK_VISIBLE_DEVICES": ""}
_SET_BY_US = re.compile(r"-([mtpnrodfc]|pg|gp|tgb|hf)|--(model|threads|n-(prompt|gen|depth)|repetitions|output|file)")


class PeerFailed(BitStateError):
    """It costs the peer its row, and nothing else."""


@dataclass(frozen=True)
class Peer:
    name: str  # of its row: peer, or peer:NAME
    bench: Path
    arguments: tuple[str, ...] = ()
    model: Path | None = None

    @property
    def uses_gpu(self) -> bool:
        return bool(_ASKS_FOR_A_GPU & set(self.arguments))

    @property
    def identity(self) -> str:
        """Changes with its program, its flags or its file."""
        stats = (path.stat() for path in (self.bench, self.model) if path)
        return storage.digest(str(self.bench), *self.arguments, *(f"{s.st_size} {s.st_mtime_ns}" for s in stats))

    def program(self, name: str) -> Path:
        path = self.bench if name == BENCH else self.bench.with_name(name)
        if not path.is_file():
            raise PeerFailed(f"{self.name} has no {name} beside its {BENCH}: build that too, or give a whole release.")
        return path

    def _run(
        self,
        name: str,
        shards: Sequence[Path],
        arguments: Sequence[object],
        most_seconds: float,
        client: Client | None = None,
    ) -> Ended:
        """Its own libraries come first, since a release that was moved may not find them."""
        folder = str(self.bench.resolve().parent)
        variables = {
            variable: os.pathsep.join(filter(None, [folder, os.environ.get(variable)]))
            for variable in ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
        }
        variables |= {} if self.uses_gpu else _HIDDEN_GPUS
        try:
            return run_program(self.program(name), shards, arguments, variables, most_seconds, client)
        except OSError as error:
            raise PeerFailed(
                f"the {name} of {self.name} cannot be started ({error.strerror}): check its rights, and that it was "
                "built for this system."
            ) from None

    @functools.cache  # noqa: B019  (a peer lasts as long as its command)
    def _usage(self, name: str) -> str:
        ended = self._run(name, [], ["--help"], LEAST_SECONDS)
        if ended.hung:
            raise self.failure(name, ended)
        return ended.results + ended.log

    def takes(self, name: str, flag: str) -> bool:
        return bool(re.search(rf"(?<![\w-]){flag}(?![\w-])", self._usage(name)))

    def run(
        self,
        name: str,
        shards: Sequence[Path],
        arguments: Sequence[object],
        more_seconds: float = 0,
        client: Client | None = None,
    ) -> Ended:
        """On the CPU, unless its own flags ask for a GPU. Those are for the caller to add."""
        on_the_cpu = [] if self.uses_gpu else ["-ngl", "0", *(["-dev", "none"] if self.takes(name, "-dev") else [])]
        return self._run(name, shards, [*on_the_cpu, *arguments], LEAST_SECONDS + more_seconds, client)

    def failure(self, name: str, ended: Ended, problem: str | None = None) -> PeerFailed:
        """Its paths are left out, since the text goes into a record."""
        words = ended.end_of_log.replace(f"{self.bench.parent}/", "")
        return PeerFailed(f"the {name} of {self.name} {problem or ended.problem}. Its last words:\n{words}")


def _bench_at(text: str) -> Path:
    path = storage.user_path(text)
    if not path.exists() and not (path := Path(shutil.which(text) or path)).exists():
        raise BitStateError(f"the peer {text} does not exist: give a {BENCH}, or the folder of a release or a build.")
    if path.is_file() and path.name in PROGRAMS:
        path = path.parent
    if path.is_dir():
        places = ([own for own in sorted(path.glob(place + BENCH)) if own.is_file()] for place in _PLACES)
        found = next(filter(None, places), [])
        if len(found) != 1:
            held = f"several: {', '.join(str(own.relative_to(path)) for own in found)}" if found else "none"
            raise BitStateError(f"a peer needs one {BENCH}, and {path} holds {held}. Give that program's own path.")
        path = found[0]
    if not os.access(path, os.X_OK):
        raise BitStateError(f"{path} is not a program that may be run: unpack the release, or use chmod +x on it.")
    return path.absolute()


def _arguments(text: str) -> tuple[str, ...]:
    try:
        words = tuple(shlex.split(text))
    except ValueError as error:
        raise BitStateError(f"--peer-args {text!r} cannot be split into words ({error}): check its quotes.") from None
    if ours := next(filter(_SET_BY_US.fullmatch, words), None):
        raise BitStateError(
            f"--peer-args has {ours}, which must be the same on both sides: leave it out, and use our own flags or "
            "--peer-model."
        )
    return words


def _model(text: str) -> Path:
    read_metadata(path := storage.user_path(text).absolute())
    return path


def peers_from(flags: Sequence[tuple[str, str]]) -> list[Peer]:
    """From `--peer`, `--peer-args` and `--peer-model` in the order given.

    The last two belong to the peer before them. Before any peer, they belong to all that have none of their own.
    """
    shared: dict[str, str] = {}
    given: list[dict[str, str]] = []
    for flag, value in flags:
        if flag == "--peer":
            given.append({})
        if flag in (own := given[-1] if given else shared):
            raise BitStateError(f"one peer has {flag} twice: put each after the --peer that it belongs to.")
        own[flag] = value
    if shared and not given:
        raise BitStateError(f"{next(iter(shared))} needs a peer: add --peer PATH.")
    peers: dict[str, Peer] = {}
    for number, own in enumerate((shared | own for own in given), 1):
        named = None if os.path.lexists(own["--peer"]) else re.fullmatch(r"([\w.+-]+)=(.+)", own["--peer"])
        name = f"{PEER}:{named[1]}" if named else f"{PEER}:{number}" if PEER in peers else PEER
        if name in peers:
            raise BitStateError(f"two peers are called {name}: give each a name of its own, as --peer NAME=PATH.")
        model = _model(own["--peer-model"]) if "--peer-model" in own else None
        bench = _bench_at(named[2] if named else own["--peer"])
        peers[name] = Peer(name, bench, _arguments(own.get("--peer-args", "")), model)
    return list(peers.values())


def require_program(peers: Sequence[Peer], name: str) -> None:
    for peer in peers:
        peer.program(name)
