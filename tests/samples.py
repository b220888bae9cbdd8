"""Weights, models and logits for the tests."""

import json
import os
import struct
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import strategies as st

from ggml_bitstate.base import storage
from ggml_bitstate.base.catalogue import FORMATS, PQ2_0, Q2_0
from ggml_bitstate.base.heads import Head
from ggml_bitstate.base.kernel_names import Kernel
from ggml_bitstate.base.setups import Setup
from ggml_bitstate.models import shapes
from ggml_bitstate.models.header import read_header
from ggml_bitstate.models.writer import write_gguf
from ggml_bitstate.reference.blocks import pack, unpack
from ggml_bitstate.verify.process import start_worker
from ggml_bitstate.verify.worker import Worker

TOKENS = [5, 17, 200, 31, 64, 9]


def known_answers(name):
    path = Path(__file__).resolve().parents[2] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is other people's data, and is not part of the project")
    return json.loads(path.read_text())


def random_raw(rows, cols, type="PQ2_0", seed=0, top_code=2, scale_every=128):
    rng, scale_every = np.random.default_rng(seed), max(scale_every, FORMATS[type].weights)
    scales = rng.uniform(0.01, 0.02, rows * cols // scale_every) * rng.choice([-1, 1], rows * cols // scale_every)
    codes = rng.integers(0, top_code + 1, (rows, cols))
    return pack(codes & 2 if FORMATS[type].is_signs else codes, scales, FORMATS[type])


def gaussian(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def code_groups(size=128):
    """Any codes: arbitrary, all equal, one-hot, from the extremes, or in one phase."""
    byte = st.integers(0, 255)

    def drawn_from(values):
        return st.integers(0, 2**32).map(lambda seed: np.random.default_rng(seed).choice(values, size))

    return st.one_of(
        st.binary(min_size=size, max_size=size).map(list),
        byte.map(lambda code: [code] * size),
        st.tuples(byte, st.integers(0, size - 1)).map(lambda hot: [hot[0] * (j == hot[1]) for j in range(size)]),
        drawn_from([0, 1, 127, 128, 129, 255]),
        drawn_from(np.arange(256)),
        drawn_from(np.arange(7, 256, 8)),
    ).map(lambda codes: np.array(codes, np.uint8))


def write_small(path, fmt=PQ2_0, edit=lambda tensor: tensor, metadata=None, head=None, **geometry):
    """shape:qwen3-tiny, with each planned tensor passed through `edit`. A key set to None is left out."""
    architecture, keys, tensors = shapes.contents(replace(shapes.SHAPES["qwen3-tiny"], **geometry), fmt, head)
    keys = {key: value for key, value in (keys | (metadata or {})).items() if value is not None}
    write_gguf(path, keys.pop("general.architecture", architecture), keys, [edit(t) for t in tensors])
    return path


def write_sparse(path, architecture, metadata, tensors):
    """A model whose weights are a hole in the file."""
    with mock.patch.object(storage, "require_space"):
        write_gguf(path, architecture, metadata, [replace(t, chunks=list) for t in tensors])
    os.truncate(path, path.stat().st_size + sum(t.size + -t.size % 32 for t in tensors))
    return path


def recoded(tensor, change, source=PQ2_0, target=PQ2_0):
    """A planned ternary tensor whose codes and scales went through `change`."""
    if tensor.type_id != source.type_id:
        return tensor
    codes, scales = change(*unpack(np.concatenate(list(tensor.chunks())), source))
    return replace(tensor, type_id=target.type_id, chunks=lambda: [pack(codes, scales, target)])


def patched(path, at, code, *values):
    data = bytearray(path.read_bytes())
    struct.pack_into(code, data, at, *values)
    return bytes(data)


def make_legacy(path):
    for tensor in read_header(path).tensors:
        if tensor.format:
            path.write_bytes(patched(path, tensor.entry, "<I", Q2_0.type_id))
    return path


def write_split(folder, count=3):
    architecture, keys, tensors = shapes.contents(shapes.SHAPES["qwen3-tiny"], PQ2_0, None)
    paths = [folder / f"model-{i + 1:05}-of-{count:05}.gguf" for i in range(count)]
    for i, path in enumerate(paths):
        split = {
            "split.no": np.uint16(i),
            "split.count": np.uint16(count),
            "split.tensors.count": np.int32(len(tensors)),
        }
        write_gguf(path, architecture, (keys if i == 0 else {}) | split, tensors[i::count])
    return paths


def side(build, model, kernel="bitstate", head="dense", threads=2, **options):
    return start_worker(build, model, Setup(Kernel(kernel), Head(head)), 256, threads, **options)


def logits(build, model, kernel="bitstate", **options):
    with side(build, model, kernel, **options) as running:
        found = running.call(Worker.logits, TOKENS)
    assert np.isfinite(found).all() and found.std() > 0
    return found
