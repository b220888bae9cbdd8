"""Values of flags with which llama.cpp aborts, hangs or prints rubbish. abort_handler.cpp has other aborts."""

import math

from ...base.errors import BitStateError
from ...base.heads import DENSE
from ...base.messages import log
from ...base.programs import BENCH, Program
from ...base.setups import Setup
from . import flags as flag
from .flags import Option
from .invocation import Invocation

LEAST_SERVER_BATCH = 32  # tokens; it must hold a token and the drafts of every slot
MOST_LAYERS, MOST_SLOTS = 512, 256  # llama.cpp's own
_MIROSTAT = Option(("--mirostat",))
_LAYERS_ON_CPU = Option(("-ncffn", "--n-cpu-ffn", "-ncmoe", "--n-cpu-moe"))
_ROPE_SCALE = Option(("--rope-scale",), ("LLAMA_ARG_ROPE_SCALE",))
_SAMPLERS = ("--temp", "--temperature", "--top-p", "--min-p", "--typical")
_PENALTIES = ("--repeat-penalty", "--presence-penalty", "--frequency-penalty")
_RULES = (
    (flag.BATCH, lambda n: n >= 1, "1 or more"),
    (flag.CONTEXT, lambda n: n == 0 or n >= 2, "2 or more, or 0 for the trained length"),
    (flag.PARALLEL, lambda n: n != 0 and n <= MOST_SLOTS, f"1 to {MOST_SLOTS}"),
    (_MIROSTAT, lambda n: n in (0, 1, 2), "0, 1 or 2"),
    (_LAYERS_ON_CPU, lambda n: n <= MOST_LAYERS, f"at most {MOST_LAYERS}"),
    (_ROPE_SCALE, lambda n: n > 0, "more than 0"),
    *((Option((name,)), math.isfinite, "a finite number") for name in (*_SAMPLERS, *_PENALTIES)),
)


def _number(call: Invocation, option: Option) -> float | None:
    """Whatever is no number is left for the tool to judge."""
    try:
        return float(call.values(option)[-1])
    except (IndexError, ValueError):
        return None


def check(call: Invocation, program: Program) -> None:
    """Refuses those that are wrong, and puts a small batch in the form that a server can run."""
    if call.tool == BENCH:
        return
    for option, is_right, right in _RULES:
        if (number := _number(call, option)) is not None and not is_right(number):
            raise BitStateError(f"{'/'.join(option.flags)} is {call.values(option)[-1]}: use {right}.")
    batch, least = _number(call, flag.BATCH), max(LEAST_SERVER_BATCH, call.number(flag.PARALLEL) or program.slots)
    if program.slots and batch and batch < least:
        computed = f"{min(batch, _number(call, flag.MICRO_BATCH) or batch):g}"
        call.replace(flag.BATCH, [str(least)])
        call.replace(flag.MICRO_BATCH, [computed])
        log.info(f"-b {batch:g} runs as -b {least} -ub {computed}, which computes as few tokens at a time")


def require_repacking(call: Invocation, setup: Setup) -> None:
    """Our kernels and heads exist only as a repacking buffer."""
    if call.tool == BENCH:
        off = set(call.values(flag.REPACK)) == {"0"}
    else:
        off = call.is_turned_off(flag.REPACK, flag.NO_REPACK)
    if off and not (setup.kernel.is_stock and setup.head == DENSE):
        raise BitStateError(
            f"repacking is turned off (--no-repack, --repack 0 or LLAMA_ARG_REPACK), so stock would run in place of "
            f"{setup}: leave it on, or use -k stock."
        )
