"""The measuring commands, as a user runs them. Nothing here asserts a speed."""

import csv
import os
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
from processes import once_it_has_children
from samples import write_small

from ggml_bitstate.base import machine
from ggml_bitstate.cli.commands import COMMANDS
from ggml_bitstate.cli.main import main
from ggml_bitstate.cli.options import parser
from ggml_bitstate.study.commands import commits, reports, speed
from ggml_bitstate.study.measure import counters
from ggml_bitstate.study.records.files import load_records
from ggml_bitstate.study.records.statistics import paired_speedup

pytestmark = pytest.mark.usefixtures("built")


def test_tg128_reports_and_records(bitstate, tiny, tmp_path):
    rows = bitstate.json(
        "tg128", "-m", tiny.path, "-k", "bitstate,mainline", "-n", 6, "-p", 8, "-d", 4, "-r", 2, "-t", 1
    )
    assert [(r["test"], r["kernel"]) for r in rows] == [
        (test, kernel) for test in ("pp8 @ d4", "tg6 @ d4") for kernel in ("stock", "bitstate", "mainline")
    ]
    stock, own, mainline = rows[3:]
    assert (own["n_gen"], own["n_threads"], own["kernel_share"], own["stand_in"]) == (6, 1, 1, "random")
    assert own["avg_ts"] == pytest.approx(np.mean(6e9 / np.array(own["samples_ns"])))
    assert own["speedup"] == pytest.approx(np.median(np.divide(stock["samples_ns"], own["samples_ns"])))
    assert own["speedup_low"] <= own["speedup"] <= own["speedup_high"] and stock["speedup"] == 1
    assert 0 < own["latency_p50_ms"] <= own["latency_p99_ms"] and own["peak_rss_bytes"] > tiny.file_bytes
    assert mainline["bytes_per_token"] > stock["bytes_per_token"] and own["roofline_share"] > 0
    in_layers = sum(t.weights for t in tiny.tensors.values() if t.layer is not None and t.rows > 1)
    assert rows[1]["multiply_adds_per_token"] == in_layers and rows[1]["multiply_adds_per_s"] > 1e9
    assert rows[1]["roofline_share"] == pytest.approx(in_layers * rows[1]["median_ts"] / rows[1]["multiply_adds_per_s"])
    assert own["stage_ms"].keys() == {"encode", "build", "route", "reduce", "materialise"}
    saved, damaged = load_records(tmp_path / "results")
    assert len(saved) == 2 and not damaged
    assert all(r.build.tree.name == "llama-cpp-python 0.3.38" and r.machine.cpu for r in saved.values())
    assert str(tiny.path.parent) not in "".join(path.read_text() for path in (tmp_path / "results").iterdir())


@pytest.mark.parametrize(("needed", "kernels"), [(0, ["stock", "bitstate", "int8"]), (1 << 60, ["stock", "bitstate"])])
def test_a_plain_tg128_adds_the_control_if_it_fits_and_ends_with_the_answer(
    built, small, tmp_path, monkeypatch, capsys, needed, kernels
):
    monkeypatch.setattr(speed, "memory_for", lambda *_: needed)
    assert main(["tg128", str(small.path), "-n", "2", "-r", "2", "--results", str(tmp_path)]) == 0
    (record,) = load_records(tmp_path)[0].values()
    said = capsys.readouterr()
    assert [row.kernel for row in record.rows] == kernels and ("for want of" in said.err) == bool(needed)
    last = said.out.splitlines()[-1]
    assert last.startswith("bitstate decodes") and "stock" in last and ("that chat runs" in last) != bool(needed)


def test_csv_output_and_a_warning_of_too_many_threads(bitstate, small):
    done = bitstate.ok("tg128", small.path, "-n", 1, "-r", 1, "-t", machine.all_cores() + 1, "-o", "csv")
    assert [row["kernel"] for row in csv.DictReader(done.stdout.splitlines())] == ["stock", "bitstate", "int8"]
    assert "usable cores" in done.stderr


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity on this system")
def test_threads_default_to_the_affinity_mask(bitstate, small):
    def one_core():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    assert bitstate.json("tg128", small.path, "-n", 1, "-r", 1, preexec_fn=one_core)[0]["n_threads"] == 1


def test_tg128_takes_llama_benchs_ranges():
    options = parser().parse_args(["tg128", "-t", "1-3", "-p", "8-64*2,8", "-d", "0-300+128"])
    assert (options.threads, options.n_prompt, options.n_depth) == ([1, 2, 3], [8, 16, 32, 64], [0, 128, 256])
    for bad in ("4-1", "0-8*2", "1-8+0", "1-999999999", "1-", "0-2"):
        with pytest.raises(SystemExit):
            parser().parse_args(["tg128", "-t", bad])


def test_bad_options(bitstate, small, tmp_path):
    (tmp_path / "file").write_text("Hi there")
    assert "choose from" in bitstate.refuses("tg128", small.path, "-k", "bitstat")
    assert "not available" in bitstate.refuses("tg128", small.path, "--isa", "mmx")
    assert "nothing to measure" in bitstate.refuses("tg128", small.path, "-n", 0)
    assert "--results" in bitstate.refuses("tg128", small.path, "--results", "file/below")
    assert "too short" in bitstate.refuses("parity", small.path, "-f", "file")
    assert bitstate("tg128", "-t", "0").returncode == 2


