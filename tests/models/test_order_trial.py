"""An I2_S file runs in the order in which it makes sense, with no flag."""

from dataclasses import replace

import bitnet_reference as bitnet
import numpy as np
import pytest
from samples import side

import ggml_bitstate
from ggml_bitstate.models.model import open_model
from ggml_bitstate.run import order_trial
from ggml_bitstate.verify.worker import Worker


@pytest.fixture(autouse=True)
def own_cache(built, tmp_path, monkeypatch):
    monkeypatch.setenv("BITSTATE_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def trained(built, tmp_path):
    """Random layers under a head that is fitted to the trial's text. Its embeddings say little without them."""
    random = bitnet.Weights.random()
    with side(built, open_model(bitnet.write(tmp_path / "random.gguf", random, "TQ2_0"))) as running:
        tokens = running.call(Worker.tokenize, order_trial._TEXT)
    dense = random.dense | {"token_embd": random.dense["token_embd"] / 20}
    hidden = bitnet.forward(replace(random, dense=dense | {"output": np.eye(bitnet.WIDTH)}), tokens[:-1])
    wanted = 20 * np.eye(bitnet.VOCABULARY)[tokens[1:]]
    head = np.linalg.solve(hidden.T @ hidden + 30 * np.eye(bitnet.WIDTH), hidden.T @ wanted).T
    return replace(random, dense=dense | {"output": np.float16(head)})


@pytest.mark.parametrize("order", ["GROUP_128", "GROUP_64"])
def test_the_order_is_found_once_and_every_command_keeps_to_it(bitstate, trained, tmp_path, order):
    path = bitnet.write(tmp_path / "m.gguf", trained, order)
    first, again = bitstate.ok("pull", path), bitstate.ok("pull", path)
    assert "scoring" in first.stderr and "scoring" not in again.stderr and "warning" not in first.stderr
    assert ("ARM quantizer's order" in again.stderr) == (order == "GROUP_64")
    assert [str(own) for own in tmp_path.glob("cache/models/*/m.gguf")] == [first.stdout.strip()]
    assert first.stdout == bitstate.ok("pull", path, "--i2s-order", order).stdout
    assert bitstate.json("inspect", path)["i2s_order"] == ggml_bitstate.Llama(path)._file.order.name == order
    assert bitstate.ok("run", "--", "llama-bench", "-m", path, "-p", 0, "-n", 1, "-v").stderr.count(
        first.stdout.strip()
    )


def test_nonsense_in_both_orders_keeps_the_usual_one_and_says_so(bitstate, tmp_path):
    path = bitnet.write(tmp_path / "m.gguf", bitnet.Weights.random(), "GROUP_64")
    assert "badly in both orders" in bitstate.ok("pull", path).stderr
    assert bitstate.json("inspect", path)["i2s_order"] == "GROUP_128"
