"""With their defaults, `chat`, `serve` and `Llama` run what llama-bench times: none of it is left to the tree."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import CHATML, post, python, serving

pytestmark = pytest.mark.usefixtures("programs")
every_family = pytest.mark.parametrize(
    "model", ["shape:qwen3-tiny:Q1_0", "shape:bonsai2-tiny", "shape:bitnet-tiny", "shape:maple-tiny"]
)
LLAMA = """import sys; from ggml_bitstate import Llama
Llama(sys.argv[1], **eval(sys.argv[2]))("a prompt of more than sixteen tokens", max_tokens=4, temperature=0)"""


@pytest.fixture(autouse=True)
def reporting(monkeypatch):
    monkeypatch.setenv("GGML_BITSTATE_REPORT", "1")


def left_to_the_tree(log):
    """Whether any ternary product was, and the share of the attention."""
    kernels = re.findall(r"bitstate: (\S+) \(\S+\) ran [\d.]+% of the ternary weights", log)
    assert kernels, log
    return "stock" in kernels, 1 - float(re.search(r"our ops ran ([\d.]+)% of the attention", log)[1]) / 100


@every_family
def test_chat(bitstate, model):
    assert left_to_the_tree(bitstate.ok("chat", model, "-p", "Hi " * 20, "-n", 4, *CHATML).stderr) == (False, 0)


@every_family
def test_serve_with_one_client_and_with_several(bitstate, model, tmp_path):
    def ask(length):
        return post(client, "/completion", prompt=list(range(length, 2 * length)), n_predict=12, ignore_eos=True)

    with (tmp_path / "log").open("w") as log, serving(bitstate, model, log=log) as (_, client):
        ask(40)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(ask, (3, 30, 120)))
    assert left_to_the_tree((tmp_path / "log").read_text(errors="replace")) == (False, 0)


@every_family
def test_llama(model):
    assert left_to_the_tree(python(LLAMA, model, "{}").stderr) == (False, 0)


def test_it_shows_when_something_is_left(small):
    assert left_to_the_tree(python(LLAMA, small.path, "dict(kernel='stock', flash_attn=False)").stderr) == (True, 1)
