"""The kernels in llama.cpp's own tools, and in llama-cpp-python."""

import json
import os
import pickle
import re
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import TOKENS, gaussian, logits, write_small, write_split

import ggml_bitstate
from ggml_bitstate.build.builder import build
from ggml_bitstate.models.model import open_model
from ggml_bitstate.models.writer import f32, write_gguf
from ggml_bitstate.reference.matvec import relative_error
from ggml_bitstate.study.measure.text import DEFAULT_TEXT

pytestmark = pytest.mark.llama


def evaluated(llama, batch=False):
    llama.reset()
    for tokens in [TOKENS] if batch else [[token] for token in TOKENS]:
        llama.eval(tokens)
    return llama.scores[: len(TOKENS)].copy()


def opened(path, **options):
    return ggml_bitstate.Llama(path, **{"kernel": "bitstate", "n_ctx": 64, "logits_all": True} | options)


def test_llama_bench_runs_the_kernel_and_says_so(bitstate, built, small):
    done = bitstate.ok(
        "run", "-k", "bitstate-fine", "--", "llama-bench", "-m", small.path, "-p", 8, "-n", 2, "-o", "json"
    )
    assert [row["n_gen"] for row in json.loads(done.stdout)] == [0, 2]
    assert "bitstate-fine (" in done.stderr and "ran 100.0%" in done.stderr
    assert "one of llama-bench" in bitstate.refuses("run", "--", "ls")
    wrong = os.environ | {"GGML_BITSTATE_KERNEL": "bitstat"}
    done = subprocess.run(
        [built.bin / "llama-bench", "-v", "-m", small.path], env=wrong, capture_output=True, text=True
    )
    assert done.returncode == 1 and "unknown kernel 'bitstat'" in done.stderr


def test_llama_perplexity_gets_all_eight_planes(bitstate):
    text = ("-f", DEFAULT_TEXT, "-c", 128, "--chunks", 2)
    arguments = ("llama-perplexity", "-m", "shape:qwen3-tiny+f16", *text, "--no-warmup")
    done = bitstate.ok("run", "-k", "int8", "--head", "planes", "--", *arguments)
    # The last chunk's figure is the final estimate, whose own line llama.cpp's log thread can lose at exit.
    assert re.search(r"\[2\]\d+\.\d+", done.stdout) and "in two stages" not in done.stderr


def test_llama_cli_answers(bitstate):
    prompt = ("-p", "What is the capital of France?", "-n", 12, "--temp", 0, "-c", 256, "--single-turn")
    assert "Paris" in bitstate.ok("run", "--", "llama-cli", "-m", "demo", *prompt).stdout


def test_llama_server_chats_in_two_slots_at_once(bitstate, tmp_path):
    build("default", ("llama-server",))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(country):
        messages = [{"role": "user", "content": f"What is the capital of {country}?"}]
        body = json.dumps({"messages": messages, "temperature": 0, "max_tokens": 12}).encode()
        with client.open(f"http://127.0.0.1:{port}/v1/chat/completions", body, 120) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]

    arguments = ("llama-server", "-m", "demo", "--host", "127.0.0.1", "--port", port, "-np", 2, "-c", 512)
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(bitstate.line("run", "--", *arguments), stderr=log) as server,
    ):
        try:
            for _ in range(240):
                try:
                    client.open(f"http://127.0.0.1:{port}/health", timeout=5).close()
                    break
                except OSError:
                    time.sleep(0.5)
            with ThreadPoolExecutor(2) as pool:
                france, japan = pool.map(ask, ("France", "Japan"))
        finally:
            server.terminate()
    said = (tmp_path / "log").read_text()
    assert "Paris" in france and "Tokyo" in japan
    assert "id  0 | task" in said and "id  1 | task" in said and "ran 100.0%" in said and "bitstate: bitstate (" in said


def test_two_models_keep_their_own_kernels_and_leave_the_environment_alone(built, tiny, monkeypatch):
    assert ggml_bitstate.Llama
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(os, "putenv", lambda name, _: pytest.fail(f"{name} was set"))
        models = dict(pool.map(lambda kernel: (kernel, opened(tiny.path, kernel=kernel)), ("bitstate", "int8")))
    for kernel, llama in models.items():
        assert np.array_equal(evaluated(llama), logits(built, tiny, kernel))
    assert not np.array_equal(*map(evaluated, models.values()))
    with pytest.raises(ggml_bitstate.BitStateError, match="unknown kernel"):
        opened(tiny.path, kernel="fast")


