"""Drafts through `serve`: that they are made, that they change nothing, and that their lengths pay."""

import itertools
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import ROOT
from programs import post, serving
from samples import gaussian

from ggml_bitstate import BitStateError
from ggml_bitstate.base.catalogue import C_SOURCES, PQ2_0
from ggml_bitstate.models import shapes
from ggml_bitstate.models.writer import f32, write_gguf
from ggml_bitstate.reference.blocks import unpack

NONE = ("--spec-type", "none")
LETTERS = [64, 65, 66]  # a, b and c to the stand-ins' tokenizer
# With three tokens to choose from, even random weights repeat themselves, and lookups are right and wrong by turns.
FEW = {"logit_bias": [[token, 100] for token in LETTERS], "presence_penalty": 0}
PROMPT = np.random.default_rng(0).choice(LETTERS, 200).tolist()


def answer(client, **more):
    return post(client, "/completion", **{"prompt": PROMPT, "n_predict": 100, "cache_prompt": False} | more)


def counts(*answers):
    return [sum(own["timings"].get(name, 0) for own in answers) for name in ("draft_n", "draft_n_accepted")]


@pytest.mark.parametrize("model", ["shape:bonsai2-tiny", "shape:bonsai2-tiny+mtp", "shape:bitnet-tiny"])
def test_the_text_is_the_same_with_drafts_and_without(bitstate, programs, model):
    requests = [
        {"temperature": 0, **FEW},
        {"temperature": 0, "grammar": 'root ::= ("ab" "c"? "abab" [a-c]){20}', "presence_penalty": 0},
        {"temperature": 0.3, "seed": 7, **FEW},
        {"temperature": 0.3, "seed": 7, "grammar": 'root ::= ("abcabc" [a-c]){20}', "n_probs": 2},
    ]
    found = []
    for flags in (NONE, (), ("-t", 1, "--spec-draft-n-max", 2)):  # the last chooses other lengths, as a load would
        with serving(bitstate, model, "-c", 1024, *flags) as (_, client):
            found.append([answer(client, **request) for request in requests])
    plain, *drafted = found
    assert counts(*plain) == [0, 0] and all(len(own["content"]) > 50 for own in plain)
    for answers in drafted:
        assert [own["content"] for own in answers] == [own["content"] for own in plain]
        assert answers[-1]["completion_probabilities"] == plain[-1]["completion_probabilities"]
        assert 0 < counts(*answers)[1] < counts(*answers)[0] and counts(answers[1])[1] > 0


def test_a_drafted_token_is_sampled_as_often_as_the_model_says(bitstate, programs):
    """The first token is forced, so that a lookup drafts the second."""
    place = PROMPT.index(LETTERS[0], 20)
    text, drafted = PROMPT + PROMPT[:place], "abc"[LETTERS.index(PROMPT[place + 1])]
    request = {"prompt": text, "n_predict": 3, "temperature": 4, "samplers": ["temperature"]}
    request |= {"grammar": 'root ::= "a" [a-c]{9}', "cache_prompt": True}
    with serving(bitstate, "shape:qwen3-tiny", "-c", 1024) as (_, client):
        answers = [answer(client, **request, seed=seed) for seed in range(400)]
        scores = answer(client, prompt=text + LETTERS[:1], n_predict=1, n_probs=1001, **FEW)
    logs = {own["token"]: own["logprob"] for own in scores["completion_probabilities"][0]["top_logprobs"]}
    expected = np.exp(np.array([logs[letter] for letter in "abc"]) / 4)
    expected *= len(answers) / expected.sum()
    seen = Counter(own["content"][1] for own in answers)
    chi_square = sum((seen[letter] - count) ** 2 / count for letter, count in zip("abc", expected, strict=True))
    assert counts(*answers) == [len(answers), seen[drafted]] and chi_square < 13.8  # p = 0.001


def test_busy_slots_keep_their_own_answers(bitstate, programs):
    def letters(client, first):
        grammar = f'root ::= ("{"abc"[first]}" "abcabcabc"){{10}}'
        return answer(client, prompt=PROMPT[first:], temperature=0, grammar=grammar)

    with serving(bitstate, "shape:bonsai2-tiny+mtp", "-c", 2048) as (_, client), ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(letters, [client] * 3, range(3)))
    assert [own["content"] for own in answers] == [f"{first}abcabcabc" * 10 for first in "abc"]
    assert counts(*answers)[1] > 0


def test_an_answer_that_fills_the_context_is_as_long_with_drafts(bitstate, programs):
    lengths = []
    for flags in (NONE, ()):
        with serving(bitstate, "shape:qwen3-tiny", "-c", 256, *flags) as (_, client):
            last = [answer(client, prompt=PROMPT[first:], grammar='root ::= "lookups"{15}') for first in range(4)]
        lengths.append([own["tokens_predicted"] for own in last])
    assert lengths[0] == lengths[1] and max(lengths[0]) < 99 and counts(*last)[1] > 0


