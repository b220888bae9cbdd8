"""conda-forge's llama.cpp b9222 as the peer. It has TQ2_0, but not PQ2_0, Q2_0, the rotation or squared ReLU."""

import os

import bitnet_reference as bitnet
import pytest

pytestmark = [pytest.mark.peer, pytest.mark.usefixtures("built")]


@pytest.fixture
def peer():
    assert "BITSTATE_TEST_PEER" in os.environ, "set it to that package's environment, as .ci/run does"
    return "--peer", f"conda={os.environ['BITSTATE_TEST_PEER']}"


@pytest.mark.parametrize(
    ("model", "copy_type", "other_graph"),
    [
        ("shape:qwen3-tiny", "Q4_0", None),
        ("shape:bonsai2-tiny", "Q4_0", "no Hadamard rotation"),
        ("shape:bitnet-tiny", "TQ2_0", "SiLU in place of squared ReLU"),
    ],
)
def test_it_gets_an_exact_copy_and_another_graph_is_named(bitstate, peer, model, copy_type, other_graph):
    done = bitstate.ok("tg128", model, "-k", "int8", "-n", 2, "-r", 2, *peer, "--peer-args", "-fa 1")
    assert f"exact copy in {copy_type}" in done.stderr and "vs peer:conda" in done.stdout
    assert ("another graph" in done.stdout) == bool(other_graph) and (other_graph or "") in done.stdout
    row = bitstate.json("parity", model, "-k", "int8", "-n", 32, "--no-matmul-check", *peer)[-1]
    assert (row["commit"], row["copy_type"], row["other_graph"]) == ("3c585b3", copy_type, other_graph)
    assert row["check"] == ("skipped" if other_graph else "passed") and row["cpu_features"]
    assert (row["mean_kld"] > row["kld_limit"]) == bool(other_graph)


def test_its_logits_catch_the_wrong_i2_s_order(bitstate, peer, tmp_path):
    weights, keys = bitnet.Weights.random(sub_norms=False).with_soft_head(), {"tokenizer.ggml.pre": "qwen2"}
    bitnet.write(tmp_path / "m.gguf", weights, "GROUP_128", "llama", keys)
    bitnet.write(tmp_path / "theirs.gguf", weights, "TQ2_0", "llama", keys)
    command = ("parity", "m.gguf", "-k", "int8", "-n", 600, *peer, "--peer-model", "theirs.gguf")
    own, theirs = bitstate.json(*command)
    assert theirs["check"] == "passed" and theirs["same_top"] > 0.9 and own["same_top_peer"] > 0.9
    assert bitstate(*command, "--i2s-order", "GROUP_64").returncode == 1


def test_its_server_is_raced_on_random_weights(bitstate, peer):
    short = ("-p", 100, "-n", 32, "--turns", 2, "--clients", 2, "-r", 1, "-t", 1)
    _, own, theirs = bitstate.json("serve-bench", "shape:qwen3-tiny", *short, *peer)
    assert theirs["error"] is None and theirs["later_prompt_tokens"] == 64 and own["ts_speedup_over_peer:conda"] > 0
