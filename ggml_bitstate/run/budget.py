"""The memory that a tool's flags ask for, and limits for what a server would otherwise go on keeping."""

import os
from dataclasses import replace

from ..base import storage
from ..base.isas import Isa
from ..base.kernel_names import Kernel
from ..base.messages import log
from ..base.programs import BENCH, Program
from ..models.context_bytes import Context
from ..models.model import Model
from .choice import LEAST_CONTEXT
from .memory import NO_CHECK, kernel_that_fits, memory_left, require_room, require_sane_context
from .tools import flags as flag
from .tools.flags import Option
from .tools.invocation import Invocation

MIB = 1 << 20
MTP, USUAL_DRAFTS = "draft-mtp", 3  # llama.cpp's name for it, and its tokens a step
MOST_CHECKPOINTS = 8  # for each slot
KEPT_SHARE = 0.25  # of the memory that is left, for checkpoints and then for the prompt cache
_BENCH_DEFAULTS = {flag.BENCH_PROMPT: 512, flag.BENCH_GENERATED: 128}


def _count(call: Invocation, option: Option) -> int:
    """0 if it is not given, or negative."""
    return max((call.numbers(option) or [0])[-1], 0)


def slots_of(call: Invocation, program: Program) -> int:
    return _count(call, flag.PARALLEL) or program.slots or 1


def _bench_tokens(call: Invocation) -> int:
    lengths = [max(call.numbers(option) or [default]) for option, default in _BENCH_DEFAULTS.items()]
    pairs = call.numbers(flag.BENCH_BOTH)
    lengths += map(sum, zip(pairs[::2], pairs[1::2], strict=False))
    return max(lengths) + max(call.numbers(flag.BENCH_DEPTH), default=0)


def context_of(call: Invocation, program: Program, model: Model) -> Context:
    """The largest that the tool will make."""
    key, value = ((call.values(option) or ["f16"])[-1] for option in (flag.KEY_TYPE, flag.VALUE_TYPE))
    if call.tool == BENCH:
        return Context(_bench_tokens(call), key, value)
    tokens = (call.numbers(flag.CONTEXT) or [program.default_context])[-1] or model.setting("context_length")
    projectors = map(storage.user_path, call.values(flag.PROJECTOR)[-1:])
    other_bytes = MIB * _count(call, flag.PROMPT_CACHE) + sum(p.stat().st_size for p in projectors if p.is_file())
    context = Context(tokens, key, value, slots_of(call, program), _count(call, flag.CHECKPOINTS), other_bytes)
    kinds = ",".join(call.values(flag.SPECULATION))
    if "draft-" in kinds or call.values(flag.DRAFT):
        return _with_drafts(call, context, MTP in kinds)
    return context


def _with_drafts(call: Invocation, context: Context, by_mtp: bool) -> Context:
    return replace(context, drafts=_count(call, flag.DRAFTED_TOKENS) or USUAL_DRAFTS, drafts_by_mtp=by_mtp)


def has_memory_for_mtp(call: Invocation, program: Program, model: Model, kernel: Kernel, isa: Isa | None) -> bool:
    """Beside the context that the user asked for, or else the shortest that we would choose."""
    context = _with_drafts(call, context_of(call, program, model), by_mtp=True)
    context = context if call.values(flag.CONTEXT) else replace(context, tokens=LEAST_CONTEXT)
    return bool(os.environ.get(NO_CHECK)) or memory_left([model], kernel, context, isa) >= 0


def _limit_what_is_kept(
    call: Invocation, program: Program, models: list[Model], kernel: Kernel, isa: Isa | None
) -> None:
    """llama.cpp's own limits are 32 checkpoints a slot and 8 GiB of prompts, whatever the machine has."""

    def allowance(context: Context) -> int:
        return int(KEPT_SHARE * max(memory_left(models, kernel, context, isa), 0))

    context = context_of(call, program, models[0])
    one_for_each_slot = context.sequences * sum(map(context.checkpoint_bytes, models))
    call.supply(flag.CHECKPOINTS, min(allowance(context) // max(one_for_each_slot, 1), MOST_CHECKPOINTS))
    context = context_of(call, program, models[0])
    as_much_again = sum(map(context.state_bytes, models)) + MIB
    call.supply(flag.PROMPT_CACHE, min(allowance(context), as_much_again) // MIB)
    if call.values(flag.PROMPT_CACHE)[-1].startswith("-"):
        log.warning("the prompt cache has no limit, so the memory check leaves it out: give --cache-ram a size in MiB")


def fit(call: Invocation, program: Program, models: list[Model], kernel: Kernel, isa: Isa | None) -> Kernel:
    """The kernel with which a main model fits in memory beside its drafts. `call` gains any limits that it lacks."""
    context = context_of(call, program, models[0])
    if call.tool == BENCH:
        require_sane_context(models[0], context.tokens, "-d and -n or -p")
    kernel = kernel_that_fits(models, kernel, context, isa)
    if program.slots:
        _limit_what_is_kept(call, program, models, kernel, isa)
    setting = "-d, -p and -n" if call.tool == BENCH else "-c"
    require_room(models, kernel, context_of(call, program, models[0]), setting, isa)
    return kernel
