"""Finds a file that a peer loads, and what kind of llama.cpp it is, by trying it on tiny models."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ....base.catalogue import PQ2_0, Q2_0, TQ2_0
from ....base.errors import BitStateError
from ....base.isas import Isa
from ....base.messages import log
from ....base.programs import BENCH, PERPLEXITY
from ....models import bitnet_shapes, cached_copies, shapes
from ....models.cached_copies import Form
from ....models.header import Metadata, read_metadata
from ....models.model import ROTATION_KEY, SHARD, Model
from ....models.repairs import ACTIVATION, ARCHITECTURE, MICROSOFTS, SQUARED_RELU, has_squared_relu
from ....models.writer import NewTensor, write_gguf
from ...records.record import PeerRow
from ..bench import BenchResult, Test, bench_arguments, bench_result
from ..running import Ended
from ..text import DEFAULT_TEXT
from .peer import Peer, PeerFailed

# The fewest bytes first, so that the peer gets its best chance.
FORMS = (Form(TQ2_0.type_id), Form(PQ2_0.type_id), Form(PQ2_0.type_id, legacy=True), Form(Q2_0.type_id))
LAST_RESORT = Form(cached_copies.Q4_0)
SLOWEST_LOADING = 5e6  # bytes a second, under which a peer is taken to hang
_ONE_TOKEN = Test(n_threads=1, n_gen=1)
_TINY = shapes.Shape("llama", 1, 256, 256, 2, 2, 128, 512, tied=True)
_SIZES = (
    "block_count",
    "embedding_length",
    "feed_forward_length",
    "attention.head_count",
    "attention.head_count_kv",
    "expert_count",
    "expert_used_count",
)
_REFUSAL = re.compile(r"(?:failed|unable) to load model|error loading model")
_ISA_OF_FEATURE = {  # the best first
    "MATMUL_INT8": "neon-i8mm",
    "DOTPROD": "neon-dotprod",
    "NEON": "neon",
    "AVX512_VNNI": "avx512vnni",
    "AVX512": "avx512",
    "AVX_VNNI": "avxvnni",
    "AVX2": "avx2",
}


@dataclass(frozen=True)
class LoadedPeer:
    """A peer with the file that it loads. If `row` has an error, it has none."""

    peer: Peer
    shards: list[Path]
    row: PeerRow
    refused: bool = False  # it works, but not on this model


def _one_token(peer: Peer, shards: Sequence[Path], more: Sequence[str] = ()) -> Ended:
    """Only with -v does llama-bench say why a model does not load."""
    arguments = ["-t", _ONE_TOKEN.n_threads, *bench_arguments(_ONE_TOKEN), "-v", *more]
    ended = peer.run(BENCH, shards, arguments, sum(shard.stat().st_size for shard in shards) / SLOWEST_LOADING)
    if ended.hung:
        raise peer.failure(BENCH, ended)
    return ended


class _Trials:
    """Tiny models in a scratch folder."""

    def __init__(self, peer: Peer, flags: Sequence[str], folder: Path) -> None:
        self._peer, self._flags, self._path = peer, flags, folder / "tiny.gguf"

    def _tiny(self, form: Form = LAST_RESORT, architecture: str = "llama", keys: Metadata | None = None) -> Path:
        """Its matrices are zeros, which every type stores as zero bytes."""

        def in_form(tensor: NewTensor) -> NewTensor:
            stored = replace(tensor, type_id=form.type_id, legacy=form.legacy)
            return replace(stored, chunks=lambda: [np.zeros(stored.size, np.uint8)])

        contents = bitnet_shapes.contents if architecture == "bitnet" else shapes.contents
        _, metadata, tensors = contents(replace(_TINY, architecture=architecture), TQ2_0, None)
        self._path.unlink(missing_ok=True)
        tensors = [in_form(tensor) if tensor.type_id == TQ2_0.type_id else tensor for tensor in tensors]
        write_gguf(self._path, architecture, metadata | (keys or {}), tensors)
        return self._path

    def reads(self, form: Form) -> bool:
        return not _one_token(self._peer, [self._tiny(form)], self._flags).problem

    def ignores(self, key: str, architecture: str = "llama") -> bool:
        """The key gets a value of the wrong type, which any llama.cpp that reads it refuses."""
        return not _one_token(self._peer, [self._tiny(architecture=architecture, keys={key: 0.5})]).problem

    def cpu_features(self) -> list[str] | None:
        """llama-bench does not print them, and llama-perplexity does."""
        if not self._peer.bench.with_name(PERPLEXITY).is_file():
            return None
        arguments = ["-t", 1, "-c", 32, "-b", 32, "--chunks", 1, "-f", DEFAULT_TEXT]
        ended = self._peer.run(PERPLEXITY, [self._tiny()], arguments)
        line = re.search(r"system_info:[^|\n]*(\|.*)", ended.log + ended.results)
        return re.findall(r"(\w+) = 1\b", line[1]) if line else None


def _isa_of(features: list[str] | None) -> Isa | None:
    if features is None:
        return None
    return Isa(next((isa for feature, isa in _ISA_OF_FEATURE.items() if feature in features), "portable"))


def _other_graph(trials: _Trials, model: Model, metadata: Metadata) -> str | None:
    """How the peer's graph differs from ours, if it is known to. `metadata` is of the file that it runs."""
    differences = []
    if ROTATION_KEY in metadata and trials.ignores(ROTATION_KEY):
        differences.append("no Hadamard rotation")
    if str(architecture := metadata.get(ARCHITECTURE)).startswith("bitnet"):
        by_key = metadata.get(ACTIVATION) == SQUARED_RELU and not trials.ignores(ACTIVATION, "bitnet")
        if (squares := by_key or architecture in MICROSOFTS) != has_squared_relu(model):
            differences.append("squared ReLU in place of SiLU" if squares else "SiLU in place of squared ReLU")
    return " and ".join(differences) or None


