"""Hugging Face checkpoints as MODEL, and through `convert`."""

import json
import os
import shutil
import subprocess
import sys

import checkpoints
import numpy as np
import pytest
from samples import TOKENS, logits

from ggml_bitstate import BitStateError
from ggml_bitstate.models.checkpoints.weights import open_checkpoint
from ggml_bitstate.models.model import open_model
from ggml_bitstate.models.recoding import weights_of
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.reference.matvec import relative_error
from ggml_bitstate.run import cache

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA_3_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch, built):
    monkeypatch.setenv("BITSTATE_CACHE", str(tmp_path / "cache"))


def weights(model):
    return {name: np.concatenate(list(weights_of(model, tensor))) for name, tensor in model.tensors.items()}


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


@pytest.mark.parametrize("family", checkpoints.CLASSES)
def test_every_form_of_the_same_weights_gives_the_same_logits(built, tmp_path, family):
    forms = {"dense": "PQ2_0", "divided": "I2_S", "multiplied": "I2_S", "master": "I2_S"}
    found = []
    for shards, (form, type) in enumerate(forms.items(), 1):
        model = resolve(str(checkpoints.write(tmp_path / form, family, form, shards)))
        assert (model.name, model.types) == (form, [type])
        found.append(logits(built, model, "f32"))
    assert all(relative_error(own, found[0]) < 2e-3 for own in found[1:])


