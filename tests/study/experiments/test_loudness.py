"""A wrong result fails the command, and is called failed wherever it is shown. So is a result that cannot be kept."""

import errno
import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from samples import recoded, write_small

from ggml_bitstate.cli.main import main
from ggml_bitstate.verify.process import WorkerProcess
from ggml_bitstate.verify.worker import Worker

pytestmark = pytest.mark.usefixtures("built")


def with_nan_scale(path, name, head=None):
    def spoil(codes, scales):
        return codes, np.where(np.arange(len(scales)) == 7, np.nan, scales)

    return write_small(path, edit=lambda t: recoded(t, spoil) if t.name == name else t, head=head, tied=False)


@pytest.mark.parametrize(
    ("product", "row", "error", "status"),
    [(0, 0, 2e-4, 1), (20, 5, -2e-4, 1), (-1, -1, -2e-4, 1), (-1, -1, np.nan, 1), (-1, -1, 4e-5, 0)],
    ids=["first token, too high", "second token, too low", "third token, last row", "NaN", "within 1e-4"],
)
def test_one_wrong_output_fails_parity(small, tmp_path, monkeypatch, capsys, product, row, error, status):
    real = WorkerProcess.call

    def call(side, method, *arguments):
        value = real(side, method, *arguments)
        if method is Worker.watch:
            assert len(value) == 3 * 15
            output = value[product][2]
            output[row] += error * np.abs(output).max()
        return value

    monkeypatch.setattr(WorkerProcess, "call", call)
    assert main(["parity", str(small.path), "-n", "16", "--results", str(tmp_path)]) == status
    out, said = capsys.readouterr()
    assert ("| failed" in out, "| passed" in out, "bitstate failed" in said) == (status, not status, status)


@pytest.mark.parametrize("command", [["parity", "-n", 16], ["parity", "-n", 16, "-k", "mainline"], ["tg128", "-n", 1]])
def test_a_nan_scale_fails_and_is_named(bitstate, tmp_path, command):
    done = bitstate(*command, with_nan_scale(tmp_path / "m.gguf", "blk.1.ffn_up.weight"))
    assert done.returncode == 1 and "| failed" in done.stdout
    assert "blk.1.ffn_up.weight of m.gguf holds a NaN" in done.stderr


def test_logits_that_are_nan_agree_with_nothing(bitstate, tmp_path):
    path = with_nan_scale(tmp_path / "m.gguf", "blk.1.ffn_up.weight", head="f16")
    (row,) = json.loads(bitstate("parity", path, "-n", 16, "--head", "planes", "-o", "json").stdout)
    assert [row[name] for name in ("same_top", "same_top_f32", "head_top1", "head_recall")] == [0, 0, 0, 0]


@pytest.mark.slow
def test_a_study_with_a_failed_check_fails_also_when_resumed(bitstate, tmp_path):
    path = with_nan_scale(tmp_path / "m.gguf", "blk.1.ffn_down.weight")
    for _ in range(2):
        done = bitstate("study", path, "--quick")
        assert done.returncode == 1 and "bitstate, bitstate-fine, int8 failed" in done.stdout, done.stderr
    assert "already recorded" in done.stderr
    report = (tmp_path / "results" / "README.md").read_text()
    assert report.index("A check failed") < report.index("no record decodes a whole model")
    assert "| failed" in (tmp_path / "results/tables/tg128.md").read_text()


def test_figures_are_printed_when_their_record_cannot_be_saved(small, tmp_path, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("ggml_bitstate.study.commands.outputs.save", full)
    monkeypatch.setattr("ggml_bitstate.study.commands.reports.save", full)
    for command, expected in (("tg128", ["stock", "bitstate", "int8"]), ("parity", ["bitstate"])):
        assert main([command, str(small.path), "-n", "16", "-o", "json", "--results", str(tmp_path)]) == 2
        out, said = capsys.readouterr()
        assert [row["kernel"] for row in json.loads(out)] == expected and "the disk is full" in said
    assert main(["study", str(small.path), "--quick", "--results", str(tmp_path)]) == 2
    assert "vs stock" in capsys.readouterr().out


@pytest.mark.parametrize("command", [["inspect", "shape:qwen3-tiny"], ["explain", "--weights=1", "--activations=2"]])
@pytest.mark.linux
def test_output_that_cannot_be_written(bitstate, command, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(bitstate.line(*command), stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "the disk is full" in done.stderr.splitlines()[-1]
    with subprocess.Popen(bitstate.line(*command), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as unread:
        unread.stdout.close()
        assert b"rror" not in unread.stderr.read() and unread.wait() == 128 + signal.SIGPIPE
