"""Our attention inside llama.cpp: its answers, its bits, and what it leaves to the tree."""

import numpy as np
import pytest
from samples import side

from ggml_bitstate import load_results
from ggml_bitstate.base.cache_types import CacheTypes
from ggml_bitstate.base.catalogue import OPS
from ggml_bitstate.base.kernel_names import F32, INT8
from ggml_bitstate.base.setups import Setup
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.study.experiments.parity import divergence, log_softmax
from ggml_bitstate.study.measure.text import DEFAULT_TEXT, read_text
from ggml_bitstate.verify import op_trial
from ggml_bitstate.verify.process import start_worker
from ggml_bitstate.verify.worker import Worker


@pytest.mark.long
def test_over_2048_tokens_the_answers_are_those_of_exact_attention(built, monkeypatch):
    """From 64 tokens on, the tree's own attention is all in float32."""

    def predictions(running, batch):
        tokens = running.call(Worker.tokenize, read_text(DEFAULT_TEXT))[:2048]
        assert len(tokens) == 2048
        for first in range(0, 2048, 128):
            parts = (tokens[at : at + batch] for at in range(first, first + 128, batch))
            yield log_softmax(np.vstack([running.call(Worker.batch_logits, part) for part in parts]))

    def opened():
        return start_worker(built, resolve("demo"), Setup(F32), 2048, 2)

    with opened() as prompts, opened() as small_batches:
        monkeypatch.setenv("GGML_BITSTATE_PLAIN_ATTENTION", "1")
        with opened() as exact:
            runs = zip(predictions(exact, 128), predictions(prompts, 128), predictions(small_batches, 16), strict=True)
            klds = np.mean([[divergence(wanted, own).mean() for own in ours] for wanted, *ours in runs], axis=0)
            shares = [own.call(Worker.tally).ran(F32).attention_share for own in (exact, prompts, small_batches)]
    print(f"KLD of prompts and of small batches: {klds}")
    assert shares == [0, 1, 1] and np.all(klds > 0) and np.all(klds < 5e-5)


@pytest.mark.parametrize("cache", [CacheTypes(), CacheTypes("q8_0", "q8_0")], ids=["f16", "q8_0"])
@pytest.mark.parametrize("shared", [False, True])
def test_a_token_has_the_same_logits_alone_and_among_drafts_on_any_threads(built, small, shared, cache):
    def after_a_prompt(method, threads):
        with start_worker(built, small, Setup(INT8), 512, threads, slots=2, shared=shared, cache=cache) as running:
            running.call(Worker.prompt, list(range(250)))  # so that the drafts cross a multiple of 256
            return running.call(method, list(range(9)))

    assert np.array_equal(after_a_prompt(Worker.logits, 1), after_a_prompt(Worker.batch_logits, 3))


def test_the_trial_tries_both_forms_on_every_kind_of_graph(built):
    sessions = list(op_trial.sessions_for(built))
    assert {name for session in sessions for name in session.cache} == {"f16", "bf16", "q8_0", "q4_0"}
    assert {(session.slots > 1, session.shared) for session in sessions} == {
        (False, False),
        (True, False),
        (True, True),
    }
    for session in sessions:
        assert session.run(built, "")[1].ran(INT8).attention_share == 1
        for name in ("attention", "prompt-attention"):
            assert 0 < session.run(built, name)[1].trial_error <= OPS[name].tolerance, (session, name)


def test_a_depth_is_filled_once_and_put_back_as_it_was(built, tiny):
    with side(built, tiny, "int8") as running:
        after = []
        for _ in range(2):
            running.call(Worker.bench, 0, 3, 100, 0)
            after.append(running.call(Worker.prompt, [1]))
        running.call(Worker.fill, 100)
        running.call(Worker.time, 0, 3, 0)
        never_copied = running.call(Worker.prompt, [1])
    assert all(np.array_equal(never_copied, own) for own in after)


def test_a_type_that_we_leave_to_the_tree_is_tallied(bitstate, built, small, tmp_path):
    table = bitstate.ok("tg128", small.path, "-n", 1, "-r", 1, "-d", 20, "-ctk", "q8_0", "-ctv", "Q5_0").stdout
    assert "tg1 @ d20, q8_0/q5_0 cache on" in table and "The tree's own attention ran 100% of the scores." in table
    bitstate.ok("tg128", small.path, "-n", 1, "-r", 1, "-ctk", "q8_0")
    frame = load_results(tmp_path / "results")
    assert set(zip(frame.type_k, frame.type_v, frame.attention_share, strict=True)) == {
        ("q8_0", "q5_0", 0),
        ("q8_0", "f16", 1),
    }


def test_parity_gives_every_side_the_cache(bitstate, built, small):
    plain, rounded = (
        bitstate.json("parity", small.path, "-k", "int8", "-n", 32, *flags)[0]
        for flags in ((), ("-ctk", "q4_0", "-ctv", "q4_0"))
    )
    assert (plain["type_k"], rounded["type_k"], rounded["type_v"], rounded["check"]) == (
        "f16",
        "q4_0",
        "q4_0",
        "passed",
    )
    assert all(plain[figure] != rounded[figure] for figure in ("ppl", "ppl_stock", "ppl_f32"))
