"""Small Hugging Face checkpoints with random ternary weights and SmolLM2's tokenizer."""

import json
import shutil

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from ggml_bitstate.models.demo import REPOSITORY, VOCABULARY
from ggml_bitstate.models.hub import download

WIDTH, FFN, HEADS, KV_HEADS, HEAD_SIZE, LAYERS = 256, 512, 4, 2, 64, 2
CLASSES = {"llama": "LlamaForCausalLM", "qwen3": "Qwen3ForCausalLM", "bitnet": "BitNetForCausalLM"}
QUANTIZATIONS = {
    "divided": {"quant_method": "bitnet"},
    "multiplied": {"quant_method": "bitnet", "linear_class": "autobitlinear", "quantization_mode": "offline"},
    "master": {"quant_method": "bitnet", "linear_class": "autobitlinear", "quantization_mode": "online"},
}
SHAPES = {
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (KV_HEADS * HEAD_SIZE, WIDTH),
    "self_attn.v_proj": (KV_HEADS * HEAD_SIZE, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "mlp.gate_proj": (FFN, WIDTH),
    "mlp.up_proj": (FFN, WIDTH),
    "mlp.down_proj": (WIDTH, FFN),
}
NORMS = {
    "llama": {},
    "qwen3": {"self_attn.q_norm": HEAD_SIZE, "self_attn.k_norm": HEAD_SIZE},
    "bitnet": {"self_attn.attn_sub_norm": WIDTH, "mlp.ffn_sub_norm": FFN},
}


def stored(form, trits, scale, rng):
    """The tensors of one projection. Every form but `signs` and `noise` means trits * scale."""
    packed = sum(part.astype(np.uint8) << 2 * i for i, part in enumerate(np.split(trits + 1, 4)))
    sizes = np.where(trits, rng.uniform(1.2, 1.8, trits.shape), rng.uniform(0, 0.2, trits.shape))
    master = np.where(trits, trits, rng.choice([-1, 1], trits.shape)) * sizes
    return {
        "dense": {"weight": (trits * scale).astype(ml_dtypes.bfloat16)},
        "divided": {"weight": packed, "weight_scale": np.float32([1 / scale])},
        "multiplied": {"weight": packed, "weight_scale": np.array([scale], ml_dtypes.bfloat16)},
        "master": {"weight": np.float32(master * scale / np.abs(master).mean())},
        "signs": {"weight": np.float16(np.sign(master) * scale)},
        "noise": {"weight": np.float16(master)},
    }[form]


def write(folder, family="llama", form="dense", shards=1, edit=dict, vocabulary=VOCABULARY, **settings):
    rng = np.random.default_rng(0)
    config = {"architectures": [CLASSES[family]], "model_type": family, "vocab_size": vocabulary, "hidden_size": WIDTH}
    config |= {"intermediate_size": FFN, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS}
    config |= {"num_key_value_heads": KV_HEADS, "head_dim": HEAD_SIZE, "bos_token_id": 1, "eos_token_id": 2}
    config |= {"tie_word_embeddings": family != "llama", "max_position_embeddings": 512}
    config |= ({"quantization_config": QUANTIZATIONS[form]} if form in QUANTIZATIONS else {}) | settings
    tables = ["model.embed_tokens"] + ["lm_head"] * (family == "llama")
    tensors = {f"{name}.weight": np.float16(rng.random((vocabulary, WIDTH), np.float32) - 0.5) for name in tables}
    tensors["model.norm.weight"] = np.float16(rng.uniform(0.5, 1.5, WIDTH))
    for layer in range(LAYERS):
        for name, size in (NORMS[family] | {"input_layernorm": WIDTH, "post_attention_layernorm": WIDTH}).items():
            tensors[f"model.layers.{layer}.{name}.weight"] = rng.uniform(0.5, 1.5, size).astype(ml_dtypes.bfloat16)
        for name, shape in SHAPES.items():
            parts = stored(form, rng.integers(-1, 2, shape), rng.integers(8, 16) / 128, rng)
            tensors |= {f"model.layers.{layer}.{name}.{part}": values for part, values in parts.items()}
    tensors = edit(tensors)
    folder.mkdir(parents=True)
    files = (
        [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)] if shards > 1 else ["model.safetensors"]
    )
    places = {name: files[i % shards] for i, name in enumerate(tensors)}
    for file in files:
        save_file({name: tensors[name] for name in tensors if places[name] == file}, folder / file, {"format": "pt"})
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(download(REPOSITORY, file), folder / file)
    return folder
