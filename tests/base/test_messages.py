"""What llama.cpp says reaches the user, and what a file says stays text."""

import fcntl
import os
import re
import struct
import subprocess
import sys
import termios
import time

import pytest
from samples import side, write_small

import ggml_bitstate
from ggml_bitstate import BitStateError
from ggml_bitstate.base import messages
from ggml_bitstate.base.messages import progress
from ggml_bitstate.models import writer
from ggml_bitstate.models.model import open_model
from ggml_bitstate.verify.worker import Worker

pytestmark = pytest.mark.usefixtures("built")

ESCAPE = "\x1b]0;title\x07\x9b2J"
NO_TOKENIZER = {"tokenizer.ggml.model": "none", "qwen3.vocab_size": 1001}


def test_a_crash_keeps_the_assertions_text(built, tmp_path):
    model = open_model(write_small(tmp_path / "m.gguf", metadata=NO_TOKENIZER))
    with side(built, model) as running, pytest.raises(BitStateError, match=r"(?s)SIGABRT.*Tokenizer not initialized"):
        running.call(Worker.tokenize, "text")


def test_text_on_a_model_without_a_tokenizer_is_refused(bitstate, tmp_path):
    path = write_small(tmp_path / "m.gguf", metadata=NO_TOKENIZER)
    for command in (["parity"], ["microbench"], ["study"], ["run", "--", "llama-cli", "-m"]):
        assert "has no tokenizer" in bitstate.refuses(*command, path)
    assert len(bitstate.json("tg128", path, "-n", 1, "-r", 1)) == 3
    with pytest.raises(BitStateError, match="has no tokenizer"):
        ggml_bitstate.Llama(path, verbose=False)("text")


def test_llama_cpps_warnings_are_passed_on_once(bitstate, small, tmp_path):
    path = write_small(tmp_path / "m.gguf", metadata={"tokenizer.ggml.pre": None})
    assert bitstate.ok("parity", path, "-n", 16).stderr.count("missing pre-tokenizer type") == 1
    assert "llama.cpp:" not in bitstate.ok("parity", small.path, "-n", 16).stderr


@pytest.mark.parametrize("key", ["general.architecture", "general.name", "tokenizer.ggml.pre"])
def test_no_escape_in_the_metadata_reaches_the_screen(bitstate, tmp_path, key):
    path = write_small(tmp_path / "m.gguf", metadata={key: f"odd{ESCAPE}"})
    short = ("-n", 1, "-r", 1)
    for command in (["tg128", path, *short], ["run", "--", "llama-bench", "-m", path, "-v", "-p", 0, *short]):
        done = bitstate(*command)
        shown = done.stdout + done.stderr
        assert "odd" in shown and not set(shown) & set("\x1b\x07\x9b")


def test_progress_is_plain_lines_in_a_pipe(monkeypatch, capsys):
    monkeypatch.setattr(messages, "PLAIN_INTERVAL", 0)
    for _ in messages.track("abc", "counting", "letters"):
        time.sleep(0.01)
    said = capsys.readouterr().err
    assert said.startswith("bitstate: counting: 0 of 3 letters\n") and "\r" not in said
    assert re.search(r"(?m)^bitstate: counting: 2 of 3 letters, \d\d:\d\d left$", said)


def test_a_models_progress_goes_by_its_weights(monkeypatch, capsys):
    monkeypatch.setattr(writer, "QUIET_START", 0)
    monkeypatch.setattr(messages, "PLAIN_INTERVAL", 0)
    for _ in writer.track_tensors([writer.NewTensor("t", (rows, 8), 0, list) for rows in (90, 5, 5)], "writing"):
        time.sleep(0.01)
    assert re.findall(r"(\d+)%", capsys.readouterr().err) == ["90", "95", "100"]


def test_progress_is_a_bar_with_the_time_left_on_a_terminal():
    script = "import time; from ggml_bitstate.base.messages import log, track\n"
    script += "for _ in track('abc', 'counting', 'letters'): log.warning('aside'); time.sleep(0.15)"
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    subprocess.run([sys.executable, "-c", script], stderr=terminal, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen), os.close(terminal)
    assert re.search(r"\rcounting: +67%\|.*\| 2/3 \[\d\d:\d\d<\d\d:\d\d", shown)
    assert shown.count("\rbitstate: warning: aside") == 3  # each on a line of its own


def test_two_steps_at_once_write_plain_lines(capsys):
    with progress("one", "steps", 2), progress("two", "steps", 2):
        pass
    assert capsys.readouterr().err.splitlines() == ["bitstate: one: 0 of 2 steps", "bitstate: two: 0 of 2 steps"]