def test_a_tilde_is_a_home_in_every_path(bitstate, small, tmp_path):
    env = {"HOME": tmp_path / "home", "BITSTATE_CACHE": "~/cache"}
    bitstate.ok("make-model", "shape:qwen3-tiny", "--out=~/m.gguf", env=env)
    bitstate.ok("tg128", "shape:qwen3-tiny", "-n", 1, "-r", 1, "--results=~/x", env=env)
    assert f"{tmp_path}/home/none" in bitstate.refuses("parity", "~/m.gguf", "--file=~/none", env=env)
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert {"m.gguf", "x", "cache"} <= {path.name for path in (tmp_path / "home").iterdir()}
    for command in (["inspect"], ["build", "--source"], ["report"], ["tg128", small.path, "--results"]):
        assert "no known user" in bitstate.refuses(*command, "~no-such-user/m.gguf")


def test_quality_is_not_shown_for_random_weights_and_nonsense_gets_a_warning(bitstate, small, tmp_path):
    done = bitstate.ok("parity", small.path, "-n", 16)
    assert "not meaningful" in done.stderr and "KLD" not in done.stdout and "max matmul error" in done.stdout
    done = bitstate.ok("parity", write_small(tmp_path / "unlabelled.gguf"), "-n", 600)  # past one context
    assert "absurd" in done.stderr and "absurd" in done.stdout and "600 tokens" in done.stdout


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_no_child_and_no_record(bitstate, small, tmp_path, stop):
    command = bitstate.line("tg128", small.path, "-r", 300)
    options = {"stderr": subprocess.PIPE, "text": True}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen(command, cwd=tmp_path, **options) as process:
        children = once_it_has_children(process, 2)
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert not any(child.is_running() for child in children) and not list(tmp_path.iterdir())


def test_the_interval_covers_the_truth_95_times_in_100():
    rng = np.random.default_rng(0)
    for pairs in (3, 7, 15):
        found = [paired_speedup(2 * rng.lognormal(0, 0.1, pairs), np.ones(pairs)) for _ in range(400)]
        assert 0.92 < np.mean([low <= 2 <= high for _, low, high in found]) < 1
    assert paired_speedup([4], [2]) == (2, None, None)
    ranks = {pairs: paired_speedup(np.arange(1, pairs + 1), np.ones(pairs))[1:] for pairs in (6, 8, 9, 15, 45)}
    assert ranks == {6: (1, 6), 8: (1, 8), 9: (2, 8), 15: (4, 12), 45: (16, 30)}  # the sign test's published table


def test_counters_count_what_exists_and_leave_out_what_does_not():
    def work():
        end = time.thread_time() + 0.01
        while time.thread_time() < end:
            pass

    found = counters.count(work, {"task_clock": (1, 1), "nonsense": (1, 999)})
    assert "nonsense" not in found
    if not found:
        pytest.skip("perf_event_open is not allowed here")
    assert found["task_clock"] > 5e6


def test_two_commits_are_timed_against_each_other(small, capsys):
    assert (
        commits.main([".", ".", "-m", str(small.path), "-k", "int8", "-n", "2", "-p", "3", "-d", "0,5", "-r", "2"]) == 0
    )
    lines = [line.split("|")[1:3] for line in capsys.readouterr().out.splitlines()[4:]]
    assert [test.strip() for _, test in lines] == ["pp3", "tg2", "pp3 @ d5", "tg2 @ d5"]
    assert commits.main(["no-such-commit", "-m", str(small.path)]) == 2 and "is no commit" in capsys.readouterr().err


@pytest.mark.parametrize("command", [["tg128", "-n", "1", "-r", "1"], ["study", "--quick"]])
@pytest.mark.parametrize(("percent", "warns"), [(100, True), (0, False)])
def test_timing_starts_with_a_warning_if_cores_are_busy(small, tmp_path, monkeypatch, capsys, command, percent, warns):
    monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: [percent] * os.cpu_count())
    monkeypatch.setattr(reports, "run_study", lambda *_: [])
    main([*command, str(small.path), "-t", "1", "--results", str(tmp_path)])
    assert ("warning: other programs keep" in capsys.readouterr().err) == warns


def test_a_skipped_matmul_check_is_recorded_and_never_called_passed(bitstate, small, tmp_path):
    done = bitstate.ok("parity", small.path, "-n", 16, "--no-matmul-check")
    assert "not checked" in done.stdout and "passed" not in done.stdout and "checking each" not in done.stderr
    (record,) = load_records(tmp_path / "results")[0].values()
    row = record.rows[0]
    assert (row.matmuls_checked, row.max_matmul_error, row.check, record.failures) == (False, None, "skipped", [])


def test_the_help_fits_one_screen_and_has_every_command_once(bitstate):
    lines = bitstate.ok("--help").stdout.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) < 80
    assert sorted(line[15:].split()[0] for line in lines[1:] if line) == sorted(COMMANDS)
    assert bitstate.ok("pull", "--help").stdout.startswith("usage: bitstate pull [-h]")
