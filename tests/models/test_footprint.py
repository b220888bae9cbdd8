"""The bytes that a token reads, and the memory check."""

import json
import os

import numpy as np
import pytest
from samples import random_raw, recoded, write_small, write_sparse

from ggml_bitstate import Matrix
from ggml_bitstate.base import machine
from ggml_bitstate.base.catalogue import PQ2_0, PTQ1_0, Q2_0
from ggml_bitstate.base.kernel_names import BASE_3, Kernel
from ggml_bitstate.base.setups import Setup
from ggml_bitstate.cli.main import main
from ggml_bitstate.kernels import native
from ggml_bitstate.models import header, inspection, shapes
from ggml_bitstate.models.context_bytes import Context
from ggml_bitstate.models.model import open_model
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.models.weight_bytes import bytes_per_token, weight_memory
from ggml_bitstate.models.writer import NewTensor, f32, write_gguf
from ggml_bitstate.study.measure.room import memory_for
from ggml_bitstate.verify.process import WorkerProcess
from ggml_bitstate.verify.worker import Worker

STOCK, INT8 = Kernel("stock"), Kernel("int8")


@pytest.fixture
def bonsai_27b(tmp_path):
    return write_sparse(tmp_path / "27b.gguf", *shapes.contents(shapes.SHAPES["bonsai2-27b"], PQ2_0, None))


def ternary(name, *shape, fmt=PQ2_0):
    return NewTensor(name, shape, fmt.type_id, list)


def test_the_27bs_own_context_takes_16_gib(bonsai_27b):
    model = open_model(bonsai_27b)
    assert Context(262_144).cache_bytes(model) == 16 << 30
    assert Context(262_144, "q8_0", "f32").cache_bytes(model) == (8 << 30) * 34 // 64 + (16 << 30)
    assert inspection.inspect(model, False)["memory_for_trained_context_bytes"] == 16 << 30


