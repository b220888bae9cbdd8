"""Looks at the start of a model on Hugging Face, so that one we cannot run is refused before it is downloaded."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import gguf
import numpy as np
from huggingface_hub import HfFileSystem

from ..base.errors import BitStateError
from ..base.messages import log
from .header import MAX_HEADER, header_of
from .model import DENSE_TYPES, Model, require_language_model
from .recoding import MOST_ROUNDING, RUN, change_by_levelling

BLOCK_BYTES, SAMPLED_WEIGHTS = 1 << 20, 1 << 12


def _open(repository: str, revision: str | None, name: str) -> BinaryIO:
    file: Any = HfFileSystem().open(f"{repository}/{name}", revision=revision, block_size=BLOCK_BYTES)
    return io.BufferedReader(file)


@contextmanager
def _if_possible(repository: str) -> Iterator[None]:
    try:
        yield
    except BitStateError:
        raise
    except Exception as error:  # a mirror may serve only whole files, and the errors vary with the hub's version
        log.info(f"{repository} could not be checked before its download ({type(error).__name__})")


def check_gguf(repository: str, revision: str | None, shards: list[str]) -> Model | None:
    """Returns its header, if that could be read."""
    with _if_possible(repository):
        headers = [header_of(_open(repository, revision, name), Path(f"{repository}:{name}")) for name in shards]
        model = Model(repository, headers)
        require_language_model(model, model.path, ternary=True)
        model.require_known_graph()
        return model
    return None


def check_dense_weights(repository: str, revision: str | None, shards: list[str]) -> None:
    """A config does not say whether weights that are stored as floats are ternary, so some of one matrix are read."""
    with _if_possible(repository):
        for file in (_open(repository, revision, name) for name in shards):
            length = min(int.from_bytes(file.read(8), "little"), MAX_HEADER)
            for name, entry in json.loads(file.read(length)).items():
                if name.endswith("_proj.weight") and entry["dtype"] in DENSE_TYPES:
                    kind, (start, end) = gguf.GGMLQuantizationType[entry["dtype"]], entry["data_offsets"]
                    file.seek(8 + length + start)
                    stored = file.read(min(end - start, SAMPLED_WEIGHTS * gguf.GGML_QUANT_SIZES[kind][1]))
                    if change_by_levelling(gguf.dequantize(np.frombuffer(stored, np.uint8), kind)) > MOST_ROUNDING:
                        raise BitStateError(
                            f"{repository} is not ternary: the weights of {name[:80]} are not all -s, 0 or +s within "
                            f"each {RUN}, and rounding them would ruin the model. Use one that was trained as ternary."
                        )
                    return
