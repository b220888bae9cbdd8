"""How a program on the patched build ends when it cannot go on."""

import subprocess
import sys

import pytest

LOAD = """
import sys
from ctypes import CDLL, Structure, c_bool, c_int64, c_size_t, c_void_p
ggml = CDLL(sys.argv[1])
"""


def last_words(built, script, **variables):
    command = [sys.executable, "-c", LOAD + script, built.drive]
    done = subprocess.run(command, env={"GGML_BITSTATE_LAST_WORDS": "1"} | variables, capture_output=True, text=True)
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    ("file", "blame"),
    [("ggml/src/ggml-cpu/bitstate/ggml/walk.h", "fault in BitState (ggml/walk.h:7"), ("src/llama.cpp", "your flags")],
)
def test_a_failed_assertion_is_blamed_on_its_owner(built, file, blame):
    status, said = last_words(built, f"ggml.ggml_abort(b'/bitstate/{file}', 7, b'failed')")
    assert status == 2 and blame in said
