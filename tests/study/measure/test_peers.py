"""Racing other people's builds. Here a peer is a script around our own programs; test_real_peer.py has a real one."""

import json
import re
import shlex
import sys

import bitnet_reference as bitnet
import gguf
import numpy as np
import psutil
import pytest
from samples import random_raw, write_small, write_split

from ggml_bitstate import BitStateError
from ggml_bitstate.base.catalogue import PQ2_0, TQ2_0
from ggml_bitstate.build.builder import build
from ggml_bitstate.cli.main import main
from ggml_bitstate.cli.options import parse
from ggml_bitstate.models import cached_copies
from ggml_bitstate.models.model import open_model
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.reference.weights import dequantize
from ggml_bitstate.study.experiments.study import Study, run_study
from ggml_bitstate.study.measure import bench, running
from ggml_bitstate.study.measure.peers import peer
from ggml_bitstate.study.measure.peers.logits import Chunking
from ggml_bitstate.study.measure.rig import Rig
from ggml_bitstate.study.records.files import load_records, save

pytestmark = pytest.mark.llama

PROGRAMS = ("llama-bench", "llama-perplexity")
SHORT = ("-k", "int8", "-n", 4, "-r", 2)


@pytest.fixture
def release(tmp_path):
    """Makes a folder of programs that log how they are called, run `first`, and then become ours."""
    ours = build("default", PROGRAMS).bin

    def make(name="theirs", first="", programs=PROGRAMS):
        (folder := tmp_path / name / "bin").mkdir(parents=True)
        for program in programs:
            note = f'echo "{program} $* [$CUDA_VISIBLE_DEVICES$LLAMA_ARG_THREADS]" >> {tmp_path}/calls'
            (folder / program).write_text(f'#!/bin/sh\n{note}\n{first}\nexec {shlex.quote(str(ours / program))} "$@"\n')
            (folder / program).chmod(0o755)
        return folder.parent

    return make


def when(words, action):
    return f'case "$*" in *"{words}"*) {action};; esac'


def calls(tmp_path, words):
    return [line for line in (tmp_path / "calls").read_text().splitlines() if words in line]


def test_a_peer_gets_a_row_and_ours_a_paired_ratio(bitstate, release, small, tmp_path):
    theirs, other = release(), release("other")
    before = {path: path.read_bytes() for path in theirs.rglob("*") if path.is_file()}
    flags = ("--peer", theirs, "--peer-args", "-b 64", "--peer", f"old={other}/bin/llama-bench")
    rows = bitstate.json("tg128", small.path, *SHORT, "-p", 8, "-t", 1, *flags, env={"LLAMA_ARG_THREADS": 9})
    assert [row["kernel"] for row in rows] == ["stock", "int8", "peer", "peer:old"] * 2
    stock, own, first, second = rows[4:]
    assert own["speedup_peer"] == pytest.approx(np.median(np.divide(first["samples_ns"], own["samples_ns"])))
    assert own["speedup_peer_low"] <= own["speedup_peer"] <= own["speedup_peer_high"] and first["speedup_peer"] == 1
    assert second["speedup"] == pytest.approx(np.median(np.divide(stock["samples_ns"], second["samples_ns"])))
    assert own["median_ts"] == pytest.approx(np.median(np.divide(4e9, own["samples_ns"])))
    assert own["latency_p50_ms"] > 0 and own["kernel_share"] == 1
    assert (first["flags"], second["flags"], first["file_is"], first["error"]) == (["-b", "64"], [], "the same", None)
    assert first["commit"] and first["version"] >= 0 and first["cpu_features"] and first["isa"]
    assert len(timed := calls(tmp_path, "-t 1 -p 0 -n 4 -r 1")) == 4 == len(calls(tmp_path, "-p 8 -n 0 -r 2"))
    assert all("-ngl 0 -dev none" in line and line.endswith("[-1]") for line in timed)
    assert before == {path: path.read_bytes() for path in theirs.rglob("*") if path.is_file()}
    assert not any(str(tmp_path) in path.read_text() for path in (tmp_path / "results").iterdir())
    line = next(line for line in bitstate.ok("report").stdout.splitlines() if "| peer:old" in line)
    assert line in (tmp_path / "results/tables/verdicts.md").read_text().splitlines()