def test_an_mtp_layer_that_is_always_wrong_soon_stops(bitstate, programs):
    drafted = {}
    for rates in ("0,0,0", "1,1,1"):
        with serving(bitstate, "shape:bonsai2-tiny+mtp", "-c", 1024, "--spec-synth-rates", rates) as (_, client):
            drafted[rates] = counts(answer(client, n_predict=300, **FEW))
    assert 0 < drafted["0,0,0"][0] < 40 and drafted["1,1,1"][1] > 0


def test_the_users_own_flags_win(chosen):
    def told(model, *flags):
        return {name: value for name, value in chosen(model, *flags).items() if name.startswith("--spec")}

    def paced(kinds, longest):
        return {"--spec-type": kinds, "--spec-draft-n-max": longest, "--spec-ngram-simple-size-m": longest}

    assert told("shape:qwen3-tiny") == paced("ngram-simple", "15")
    assert told("shape:bonsai2-tiny+mtp") == paced("ngram-simple,draft-mtp", "3")
    assert told("shape:bonsai2-tiny", "--spec-draft-n-max", "5") == paced("ngram-simple", "5")
    for kind in ("none", "draft-mtp", "ngram-mod"):
        assert told("shape:bonsai2-tiny+mtp", "--spec-type", kind) == {"--spec-type": kind}
    assert "--spec-type" not in told("shape:qwen3-tiny", "--spec-default", "--verbose")
    assert not told("shape:bonsai2-tiny+mtp", "-ub", "8")


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    program = tmp_path_factory.mktemp("pacing") / "pacing"
    flags = ["-std=c++17", "-O2", "-Wall", "-Wextra", "-Werror", f"-I{C_SOURCES}"]
    subprocess.run(["c++", *flags, ROOT / "tests/native/pacing.cpp", "-o", program], check=True)
    return lambda *settings: float(subprocess.check_output([program, *map(str, settings)]))


@pytest.mark.native
@pytest.mark.parametrize("slots", [1, 2, 4, 9])
def test_the_lengths_never_lose_and_come_near_the_best(simulated, slots):
    for extra, prediction, rate in itertools.product((0.05, 0.15, 0.4, 0.9), (0.05, 0.3), (0, 0.3, 0.6, 0.8, 0.97)):
        speeds = [
            sum(rate**i for i in range(1 + length)) / (1 + extra * (slots * (1 + length) - 1) + length * prediction)
            for length in range(16 // slots)
        ]
        found = simulated(extra, prediction, rate, slots)
        assert found > max(0.97, 0.85 * max(speeds) / speeds[0]), (extra, prediction, rate)


def write_borrower(path, target, token, architecture="dflash"):
    """A drafter with no embeddings or head, whose layer adds nothing. It always drafts `token`, its own mask.

    Its last norm favours the columns where the token's rotated row is 0. Unless both rotations are applied, that row
    then scores worst of all.
    """
    width, row = 512, next(target.chunks(target.head))[token]
    codes, _ = unpack(row, PQ2_0)
    shape = shapes.Shape("qwen3", 1, width, 128, 2, 1, 64, target.head.rows, True)
    layer = [t for t in shapes.contents(shape, PQ2_0, None)[2] if t.name.startswith("blk.")]
    tensors = [f32(t.name, np.zeros(t.shape[::-1])) for t in layer]
    tensors += [f32("fc.weight", gaussian(width, width)), f32("enc.output_norm.weight", np.ones(width))]
    tensors += [f32("output_norm.weight", np.where(codes.ravel() == 1, 1, -0.1))]
    keys = {f"{architecture}.{key}": value for key, value in shape.keys().items()}
    keys |= {f"{architecture}.target_layers": [1], f"{architecture}.block_size": 4}
    keys |= shapes.byte_tokenizer(target.head.rows) | {"tokenizer.ggml.mask_token_id": token}
    write_gguf(path, architecture, keys, tensors)
    return path


def test_a_drafter_that_borrows_rotated_tables_is_accepted(bitstate, programs, tiny, tmp_path):
    with serving(bitstate, tiny.path, "-c", 512, "-md", write_borrower(tmp_path / "d.gguf", tiny, 64)) as (_, client):
        drafted, accepted = counts(answer(client, n_predict=40, temperature=0, logit_bias=[[64, 100]]))
    assert drafted == accepted > 20


def test_a_drafter_of_an_unknown_architecture_is_refused(chosen, tiny, tmp_path):
    with pytest.raises(BitStateError, match=r"'dspark', which .* lacks: use a file of it that says `dflash`"):
        chosen(tiny.path, "-md", str(write_borrower(tmp_path / "d.gguf", tiny, 64, "dspark")))
