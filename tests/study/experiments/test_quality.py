"""`bitstate quality`: llama-perplexity's own figures, its multiple-choice scoring, and the loss by layer."""

import json
import re

import numpy as np
import pytest
from samples import recoded, write_small

from ggml_bitstate import BitStateError
from ggml_bitstate.study.measure.tasks import DEFAULT_TASKS, read_tasks
from ggml_bitstate.study.measure.text import DEFAULT_TEXT

pytestmark = pytest.mark.usefixtures("built")
TASK = {"question": "The capital of France is", "choices": ["a fish.", "Paris.", "seven."], "answer": 1}


def write_tasks(path, *tasks, encoding="utf-8", newline="\n"):
    path.write_text("".join(f"{json.dumps(task)}\n\n" for task in tasks), encoding, newline=newline)
    return path


def test_the_perplexity_is_llama_perplexitys_on_the_same_file_and_context(bitstate, small, tmp_path):
    (tmp_path / "saved.txt").write_text(DEFAULT_TEXT.read_text(), "utf-16", newline="\r\n")
    shared = ("-c", 64, "--chunks", 5)
    encodings = ("--encoding", "default", "--encoding", "brief")
    stock, own, brief = bitstate.json(
        "quality", small.path, "-f", "saved.txt", *shared, *encodings, env={"LLAMA_ARG_CACHE_TYPE_K": "q4_0"}
    )
    assert brief["ppl"] != own["ppl"]
    for row in (stock, own, brief):
        side = ("-k", row["kernel"], "--encoding", row.get("encoding", "default"))
        theirs = bitstate.ok("run", *side, "--", "llama-perplexity", "-m", small.path, "-f", DEFAULT_TEXT, *shared)
        assert f"PPL = {row['ppl']:.4f} +/- {row['ppl_error']:.5f}" in theirs.stderr
        assert np.exp(np.mean(row["chunk_nll"])) == pytest.approx(row["ppl"], rel=1e-4)
        assert (len(row["chunk_nll"]), len(row["right"]), row["kernel_share"]) == (5, 60, 1)
    assert own["ppl"] != stock["ppl"] and own["ppl_ratio"] == pytest.approx(own["ppl"] / stock["ppl"], rel=1e-4)
    assert own["ppl_ratio_low"] < own["ppl_ratio"] < own["ppl_ratio_high"]


@pytest.mark.slow
def test_a_trained_model_gets_a_task_right_unless_its_label_is_wrong(bitstate, tmp_path):
    tasks = write_tasks(
        tmp_path / "tasks.jsonl", TASK, TASK | {"answer": 2}, TASK, encoding="utf-8-sig", newline="\r\n"
    )
    for row in bitstate.json("quality", "-c", 128, "--chunks", 1, "--tasks", tasks):
        assert row["right"] == [True, False, True] and row["accuracy"] == pytest.approx(2 / 3)


def test_a_layer_that_adds_nothing_loses_nothing(bitstate, tmp_path):
    def silence(tensor):
        is_output = re.match(r"blk\.1\.(attn_output|ffn_down)", tensor.name)
        return recoded(tensor, lambda codes, scales: (codes, 0 * scales)) if is_output else tensor

    model = write_small(tmp_path / "m.gguf", edit=silence)
    rows = {row["layer"]: row for row in bitstate.json("quality", model, "-c", 128, "--chunks", 1, "--layers")[2:]}
    assert list(rows) == ["all", "0", "1", "head"]
    assert rows["1"]["mean_kld_f32"] == 0 < min(rows[layer]["mean_kld_f32_low"] for layer in ("0", "head", "all"))
    assert sum(rows[layer]["kernel_share"] for layer in ("0", "1", "head")) == pytest.approx(
        rows["all"]["kernel_share"]
    )
    bitstate.ok("report")
    assert "| head" in (tmp_path / "results/tables/layers.md").read_text()


def test_a_short_text_names_both_remedies(bitstate, small, tmp_path):
    (tmp_path / "short.txt").write_text("Too short.")
    assert re.search("needs two contexts.*-f.*-c", bitstate.refuses("quality", small.path, "-f", "short.txt"))
    assert "one of our kernels" in bitstate.refuses("quality", small.path, "-k", "mainline", "--layers")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"answer": 3}, "count from 0 to 2"),
        ({"answer": "B"}, "Expected `int`"),
        ({"choices": ["one"]}, "length >= 2"),
        ({"question": " "}, "question"),
        ({"choices": ["Paris", "Paris, Texas"]}, "every choice starts with"),
    ],
)
def test_a_bad_task_is_named_by_its_line(tmp_path, change, message):
    with pytest.raises(BitStateError, match=f"line 3 .*{message}"):
        read_tasks(write_tasks(tmp_path / "tasks.jsonl", TASK, TASK | change))


def test_an_answer_may_be_saved_as_a_float_or_as_text(tmp_path):
    saved = write_tasks(tmp_path / "tasks.jsonl", TASK | {"answer": 1.0}, TASK | {"answer": "1"})
    assert [task.answer for task in read_tasks(saved)] == [1, 1]


def test_no_place_among_the_built_in_choices_is_favoured():
    assert np.bincount([task.answer for task in read_tasks(DEFAULT_TASKS)]).tolist() == [15] * 4