def test_the_ratio_comes_from_llama_bench_on_both_sides(bitstate, release, small, monkeypatch, tmp_path):
    monkeypatch.setattr(bench.BenchResult, "nanoseconds", 1000)
    main(["tg128", str(small.path), *map(str, SHORT), "--peer", str(release()), "--results", str(tmp_path / "r")])
    (record,) = load_records(tmp_path / "r")[0].values()
    assert {tuple(row.samples_ns) for row in (*record.rows, *record.peers)} == {(1000, 1000)}


def test_a_peer_is_raced_at_a_depth_with_our_cache_unless_it_has_its_own(bitstate, release, small, tmp_path):
    peers = ("--peer", release(), "--peer", release("other"), "--peer-args", "-ctk q4_0")
    rows = bitstate.json("tg128", small.path, *SHORT, "-d", 20, "-ctk", "q8_0", *peers)
    assert {(row["test"], len(row["samples_ns"])) for row in rows} == {("tg4 @ d20, q8_0/f16 cache", 2)}
    assert [line.partition("-d 20 ")[2] for line in calls(tmp_path, "-d 20")[:2]] == [
        "-ctk q8_0 [-1]",
        "-ctk q4_0 [-1]",
    ]
    assert "leave out either --peer" in bitstate.refuses("parity", small.path, "-ctk", "q8_0", *peers[:2])


def test_a_peer_without_a_depth_flag_decodes_after_a_prompt(bitstate, release, small):
    """As ik_llama.cpp's does."""
    result = {"build_commit": "ik", "build_number": 1, "n_threads": 1, "n_prompt": 20, "n_gen": 4, "samples_ns": [99]}
    first = when("--help", "echo '-gp <pp,tg>'; exit") + ";" + when("-gp 20,4", f"echo '{json.dumps([result])}'; exit")
    rows = bitstate.json("tg128", small.path, *SHORT, "-t", 1, "-p", 4, "-d", 20, "--peer", release(first=first))
    assert "race it with serve-bench" in rows[2]["error"] and rows[5]["samples_ns"] == [99, 99]


def test_a_gpu_is_left_to_a_peer_whose_flags_ask_for_one(bitstate, release, small, tmp_path):
    done = bitstate.ok("tg128", small.path, *SHORT, "--peer", release(), "--peer-args", "-ngl 9")
    assert "ask for a GPU" in done.stdout
    assert all("-ngl 0" not in line and "[-1]" not in line for line in calls(tmp_path, "llama-bench"))


@pytest.mark.parametrize("at", ["-n 1", "-n 4"], ids=["at once", "in the race"])
@pytest.mark.parametrize(
    ("action", "said"),
    [
        ("echo dying >&2; kill -SEGV $$", "SIGSEGV. Its last words:\ndying"),
        ("trap '' TERM; sleep 987", "doing nothing"),
        ("exec yes", "without end"),
        ("""echo '{"tokens_per_second": 9}'; exit""", "other than llama-bench's JSON"),
        ('set -- "$@" -ub 16,32', "when asked for"),
    ],
)
def test_a_broken_peer_costs_only_its_own_row(release, small, tmp_path, monkeypatch, capsys, at, action, said):
    monkeypatch.setattr(running, "LOOK_SECONDS", 0.1)
    monkeypatch.setattr(running, "MOST_IDLE_SECONDS", 1)
    monkeypatch.setattr(running, "MOST_OUTPUT", 1 << 20)
    peers = ["--peer", f"bad={release('bad', when(at, action))}", "--peer", release(programs=PROGRAMS[:1])]
    assert main(list(map(str, ["tg128", small.path, *SHORT, *peers, "--results", tmp_path / "r", "-o", "json"]))) == 0
    printed = capsys.readouterr()
    _, own, bad, good = json.loads(printed.out)
    assert said in bad["error"] and said in printed.err and (bad["median_ts"], bad["samples_ns"]) == (None, [])
    assert own["speedup_peer"] == pytest.approx(np.median(np.divide(good["samples_ns"], own["samples_ns"])))
    assert not any(process.info["cmdline"] == ["sleep", "987"] for process in psutil.process_iter(["cmdline"]))
    assert main(["report", str(tmp_path / "r")]) == 0


