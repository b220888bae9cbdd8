"""BitNet's files as published, inside llama.cpp."""

import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import bitnet_reference as bitnet
import gguf
import numpy as np
import pytest
from samples import TOKENS, logits, side, write_small

import ggml_bitstate
from ggml_bitstate import BitStateError
from ggml_bitstate.base.catalogue import I2_S
from ggml_bitstate.base.kernel_names import INT8
from ggml_bitstate.base.setups import Setup
from ggml_bitstate.models import bitnet_shapes
from ggml_bitstate.models.loadable import file_for
from ggml_bitstate.models.model import open_model
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.models.writer import write_gguf
from ggml_bitstate.reference.matvec import relative_error
from ggml_bitstate.study.measure.capture import token_inputs
from ggml_bitstate.study.measure.rig import Rig
from ggml_bitstate.verify.worker import Worker

WEIGHTS = bitnet.Weights.random()
EXPECTED = bitnet.forward(WEIGHTS, TOKENS)
FP16_ERROR = 2e-3  # llama.cpp keeps keys and values, and the head's input, in fp16


@pytest.fixture(autouse=True)
def own_cache(built, tmp_path, monkeypatch):
    monkeypatch.setenv("BITSTATE_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def published(tmp_path):
    return bitnet.write(tmp_path / "ggml-model-i2_s.gguf", WEIGHTS)


@pytest.mark.parametrize(
    ("kernel", "tolerance"),
    [
        ("f32", FP16_ERROR),
        ("bitstate", 0.08),
        *((k, 0.04) for k in ("stock", "mainline", "int8", "int8-mapped", "bitstate-fine")),
    ],
)
def test_logits_match_a_numpy_forward_pass(built, published, kernel, tolerance):
    with side(built, open_model(published), kernel) as running:
        assert relative_error(running.call(Worker.logits, TOKENS), EXPECTED) < tolerance
        running.call(Worker.clear)
        assert relative_error(running.call(Worker.prompt, TOKENS), EXPECTED[-1]) < tolerance


@pytest.mark.parametrize("order", ["GROUP_64", "SEQUENTIAL"])
def test_every_order_gives_the_same_logits(built, published, tmp_path, order):
    expected, other = (
        logits(built, open_model(published)),
        open_model(bitnet.write(tmp_path / "o.gguf", WEIGHTS, order)),
    )
    assert np.array_equal(logits(built, other), expected) == (order == "SEQUENTIAL")
    assert np.array_equal(logits(built, other.in_order(order)), expected)


def test_a_pickled_llama_keeps_its_order_and_outlives_the_cache(tmp_path):
    path = bitnet.write(tmp_path / "o.gguf", WEIGHTS, "GROUP_64")
    saved = pickle.dumps(ggml_bitstate.Llama(path, kernel="f32", i2s_order="GROUP_64", logits_all=True, verbose=False))
    shutil.rmtree(tmp_path / "cache")
    llama = pickle.loads(saved)
    llama.eval(TOKENS)
    assert relative_error(llama.scores[: len(TOKENS)], EXPECTED) < FP16_ERROR


def test_the_first_upload_with_its_own_head(built, tmp_path):
    weights = replace(WEIGHTS, dense=WEIGHTS.dense | {"output": WEIGHTS.dense["token_embd"][::-1]})
    model = open_model(bitnet.write(tmp_path / "m.gguf", weights, architecture="bitnet-25"))
    assert relative_error(logits(built, model, "f32"), EXPECTED[:, ::-1]) < FP16_ERROR


SENTENCEPIECE = {"tokenizer.ggml.model": "llama", "tokenizer.ggml.scores": [0.0] * bitnet.VOCABULARY}
NO_TOKENIZER = {"tokenizer.ggml.model": "none"}
WITH_SILU = bitnet.forward(WEIGHTS, TOKENS, bitnet.silu)


@pytest.mark.parametrize("type", ["TQ1_0", "TQ2_0"])
def test_a_bitnet_of_2024_runs_from_its_own_file_and_says_silu(built, tmp_path, type, capsys):
    model = open_model(bitnet.write(tmp_path / f"{type}.gguf", WEIGHTS, type, "bitnet", SENTENCEPIECE))
    assert file_for(Setup(INT8), model, built) is model
    assert "SiLU is chosen by its tokenizer" in capsys.readouterr().err
    assert relative_error(logits(built, model, "f32"), WITH_SILU) < FP16_ERROR


@pytest.mark.parametrize(
    ("architecture", "keys", "squares"),
    [
        ("bitnet", {}, True),
        ("bitnet", NO_TOKENIZER, False),
        ("bitnet", {"bitnet.hidden_activation": "silu"}, False),
        ("bitnet", SENTENCEPIECE | {"bitnet.hidden_activation": "relu2"}, True),
        ("bitnet-b1.58", SENTENCEPIECE, False),
        ("bitnet-b1.58", NO_TOKENIZER, True),
        ("bitnet-b1.58", {"bitnet-b1.58.hidden_activation": "silu"}, False),
        ("bitnet-25", SENTENCEPIECE | {"bitnet-25.hidden_activation": "relu2"}, True),
    ],
)
def test_a_stated_activation_wins_and_else_the_tokenizer_decides(built, tmp_path, architecture, keys, squares):
    model = open_model(bitnet.write(tmp_path / "m.gguf", WEIGHTS, "TQ2_0", architecture, keys))
    right, wrong = (EXPECTED, WITH_SILU) if squares else (WITH_SILU, EXPECTED)
    assert relative_error(logits(built, model, "f32"), right) < FP16_ERROR < 0.1 < relative_error(wrong, right)


def test_an_activation_that_we_lack_is_refused(built, tmp_path):
    model = open_model(bitnet.write(tmp_path / "m.gguf", WEIGHTS, metadata={"bitnet-b1.58.hidden_activation": "gelu"}))
    with pytest.raises(BitStateError, match="states the activation 'gelu'"):
        file_for(Setup(INT8), model, built)


def write_adapter(path, architecture):
    """Returns the weights that it makes of WEIGHTS."""
    name, rng = "blk.1.ffn_down", np.random.default_rng(2)
    a, b = (rng.standard_normal(size, np.float32) / 8 for size in ((4, bitnet.FFN), (bitnet.WIDTH, 4)))
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_tensor(f"{name}.weight.lora_a", a)
    writer.add_tensor(f"{name}.weight.lora_b", b)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return replace(WEIGHTS, trits=WEIGHTS.trits | {name: WEIGHTS.trits[name] + b @ a / WEIGHTS.scales[name]})


def test_an_adapter_and_overrides_fit_the_renamed_model(published, tmp_path):
    tuned = write_adapter(adapter := tmp_path / "lora.gguf", "bitnet-b1.58")
    overrides = {"bitnet-b1.58.context_length": 777}
    llama = ggml_bitstate.Llama(published, kernel="f32", lora_path=adapter, kv_overrides=overrides, logits_all=True)
    llama.eval(TOKENS)
    expected = bitnet.forward(tuned, TOKENS)
    assert relative_error(llama.scores[: len(TOKENS)], expected) < FP16_ERROR < relative_error(EXPECTED, expected) / 10
    assert llama._model.n_ctx_train() == 777 and llama.__getstate__()["lora_path"] == adapter


@pytest.mark.parametrize(("flag", "form"), [("--lora", '"{}"'), ("--lora-scaled", '"{}:0.5"')])
def test_the_tools_take_that_adapter_and_those_overrides(bitstate, published, tmp_path, flag, form):
    write_adapter(adapter := tmp_path / "a,b.gguf", "bitnet-b1.58")
    override = ("--override-kv", "bitnet-b1.58.context_length=int:777")
    done = bitstate.ok("chat", published, "-p", "Hi", "-n", 1, flag, form.format(adapter), *override, "-lv", 4)
    assert re.search(r"n_ctx_train += 777", done.stderr) and "loaded 2 tensors from lora file" in done.stderr


@pytest.mark.parametrize("kind", [gguf.GGMLQuantizationType.F16, gguf.GGMLQuantizationType.BF16])
def test_norms_in_16_bits(built, tmp_path, kind):
    norms = {name: gguf.quantize(own, kind) for name, own in WEIGHTS.dense.items() if "norm" in name}
    narrow = {f"{name}.weight": (WEIGHTS.dense[name].shape, kind, own.tobytes()) for name, own in norms.items()}
    path = bitnet.write(tmp_path / "m.gguf", WEIGHTS, "TQ2_0", "bitnet", SENTENCEPIECE, lambda own: own.update(narrow))
    assert relative_error(logits(built, open_model(path), "f32"), WITH_SILU) < 0.02


@pytest.mark.parametrize("command", ["serve", "parity"])
def test_an_embedding_model_is_refused_before_it_is_copied(bitstate, tmp_path, command):
    extra = {"blk.0.attn_q_norm_in.weight": ((bitnet.WIDTH,), 0, bytes(4 * bitnet.WIDTH))}
    path = bitnet.write(tmp_path / "m.gguf", WEIGHTS, architecture="qwen3", edit=lambda own: own.update(extra))
    assert "embedding models" in bitstate.refuses(command, path) and not list(tmp_path.glob("cache/models/twin-*"))


def test_each_repair_has_one_notice_and_the_file_is_untouched(bitstate, published):
    before = published.read_bytes()
    done = bitstate.ok("parity", published, "-k", "bitstate,int8", "-n", 20, "--i2s-order", "GROUP_128")
    for notice in ("squared ReLU", "llama-bpe", "chat template", "using a TQ2_0 copy"):
        assert sum(notice in line for line in done.stderr.splitlines()) == 1, done.stderr
    assert not bitstate.ok("pull", published, "--i2s-order", "GROUP_128").stderr  # its copy exists now
    assert "Stock is the tree's own path" in done.stdout
    assert "DEGRADED" not in done.stderr and published.read_bytes() == before
    assert bitstate.json("inspect", published, "--i2s-order", "group_64")["i2s_order"] == "GROUP_64"


def test_the_copy_holds_every_scale_exactly_and_a_fine_tunes_own_keys(built, tmp_path):
    own = {"tokenizer.chat_template": "{{ messages }}", "tokenizer.ggml.pre": "qwen2"}
    twin = file_for(Setup(INT8), open_model(bitnet.write(tmp_path / "m.gguf", WEIGHTS, metadata=own)), built)
    assert own.items() <= twin.metadata.items() and twin.metadata["general.file_type"] == 37
    for name, scale in WEIGHTS.scales.items():
        assert next(twin.chunks(twin.tensors[f"{name}.scale"])).tobytes() == scale.tobytes()


def test_a_tree_without_squared_relu_is_refused(built, published):
    other = replace(built, tree=replace(built.tree, patches=built.tree.patches[:7]))
    with pytest.raises(BitStateError, match="would run with SiLU"):
        file_for(Setup(INT8), open_model(published), other)


def test_the_chat_format_and_its_stop_tokens(published):
    script = """
import sys
from ggml_bitstate import Llama
import llama_cpp
model = Llama(sys.argv[1], kernel="int8", verbose=False)
turns = [{"role": "system", "content": " Be brief. "}, {"role": "user", "content": "Hi\\n"}]
model.create_chat_completion(turns, max_tokens=1)
print(repr(model.detokenize(list(model.input_ids[:model.n_tokens]), special=True).decode()))
print([t - 768 for t in range(768, 1024) if llama_cpp.llama_vocab_is_eog(model._model.vocab, t)])
"""
    done = subprocess.run([sys.executable, "-c", script, published], capture_output=True, text=True)
    prompt = "<|begin_of_text|>System: Be brief.<|eot_id|>User: Hi<|eot_id|>Assistant: "
    assert done.stdout.splitlines() == [repr(prompt), "[1, 9]"], done.stderr


def test_falcon_e_is_llama_in_i2_s(built, tmp_path):
    weights, keys = bitnet.Weights.random(sub_norms=False), {"tokenizer.ggml.pre": "falcon_e"}
    model = open_model(bitnet.write(tmp_path / "m.gguf", weights, architecture="llama", metadata=keys))
    expected = bitnet.forward(weights, TOKENS, bitnet.silu, rotates_halves=False)
    assert relative_error(logits(built, model, "f32"), expected) < FP16_ERROR


@pytest.mark.parametrize(("pre", "count"), [("falcon_e", 3), ("falcon", 2)])
def test_falcon_e_takes_digits_one_at_a_time(built, tmp_path, pre, count):
    tokens = bitnet_shapes.byte_tokenizer(1001)["tokenizer.ggml.tokens"]
    keys = {"pre": pre, "tokens": [*tokens[:-1], "12"], "merges": ["1 2"]}
    path = write_small(tmp_path / "m.gguf", metadata={f"tokenizer.ggml.{key}": own for key, own in keys.items()})
    with side(built, open_model(path)) as running:
        assert len(running.call(Worker.tokenize, "123")) == count


@pytest.mark.parametrize(("kernel", "threads"), [("bitstate", 3), ("int8", 2), ("stock", 2)])
def test_fusing_the_scales_changes_no_bit(built, published, monkeypatch, kernel, threads):
    def outputs():
        with side(built, open_model(published), kernel, threads=threads) as running:
            return np.stack([running.call(Worker.prompt, list(range(size))) for size in (70, 1, 3)])

    fused = outputs()
    monkeypatch.setenv("GGML_CPU_DISABLE_FUSION", "1")
    assert fused.std() > 0 and np.array_equal(fused, outputs())


@pytest.mark.parametrize("kernel", ["int8", "int8-base3", "bitstate"])
def test_closed_gates_are_skipped_and_no_bit_changes(built, monkeypatch, kernel):
    def outputs():
        with side(built, resolve("shape:bitnet-tiny"), kernel) as running:
            logits = np.stack([running.call(Worker.prompt, list(range(size))) for size in (1, 70, 1, 1, 3, 1)])
            running.call(Worker.bench, 0, 8, 0, 0, True)
            return logits, running.call(Worker.tally).unread_bytes / 8

    skipping, unread = outputs()
    monkeypatch.setenv("GGML_BITSTATE_PLAIN_GATE", "1")
    plain, unread_anyway = outputs()
    a_matrix = 2 * 512 * 1280 / 4  # in both layers
    assert np.array_equal(skipping, plain) and unread > 0.7 * a_matrix > unread_anyway - 0.1 * a_matrix


def test_the_roofline_counts_what_is_read(built, bitstate):
    def read(**env):
        rows = bitstate.json("tg128", "shape:bitnet-tiny", "-k", "int8", "--head", "sketch", "-n", 8, "-r", 1, env=env)
        return [row["bytes_per_token"] for row in rows[1:]]

    (dense, sketched), (all_of_it, _) = read(), read(GGML_BITSTATE_PLAIN_GATE=1)
    assert all_of_it - dense == pytest.approx(2 * 0.6 * 2 * 512 * 1280 / 4, rel=0.2)
    assert 1024 * 512 * 3 / 8 + 40 * 1024 < sketched - (dense - 1024 * 512 * 2) < 1024 * 512 * 2


def test_the_planes_head_takes_the_tied_table_without_holding_it_twice(built, tmp_path):
    shape = replace(bitnet_shapes.SHAPES["bitnet-tiny"], vocabulary=128_256)
    write_gguf(tmp_path / "m.gguf", *bitnet_shapes.contents(shape, I2_S, None))
    model, found = open_model(tmp_path / "m.gguf"), {}
    for head in ("dense", "planes"):
        with side(built, model, "int8", head) as running:
            found[head] = running.call(Worker.logits, TOKENS), running.call(Worker.peak_rss), running.call(Worker.tally)
    assert found["planes"][2].head_tokens == len(TOKENS)
    assert np.allclose(found["planes"][0].max(axis=1), found["dense"][0].max(axis=1), rtol=1e-3)
    assert found["planes"][1] - found["dense"][1] < model.head.size / 3


def test_the_shape_has_the_real_files_tensors_and_size():
    architecture, _, tensors = bitnet_shapes.contents(bitnet_shapes.SHAPES["bitnet-2b4t"], I2_S, None)
    assert (architecture, len(tensors)) == ("bitnet-b1.58", 332)
    assert sum(np.prod(t.shape) for t in tensors if t.type_id == I2_S.type_id) == 2_084_044_800
    assert 8e6 < 1_187_801_280 - sum(t.size for t in tensors) < 9e6  # the rest is its tokenizer


def test_the_shape_has_the_real_models_zeros(built, bitstate):
    inputs = token_inputs(Rig(built, resolve("shape:bitnet-tiny"), 2))
    assert np.mean(inputs["ffn_down"] == 0) == pytest.approx(0.6, abs=0.03) and inputs["ffn_up"].all()
    facts = bitstate.json("inspect", "shape:bitnet-tiny", "--scan")
    assert (facts["zero_share"], facts["wide_matrices"]) == (54 / 128, 14)


@pytest.mark.transformers
def test_the_numpy_pass_and_llama_cpp_match_transformers(built, published):
    import torch
    from transformers import BitNetConfig, BitNetForCausalLM

    config = BitNetConfig(
        vocab_size=bitnet.VOCABULARY,
        hidden_size=bitnet.WIDTH,
        intermediate_size=bitnet.FFN,
        num_hidden_layers=bitnet.LAYERS,
        num_attention_heads=bitnet.HEADS,
        num_key_value_heads=bitnet.KV_HEADS,
        bos_token_id=0,
        eos_token_id=1,
    )
    parts = {
        **{f"attn_{own}": f"self_attn.{own[0]}_proj" for own in ("q", "k", "v", "output")},
        **{f"ffn_{own}": f"mlp.{own}_proj" for own in ("gate", "up", "down")},
        "attn_norm": "input_layernorm",
        "ffn_norm": "post_attention_layernorm",
        "attn_sub_norm": "self_attn.attn_sub_norm",
        "ffn_sub_norm": "mlp.ffn_sub_norm",
    }
    names = {
        f"model.layers.{i}.{theirs}": f"blk.{i}.{ours}" for i in range(bitnet.LAYERS) for ours, theirs in parts.items()
    }
    names |= {"model.embed_tokens": "token_embd", "lm_head": "token_embd", "model.norm": "output_norm"}
    values = WEIGHTS.dense | {name: trits * WEIGHTS.scales[name] for name, trits in WEIGHTS.trits.items()}
    model = BitNetForCausalLM(config)
    model.load_state_dict({f"{theirs}.weight": torch.tensor(values[ours]).float() for theirs, ours in names.items()})
    theirs = model(torch.tensor([TOKENS])).logits[0].detach().numpy()
    assert relative_error(EXPECTED, theirs) < 1e-5
    assert relative_error(logits(built, open_model(published), "f32"), theirs) < FP16_ERROR
