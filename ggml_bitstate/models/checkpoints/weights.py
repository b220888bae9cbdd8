"""A checkpoint as a Model, whose tensors have llama.cpp's names and order of rows."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from msgspec import Struct
from safetensors import SafetensorError, safe_open

from ...base.catalogue import I2_S, Q2_0
from ...base.errors import BitStateError
from ...reference import i2_s
from ...reference.blocks import Array
from ..header import Header, Tensor
from ..model import DENSE_TYPES, Model
from . import tokenizer
from .config import CONFIG, LLAMA, Config, read_config
from .files import USE_THEIR_CONVERTER, read_json, refuse_any, typed

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
ADAPTER = "adapter_config.json"  # transformers would apply it
_EMBEDDINGS, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
PACKED, PACKED_ROWS = "U8", 4
LEAST_MEAN = 1e-5  # of master weights' magnitudes, as BitNet clamps it
ROPE_FACTORS = "rope_freqs.weight"
_ALIASES = {".attn_sub_norm.": ".inner_attn_ln.", ".ffn_sub_norm.": ".ffn_layernorm."}  # to the names that gguf knows


class _Index(Struct):
    weight_map: dict[str, str]


def shard_names(index: Path | None) -> list[str]:
    names = sorted(set(typed(read_json(index), _Index, index).weight_map.values())) if index else [SINGLE]
    if odd := next((name for name in names if Path(name).name != name or not name.endswith(".safetensors")), None):
        raise BitStateError(f"{index} names {odd[:80]!r}, which is no safetensors file beside it: download it again.")
    return names


def shards_in(folder: Path) -> list[Path]:
    is_sharded = (folder / INDEX).exists() and not (folder / SINGLE).exists()
    paths = [folder / name for name in shard_names(folder / INDEX if is_sharded else None)]
    if missing := next((path for path in paths if not path.exists()), None):
        is_pickled = any(folder.glob("*.bin")) or any(folder.glob("*.pt*"))
        remedy = "pickled weights are never opened, so save them as safetensors" if is_pickled else "download it"
        raise BitStateError(f"{missing} is missing: {remedy}.")
    return paths


@dataclass(frozen=True)
class _Stored:
    path: Path
    name: str
    dtype: str
    shape: tuple[int, ...]

    def load(self) -> Array:
        with safe_open(self.path, "numpy") as file:
            return np.asarray(file.get_tensor(self.name))


def _stored_in(path: Path) -> dict[str, _Stored]:
    try:
        with safe_open(path, "numpy") as file:
            slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            return {name: _Stored(path, name, own.get_dtype(), tuple(own.get_shape())) for name, own in slices.items()}
    except SafetensorError as error:
        raise BitStateError(f"{path} is damaged or is a Git LFS pointer ({error}): download it again.") from None


@dataclass(frozen=True)
class _Source:
    """How one tensor is made from what is stored."""

    weight: _Stored
    scale: _Stored | None
    divides: bool
    is_master: bool
    paired_head_size: int  # llama.cpp's `llama` rotates neighbouring rows of Q and K, where a checkpoint has halves

    @property
    def is_ternary(self) -> bool:
        return bool(self.scale or self.is_master)

    @property
    def shape(self) -> tuple[int, ...]:
        """With the width first."""
        *widths, rows = self.weight.shape[::-1] or (0,)
        return (*widths, rows * PACKED_ROWS if self.weight.dtype == PACKED else rows)

    @functools.cached_property
    def factor(self) -> np.float32:
        """What multiplies its trits."""
        if self.scale:
            stored = self.scale.load().astype(np.float32).ravel()
        else:
            stored = np.maximum([np.abs(self.weight.load()).mean(dtype=np.float64)], LEAST_MEAN).astype(np.float32)
        if stored.size != 1 or not np.isfinite(stored[0]) or (self.divides and stored[0] == 0):
            raise BitStateError(f"{self.weight.name} has no single finite scale: download {self.weight.path} again.")
        return np.float32(1 / stored[0] if self.scale and self.divides else stored[0])

    def _codes(self, stored: Array) -> Array:
        if self.weight.dtype == PACKED:
            codes = np.concatenate([stored >> 2 * i & 3 for i in range(PACKED_ROWS)])
        elif self.is_master:
            codes = np.rint(stored.astype(np.float32) * (1 / self.factor)).clip(-1, 1) + 1
        else:
            codes = stored.astype(np.float32) + 1
        if not np.all((codes == 0) | (codes == 1) | (codes == 2)):
            raise BitStateError(f"{self.weight.name} has a scale, but is not all -1, 0 and 1: use a ternary model.")
        return codes.astype(np.uint8)

    def values(self) -> Array:
        """Codes if it is ternary, and float32 if it is a vector."""
        found = self._codes(self.weight.load()) if self.is_ternary else self.weight.load()
        if self.paired_head_size:
            found = (
                found.reshape(-1, 2, self.paired_head_size // 2, *found.shape[1:]).swapaxes(1, 2).reshape(found.shape)
            )
        return found.astype(np.float32)[None] if found.ndim == 1 else found


@dataclass(frozen=True, kw_only=True)
class Checkpoint(Model):
    """A matrix with one scale is shown as I2_S. Nothing but `convert` can use it."""

    config: Config
    sources: dict[str, _Source] = field(repr=False)

    def stored_scale(self, tensor: Tensor) -> float:
        return float(self.sources[tensor.name].factor)

    def chunks(self, tensor: Tensor, weights: int = 1 << 24) -> Iterator[Array]:
        is_derived = tensor.name == ROPE_FACTORS
        values = self.config.llama_3_rope_factors()[None] if is_derived else self.sources[tensor.name].values()
        step = max(1, weights // tensor.shape[0])
        for rows in np.split(values, range(step, len(values), step)):
            yield i2_s.carried(rows, tensor.shape[0]) if tensor.is_i2_s else rows.view(np.uint8)


def _tied(stored: dict[str, _Stored]) -> dict[str, _Stored]:
    """As transformers ties them: either table may stand for both, and two that differ stay apart."""
    others = {name: own for name, own in stored.items() if name != _HEAD}
    if not (head := stored.get(_HEAD)) or not (table := stored.get(_EMBEDDINGS)):
        return others | ({_EMBEDDINGS: head} if head else {})
    return others if np.array_equal(head.load(), table.load()) else stored


def _require_scale_as_stated(weight: _Stored, scale: _Stored | None, config: Config, name: str) -> None:
    """transformers reads a scale only where the config says that weights are stored quantised."""
    is_stated = bool(config.quantization_config) and weight.name.endswith("_proj.weight")
    if scale and not is_stated:
        raise BitStateError(
            f"{scale.name[:80]} of {name} is a scale that its {CONFIG} does not ask for: add the "
            "quantization_config that it was saved with."
        )
    if is_stated and not scale:
        raise BitStateError(
            f"{weight.name[:80]} of {name} has no scale, though its {CONFIG} has a quantization_config: "
            "check its files."
        )


def _sources(stored: dict[str, _Stored], config: Config, name: str) -> dict[str, _Source]:
    architecture = next(key for key, own in gguf.MODEL_ARCH_NAMES.items() if own == config.family)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    names.mapping |= gguf.get_tensor_name_map(architecture, config.num_hidden_layers).mapping
    found = {}
    for theirs, weight in stored.items():
        if theirs.endswith((".weight_scale", ".inv_freq")):
            continue
        known = functools.reduce(lambda text, alias: text.replace(*alias), _ALIASES.items(), theirs)
        ours = names.get_name(known, (".weight", ".bias")) or theirs
        is_projection = theirs.endswith("_proj.weight")
        is_paired = config.family == LLAMA and (".attn_q." in ours or ".attn_k." in ours)
        scale = stored.get(f"{theirs}_scale")
        is_master = is_projection and config.has_master_weights
        if weight.dtype not in DENSE_TYPES and not (weight.dtype == PACKED and scale and not is_master):
            raise BitStateError(f"{theirs[:80]} of {name} is {weight.dtype} with no scale: {USE_THEIR_CONVERTER}.")
        if not is_master:
            _require_scale_as_stated(weight, scale, config, name)
        scale = None if is_master else scale
        found[ours] = _Source(weight, scale, config.divides_by_scale, is_master, config.head_size * is_paired)
    return found


def _tensors(sources: dict[str, _Source], config: Config, name: str) -> Iterator[Tensor]:
    shapes = config.shapes(has_own_head="output.weight" in sources)
    if extra := next((source for own, source in sources.items() if own not in shapes), None):
        raise BitStateError(
            f"{name} has {extra.weight.name[:80]}, which {config.architectures[0]} has no place for: "
            f"{USE_THEIR_CONVERTER}."
        )
    for own, shape in shapes.items():
        if not (source := sources.get(own)) or source.shape != shape:
            held = f"has the shape {source.shape[::-1]}" if source else "is missing"
            raise BitStateError(f"{own} of {name} {held}, and its {CONFIG} asks for {shape[::-1]}: check its files.")
        if source.is_ternary and shape[0] % Q2_0.weights:
            raise BitStateError(f"{own} of {name} is {shape[0]} wide, and every type needs a multiple of 64.")
        dense = gguf.GGMLQuantizationType["F32" if len(shape) == 1 or source.is_ternary else source.weight.dtype]
        yield Tensor(own, shape, I2_S.type_id if source.is_ternary else int(dense), 0, 0)
    if config.rope.kind == "llama3":
        yield Tensor(ROPE_FACTORS, (config.head_size // 2,), gguf.GGMLQuantizationType.F32, 0, 0)


def files_of(folder: Path) -> list[Path]:
    """All that is read."""
    adapter = filter(Path.exists, [folder / ADAPTER])
    return [folder / CONFIG, *shards_in(folder), *adapter, *tokenizer.files_in(folder)]


def open_checkpoint(folder: Path, name: str) -> Checkpoint:
    config = read_config(folder / CONFIG, name)
    stored = {own: tensor for path in shards_in(folder) for own, tensor in _stored_in(path).items()}
    refuse_any({f"an adapter that is not merged ({ADAPTER})": (folder / ADAPTER).exists()}, name)
    sources = _sources(_tied(stored) if config.tie_word_embeddings else stored, config, name)
    tensors = list(_tensors(sources, config, name))
    metadata = config.keys() | {"general.name": name, "general.quantization_version": 2}
    metadata |= tokenizer.read_tokenizer(folder, config, name).keys(config.vocab_size)
    header = Header(folder, metadata, tensors, 0, gguf.GGUF_DEFAULT_ALIGNMENT, False, {})
    return Checkpoint(name, [header], config=config, sources=sources)
