"""serve-bench. Here a peer is a script around our own programs; test_real_peer.py has a real one."""

import json
import shlex
from dataclasses import replace

import numpy as np
import psutil
import pytest

from ggml_bitstate import load_results
from ggml_bitstate.build.builder import build
from ggml_bitstate.cli.main import main
from ggml_bitstate.run.request import Request
from ggml_bitstate.study.experiments import serve_bench
from ggml_bitstate.study.experiments.serve_bench import servers_for
from ggml_bitstate.study.measure import prompts, running
from ggml_bitstate.study.measure.conversations import Answer, Timed
from ggml_bitstate.study.records.kinds.serve_bench import ServeSettings

SHORT = ("-p", 100, "-n", 12, "-t", 1)


@pytest.fixture
def peer(programs, tmp_path):
    """Makes a peer whose server first runs `first`."""

    def make(first="", names=("llama-bench", "llama-server")):
        (folder := tmp_path / "theirs").mkdir()
        for name in names:
            real = shlex.quote(str(build("default", names).bin / name))
            own = f'case "$*" in *--port*) echo "$*" >> {tmp_path}/calls; {first};; esac' if first else ""
            (folder / name).write_text(f'#!/bin/sh\n{own}\nexec {real} "$@"\n')
            (folder / name).chmod(0o755)
        return "--peer", folder

    return make


def test_the_figures_of_a_run():
    def answer(asked, *pieces):
        return Answer(asked, list(pieces), 0, tokens=3)

    first = [answer(0, 10, 60, 70), answer(0, 50, 60, 70)]  # the first client waits while the second's prompt is read
    run = Timed([first, [answer(80, 90, 100, 110), answer(80, 90, 120)]])  # two tokens come as one piece
    assert (run.first_token_ns(slice(1)), run.first_token_ns(slice(1, None)), run.whole_ns) == (30, 10, 120)
    assert run.token_ns == round((20 + 30) / 8) and sorted(run.gaps_ns) == [10] * 5 + [30, 50]
    assert Timed([first]).first_token_ns(slice(1, None)) is None
    assert Timed([first, [replace(answer(80, 90, 91), loops=True)]]).token_ns == Timed([first]).token_ns


def test_real_requests_come_in_kinds_and_an_answer_that_loops_is_known():
    assert all(len(prompts.prompts_of(kind)) >= 4 for kind in ("edits", "writing", "questions"))
    assert not any(map(prompts.loops, prompts.prompts_of("edits")))
    assert prompts.loops("Once upon a time there was a keeper. " + "He kept the light, and it was bright. " * 5)


def test_drafts_are_timed_against_the_same_kernel_without(bitstate, programs):
    short = (*SHORT, "-r", 1, "--clients", 1, "--turns", 1)
    plain, drafting = bitstate.json("serve-bench", "shape:bonsai2-tiny+mtp", *short, "--accept", "1,1")
    assert (plain["drafts"], plain["drafted"]) == (False, 0) and drafting["accepted"] > 0
    assert drafting["ts_speedup_over_int8"] == pytest.approx(drafting["ts"] / plain["ts"])
    assert "synthetic rates of 1.0/1.0" in drafting["test"]
    assert "needs an MTP layer" in bitstate.refuses("serve-bench", "shape:bonsai2-tiny", *short, "--accept", "1")
    assert "no higher" in bitstate.refuses("serve-bench", "shape:bonsai2-tiny+mtp", *short, "--accept", "0.5,1")


def test_real_requests_get_greedy_answers(bitstate, programs):
    table = bitstate.ok("serve-bench", "demo", "--text", "writing", "-n", 4, "-r", 1, "--clients", 1, "--drafts").stdout
    assert "5 turns of writing, greedy" in table and "+ drafts" in table and "left out for looping" in table