def test_rows_are_paired_for_llama_alone_and_signs_take_one_bit(tmp_path):
    for family, second_row in (("llama", checkpoints.HEAD_SIZE // 2), ("qwen3", 1)):
        stored = {}
        folder = checkpoints.write(tmp_path / family, family, "signs", edit=lambda own, s=stored: s.update(own) or own)
        model = resolve(str(folder))
        ours = weights(model)["blk.1.attn_k.weight"].reshape(-1, checkpoints.WIDTH)
        assert np.array_equal(ours[1], stored["model.layers.1.self_attn.k_proj.weight"][second_row])
        assert model.types == ["Q1_0"]


def test_a_tied_head_is_dropped_only_if_it_is_a_copy(tmp_path):
    def copied(tensors):
        return tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"]}

    edits = {"distinct": dict, "copied": copied, "alone": without("model.embed_tokens.weight")}
    folders = (checkpoints.write(tmp_path / name, edit=edit, tie_word_embeddings=True) for name, edit in edits.items())
    distinct, copy, alone = (weights(resolve(str(folder))) for folder in folders)
    assert np.array_equal(distinct["output.weight"], alone["token_embd.weight"])
    assert "output.weight" not in copy and "output.weight" not in alone


@pytest.mark.parametrize(
    ("settings", "key", "value"),
    [
        ({"rope_scaling": {}, "rope_parameters": {"rope_theta": 20}, "rope_theta": 5}, "freq_base", 20),
        ({"rope_scaling": YARN, "original_max_position_embeddings": 16}, "scaling.original_context_length", 16),
        ({"rope_scaling": YARN | {"factor": None}}, "scaling.factor", 4),
        ({"rope_scaling": YARN | {"mscale": 1, "mscale_all_dim": 1}}, "scaling.attn_factor", 1 / 1.138629),
        ({"rope_scaling": YARN | {"attention_factor": 2}}, "scaling.attn_factor", 2 / 1.138629),
    ],
)
def test_rope_is_read_in_the_order_of_transformers(tmp_path, settings, key, value):
    folder = checkpoints.write(tmp_path / "m", **settings)
    assert open_checkpoint(folder, "m").metadata[f"llama.rope.{key}"] == pytest.approx(value)


def test_one_file_of_weights_beats_an_index_and_an_adapter_is_refused(tmp_path):
    folder = checkpoints.write(tmp_path / "m", shards=2)
    shutil.copy(checkpoints.write(tmp_path / "signs", form="signs") / "model.safetensors", folder)
    assert resolve(str(folder)).types == ["Q1_0"]
    (folder / "adapter_config.json").write_text("{}")
    with pytest.raises(BitStateError, match="adapter that is not merged"):
        resolve(str(folder))


def test_convert_needs_no_torch_and_rounds_a_scale_only_when_asked(bitstate, tmp_path):
    def uneven(tensors):
        return tensors | {"model.layers.1.mlp.up_proj.weight_scale": np.float32([9.87654])}

    folder = checkpoints.write(tmp_path / "m", form="divided", edit=uneven)
    command = ("convert", folder, "--type", "TQ2_0", "--out", "m.gguf")
    assert "--round-scales" in bitstate.refuses(*command)
    change = abs(float(np.float16(1 / 9.87654)) * 9.87654 - 1)
    assert f"{change:.4%}, in blk.1.ffn_up" in bitstate.ok(*command, "--round-scales").stderr
    exact, rounded = weights(resolve(str(folder))), weights(open_model(tmp_path / "m.gguf"))
    assert max(relative_error(rounded[name], exact[name]) for name in exact) == pytest.approx(change, rel=0.01)
    script = (
        f"import sys, ggml_bitstate.cli.commands; sys.exit(any(m in sys.modules for m in {('torch', 'transformers')}))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("raised", [slice(0, 9), slice(0, 64)], ids=["within a run", "a whole run"])
def test_nearly_ternary_weights_are_rounded_only_when_asked(bitstate, tmp_path, raised):
    def uneven(tensors):
        own = tensors["model.layers.1.mlp.up_proj.weight"] = np.float16(tensors["model.layers.1.mlp.up_proj.weight"])
        own[3, :128] = np.sign(own[3, :128]) / 8
        own[3, raised] *= 1 + 1 / 128
        return tensors

    folder = checkpoints.write(tmp_path / "m", edit=uneven)
    assert "--round-weights" in bitstate.refuses("inspect", folder)
    done = bitstate.ok("convert", folder, "--type", "PQ2_0", "--out", "m.gguf", "--round-weights")
    assert "0.78%, in blk.1.ffn_up" in done.stderr
    exact, rounded = weights(open_checkpoint(folder, "m")), weights(open_model(tmp_path / "m.gguf"))
    assert 0 < sum(np.count_nonzero(exact[name] != rounded[name]) for name in exact) < 128
    noise = checkpoints.write(tmp_path / "noise", form="noise")
    assert "is not ternary" in bitstate.refuses(
        "convert", noise, "--type", "PQ2_0", "--out", "n.gguf", "--round-weights"
    )


def test_it_is_converted_once_and_again_when_it_changes(bitstate, programs, tmp_path):
    folder = checkpoints.write(tmp_path / "my model", "bitnet", "multiplied")
    assert "converting my model" in bitstate.ok("chat", folder, "-p", "Hello", "-n", 2).stderr
    done = bitstate.ok("tg128", folder, "-n", 1, "-r", 1)
    assert "converting" not in done.stderr and "my model" in done.stdout
    edit_json(folder / "config.json", hidden_act="silu")
    assert resolve(str(folder)).metadata["bitnet.hidden_activation"] == "silu"
    assert sorted(bool(item.stale) for item in cache.items() if "as a GGUF" in item.kind) == [False, True]


def test_weights_that_are_replaced_under_the_same_size_and_time_are_converted_again(tmp_path):
    folder = checkpoints.write(tmp_path / "m")
    other = checkpoints.write(tmp_path / "other", edit=lambda own: {name: -values for name, values in own.items()})
    before, path = weights(resolve(str(folder)))["blk.0.ffn_up.weight"], folder / "model.safetensors"
    stamp = path.stat()
    path.write_bytes((other / path.name).read_bytes())
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert path.stat().st_size == stamp.st_size
    assert np.array_equal(weights(resolve(str(folder)))["blk.0.ffn_up.weight"], -before)


def test_one_clean_removes_the_copy_of_a_copy_too(bitstate, tmp_path):
    folder = checkpoints.write(tmp_path / "m", "bitnet", "multiplied")
    bitstate.ok("pull", folder)
    assert len(list(tmp_path.glob("cache/models/twin-*"))) == 2
    shutil.rmtree(folder)
    bitstate.ok("cache", "clean", env={"BITSTATE_VENDOR": tmp_path / "vendor"})
    assert not list(tmp_path.glob("cache/models/twin-*"))


def test_json_as_editors_save_it_gives_the_same_file(tmp_path):
    clean, saved = (checkpoints.write(tmp_path / own / "m", shards=2) for own in ("clean", "saved"))
    for path, encoding in zip(sorted(saved.glob("*.json")), ["utf-8-sig", "utf-16"] * 2, strict=True):
        path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert resolve(str(saved)).path.read_bytes() == resolve(str(clean)).path.read_bytes()


def without(name):
    return lambda tensors: {own: values for own, values in tensors.items() if own != name}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architectures": ["GemmaForCausalLM"]}, "GemmaForCausalLM, .*convert_hf_to_gguf.py"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantisation 'gptq'"),
        ({"quantization_config": {"quant_method": "bitnet", "use_rms_norm": True}}, "use_rms_norm"),
        ({"quantization": {"bits": 2}}, "MLX"),
        ({"hidden_act": "relu2"}, "activation 'relu2'"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "rope type 'longrope'"),
        ({"rope_scaling": YARN | {"truncate": False}}, "truncate"),
        ({"rope_scaling": YARN | {"short_factor": [1]}}, "key 'short_factor'"),
        ({"final_logit_softcapping": 30}, "key 'final_logit_softcapping'"),
        ({"num_beams": 4}, "key 'num_beams'"),
        ({"sliding_window": 4}, "sliding window"),
        ({"is_causal": False}, "is_causal"),
        ({"model_type": "mistral"}, "model_type 'mistral'"),
        ({"attention_bias": True}, "attn_q.bias of m is missing"),
        ({"form": "divided", "quantization_config": None}, "does not ask for"),
        ({"quantization_config": {"quant_method": "bitnet"}}, "has no scale, though"),
        ({"eos_token_id": [2, 3, 4, 5]}, "more than three"),
        ({"vocab_size": 2**31 - 1}, "asks for"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"intermediate_size": 1024}, r"has the shape \(512, 256\)"),
        ({"vocabulary": 1000}, "49152 tokens and a vocab_size of 1000"),
        ({"form": "noise"}, "is not ternary"),
        ({"edit": without("lm_head.weight")}, "output.weight of m is missing"),
        ({"edit": lambda own: own | {"model.extra.weight": np.ones(3, np.float32)}}, "no place for"),
        ({"form": "divided", "edit": without("model.layers.0.mlp.up_proj.weight_scale")}, "U8 with no scale"),
        ({"form": "divided", "edit": lambda own: {k: v * (v.size > 1) for k, v in own.items()}}, "finite scale"),
    ],
)
def test_what_would_run_wrongly_is_refused(tmp_path, options, message):
    with pytest.raises(BitStateError, match=message):
        resolve(str(checkpoints.write(tmp_path / "m", **options)))
    assert not list(tmp_path.glob("cache/models/*"))


