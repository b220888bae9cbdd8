"""The entry point, and what each kind of failure looks like."""

import errno
import io
import signal
import sys
from collections.abc import Callable, Sequence

from ..environment import require_unix
from ..errors import BitStateError, CheckFailed
from ..messages import log
from .options import parse


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0; 1 if a kernel failed its check; 2 for a problem that the message explains; 130 if interrupted."""

    def run() -> int:
        options = parse(list(sys.argv[1:] if argv is None else argv))
        require_unix()
        from .commands import dispatch

        return dispatch(options)

    return reporting_errors(run)


def reporting_errors(command: Callable[[], int]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a result must not be lost to an ASCII terminal
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return command()
    except BitStateError as error:
        log.error(f"{error}")
        return 1 if isinstance(error, CheckFailed) else 2
    except MemoryError:
        log.error("out of memory: close other programs, or use a smaller model.")
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = (
            "the disk is full: free some space and run the command again" if full else "check the path and its rights"
        )
        log.error(f"{error.strerror or error}{f' ({error.filename})' if error.filename else ''}: {remedy}.")
    except KeyboardInterrupt:
        log.info("interrupted")
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
    return 2
