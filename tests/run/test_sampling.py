"""What a sampler sees of a head with two stages, and the settings that it starts with."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import Command
from programs import CHATML, HI, post, python, serving, template
from samples import write_sparse

from ggml_bitstate.base.catalogue import PQ2_0
from ggml_bitstate.models import shapes
from ggml_bitstate.models.resolve import resolve

pytestmark = pytest.mark.llama

DENSE_HEAD = "shape:qwen3-tiny+f16"
GREEDY = {"temperature": 0, "n_predict": 24, "cache_prompt": False}
SEEING_MORE = {
    "grammar": {"grammar": "root ::= [a-f]+"},
    "log-probabilities": {"n_probs": 200},
    "a raised token": {"logit_bias": [[token, 3] for token in range(0, 1000, 50)]},
    "lowered tokens": {"logit_bias": [[token, False] for token in range(900)]},
    "no top-k": {"top_k": 0, "top_p": 1, "min_p": 0, "temperature": 1, "seed": 1},
    "a wide top-k": {"top_k": 300, "top_p": 1, "min_p": 0, "temperature": 1, "seed": 1},
    "a penalty": {"top_k": 2, "presence_penalty": 2, "n_predict": 100},
    "tokens lowered twice": {"top_k": 2, "logit_bias": [[token, b] for b in (-1e-9, False) for token in range(50)]},
    "the usual samplers": {"temperature": 1, "seed": 1, "repeat_penalty": 1.1},
    "mirostat": {"mirostat": 2, "temperature": 1, "seed": 1},
    "nothing more": {},
}


@pytest.fixture(scope="module", params=["planes", "sketch"])
def client(request, programs, tmp_path_factory):
    with serving(Command(tmp_path_factory.mktemp("serve")), DENSE_HEAD, "--head", request.param) as (_, client):
        yield client


@pytest.mark.parametrize("fields", SEEING_MORE.values(), ids=SEEING_MORE)
def test_an_answer_is_that_of_a_head_scored_in_full(client, fields):
    """A token that is raised by next to nothing makes the head score every row, and the samplers get them all."""

    def answer(first, *bias):
        asked = GREEDY | fields | {"logit_bias": [*fields.get("logit_bias", []), *bias]}
        given = post(client, "/completion", prompt=[first, 9], return_tokens=True, **asked)
        return given["tokens"], given.get("completion_probabilities")

    assert [answer(first) for first in range(8)] == [answer(first, [999, 1e-30]) for first in range(8)]


def test_a_grammar_gets_the_same_answers_alone_and_in_a_batch(client):
    def answer(first):
        return post(client, "/completion", prompt=[first], **GREEDY, **SEEING_MORE["grammar"])["content"]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(answer, range(24))) == list(map(answer, range(24)))


@pytest.mark.parametrize(("flags", "skips"), [((), True), (("--top-k", 0), False)])
def test_the_head_skips_work_only_under_top_k(bitstate, programs, flags, skips):
    said = bitstate.ok("chat", DENSE_HEAD, "-p", "Hi", "-n", 8, *CHATML, *flags, env={"GGML_BITSTATE_REPORT": 1}).stderr
    assert ("in two stages" in said) == skips, said


def test_a_reasoning_budget_forces_its_end_though_that_is_not_among_the_best(bitstate, programs, tiny):
    with serving(bitstate, tiny.path, *template(programs, "Qwen3.5-4B"), "--reasoning-budget", 4) as (_, client):
        message = client.chat.completions.create(model="m", messages=HI, max_tokens=40, seed=1).choices[0].message
    assert 0 < len(message.reasoning_content) < len(message.content)


def test_llama_scores_what_its_caller_can_see(built):
    script = """
import json, sys, numpy as np
from ggml_bitstate import Llama
from llama_cpp import LogitsProcessorList
model = Llama(sys.argv[1], kernel="int8", head="planes")
def logits():
    return np.ctypeslib.as_array(model._ctx.get_logits(), (model.n_vocab(),)).copy()
model.eval([5])
full, found = logits(), []
model.reset()
for options in ({}, {"top_k": 0}, {"logits_processor": LogitsProcessorList([lambda _, scores: scores])}):
    next(model.generate([5], **options))
    top = np.argsort(-logits())[:40]
    found.append([bool((logits() == full).all()), bool((top == np.argsort(-full)[:40]).all())])
print(json.dumps(found))
"""
    assert json.loads(python(script, resolve(DENSE_HEAD).path).stdout) == [[False, True], [True, True], [True, True]]


def test_bonsai_2_samples_as_its_publisher_does_unless_told_otherwise(bitstate, programs, tiny):
    def settings(**fields):
        asked = {"messages": HI, "max_tokens": 1, "verbose": True}
        used = post(client, "/v1/chat/completions", **asked, **fields)["__verbose"]["generation_settings"]
        return [round(used[name], 3) for name in ("temperature", "top_p", "top_k", "min_p", "presence_penalty")]

    with serving(bitstate, tiny.path, "--top-k", 7, *template(programs, "Qwen3.5-4B")) as (_, client):
        assert settings() == [1, 0.95, 7, 0, 1]
        assert settings(chat_template_kwargs={"enable_thinking": False}) == [0.7, 0.8, 7, 0, 1.5]
        assert settings(temperature=0.2) == [0.2, 0.95, 7, 0, 1]


def test_only_bonsai_2_gets_those_settings(chosen, tiny, small, monkeypatch):
    assert [chosen(tiny.path, *flags)["--temp"] for flags in ((), ("--reasoning", "off"))] == ["1.0", "0.7"]
    assert "--temp" not in chosen(small.path) and chosen(tiny.path)["--top-k"] == "20"
    monkeypatch.setenv("LLAMA_ARG_TOP_K", "5")
    assert "--top-k" not in chosen(tiny.path)


@pytest.mark.parametrize(
    ("file", "title", "min_p"),
    [("Ternary-Bonsai-2-27B", "", 0.05), ("Ternary-Bonsai-2.5-27B", "", 0), ("renamed", "Ternary Bonsai 2.5 27B", 0)],
)
def test_a_27b_has_settings_of_its_own_for_thinking(chosen, tmp_path, monkeypatch, file, title, min_p):
    monkeypatch.setenv("BITSTATE_NO_MEMORY_CHECK", "1")
    architecture, keys, tensors = shapes.contents(shapes.SHAPES["bonsai2-27b"], PQ2_0, None)
    path = write_sparse(tmp_path / f"{file}.gguf", architecture, keys | {"general.name": title or "m"}, tensors)
    for flags, expected in (((), [min_p, 0]), (("--reasoning", "off"), [0, 1.5])):
        told = chosen(path, *flags)
        assert [float(told["--min-p"]), float(told["--presence-penalty"])] == expected
