"""`serve` with no model."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest
from programs import post, serving, template
from samples import write_small

from ggml_bitstate.models.resolve import resolve

MODELS = ["shape:bitnet-tiny", "shape:bonsai2-tiny", "shape:qwen3-tiny"]


@pytest.fixture
def apart(tmp_path):
    """An environment in which no model is ready."""
    return {"BITSTATE_CACHE": tmp_path / "cache", "HF_HUB_CACHE": tmp_path / "hf"}


@pytest.fixture
def folder(tmp_path, small):
    (tmp_path / "models").mkdir()
    for name in "abc":
        shutil.copy(small.path, tmp_path / f"models/{name}.gguf")
    return tmp_path / "models"


def with_free_memory(tmp_path, free):
    """For every Python that the router starts."""
    (tmp_path / "site").mkdir()
    script = f"from ggml_bitstate.base import machine\nmachine.free_memory = lambda freed=0: {free}\n"
    (tmp_path / "site/sitecustomize.py").write_text(script)
    return {"PYTHONPATH": tmp_path / "site"}


def loaded(client):
    return [model.id for model in client.models.list() if model.status["value"] == "loaded"]


def ask(client, model, tokens=1):
    return post(
        client, "/completion", model=model, prompt="Hi", n_predict=tokens, ignore_eos=True, logit_bias=[[40, 99]]
    )


def test_every_ready_model_loads_on_its_first_request_with_its_own_plan(bitstate, programs, apart, tmp_path):
    assert "bonsai2-2b" in bitstate("serve", "--port", 0, env=apart).stderr
    for name in MODELS:
        bitstate.ok("pull", name, env=apart)
    flags = ("--top-k", 7, *template(programs, "Qwen3.5-4B"))
    with (tmp_path / "log").open("w") as log, serving(bitstate, *flags, env=apart, log=log) as (server, client):
        assert [model.id for model in client.models.list()] == MODELS and not loaded(client)
        assert client.models.retrieve(MODELS[1]).id == MODELS[1]
        assert len((tmp_path / "log").read_text().splitlines()) == 2
        settings = [ask(client, name)["generation_settings"] for name in MODELS]
        assert [(own["presence_penalty"], own["top_k"]) for own in settings] == [(0, 7), (1, 7), (0, 7)]
        assert loaded(client) == MODELS
        children = psutil.Process(server.pid).children()
        contexts = {(words := child.cmdline())[words.index("-c") + 1] for child in children}
        assert contexts == {"4096", "32768"} and all("GGML_BITSTATE_DRAFTS" in own.environ() for own in children)
    assert not psutil.wait_procs(children, 10)[1]


def test_a_folder_is_served_alone_with_our_flags_and_a_bad_file_says_why(bitstate, programs, folder):
    (folder / "c.gguf").write_text("<html>")
    write_small(folder / "mute.gguf", metadata={"tokenizer.ggml.model": "none"})
    resolve(MODELS[0])
    with serving(bitstate, "--models-dir", folder, "-k", "bitstate", "--api-key", "-") as (server, client):
        assert [model.id for model in client.models.list()] == ["a", "b", "c", "mute"]
        for name, cause in (("c", "HTML"), ("mute", "no tokenizer"), ("absent", "not found")):
            with pytest.raises(openai.BadRequestError, match=cause):
                ask(client, name)
        assert ask(client, "a")["tokens_predicted"] == 1
        assert [own.environ()["GGML_BITSTATE_KERNEL"] for own in psutil.Process(server.pid).children()] == ["bitstate"]
    assert "--models-dir" in bitstate.refuses("serve", "--models-dir", "absent", "--port", 0)


def test_the_model_that_has_been_idle_longest_leaves_when_its_room_is_needed(bitstate, programs, folder, tmp_path):
    room_for_two = with_free_memory(tmp_path, 800 << 20)
    with serving(bitstate, "--models-dir", folder, env=room_for_two) as (_, client):
        for name in "aba":
            ask(client, name)
        assert loaded(client) == ["a", "b"]
        ask(client, "c")
        assert loaded(client) == ["a", "c"]
        post(client, "/models/load", model="b")  # as the page does
        while "b" not in loaded(client):
            time.sleep(0.1)
        assert loaded(client) == ["b", "c"]


def test_models_that_fit_one_at_a_time_take_turns_and_lose_no_answer(bitstate, programs, folder, tmp_path):
    with serving(bitstate, "--models-dir", folder, env=with_free_memory(tmp_path, 450 << 20)) as (_, client):
        with ThreadPoolExecutor(3) as pool:
            answers = pool.map(lambda name: ask(client, name, 1500)["tokens_predicted"], "abc")
        assert list(answers) == [1500] * 3 and len(loaded(client)) == 1


def test_a_model_that_would_not_fit_alone_is_refused_with_the_remedy(bitstate, programs, folder, tmp_path):
    with (
        serving(bitstate, "--models-dir", folder, env=with_free_memory(tmp_path, 100 << 20)) as (_, client),
        pytest.raises(openai.BadRequestError, match=r"needs about .* of memory.*smaller model"),
    ):
        ask(client, "a")
