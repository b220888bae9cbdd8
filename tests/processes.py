"""Watches the processes that a command starts."""

import time

import psutil


def once_it_has_children(process, count):
    """The workers of a measurement, which start after its first line of progress."""
    next(line for line in process.stderr if "repetition" in line)
    while len(children := psutil.Process(process.pid).children()) < count:
        assert process.poll() is None
        time.sleep(0.05)
    return children
