"""`serve`, as its clients and whoever leaves it running meet it."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import openai
import psutil
import pytest
from programs import FRANCE, post, serving, template

from ggml_bitstate import BitStateError
from ggml_bitstate.base import machine
from ggml_bitstate.base.catalogue import PQ2_0
from ggml_bitstate.base.programs import PROGRAMS
from ggml_bitstate.models import shapes
from ggml_bitstate.models.context_bytes import RUNTIME_BYTES
from ggml_bitstate.models.model import open_model
from ggml_bitstate.models.writer import write_gguf
from ggml_bitstate.run.plan import make_plan
from ggml_bitstate.run.request import Request
from ggml_bitstate.run.tools import chat_serve
from ggml_bitstate.run.tools.invocation import Invocation
from ggml_bitstate.run.tools.reading import with_flags


def test_the_openai_client_plain_and_streaming(bitstate, programs):
    request = {"model": "demo", "messages": [{"role": "user", "content": FRANCE}], "temperature": 0, "max_tokens": 12}
    with serving(bitstate, "demo", "-c", 512) as (server, client):
        assert [model.id for model in client.models.list()] == ["demo"]
        whole = client.chat.completions.create(**request)
        chunks = list(client.chat.completions.create(**request, stream=True))
        listening = [c.laddr.ip for c in psutil.Process(server.pid).net_connections() if c.status == "LISTEN"]
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
    pieces = [chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices]
    assert "Paris" in "".join(pieces) == whole.choices[0].message.content and len(pieces) > 4
    assert (whole.model, chunks[0].model, listening) == ("demo", "demo", ["127.0.0.1"])


@pytest.mark.parametrize("named", [(), ("https://a.example", "https://b.example")])
def test_only_an_origin_that_is_named_may_use_it(bitstate, programs, small, named):
    flags = ("--cors-origins", ",".join(named)) if named else ()
    with serving(bitstate, small.path, *flags) as (_, client), openai.DefaultHttpxClient(trust_env=False) as page:
        for origin in ("https://b.example", "https://other.example"):
            reply = page.get(str(client.base_url.join("/props")), headers={"Origin": origin})
            expected = (200, origin) if origin in named else (403, None)
            assert (reply.status_code, reply.headers.get("Access-Control-Allow-Origin")) == expected
        assert page.get(str(client.base_url.join("/props")), headers={"Host": "other.example"}).status_code == 403


def test_a_models_id_is_its_name(tmp_path):
    for name, expected in {"a,b.gguf": "a-b", "m-00002-of-00003.gguf": "m"}.items():
        (tmp_path / name).touch()
        assert chat_serve.model_id(str(tmp_path / name)) == expected
    assert chat_serve.model_id("owner/repo:PTQ1_0") == "owner/repo:PTQ1_0"


def write_with_large_states(path):
    """Each slot's recurrent state is 12 MiB."""
    shape = replace(shapes.SHAPES["bonsai2-tiny"], rank=64)
    write_gguf(path, *shapes.with_mtp_layer(shapes.contents(shape, PQ2_0, None)))
    return path


def test_drafts_are_left_out_or_refused_if_they_do_not_fit(chosen, tmp_path, monkeypatch, capsys):
    path = write_with_large_states(tmp_path / "m.gguf")
    monkeypatch.setattr(machine, "free_memory", lambda: 1 << 30)
    assert "draft-mtp" in chosen(path)["--spec-type"] and "--spec-type" not in chosen(path, "-np", "24")
    assert "drafts would not fit" in capsys.readouterr().err
    with pytest.raises(BitStateError, match="lower -np"):
        chosen(path, "-np", "24", "--spec-type", "draft-mtp")


@pytest.mark.parametrize(
    "flags", [(), ("-np", 24), ("-np", 24, "--spec-type", "none"), ("-np", 8, "--spec-draft-n-max", 7)], ids=str
)
def test_the_memory_that_is_counted_covers_what_a_server_holds(bitstate, programs, tmp_path, flags):
    model = open_model(write_with_large_states(tmp_path / "m.gguf"))
    with serving(bitstate, model.path, "-c", 2048, *flags) as (server, client), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda first: post(client, "/completion", prompt=[first] * 40, n_predict=4), range(4)))
        process = psutil.Process(server.pid)
        held, call = process.memory_info().rss, Invocation("llama-server", process.cmdline()[1:])
    request = replace(with_flags(Request.of("int8", None), call), checkpoints=0, prompt_cache_mib=0)
    counted = make_plan(request, PROGRAMS[call.tool], [model], [], machine.resources()).memory
    assert counted - 2 * RUNTIME_BYTES < held < counted


def test_requests_that_fit_one_by_one_take_turns(bitstate, programs, small):
    def answer(first):
        return post(client, "/completion", prompt=[first] * 1700, n_predict=16, ignore_eos=True)

    with serving(bitstate, small.path, "-c", 4096) as (_, client), ThreadPoolExecutor(6) as pool:
        assert [(a["tokens_evaluated"], a["tokens_predicted"]) for a in pool.map(answer, range(6))] == [(1700, 16)] * 6


