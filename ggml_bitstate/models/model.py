"""A ternary model on disk: one GGUF file, or its shards."""

import functools
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from msgspec import UNSET

from ..base import storage
from ..base.catalogue import format_names
from ..base.errors import BitStateError
from ..base.facts import STAND_INS, ModelFacts
from ..base.heads import SKETCH, Head
from ..reference import i2_s
from ..reference.blocks import Array
from ..reference.i2_s import Order
from .header import MAX_ENTRIES, SCALE_SUFFIX, Header, Metadata, Tensor, read_header

ORDER_VARIABLE = "BITSTATE_I2S_ORDER"
ROTATION_KEY = "prism.hadamard.version"
STAND_IN_KEY = "bitstate.stand_in"
SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")
DENSE_TYPES = ("F16", "BF16", "F32")
LOOKUP_TABLES = ("token_embd.weight", "per_layer_token_embd.weight", "position_embd.weight", "token_types.weight")


@dataclass(frozen=True)
class Model:
    name: str
    headers: list[Header]
    order: Order | None = None  # of its I2_S tensors, if it has any
    rounds_scales: bool = False  # those tensors' scales are read as the nearest fp16
    levelled: dict[str, int] = field(default_factory=dict)  # dense tensors that are made ternary, with their spans

    @property
    def path(self) -> Path:
        return self.headers[0].path

    @property
    def paths(self) -> list[Path]:
        return [header.path for header in self.headers]

    @property
    def metadata(self) -> Metadata:
        return self.headers[0].metadata

    @functools.cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {t.name: t for header in self.headers for t in header.tensors}

    @property
    def rotated(self) -> bool:
        return ROTATION_KEY in self.metadata

    @property
    def has_tokenizer(self) -> bool:
        return self.metadata.get("tokenizer.ggml.model") not in ("none", "no_vocab")

    def require_tokenizer(self) -> None:
        """llama.cpp would abort."""
        if not self.has_tokenizer:
            raise BitStateError(
                f"{self.name} has no tokenizer (tokenizer.ggml.model is {self.metadata['tokenizer.ggml.model']}), so "
                "it cannot take text: use a model that has one. tg128 and llama-bench need none."
            )

    def require_known_graph(self) -> None:
        """llama.cpp would load the weights, and then fail on their count."""
        if extra := next((name for name in self.tensors if "_norm_in." in name), None):
            raise BitStateError(
                f"{self.name} has a norm before each projection ({extra[:80]}), as BitNet's embedding models do, and "
                "llama.cpp has no graph for that: run it with Microsoft's bitnet.cpp."
            )

    @property
    def stand_in(self) -> str | None:
        kind = str(self.metadata.get(STAND_IN_KEY))
        return kind if kind in STAND_INS else None

    @property
    def head(self) -> Tensor | None:
        return self.tensors.get("output.weight") or self.tensors.get("token_embd.weight")

    def takes_head(self, head: Head) -> bool:
        """Whether its head can run in those two stages."""
        return bool(self.head and not self.head.format and (head == SKETCH or self.head.type_name in DENSE_TYPES))

    def setting(self, key: str, layer: int = 0) -> int:
        """A whole number under the architecture's name, or 0. Some are given for each layer."""
        value = self.metadata.get(f"{self.metadata.get('general.architecture')}.{key}")
        value = value[layer] if isinstance(value, list) and layer < len(value) else value
        return max(value, 0) if isinstance(value, int) else 0

    @functools.cached_property
    def decoded_with(self) -> list[Tensor]:
        """What plain decoding computes with: no table that is only looked up, and no multi-token-prediction layer."""
        layers, extra = self.setting("block_count"), self.setting("nextn_predict_layers")
        predicting = {t.layer for t in self.tensors.values() if ".nextn." in t.name}

        def used(t: Tensor) -> bool:
            if t.layer is None:
                return t is self.head or t.name not in LOOKUP_TABLES
            return t.layer not in predicting and not (extra and t.layer >= layers - extra)

        return list(filter(used, self.tensors.values()))

    @functools.cached_property
    def drafted_with(self) -> list[Tensor]:
        """The multi-token-prediction layers."""
        decoding = {t.name for t in self.decoded_with}
        return [t for t in self.tensors.values() if t.layer is not None and t.name not in decoding]

    @property
    def has_mtp_layer(self) -> bool:
        """Whether it has a multi-token-prediction layer to draft with."""
        return bool(self.setting("nextn_predict_layers")) and any(".nextn." in name for name in self.tensors)

    @property
    def is_recurrent(self) -> bool:
        return self.setting("ssm.state_size") > 0

    @property
    def types(self) -> list[str]:
        return sorted({t.type_name for t in self.tensors.values() if t.format})

    @property
    def file_bytes(self) -> int:
        return sum(header.path.stat().st_size for header in self.headers)

    @functools.cached_property
    def _header_of(self) -> dict[str, Header]:
        return {t.name: header for header in self.headers for t in header.tensors}

    def chunks(self, tensor: Tensor, weights: int = 1 << 24) -> Iterator[Array]:
        """The tensor's bytes as [row, byte], about `weights` weights at a time. I2_S comes in its carrier format."""
        width = tensor.shape[0]
        step = max(1, weights // width)
        if not (tensor.is_i2_s and self.order):
            yield from self._rows(tensor, step, tensor.size // tensor.rows)
            return
        for stored in self._rows(tensor, step + step % 2, width // i2_s.CODES_PER_BYTE):  # a run may cover two rows
            yield i2_s.carried(i2_s.decode(stored, self.order, f"{tensor.name} of {self.name}"), width)

    @property
    def scale_tensors(self) -> set[str]:
        """The tensors that only hold a SEQUENTIAL tensor's scale, which no copy keeps."""
        return {t.name + SCALE_SUFFIX for t in self.tensors.values() if t.sequential}

    def tensor_scale(self, tensor: Tensor) -> float:
        """What multiplies all the weights that `chunks` gives: I2_S's own scale, or 1."""
        if not tensor.is_i2_s:
            return 1
        with np.errstate(over="ignore"):
            return float(np.float16(self.stored_scale(tensor))) if self.rounds_scales else self.stored_scale(tensor)

    def stored_scale(self, tensor: Tensor) -> float:
        holder = self.tensors[tensor.name + SCALE_SUFFIX] if tensor.sequential else tensor
        header, within = self._header_of[holder.name], 0 if tensor.sequential else tensor.size - i2_s.TRAILER_BYTES
        return float(np.fromfile(header.path, "<f4", 1, offset=header.data_start + holder.offset + within)[0])

    def in_order(self, name: str | None) -> "Model":
        """With its I2_S tensors checked, and read in the order of that name, or else the one that they seem to have."""
        wanted = Order.named(name) if name else None
        if not (tensors := [t for t in self.tensors.values() if t.is_i2_s]):
            return self
        sequential = tensors[0].sequential
        order = wanted or (Order.SEQUENTIAL if sequential else Order.GROUP_128)
        if sequential != (order is Order.SEQUENTIAL):
            evident = "has no trailers, so it is" if sequential else "has trailers, so it is not"
            raise BitStateError(
                f"{self.name} cannot be {order.name}: its I2_S {evident} SEQUENTIAL. Leave the order unset."
            )
        for tensor in tensors:
            if problem := self._i2_s_problem(tensor, order):
                raise BitStateError(f"{self.path} is damaged: {tensor.name[:80]!r} {problem}; download it again.")
        return replace(self, order=order)

    def _i2_s_problem(self, tensor: Tensor, order: Order) -> str | None:
        scale_tensor = self.tensors.get(tensor.name + SCALE_SUFFIX)
        if tensor.sequential != (order is Order.SEQUENTIAL) or tensor.weights % order.value:
            return f"cannot be I2_S in the order {order.name}"
        if tensor.sequential and not (scale_tensor and (scale_tensor.type_name, scale_tensor.weights) == ("F32", 1)):
            return f"has no scale, either after its codes or as one F32 in a tensor whose name adds {SCALE_SUFFIX}"
        scale = self.tensor_scale(tensor)
        return None if np.isfinite(scale) else f"has the scale {scale}"

    def _rows(self, tensor: Tensor, step: int, row_bytes: int) -> Iterator[Array]:
        header = self._header_of[tensor.name]
        with header.path.open("rb") as file:
            file.seek(header.data_start + tensor.offset)
            for row in range(0, tensor.rows, step):
                data = file.read(min(step, tensor.rows - row) * row_bytes)
                yield np.frombuffer(data, np.uint8).reshape(-1, row_bytes)

    def describe(self) -> ModelFacts:
        """The id covers the tensor table and the start of every tensor."""
        samples = [next(self.chunks(t, 1)).tobytes() for t in self.tensors.values()]
        table = repr([(t.name, t.shape, t.type_id) for t in self.tensors.values()])
        return ModelFacts(
            id=storage.digest(table, *samples),
            name=self.name,
            title=str(self.metadata.get("general.name", ""))[:200],
            architecture=str(self.metadata.get("general.architecture"))[:200],
            types=self.types,
            legacy=any(header.legacy for header in self.headers),
            stand_in=self.stand_in,
            file_bytes=self.file_bytes,
            ternary_weights=sum(t.weights for t in self.decoded_with if t.format),
            experts=self.setting("expert_count") or UNSET,
        )


def _shards(given: Header, elsewhere: list[Header]) -> list[Header]:
    count = given.metadata.get("split.count", 1)
    if not isinstance(count, int) or count > MAX_ENTRIES:
        raise BitStateError(f"{given.path} is damaged: its split.count is no number of shards; download it again.")
    if count <= 1:
        return [given]
    known = {h.metadata["split.no"]: h for h in (given, *elsewhere) if isinstance(h.metadata.get("split.no"), int)}
    if absent := [i for i in range(count) if i not in known]:
        if not (match := SHARD.fullmatch(given.path.name)):
            form = f"NAME-0000N-of-{count:05}.gguf"
            raise BitStateError(f"{given.path} is one of {count} shards: restore its name, {form}.")
        paths = {i: given.path.with_name(f"{match[1]}-{i + 1:05}-of-{count:05}.gguf") for i in absent}
        if missing := next((path for path in paths.values() if not path.exists()), None):
            raise BitStateError(f"the shard {missing} is missing: put all {count} shards in that folder.")
        known |= {i: read_header(path) for i, path in paths.items()}
    return [known[i] for i in range(count)]


def require_language_model(model: Model, path: Path, ternary: bool) -> None:
    if model.metadata.get("general.architecture") == "clip" or model.metadata.get("general.type") == "mmproj":
        raise BitStateError(
            f"{path} is a vision projector (mmproj), not the language model: give the model's own GGUF."
        )
    if ternary and not model.types:
        found = ", ".join(sorted({t.type_name for t in model.tensors.values()})) or "nothing"
        command = shlex.join(["bitstate", "convert", str(path), "--type", "PQ2_0", "--out", f"{path.stem}-PQ2_0.gguf"])
        raise BitStateError(
            f"{path} has no ternary tensor (it holds {found}): use a {format_names()} model. If its weights are "
            f"exactly ternary, `{command}` makes one."
        )


def open_model(path: Path, name: str | None = None, ternary: bool = True, more_shards: Sequence[Path] = ()) -> Model:
    """Shards are looked for beside `path`, unless they are among `more_shards`."""
    # A link is not followed: in the hub's cache, the shards' names belong to the links.
    headers = _shards(read_header(path.absolute()), [read_header(shard.absolute()) for shard in more_shards])
    for header in headers:
        if header.path.resolve().is_relative_to(storage.cache() / "models"):
            storage.hold(header.path.resolve())
    model = Model(name or headers[0].path.name, headers)
    require_language_model(model, path, ternary)
    return model.in_order(os.environ.get(ORDER_VARIABLE))