LOADS_AND_FORKS = """
import os, sys, psutil, signal
from ggml_bitstate import Llama
before = psutil.Process().num_threads()
llama = Llama(sys.argv[1], kernel="int8", n_threads=11)
print(psutil.Process().num_threads() - before)
if not os.fork():
    signal.alarm(60)
    llama.eval([1, 2])
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_model_is_repacked_on_its_own_threads_and_runs_in_a_forked_child(small):
    started = subprocess.check_output([sys.executable, "-c", LOADS_AND_FORKS, small.path], text=True)
    assert int(started) == (10 if sys.platform == "linux" else 0)  # OpenMP keeps its threads


def test_a_pickled_model_keeps_its_kernel(small):
    llama = opened(small.path, kernel="int8")
    assert np.array_equal(evaluated(pickle.loads(pickle.dumps(llama))), evaluated(llama))


def test_a_model_runs_under_its_encoding_and_keeps_it_when_pickled(small):
    llama = opened(small.path, encoding="generic,brief")
    assert (llama.kernel, llama.encoding) == ("direct8", "brief,generic")
    assert not np.array_equal(evaluated(llama), evaluated(opened(small.path, kernel="direct8")))
    assert np.array_equal(evaluated(pickle.loads(pickle.dumps(llama))), evaluated(llama))


def test_a_lora_adapter_works_over_repacked_weights(small, tmp_path):
    name = "blk.0.ffn_down.weight"
    tensors = [f32(f"{name}.lora_a", 0.1 * gaussian(4, 640)), f32(f"{name}.lora_b", 0.1 * gaussian(384, 4))]
    keys = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 4.0}
    write_gguf(tmp_path / "lora.gguf", "qwen3", keys, tensors)
    stock, own = (
        evaluated(opened(small.path, kernel=k, lora_path=str(tmp_path / "lora.gguf"))) for k in ("stock", "bitstate")
    )
    assert relative_error(own, stock) < 0.1 < 0.3 < relative_error(evaluated(opened(small.path)), stock)


@pytest.mark.parametrize("head", ["sketch", "planes"])
def test_a_head_skips_no_row_if_the_graph_changes_its_result(tmp_path, head):
    path = write_small(tmp_path / "m.gguf", head="f16", tied=False)
    width, rows = open_model(path).tensors["output.weight"].shape
    tensors = [f32("output.weight.lora_a", gaussian(4, width)), f32("output.weight.lora_b", gaussian(rows, 4))]
    write_gguf(tmp_path / "lora.gguf", "qwen3", {"general.type": "adapter", "adapter.type": "lora"}, tensors)

    def skips_rows(**options):
        llama = opened(path, kernel="int8", head=head, logits_all=False, **options)

        def logits_for(top_k):
            llama.reset()
            next(llama.generate([5], top_k=top_k))
            return np.ctypeslib.as_array(llama._ctx.get_logits(), (rows,)).copy()

        return not np.allclose(logits_for(1), logits_for(0), atol=1e-4, rtol=0)

    assert skips_rows() and not skips_rows(lora_path=str(tmp_path / "lora.gguf"))


def test_a_prompt_that_asks_for_all_logits_gets_all_eight_planes(tmp_path):
    path = write_small(tmp_path / "m.gguf", head="f16")
    dense, planes = (opened(path, kernel="int8", head=head) for head in ("dense", "planes"))
    assert 0 < relative_error(evaluated(planes, batch=True), evaluated(dense, batch=True)) < 1.5e-3
    assert 0 < relative_error(evaluated(planes), evaluated(dense)) < 1.5e-3


@pytest.mark.parametrize("split", [False, True])
def test_llama_bench_in_a_folder_whose_name_has_a_comma(bitstate, built, tmp_path, split):
    bitstate.folder = tmp_path / "e,f"
    bitstate.folder.mkdir()
    path = write_split(bitstate.folder)[0] if split else write_small(bitstate.folder / "g.gguf")
    assert "ran 100.0%" in bitstate.ok("run", "--", "llama-bench", "-m", path.name, "-p", 0, "-n", 1).stderr


def test_a_models_name_need_not_be_utf_8(bitstate, built, tmp_path):
    path = write_small(tmp_path / os.fsdecode(b"caf\xe9.gguf"))
    assert np.isfinite(evaluated(opened(path))).all()
    bitstate.ok("tg128", path, "-n", 1, "-r", 1)
    assert set(ggml_bitstate.load_results(tmp_path / "results").model) == {r"caf\udce9.gguf"}