@pytest.mark.parametrize(
    "command",
    [
        ["tg128", "-d", "100000"],
        ["run", "--", "llama-server", "-m"],
        ["run", "--", "llama-cli", "--ctx_size", "200000", "-m"],
        ["run", "--", "llama-bench", "-d", "0-200000+100000", "-m"],
    ],
)
@pytest.mark.llama
def test_the_memory_check_counts_the_context_and_can_be_overridden(bonsai_27b, command, monkeypatch, capsys):
    def go_on(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(machine, "free_memory", lambda: 17 * 10**9)
    monkeypatch.setattr("ggml_bitstate.build.builder._bring_up_to_date", go_on)
    monkeypatch.setattr("ggml_bitstate.build.builder._finished", lambda *_: None)  # or a busy lock would skip that
    assert main([*command, str(bonsai_27b)]) == 2
    error = capsys.readouterr().err
    assert "a context of" in error and "17.0 GB is free" in error and "--no-memory-check" in error
    assert main([command[0], "--no-memory-check", *command[1:], str(bonsai_27b)]) == 130
    assert "BITSTATE_NO_MEMORY_CHECK" not in os.environ


@pytest.mark.parametrize("flag", ["-n", "-p", "-d"])
def test_absurd_lengths_are_refused_before_anything_is_built(bitstate, small, flag):
    assert "trained for 4096" in bitstate.refuses("tg128", small.path, flag, 10**7, env={"CC": "no-compiler"})


def test_a_token_reads_only_the_experts_that_it_uses(tmp_path):
    tensors = [ternary("output.weight", 128, 256, fmt=PTQ1_0), ternary("token_embd.weight", 128, 256)]
    tensors += [ternary("blk.0.ffn_up_exps.weight", 128, 128, 32, fmt=PTQ1_0)]
    keys = {"moe.expert_count": 32, "moe.expert_used_count": 2}
    model = open_model(write_sparse(tmp_path / "m.gguf", "moe", keys, tensors))
    assert bytes_per_token(model, STOCK) == 256 * 28 + 2 * 128 * 28
    assert bytes_per_token(model, INT8, isa="portable") == 256 * 34 + 2 * 128 * 34
    assert weight_memory(model, INT8, "portable") == 256 * 34 + 32 * 128 * 34
    assert weight_memory(model, Kernel("int8-mapped")) == weight_memory(model, STOCK) == bytes_per_token(model, STOCK)


@pytest.mark.parametrize("isa", native.available_isas())
@pytest.mark.parametrize("kernel", [INT8, BASE_3])
def test_a_file_in_base_3_keeps_its_size_with_a_dot_instruction_or_on_request(tmp_path, kernel, isa):
    raw = random_raw(320, 256, "PTQ1_0")
    write_gguf(tmp_path / "m.gguf", "a", {}, [NewTensor("output.weight", (256, 320), PTQ1_0.type_id, lambda: [raw])])
    model, packed = open_model(tmp_path / "m.gguf"), Matrix(raw, "PTQ1_0", 256, kernel, isa)._packed
    narrow = kernel == BASE_3 or isa in ("avxvnni", "avx512vnni", "neon-dotprod", "neon-i8mm")
    assert weight_memory(model, kernel, isa) == bytes_per_token(model, kernel, isa=isa) == packed.size
    assert packed.size == 64 * (276 if narrow else 340)


def test_a_token_does_not_read_the_prediction_layer(tmp_path):
    tensors = [ternary(f"blk.{layer}.attn_output.weight", 128, 10) for layer in range(3)]
    keys = {"a.block_count": 3, "a.nextn_predict_layers": 1, "a.embedding_length": 128, "a.attention.head_count": 4}
    model = open_model(write_sparse(tmp_path / "m.gguf", "a", keys | {"a.attention.head_count_kv": [1, 2, 4]}, tensors))
    assert bytes_per_token(model, STOCK) == 2 * 10 * 34
    assert Context(1).cache_bytes(model) == (1 + 2) * 32 * 2 * 2


def test_split_scales_are_read_twice(tmp_path):
    def halves(tensor):
        return recoded(tensor, lambda codes, scales: (codes, scales * (1 + np.arange(len(scales)) % 2)), Q2_0, Q2_0)

    split, whole = (open_model(write_small(tmp_path / n, Q2_0, e)) for n, e in (("a", halves), ("b", lambda t: t)))
    groups = sum(-(-t.rows // 64) * 64 * t.shape[0] // 128 for t in whole.decoded_with if t.format)  # in whole tiles
    assert bytes_per_token(split, INT8) - bytes_per_token(whole, INT8) == 2 * groups


def test_depth_counts_in_the_bytes_and_in_the_cost_split(built, small, tmp_path, monkeypatch, capsys):
    profiled, real = [], WorkerProcess.call

    def call(side, method, *arguments):
        if method is Worker.bench and arguments[4:] == (True,):
            profiled.append(arguments[2])
        return real(side, method, *arguments)

    monkeypatch.setattr(WorkerProcess, "call", call)
    options = ["-k", "bitstate", "-n", "2", "-d", "0,300", "-r", "1", "-o", "json", "--results", str(tmp_path)]
    assert main(["tg128", str(small.path), *options]) == 0
    shallow, _, deep, _ = json.loads(capsys.readouterr().out)
    assert profiled == [0, 0, 300, 300]
    assert deep["bytes_per_token"] - shallow["bytes_per_token"] == 300 * 2 * (64 + 64) * 2


def test_inspect_does_not_search_the_table_for_each_tensor(tmp_path, monkeypatch):
    tensors = [ternary("output.weight", 128, 1), *(f32(f"blk.{i}.norm", np.ones(8)) for i in range(2000))]
    model, compared = open_model(write_sparse(tmp_path / "m.gguf", "a", {}, tensors)), []
    monkeypatch.setattr(header.Tensor, "__eq__", lambda a, b: compared.append(a) or a is b)
    assert inspection.inspect(model, True)["types"] == "2000 F32, 1 PQ2_0"
    assert len(compared) < len(tensors)


def test_stock_holds_a_copy_of_q1_0_on_arm(monkeypatch):
    dense, mixture = resolve("shape:bonsai2-tiny:Q1_0"), resolve("shape:maple-tiny:Q1_0")
    sides = [Setup(STOCK), Setup(Kernel("int8-mapped"))]

    def memory_with(*isas):
        monkeypatch.setattr(machine, "isas", lambda: isas)
        return memory_for(dense, sides, Context(0)), weight_memory(mixture, STOCK)

    (shared, in_use), (apart, whole) = memory_with("avx2"), memory_with("neon", "neon-dotprod")
    assert memory_with("neon") == (shared, in_use)
    assert apart - shared == sum(t.size for t in dense.decoded_with if t.format)
    assert in_use < whole == sum(t.size for t in mixture.decoded_with)