def _with_shards(path: Path) -> list[Path]:
    if not (shard := SHARD.fullmatch(path.name)):
        return [path]
    every = (path.with_name(f"{shard[1]}-{i:05}-of-{shard[3]}.gguf") for i in range(1, int(shard[3]) + 1))
    return [own for own in every if own.exists()]


def _exact_copy(trials: _Trials, model: Model) -> tuple[Model, Form] | None:
    """None if no copy would help. The model's own type comes first, since only its metadata may be at fault."""
    own = {Form(tensor.format.type_id, tensor.legacy) for tensor in model.tensors.values() if tensor.format}
    for form in dict.fromkeys([*(own if len(own) == 1 else ()), *FORMS, LAST_RESORT]):
        if trials.reads(form) and form.holds(model):
            copy = cached_copies.stored_as(model, form)
            return None if copy is model else (copy, form)
    return None


def _result(peer: Peer, ended: Ended) -> BenchResult:
    try:
        return bench_result(ended.results, _ONE_TOKEN)
    except ValueError as error:
        raise peer.failure(BENCH, ended, str(error)) from None


def _geometry(metadata: Metadata) -> Metadata:
    """A layer that only drafts is left out, since a conversion may drop it."""
    prefix = f"{metadata.get(ARCHITECTURE)}."
    sizes = {key: metadata[prefix + key] for key in _SIZES if metadata.get(prefix + key)}
    if isinstance(layers := sizes.get("block_count"), int):
        sizes["block_count"] = layers - metadata.get(f"{prefix}nextn_predict_layers", 0)
    return sizes


def _require_same_geometry(path: Path, model: Model) -> None:
    ours, theirs = _geometry(model.metadata), _geometry(read_metadata(_with_shards(path)[0]))
    if key := next((key for key in _SIZES if ours.get(key) != theirs.get(key)), None):
        raise BitStateError(
            f"{path.name} is another model than {model.name}: its {key} is {str(theirs.get(key))[:40]}, and not "
            f"{str(ours.get(key))[:40]}. Give --peer-model the same weights in the peer's format."
        )


def _loaded(peer: Peer, model: Model, flags: Sequence[str], trials: _Trials) -> LoadedPeer:
    shards = _with_shards(peer.model) if peer.model else model.paths
    row = PeerRow(kernel=peer.name, flags=list(peer.arguments), uses_gpu=peer.uses_gpu, file=shards[0].name)
    row.file_is = "its own" if peer.model else "the same"
    ended = _one_token(peer, shards, flags)
    if ended.problem and not peer.model and (found := _exact_copy(trials, model)):
        shards, row.file_is, row.copy_type = found[0].paths, "a copy", found[1].name
        log.info(f"{peer.name} cannot load {model.name}, so it gets an exact copy in {row.copy_type}")
        ended = _one_token(peer, shards, flags)
    if ended.problem:
        refused = bool(_REFUSAL.search(ended.log))
        refusal = f"cannot load {row.file}{' or a copy of it' * bool(row.copy_type)}: give a file that it runs with "
        row.error = str(peer.failure(BENCH, ended, refusal + "--peer-model" if refused else None))
        return LoadedPeer(peer, [], row, refused)
    result = _result(peer, ended)
    row.version, row.commit, row.backends = result.build_number, result.build_commit, result.backends
    row.file_bytes = sum(shard.stat().st_size for shard in shards)
    row.cpu_features = trials.cpu_features()
    row.isa = _isa_of(row.cpu_features)
    row.other_graph = _other_graph(trials, model, read_metadata(shards[0]))
    return LoadedPeer(peer, shards, row)


def _load(peer: Peer, model: Model, flags: Sequence[str]) -> LoadedPeer:
    """It raises nothing that is the peer's fault."""
    log.info(f"trying {peer.name} on {peer.model.name if peer.model else model.name}")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return _loaded(peer, model, flags, _Trials(peer, flags, Path(scratch)))
        except PeerFailed as error:
            return LoadedPeer(peer, [], PeerRow(kernel=peer.name, flags=list(peer.arguments), error=str(error)))


def load_peers(peers: Sequence[Peer], model: Model, flags_are_for_bench: bool = True) -> list[LoadedPeer]:
    """If every one refuses the model, that is an error before minutes go on a comparison with nobody."""
    for path in (peer.model for peer in peers if peer.model):
        _require_same_geometry(path, model)
    loaded_peers = [_load(peer, model, peer.arguments if flags_are_for_bench else ()) for peer in peers]
    if loaded_peers and all(loaded.refused for loaded in loaded_peers):
        raise PeerFailed("\n".join(str(loaded.row.error) for loaded in loaded_peers))
    return loaded_peers