@pytest.mark.parametrize(("flags", "tokens"), [((), 1024), (("--no-kv-unified",), 512)])
def test_any_number_of_slots_share_the_context_unless_told_not_to(bitstate, programs, small, flags, tokens):
    with serving(bitstate, small.path, "-c", 1024, "-np", 2, *flags) as (_, client):
        slots = client.get(str(client.base_url.join("/slots")), cast_to=object)
    assert [slot["n_ctx"] for slot in slots] == [tokens] * 2


def test_answers_without_a_limit_end_by_length_and_never_fail(bitstate, programs, small):
    def answer(first):
        return post(client, "/completion", prompt=[first] * 20, ignore_eos=True)

    with serving(bitstate, small.path, "-c", 1024) as (_, client), ThreadPoolExecutor(4) as pool:
        assert all(a["stop_type"] == "limit" and a["tokens_predicted"] >= 255 for a in pool.map(answer, range(4)))
        assert answer(0)["tokens_predicted"] > 1000


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_during_a_request(bitstate, programs, number):
    with serving(bitstate, "demo", "-c", 8192) as (server, client), ThreadPoolExecutor(1) as pool:
        answer = pool.submit(post, client, "/completion", prompt=[5] * 4000, ignore_eos=True)
        while not any(
            slot["is_processing"] for slot in client.get(str(client.base_url.join("/slots")), cast_to=object)
        ):
            time.sleep(0.05)
        server.send_signal(number)
        assert server.wait(15) == 0 and answer.exception()


def test_new_prompts_do_not_make_it_grow(bitstate, programs, tiny):
    def memory_after(firsts):
        for first in firsts:
            post(client, "/completion", prompt=[first] * 100, n_predict=1)
        return psutil.Process(server.pid).memory_info().rss

    with serving(bitstate, tiny.path, "-c", 1024) as (server, client):
        settled = memory_after(range(60))
        assert memory_after(range(60, 180)) - settled < 30e6


def test_what_it_keeps_is_limited_and_counted(chosen, tiny, monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 4 * 10**9)
    roomy = chosen(tiny.path)
    assert roomy["-ctxcp"] == "8" and 0 < int(roomy["-cram"]) < 1000
    assert chosen(tiny.path, "--cache-ram", "7").keys() == roomy.keys() - {"-cram"} | {"--cache-ram"}
    for flags in (("--cache-ram", "8192"), ("--ctx-checkpoints", "5000")):
        with pytest.raises(BitStateError, match="what the server keeps"):
            chosen(tiny.path, *flags)


def embeddings(client, *inputs):
    return np.array([own.embedding for own in client.embeddings.create(model="m", input=list(inputs)).data])


@pytest.mark.parametrize("model", ["shape:qwen3-tiny", "shape:bonsai2-tiny+mtp"])
def test_embeddings_need_one_flag_for_any_input_that_fits(bitstate, programs, model):
    inputs = [np.random.default_rng(length).integers(0, 200, length).tolist() for length in (700, 5, 1500, 513)]
    with serving(bitstate, model, "--embeddings", "-c", 4096) as (_, client):
        in_parts, again = embeddings(client, *inputs), embeddings(client, inputs[0])
        with pytest.raises(openai.BadRequestError, match=r"5000 tokens.*4096"):
            embeddings(client, [1] * 5000)
        assert client.completions.create(model="m", prompt="Hi", max_tokens=2).usage.completion_tokens == 2
    with serving(bitstate, model, "--embeddings", "--pooling", "none", "-c", 4096) as (_, client):
        rows = [np.array(post(client, "/embedding", input=own)[0]["embedding"]) for own in inputs]
    assert [len(own) for own in rows] == list(map(len, inputs))
    means = [own.mean(axis=0) / np.linalg.norm(own.mean(axis=0)) for own in rows]
    with serving(bitstate, model, "--embeddings", "-c", 4096, "-ub", 2048) as (_, client):
        whole = embeddings(client, inputs[2])
    for found, right in ((in_parts, means), (again, means[:1]), (whole, means[2:3])):
        assert np.linalg.norm(found - right, axis=1).max() < 0.02


def test_it_starts_with_two_lines_and_knows_its_model_by_its_id(bitstate, programs, tmp_path):
    flags = template(programs, "Qwen3.5-4B")
    with (tmp_path / "log").open("w") as log, serving(bitstate, "shape:bonsai2-tiny", *flags, log=log) as (_, client):
        assert client.models.retrieve("shape:bonsai2-tiny").id == "shape:bonsai2-tiny"
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve("other")
        with pytest.raises(openai.APIError, match="--embeddings"):
            embeddings(client, "Hi")
        plan, address = (tmp_path / "log").read_text().splitlines()
    assert "sampling of Bonsai 2" in plan and address == f"bitstate: listening on {str(client.base_url)[:-4]}"
