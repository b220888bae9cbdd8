"""Whether models fit in memory."""

import os

from ..base import machine
from ..base.errors import BitStateError, size_text
from ..base.isas import Isa
from ..base.kernel_names import BASE_3, INT8, INT8_GROUPS, INT8_MAPPED, Kernel
from ..base.messages import log
from ..models.context_bytes import Context
from ..models.model import Model
from ..models.weight_bytes import weight_memory

NO_CHECK = "BITSTATE_NO_MEMORY_CHECK"
ABSURD_CONTEXT = 8  # times the trained one
_OVERRIDE = f"To try anyway, pass --no-memory-check or set {NO_CHECK}=1."
_SMALLER_FORMS = {INT8: (BASE_3, INT8_MAPPED), INT8_GROUPS: (INT8_MAPPED,), BASE_3: (INT8_MAPPED,)}


def require_memory(needed: int, what: str, remedy: str = "close other programs, or use a smaller model") -> None:
    if not os.environ.get(NO_CHECK) and needed > (free := machine.free_memory()):
        raise BitStateError(
            f"{what} needs about {size_text(needed)} of memory, and {size_text(free)} is free: {remedy}. {_OVERRIDE}"
        )


def memory_left(models: list[Model], kernel: Kernel, context: Context, isa: Isa | None) -> int:
    """Once they are loaded. It is negative if they do not fit."""
    return machine.free_memory() - sum(weight_memory(model, kernel, isa) for model in models) - context.memory(*models)


def kernel_that_fits(models: list[Model], kernel: Kernel, context: Context, isa: Isa | None) -> Kernel:
    """`kernel`, unless it is a form of int8 and only a slower one fits in memory."""
    if (
        kernel not in _SMALLER_FORMS
        or os.environ.get(NO_CHECK)
        or (left := memory_left(models, kernel, context, isa)) >= 0
    ):
        return kernel
    for smaller in _SMALLER_FORMS[kernel]:
        if memory_left(models, smaller, context, isa) >= 0:
            log.warning(
                f"{kernel} needs about {size_text(-left)} more memory than is free, so {smaller} runs instead: it "
                "needs less, and is slower"
            )
            return smaller
    return kernel


def require_room(models: list[Model], kernel: Kernel, context: Context, setting: str, isa: Isa | None = None) -> None:
    """For models that one process holds together. `setting` is how the user would shorten the context."""
    weights = sum(weight_memory(model, kernel, isa) for model in models)
    what = " with ".join(model.name for model in models)
    needed, cache = context.memory(*models), sum(map(context.cache_bytes, models))
    require_memory(weights + Context(0).memory(*models), what)
    remedy = "lower -np, --cache-ram or --ctx-checkpoints, or leave out drafts or the projector"
    require_memory(weights + needed - cache, f"{what} with what the server keeps", remedy)
    room = machine.free_memory() - (weights + needed - cache)
    fitting = int(0.9 * room / max(cache, 1) * context.tokens) // 256 * 256
    what += f" at a context of {context.tokens} tokens"
    require_memory(weights + needed, what, f"shorten it with {setting}; about {fitting} tokens would fit")


def require_sane_context(model: Model, tokens: int, setting: str) -> None:
    trained = model.setting("context_length")
    if not trained or tokens <= trained:
        return
    problem = f"{setting} come to {tokens} tokens, and {model.name} was trained for {trained}"
    if tokens > ABSURD_CONTEXT * trained and not os.environ.get(NO_CHECK):
        raise BitStateError(f"{problem}: ask for fewer. {_OVERRIDE}")
    log.warning(f"{problem}")
