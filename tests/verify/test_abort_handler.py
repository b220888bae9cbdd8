"""How a program on the patched build ends when it cannot go on."""

import subprocess
import sys

import pytest

LOAD = """
import sys
from ctypes import CDLL, Structure, c_bool, c_int64, c_size_t, c_void_p
ggml = CDLL(sys.argv[1])
"""


def ending_of(built, script, **variables):
    command = [sys.executable, "-c", LOAD + script, built.drive]
    done = subprocess.run(command, env={"GGML_BITSTATE_ABORT_HANDLER": "1"} | variables, capture_output=True, text=True)
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    ("file", "blame"),
    [("ggml/src/ggml-cpu/bitstate/ggml/walk.h", "fault in BitState (ggml/walk.h:7"), ("src/llama.cpp", "your flags")],
)
def test_a_failed_assertion_is_blamed_on_its_owner(built, file, blame):
    status, said = ending_of(built, f"ggml.ggml_abort(b'/bitstate/{file}', 7, b'failed')")
    assert status == 2 and blame in said


VIEW = """
class Params(Structure):
    _fields_ = [("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool)]

def call(name, *arguments):
    getattr(ggml, name).restype = c_void_p
    return c_void_p(getattr(ggml, name)(*arguments))

TQ2_0, context = 35, call("ggml_init", Params(1 << 20, None, True))
weights = call("ggml_new_tensor_2d", context, TQ2_0, c_int64(256), c_int64(64))
call("ggml_view_1d", context, weights, c_int64(256), c_size_t(0))
call("ggml_backend_alloc_ctx_tensors_from_buft", context, call("ggml_backend_cpu_bitstate_buffer_type"))
"""


def test_a_view_is_refused_unless_the_blocks_are_as_stored(built):
    status, said = ending_of(built, VIEW, GGML_BITSTATE_KERNEL="int8")
    assert status == 2 and "which is repacked: use the kernel int8-mapped" in said
    assert ending_of(built, VIEW, GGML_BITSTATE_KERNEL="int8-mapped") == (0, "")
