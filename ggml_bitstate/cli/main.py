"""The entry point, and what each kind of failure looks like."""

import errno
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence

from ..base.environment import require_unix
from ..base.errors import BitStateError, CheckFailed
from ..base.messages import log
from .options import parse

KILLED_BY = 128  # a shell's exit status for a signal is this and its number


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0; 1 if a kernel failed its check; 2 for a problem that the message explains; 130 if interrupted."""

    def run() -> int:
        options = parse(list(sys.argv[1:] if argv is None else argv))
        require_unix()
        from .dispatch import dispatch

        return dispatch(options)

    return reporting_errors(run)


def bitstate(*words: str) -> int:
    return main(words)


def _drop_unwritten_output() -> None:
    """Python would try it again as it ends, and print that failure too."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def reporting_errors(command: Callable[[], int]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a result must not be lost to an ASCII terminal
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = command()
        print(end="", flush=True)  # so that a failure to write is reported here, and not as Python ends
        return status
    except BitStateError as error:
        log.error(f"{error}")
        return 1 if isinstance(error, CheckFailed) else 2
    except MemoryError:
        log.error("out of memory: close other programs, or use a smaller model.")
    except OSError as error:
        _drop_unwritten_output()
        if isinstance(error, BrokenPipeError):
            return KILLED_BY + signal.SIGPIPE
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = (
            "the disk is full: free some space and run the command again" if full else "check the path and its rights"
        )
        log.error(f"{error.strerror or error}{f' ({error.filename})' if error.filename else ''}: {remedy}.")
    except KeyboardInterrupt:
        log.info("interrupted")
        return KILLED_BY + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, before)
    return 2