def test_files_that_are_missing_damaged_or_pickled(bitstate, tmp_path):
    folder = checkpoints.write(tmp_path / "m")
    edit_json(folder / "tokenizer.json", pre_tokenizer={"type": "Whitespace"})
    edit_json(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    assert "splits text in a way that is not known" in bitstate.refuses("inspect", folder)
    (stored := folder / "model.safetensors").write_bytes(stored.read_bytes()[:-5])
    assert "is damaged" in bitstate.refuses("inspect", folder)
    assert "give the folder" in bitstate.refuses("inspect", stored)
    stored.rename(folder / "pytorch_model.bin")
    assert "never opened" in bitstate.refuses("inspect", folder)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../a.safetensors"}}')
    assert "no safetensors file beside it" in bitstate.refuses("inspect", folder)


def with_biases(tensors):
    rng = np.random.default_rng(1)
    attention = {name: len(own) for name, own in tensors.items() if "self_attn" in name}
    return tensors | {
        name.replace("weight", "bias"): np.float32(rng.normal(size=rows)) for name, rows in attention.items()
    }


@pytest.mark.transformers
@pytest.mark.parametrize(
    ("family", "form", "options"),
    [
        ("llama", "dense", {"edit": with_biases, "attention_bias": True, "shards": 3}),
        ("llama", "dense", {"rope_scaling": LLAMA_3_ROPE | {"original_max_position_embeddings": 32}}),
        ("llama", "dense", {"rope_scaling": {"rope_type": "linear", "factor": 4.0}, "rope_theta": 500.0}),
        ("llama", "divided", {}),
        ("qwen3", "signs", {}),
        ("qwen3", "multiplied", {}),
        ("qwen3", "dense", {"rope_scaling": YARN}),
        ("qwen3", "dense", {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
        ("qwen3", "dense", {"rope_scaling": YARN | {"attention_factor": 0.8, "factor": None}}),
        ("qwen3", "dense", {"rope_scaling": YARN, "original_max_position_embeddings": 16}),
        ("llama", "dense", {"rope_scaling": {}, "rope_parameters": {"rope_type": "default", "rope_theta": 20.0}}),
        ("llama", "dense", {"tie_word_embeddings": True}),
        ("llama", "dense", {"tie_word_embeddings": True, "edit": without("model.embed_tokens.weight")}),
        ("bitnet", "multiplied", {}),
        ("bitnet", "master", {}),
    ],
)
def test_logits_are_those_of_transformers(built, tmp_path, family, form, options, monkeypatch):
    """Its rounding of activations is turned off, since a tiny difference can flip one and so hide a larger fault."""
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    import torch
    from transformers import AutoModelForCausalLM
    from transformers.integrations import bitnet

    monkeypatch.setattr(bitnet.ActQuant, "apply", lambda x: x)
    monkeypatch.setattr(bitnet.BitLinear, "activation_quant", lambda _, x: (x, 1))
    folder = checkpoints.write(tmp_path / "m", family, form, **options)
    model = torch.nn.Module.float(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32))
    theirs = model(torch.tensor([TOKENS])).logits[0]
    error = relative_error(logits(built, resolve(str(folder)), "f32"), theirs.detach().numpy())
    print(f"{family} {form}: {error:.2g}")
    assert error < 3e-3