def test_a_peer_that_spins_is_stopped(monkeypatch):
    monkeypatch.setattr(running, "LOOK_SECONDS", 0.1)
    ended = running.run_program(sys.executable, [], ["-c", "while True: pass"], {}, most_seconds=0.5)
    assert ended.hung and "needs more than" in ended.problem


def test_a_peer_that_loads_no_copy_is_an_error_with_its_last_words(bitstate, release, small, tmp_path):
    refusal = when("qwen3", "echo 'error loading model: unknown architecture' >&2; exit 1")
    done = bitstate("tg128", small.path, "--peer", release(first=refusal))
    assert done.returncode == 2 and "--peer-model" in done.stderr and "unknown architecture" in done.stderr
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(("geometry", "key"), [({"layers": 1}, "block_count"), ({"ffn": 256}, "feed_forward_length")])
def test_a_peers_own_file_must_be_the_same_model(bitstate, release, small, tmp_path, geometry, key):
    other = write_small(tmp_path / "other.gguf", **geometry)
    assert key in bitstate.refuses("tg128", small.path, "--peer", release(), "--peer-model", other)


def test_shards_and_commas_reach_both_sides(bitstate, release, tmp_path):
    (folder := tmp_path / "e,f").mkdir()
    rows = bitstate.json("tg128", write_split(folder)[1], *SHORT, "--peer", release())
    assert [(row["kernel"], len(row["samples_ns"])) for row in rows] == [("stock", 2), ("int8", 2), ("peer", 2)]


@pytest.mark.parametrize("name", ["shape:bonsai2-tiny", "shape:bitnet-tiny"])
def test_a_peer_with_our_graph_is_not_accused_of_another(bitstate, release, name):
    own, theirs = bitstate.json("parity", name, "-k", "int8", "-n", 40, "--no-matmul-check", "--peer", release())
    assert (theirs["other_graph"], theirs["check"], theirs["n_tokens"]) == (None, "passed", 40)
    assert 0 <= theirs["mean_kld"] <= theirs["kld_limit"] and own["mean_kld_peer"] >= 0


def test_parity_fails_on_a_file_read_in_the_wrong_order(bitstate, release, tmp_path):
    weights = bitnet.Weights.random(sub_norms=False).with_soft_head()
    bitnet.write(tmp_path / "arm.gguf", weights, "GROUP_64", "llama", {"tokenizer.ggml.pre": "qwen2"})
    bitnet.write(tmp_path / "true.gguf", weights, "TQ2_0", "llama", {"tokenizer.ggml.pre": "qwen2"})
    command = ("parity", "arm.gguf", "-k", "int8", "-n", 40, "--peer", release())
    wrong = bitstate(*command, "--peer-model", "true.gguf")
    assert wrong.returncode == 1 and "peer failed on arm.gguf: its logits are further" in wrong.stderr
    assert bitstate.json(*command, "--peer-model", "true.gguf", "--i2s-order", "GROUP_64")[-1]["check"] == "passed"
    assert "not how we read the file" in bitstate.ok(*command).stdout


def test_logits_that_were_not_saved_cost_only_their_row(bitstate, release, small):
    rows = bitstate.json("parity", small.path, "-n", 16, "--peer", release(first=when("kl-divergence", "exit")))
    assert rows[0]["check"] == "passed" and "did not save" in rows[1]["error"]
    assert "no llama-perplexity" in bitstate.refuses("parity", "--peer", release("half", programs=PROGRAMS[:1]))


