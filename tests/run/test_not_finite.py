"""One NaN among a model's scales is an error wherever the model is used."""

import numpy as np
import openai
import pytest
from programs import CHATML, post, serving
from samples import recoded, write_small

import ggml_bitstate


@pytest.fixture
def damaged(tmp_path):
    def spoil(codes, scales):
        return codes, np.concatenate([np.float16([np.nan]), scales[1:]])

    def edit(tensor):
        return recoded(tensor, spoil) if tensor.name == "blk.1.ffn_down.weight" else tensor

    return write_small(tmp_path / "m.gguf", edit=edit, head="f16")


@pytest.mark.parametrize("head", ["dense", "sketch", "planes"])
def test_chat_fails(bitstate, programs, damaged, head):
    done = bitstate("chat", damaged, "-p", "Hi", "-n", 4, "--head", head, *CHATML)
    assert (done.returncode, done.stdout.strip()) == (2, "") and "not finite" in done.stderr


def test_serve_answers_500_and_goes_on(bitstate, programs, damaged):
    with serving(bitstate, damaged, "--embeddings", "--pooling", "mean") as (_, client):
        for path, asked in (("/completion", {"prompt": [5], "n_predict": 2}), ("/v1/embeddings", {"input": "Hi"})):
            with pytest.raises(openai.InternalServerError, match="not finite"):
                post(client, path, **asked)


def test_llama_raises(built, damaged):
    with pytest.raises(ggml_bitstate.BitStateError, match="not finite"):
        ggml_bitstate.Llama(damaged)("Hi", max_tokens=2)
    with pytest.raises(ggml_bitstate.BitStateError, match="not finite"):
        ggml_bitstate.Llama(damaged, embedding=True, pooling_type=1).embed(["Hi", "No"])
