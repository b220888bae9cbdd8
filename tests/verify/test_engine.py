"""The kernels inside llama.cpp."""

import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from samples import TOKENS, logits, recoded, side, write_small

from ggml_bitstate import BitStateError
from ggml_bitstate.base.catalogue import FORMATS, KERNELS, Q2_0
from ggml_bitstate.base.kernel_names import BITSTATE, INT8, Kernel
from ggml_bitstate.base.setups import Setup
from ggml_bitstate.kernels import native
from ggml_bitstate.models.model import open_model
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.reference.matvec import matvec, relative_error
from ggml_bitstate.verify.matmuls import max_matmul_error
from ggml_bitstate.verify.process import start_worker
from ggml_bitstate.verify.worker import Worker

BONSAI_TYPES = [name for name, fmt in FORMATS.items() if fmt.weights <= 128]


@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_runs_every_matmul_rightly(built, tiny, kernel):
    with side(built, tiny, kernel, watch=True) as running:
        products = running.call(Worker.watch, TOKENS[:1])
        tally = running.call(Worker.tally)
    assert {product.name for product in products} == {t.name for t in tiny.decoded_with if t.format}
    assert max_matmul_error(tiny, products, Kernel(kernel)) < 1e-4
    assert (tally.share_of(Kernel(kernel)), tally.isa_of(Kernel(kernel))) == (1, native.best_isa())


@pytest.mark.parametrize("type", BONSAI_TYPES)
def test_stock_is_right_at_widths_128_384_and_640(built, type):
    model = resolve(f"shape:qwen3-tiny:{type}")
    with side(built, model, "stock", watch=True) as running:
        products = running.call(Worker.watch, TOKENS[:2])
        assert running.call(Worker.tally).weights.keys() == {"stock"}
    assert {len(product.x) for product in products} == {128, 384, 640}
    for name, x, y, _ in products:
        raw = next(model.chunks(model.tensors[name]))
        assert relative_error(y, matvec(raw, FORMATS[type], x[None], "f32")[0]) < 0.03
        assert type != "PQ2_0" or relative_error(y, matvec(raw, FORMATS[type], x[None], "int8")[0]) < 1e-3


@pytest.mark.parametrize("kernel", ["bitstate", "int8"])
def test_logits_do_not_depend_on_threads_instruction_set_or_type(built, tiny, kernel):
    expected = logits(built, tiny, kernel, threads=1, isa="portable")
    assert np.array_equal(logits(built, tiny, kernel, threads=3), expected)
    for type in ("PTQ1_0", "Q2_0"):
        assert np.array_equal(logits(built, resolve(f"shape:bonsai2-tiny:{type}"), kernel), expected)


def test_a_prompt_gives_what_its_tokens_give_one_at_a_time(built, tiny):
    tokens = list(range(100))
    with side(built, tiny, "f32") as running:
        singly = running.call(Worker.logits, tokens)[-1]
        running.call(Worker.clear)
        assert relative_error(running.call(Worker.prompt, tokens), singly) < 5e-3


def test_the_recurrent_state_is_cleared_and_fusion_changes_nothing(built, tiny, monkeypatch):
    with side(built, tiny) as running:
        first = running.call(Worker.logits, TOKENS)
        running.call(Worker.clear)
        assert np.array_equal(running.call(Worker.logits, TOKENS), first)
    monkeypatch.setenv("GGML_CPU_DISABLE_FUSION", "1")
    assert np.array_equal(logits(built, tiny), first)


@pytest.mark.parametrize(
    ("reason", "change", "geometry"),
    [
        ("+2 codes", lambda codes, scales: (codes | codes >> 1, scales), {}),
        ("different scales", lambda codes, scales: (codes, scales * (1 + np.arange(len(scales)) % 2)), {}),
        ("odd multiple of 64", lambda codes, scales: (codes, scales), {"ffn": 704}),
    ],
)
def test_a_fallback_shows_in_the_share_and_the_log(built, tmp_path, reason, change, geometry):
    def edit(tensor):
        return recoded(tensor, change, Q2_0, Q2_0) if tensor.name == "blk.0.ffn_down.weight" else tensor

    model = open_model(write_small(tmp_path / "m.gguf", Q2_0, edit, **geometry))
    with side(built, model, watch=True) as running:
        products = running.call(Worker.watch, TOKENS[:1])
        assert 0.5 < running.call(Worker.tally).share_of(running.setup.kernel) < 1
        assert any("blk.0.ffn_down.weight" in line and reason in line for line in running.log())
    assert max_matmul_error(model, products, Kernel("bitstate")) < 1e-4


def test_a_model_can_mix_two_kernels(built, small):
    with start_worker(built, small, Setup(BITSTATE, only="ffn_down", rest=INT8), 64, 1) as running:
        running.call(Worker.logits, TOKENS[:1])
        tally = running.call(Worker.tally)
    assert tally.weights.keys() == {"bitstate", "int8"}
    assert tally.weights["bitstate"] == sum(t.weights for t in small.decoded_with if "ffn_down" in t.name)


def test_an_unavailable_instruction_set_fails_the_load(built, small):
    with pytest.raises(BitStateError, match="'mmx' is not available"):
        logits(built, small, isa="mmx")


def test_repacking_does_not_double_memory(built, tmp_path):
    model = open_model(write_small(tmp_path / "m.gguf", layers=12, width=2048, ffn=8192))
    peaks = {}
    for kernel in ("stock", "bitstate"):
        with side(built, model, kernel) as running:
            running.call(Worker.logits, TOKENS[:1])
            peaks[kernel] = running.call(Worker.peak_rss)
    assert model.file_bytes < peaks["stock"] and peaks["bitstate"] < peaks["stock"] + 0.35 * model.file_bytes


@pytest.mark.parametrize("type", FORMATS)
@pytest.mark.linux
def test_int8_mapped_runs_from_the_files_own_pages(built, tmp_path, type):
    model = open_model(write_small(tmp_path / "m.gguf", FORMATS[type], layers=6, width=2048, ffn=8192, heads=8))
    private, found = {}, {}
    for kernel in ("stock", "int8", "int8-mapped"):
        with side(built, model, kernel) as running:
            found[kernel] = running.call(Worker.logits, TOKENS[:1])
            status = Path(f"/proc/{running.process.pid}/status").read_text()
            private[kernel] = 1024 * int(re.search(r"RssAnon:\s*(\d+)", status)[1])
            assert running.call(Worker.tally).share_of(Kernel(kernel)) == 1 and not any(
                "copy" in line for line in running.log()
            )
    assert private["int8-mapped"] - private["stock"] < 0.1 * model.file_bytes < (private["int8"] - private["stock"]) / 5
    assert np.array_equal(found["int8-mapped"], found["int8"]) or (
        type == "Q2_0" and relative_error(found["int8-mapped"], found["int8"]) < 0.05  # it scales each half apart
    )


def test_a_crash_is_reported_with_its_signal_and_log(built, tmp_path):
    model = open_model(write_small(tmp_path / "m.gguf", metadata={"tokenizer.ggml.pre": None}))
    with side(built, model) as running:
        os.kill(running.process.pid, signal.SIGSEGV)
        with pytest.raises(BitStateError, match=r"(?s)crashed with SIGSEGV.*missing pre-tokenizer"):
            running.call(Worker.logits, TOKENS)
