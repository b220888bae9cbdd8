"""BitNet's forward pass in plain numpy, and small files of it in each layout. Neither uses the product's readers."""

from dataclasses import dataclass, replace

import gguf
import numpy as np

from ggml_bitstate.base.catalogue import I2_S
from ggml_bitstate.models.bitnet_shapes import SHAPES, contents

WIDTH, FFN, HEADS, KV_HEADS, LAYERS, VOCABULARY = 256, 768, 4, 2, 2, 1024
HEAD_SIZE, EPSILON, ROPE_BASE = WIDTH // HEADS, 1e-5, 5e5
MATRICES = {
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (KV_HEADS * HEAD_SIZE, WIDTH),
    "attn_v": (KV_HEADS * HEAD_SIZE, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_gate": (FFN, WIDTH),
    "ffn_up": (FFN, WIDTH),
    "ffn_down": (WIDTH, FFN),
}
NORMS = {"attn_norm": WIDTH, "attn_sub_norm": WIDTH, "ffn_norm": WIDTH, "ffn_sub_norm": FFN}


@dataclass
class Weights:
    trits: dict
    scales: dict  # none is an fp16
    dense: dict

    @classmethod
    def random(cls, sub_norms=True):
        rng = np.random.default_rng(0)
        trits = {f"blk.{i}.{name}": rng.integers(-1, 2, size) for i in range(LAYERS) for name, size in MATRICES.items()}
        scales = {name: np.float32(rng.uniform(0.7, 1.5) / np.sqrt(own.shape[1])) for name, own in trits.items()}
        sizes = {
            f"blk.{i}.{name}": size
            for i in range(LAYERS)
            for name, size in NORMS.items()
            if sub_norms or "sub" not in name
        }
        dense = {
            name: rng.uniform(0.5, 1.5, size).astype(np.float32)
            for name, size in (sizes | {"output_norm": WIDTH}).items()
        }
        return cls(trits, scales, dense | {"token_embd": rng.standard_normal((VOCABULARY, WIDTH)).astype(np.float16)})

    def with_soft_head(self):
        """The tied head only ever predicts its own input, with certainty, whatever the layers do."""
        head = 0.15 * np.random.default_rng(1).standard_normal((VOCABULARY, WIDTH))
        return replace(self, dense=self.dense | {"output": head.astype(np.float16)})


def squared_relu(x):
    return np.maximum(x, 0) ** 2


def silu(x):
    return x / (1 + np.exp(-x))


def forward(w, tokens, activation=squared_relu, rotates_halves=True):
    """Logits as [token, word]. Without sub-norms, and with SiLU and neighbours rotated, it is llama.cpp's `llama`."""

    def norm(name, x):
        return x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + EPSILON) * w.dense[name] if name in w.dense else x

    def linear(name, x):
        return x @ w.trits[name].T * w.scales[name]

    def heads(x, rotate):
        x = x.reshape(len(tokens), -1, HEAD_SIZE).swapaxes(0, 1)
        if rotate:
            turn = np.exp(1j * np.outer(np.arange(len(tokens)), ROPE_BASE ** (-np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)))
            real, imaginary = np.split(x, 2, axis=-1) if rotates_halves else (x[..., ::2], x[..., 1::2])
            turned = (real + 1j * imaginary) * turn
            x = np.concatenate([turned.real, turned.imag], axis=-1)
        return np.repeat(x, HEADS // len(x), axis=0)

    x = w.dense["token_embd"][tokens].astype(float)
    for layer in (f"blk.{i}." for i in range(LAYERS)):
        h = norm(layer + "attn_norm", x)
        q, k, v = (heads(linear(f"{layer}attn_{part}", h), rotate=part != "v") for part in "qkv")
        attention = np.tril(np.exp(q @ k.swapaxes(1, 2) / np.sqrt(HEAD_SIZE)))
        mixed = (attention / attention.sum(axis=-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(tokens), WIDTH)
        x = x + linear(layer + "attn_output", norm(layer + "attn_sub_norm", mixed))
        h = norm(layer + "ffn_norm", x)
        gated = activation(linear(layer + "ffn_gate", h)) * linear(layer + "ffn_up", h)
        x = x + linear(layer + "ffn_down", norm(layer + "ffn_sub_norm", gated))
    return norm("output_norm", x) @ w.dense.get("output", w.dense["token_embd"]).T.astype(float)


def i2_s_codes(trits, order):
    e = np.arange(trits.size)
    byte, shift = {
        "GROUP_128": (32 * (e // 128) + e % 32, 6 - 2 * (e % 128 // 32)),
        "GROUP_64": (16 * (e // 64) + e % 16, 6 - 2 * (e % 64 // 16)),
        "SEQUENTIAL": (e // 4, 2 * (e % 4)),
    }[order]
    return np.bincount(byte, (trits.ravel() + 1) << shift).astype(np.uint8)


def i2_s_tensor(trits, scale, order="GROUP_128"):
    """With garbage in the rest of its trailer."""
    return i2_s_codes(trits, order).tobytes() + np.float32(scale).tobytes() + bytes(range(228, 256))


def write(path, w, order="GROUP_128", architecture="bitnet-b1.58", metadata=None, edit=lambda tensors: None):
    """`order` may also be TQ1_0 or TQ2_0. `edit` may change the tensors, each a name with its shape, type and bytes."""
    tensors = {
        f"{name}.weight": (own.shape, int(own.dtype == np.float16), own.tobytes()) for name, own in w.dense.items()
    }
    for name, trits in w.trits.items():
        if order.startswith("TQ"):
            kind = gguf.GGMLQuantizationType[order]
            tensors[f"{name}.weight"] = (
                trits.shape,
                kind,
                gguf.quantize(np.float32(trits * w.scales[name]), kind).tobytes(),
            )
        elif order == "SEQUENTIAL":
            tensors[f"{name}.weight"] = trits.shape, 36, i2_s_codes(trits, order).tobytes()
            tensors[f"{name}.weight_scale"] = (1,), 0, w.scales[name].tobytes()
        else:
            tensors[f"{name}.weight"] = trits.shape, 36, i2_s_tensor(trits, w.scales[name], order)
    edit(tensors)
    geometry = {"width": WIDTH, "ffn": FFN, "heads": HEADS, "kv_heads": KV_HEADS, "head_size": HEAD_SIZE}
    shape = replace(SHAPES["bitnet-tiny"], architecture=architecture, **geometry)
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (contents(shape, I2_S, None)[1] | {"general.file_type": 40} | (metadata or {})).items():
        writer.add_key_value(
            key, value, gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        )
    for name, (size, type_id, data) in tensors.items():
        writer.add_tensor_info(name, size, np.dtype(np.float32), len(data), type_id)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("ab") as file:
        for _, _, data in tensors.values():
            file.write(bytes(-file.tell() % 32) + data)
    return path