@pytest.mark.parametrize(
    ("wanted", "text", "expected"),
    [(512, 3000, (512, 2)), (16, 3000, (34, 1)), (512, 20, (32, 1)), (2000, 1100, (512, 2))],
)
def test_a_peer_scores_about_as_many_tokens_as_the_text_allows(wanted, text, expected):
    assert Chunking.for_scoring(wanted, text) == Chunking(*expected)


def test_a_study_starts_with_its_peers_and_resumes_unless_they_change(built, release, small, tmp_path, monkeypatch):
    monkeypatch.setattr(Study, "steps", Study.against_peers)

    def studied(*flags):
        study = Study(Rig(built, small, 1), True, peers=tuple(peer.peers_from([("--peer", str(theirs)), *flags])))
        made = [record for record, _, is_new in run_study(study, load_records(tmp_path / "r")[0].values()) if is_new]
        for record in made:
            save(record, tmp_path / "r")
        return [(record.kind(), record.peers[0].error) for record in made]

    theirs = release()
    assert studied() == [("tg128", None), ("parity", None)] and studied() == []
    assert studied(("--peer-args", "--poll 0")) == [("tg128", None), ("parity", None)]
    monkeypatch.undo()
    assert [
        "peers" in next(Study(Rig(built, small, 1), True, own).steps()).name
        for own in ([], peer.peers_from([("--peer", str(theirs))]))
    ] == [False, True]


def test_flags_belong_to_the_peer_before_them_or_to_all(release, small):
    folder = release()
    words = ["--peer-args", "-rtr 1", "--peer", folder, "--peer", folder / "bin/llama-perplexity", "--peer-args", "-v"]
    words += ["--peer", f"c={folder.parent}", "--peer-model", small.path]
    found = peer.peers_from(parse(["tg128", *map(str, words)]).peers)
    assert [(own.name, own.arguments, own.model) for own in found] == [
        ("peer", ("-rtr", "1"), None),
        ("peer:2", ("-v",), None),
        ("peer:c", ("-rtr", "1"), small.path),
    ]
    assert {own.bench for own in found} == {folder / "bin/llama-bench"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--peer absent", "does not exist"),
        ("--peer .", "holds several"),
        ("--peer empty", "holds none"),
        ("--peer release.tar.gz", "unpack the release"),
        ("--peer a=one --peer a=two", "two peers are called peer:a"),
        ("--peer one --peer-args '-t 4'", "has -t, which must be the same"),
        ('--peer one --peer-args "\'"', "check its quotes"),
        ("--peer one --peer-model release.tar.gz", "not a GGUF"),
        ("--peer-args=-v", "needs a peer"),
    ],
)
def test_a_mistake_is_named_at_once(release, tmp_path, monkeypatch, words, message):
    release("one")
    release("two")
    (tmp_path / "empty").mkdir()
    (tmp_path / "release.tar.gz").write_text("packed")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BitStateError, match=re.escape(message)):
        peer.peers_from(parse(["tg128", *shlex.split(words)]).peers)


def test_the_copy_in_q4_0_is_exact_by_ggufs_own_reader():
    raw = random_raw(3, 256, top_code=3)
    copy = gguf.dequantize(cached_copies._as_q4_0(raw, PQ2_0), gguf.GGMLQuantizationType.Q4_0)
    assert np.array_equal(copy.ravel(), dequantize(raw, "PQ2_0"))


def test_longer_blocks_are_used_only_where_they_are_exact(tmp_path):
    by_group = open_model(write_small(tmp_path / "m.gguf", width=256, ffn=512, head_size=128))
    assert not cached_copies.Form(TQ2_0.type_id).holds(by_group) and cached_copies.Form(cached_copies.Q4_0).holds(
        by_group
    )
    assert cached_copies.Form(TQ2_0.type_id).holds(resolve("shape:bitnet-tiny:PQ2_0"))