def test_each_side_is_timed_with_one_client_and_with_several(bitstate, peer, small, tmp_path):
    flags = (*SHORT, "-r", 2, "--clients", "1,3", "-ctk", "q8_0", *peer(":"), "--peer-args", "-b 64")
    rows = bitstate.json("serve-bench", small.path, *flags, env={"LLAMA_ARG_CTX_SIZE": 8})
    assert [(row["kernel"], row["clients"]) for row in rows] == [
        (k, n) for n in (1, 3) for k in ("stock", "int8", "peer")
    ]
    stock, own, theirs = rows[3:]
    assert (own["kernel_share"], own["attention_share"], own["n_ctx"], own["type_k"]) == (1, 1, 4096, "q8_0")
    assert all(row["later_prompt_tokens"] == 64 for row in rows)
    for rival in (stock, theirs):
        for name, field in {"first_token": "first_token_ns", "ts": "token_ns", "whole": "whole_ns"}.items():
            ratio = f"{name}_speedup_over_{rival['kernel']}"
            assert own[ratio] == pytest.approx(np.median(np.divide(rival["waits"][field], own["waits"][field])))
            assert own[f"{ratio}_low"] <= own[ratio] <= own[f"{ratio}_high"]
    for name, fastest in {"ts": max, "first_token_s": min}.items():
        rival, stem = fastest((stock, theirs), key=lambda row: row[name]), name.removesuffix("_s")
        assert own[f"{stem}_speedup_rival"] == own[f"{stem}_speedup_over_{rival['kernel']}"]
    assert 0 < own["latency_p50_ms"] <= own["latency_p99_ms"] and own["first_token_s"] < own["whole_s"]
    assert "-t 1 -np 3 -c 768 -ctk q8_0 -b 64 --host 127.0.0.1" in (tmp_path / "calls").read_text()

    frame = load_results(tmp_path / "results", "serve-bench", samples=True)
    assert len(frame) == 12 and (frame.sample_ts > 0).all() and set(frame.repetition) == {0, 1}
    assert not any(str(tmp_path) in path.read_text() for path in (tmp_path / "results").iterdir())
    bitstate.ok("report")
    assert "speed over peer (95%)" in (tmp_path / "results/tables/serve-bench.md").read_text()


def test_our_servers_are_those_of_serve_unless_a_client_would_wait(programs, small, chosen):
    def flags(n_prompt, clients):
        load = ServeSettings(1, n_prompt, 8, 1, 64, clients, 1)
        _, call = servers_for(str(small.path), small, [Request.of("auto", "dense")], load, None).values()
        return call

    told = chosen(small.path, "-t", "1", "--spec-type", "none")
    kernel, _ = told.pop("kernel"), told.pop("head")
    call = flags(100, 4)
    assert (
        dict(zip(call.arguments[::2], call.arguments[1::2], strict=True)) == told and call.plan.setup.kernel == kernel
    )
    call = flags(3000, 6)
    assert f"-np 6 -c {6 * 3072} " in " ".join(call.arguments)


@pytest.mark.parametrize(
    ("first", "said"),
    [
        ("echo dying >&2; kill -SEGV $$", "dying"),
        ("trap '' TERM; sleep 986", "doing nothing"),
        ('set -- "$@" --api-key secret', "status 401"),
        ('set -- "$@" -c 16 -np 4', "status 400"),
    ],
)
def test_a_broken_server_costs_only_its_own_row(peer, small, tmp_path, monkeypatch, capsys, first, said):
    monkeypatch.setattr(running, "LOOK_SECONDS", 0.1)
    monkeypatch.setattr(running, "MOST_IDLE_SECONDS", 2)
    flags = ["-p", 300, "-n", 12, "-t", 1, "-r", 1, "--clients", 1, "--turns", 1, "-k", "stock", *peer(first)]
    assert main(list(map(str, ["serve-bench", small.path, *flags, "--results", tmp_path / "r", "-o", "json"]))) == 0
    own, bad = json.loads(capsys.readouterr().out)
    assert said in bad["error"] and bad["ts"] is None and own["ts"] > 0 and own["later_first_token_s"] is None
    assert not psutil.Process().children() and main(["report", str(tmp_path / "r")]) == 0


@pytest.mark.parametrize(("lost", "status"), [({0}, 0), ({1}, 0), ({0, 1}, 0), ({0, 1, 2}, 2)])
def test_a_server_that_ends_without_its_report_leaves_no_wrong_share(
    programs, small, tmp_path, monkeypatch, capsys, lost, status
):
    real, runs = serve_bench.reported_in, []

    def cut_short(log, kernel):
        runs.extend([kernel] * (kernel == "int8"))
        return real("" if kernel == "int8" and len(runs) - 1 in lost else log, kernel)

    monkeypatch.setattr(serve_bench, "reported_in", cut_short)
    arguments = ["serve-bench", small.path, *SHORT, "-r", 2, "--clients", 1, "--turns", 1, "--results", tmp_path]
    assert main([*map(str, arguments), "-o", "json"]) == status
    printed = capsys.readouterr()
    assert "never reported" in printed.err if status else json.loads(printed.out)[1]["kernel_share"] == 1


def test_mistakes_are_named_before_anything_is_timed(bitstate, peer, small):
    assert "lower -p, -n or --turns" in bitstate.refuses("serve-bench", small.path, "-p", 4000)
    assert "no llama-server" in bitstate.refuses("serve-bench", small.path, *peer(names=("llama-bench",)))
