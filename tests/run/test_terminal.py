"""`chat` as a person meets it, through a pseudo-terminal."""

import contextlib
import re

import pexpect
import pytest
from programs import CHATML, FRANCE, SHORT

PROMPT = "\n> "
PASTED = "one/\n\tcafé \\\n\n/clear"


@contextlib.contextmanager
def chatting(bitstate, *arguments):
    program, *words = bitstate.line("chat", *arguments)
    with pexpect.spawn(
        program, words, cwd=bitstate.folder, encoding="utf-8", codec_errors="replace", timeout=120
    ) as chat:
        chat.expect_exact(PROMPT)
        yield chat


def say(chat, keys):
    chat.send(keys)
    chat.expect_exact(PROMPT)
    return chat.before


@pytest.mark.parametrize("farewell", ["/bye", "/exit"])
def test_a_conversation(bitstate, programs, farewell):
    bitstate.ok("pull", "demo")
    with chatting(bitstate, "demo", *SHORT) as chat:
        plan, hint = (line for line in chat.before.splitlines() if re.search("[a-z]{4}", line))
        assert "running with" in plan and "/help" in hint
        assert "/regen" in say(chat, "/help\r")
        assert "Paris" in say(chat, f"{FRANCE}\r") and "Tokyo" in say(chat, "What is the capital of Japan?\r")
        chat.send(f"{farewell}\r")
        chat.expect(pexpect.EOF)
    assert chat.exitstatus == 0 and "\x1b[?2004l" in chat.before


@pytest.mark.parametrize("marks", [("\x1b[200~", "\x1b[201~"), ("", "")], ids=["marked", "unmarked"])
def test_pasted_lines_are_one_turn(bitstate, programs, small, marks, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    with chatting(bitstate, small.path, *CHATML, "-n", 1, "-o", "said.txt") as chat:
        chat.send("See: " + PASTED.replace("\n", "\r").join(marks))
        chat.expect_exact("/clear")
        say(chat, "?\r")
    assert (bitstate.folder / "said.txt").read_text().partition("\n\nAssistant:")[0] == f"User:\nSee: {PASTED}?"


def test_a_long_prompt_shows_its_progress_and_one_too_long_is_forgotten(bitstate, programs, small):
    (bitstate.folder / "long.txt").write_text("word " * 300)
    with chatting(bitstate, small.path, *CHATML, "-n", 1, "-c", 2048) as chat:
        say(chat, "/read long.txt\r")
        shares = re.findall(r"reading 15\d\d tokens: (\d+)%(, \d\d:\d\d left)?", say(chat, "Well?\r"))
        assert [(int(share) // 10, bool(left)) for share, left in shares][:3] == [(0, False), (3, True), (6, True)]
        say(chat, "/read long.txt\r")
        assert len(re.findall(r"3\d\d\d tokens", say(chat, "And now?\r"))) == 1
        assert not re.search("tokens|Error", say(chat, "Hi\r"))
