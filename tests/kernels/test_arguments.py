"""The Python API answers a wrong type as it answers a wrong value."""

import threading

import numpy as np
import pytest
from samples import gaussian, random_raw

from ggml_bitstate import BitStateError, Matrix, PlanesHead, dequantize
from ggml_bitstate.study.measure.rooflines import Probe

RAW, X = random_raw(2, 256), gaussian(256)


def matvec(*arguments):
    return Matrix(RAW, "PQ2_0", 256).matvec(*arguments)


def top_k(*arguments, **options):
    return PlanesHead(gaussian(9, 256)).top_k(*arguments, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Matrix(RAW, "PQ2_0", 256.0), "cols is 256.0"),
        (lambda: Matrix(RAW, "PQ2_0", "256"), "cols is '256'"),
        (lambda: Matrix(RAW, 142, 256), "unknown type 142"),
        (lambda: Matrix("text", "PQ2_0", 256), "raw is a str"),
        (lambda: Matrix(RAW, "PQ2_0", 256, 3), "unknown kernel 3"),
        (lambda: Matrix(RAW, "PQ2_0", 256, isa=2), "'2' is not available"),
        (lambda: dequantize([0] * 34, "PQ2_0"), "raw is a list"),
        (lambda: dequantize(np.zeros(17, object), "PQ2_0"), "pass the blocks as bytes"),
        (lambda: matvec(1j * X), "complex64"),
        (lambda: matvec([X, X[:5]]), "real numbers"),
        (lambda: matvec(["one"] * 256), "real numbers"),
        (lambda: matvec({}), "real numbers"),
        (lambda: matvec(X, 2.0), "threads is 2.0"),
        (lambda: matvec(X, 10**12), "threads is"),
        (lambda: PlanesHead(1j * gaussian(2, 2)), "complex"),
        (lambda: top_k(1j * X, 1), "complex"),
        (lambda: top_k(X, 2.0), "k is 2.0"),
        (lambda: top_k(X, 2, max_candidates=2.5), "max_candidates is 2.5"),
        (lambda: top_k(X, 2, threads=None), "threads is None"),
    ],
)
def test_wrong_types(call, message):
    with pytest.raises(BitStateError, match=message):
        call()


def test_numpy_integers_and_strided_buffers_are_taken():
    strided = memoryview(np.repeat(RAW.ravel(), 2).tobytes())[::2]
    assert np.array_equal(Matrix(strided, "PQ2_0", np.int64(256)).matvec(X.tolist(), np.int8(2)), matvec(X))
    assert top_k(X, np.int32(2), max_candidates=10**30).ids.tolist() == top_k(X, 2).ids.tolist()


def test_a_thread_that_the_system_refuses_is_an_error(monkeypatch):
    start = threading.Thread.start

    def start_a_few(thread):
        if threading.active_count() >= most:
            raise RuntimeError("can't start new thread")
        start(thread)

    most = threading.active_count() + 3
    monkeypatch.setattr(threading.Thread, "start", start_a_few)
    for call in (lambda: matvec(X, 500), lambda: top_k(X, 1, threads=4), Probe(4).sample):
        with pytest.raises(BitStateError, match="would not start"):
            call()
    assert np.array_equal(matvec(X, 3), matvec(X))
