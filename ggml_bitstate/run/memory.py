"""What fits in memory, and the refusal of what does not."""

import functools
import os
from dataclasses import dataclass, replace

from ..base import machine
from ..base.errors import BitStateError, size_text
from ..base.isas import Isa
from ..base.kernel_names import BASE_3, INT8, INT8_GROUPS, INT8_MAPPED, Kernel
from ..base.messages import log
from ..models.context_bytes import Context
from ..models.model import Model
from ..models.weight_bytes import weight_memory

NO_CHECK = "BITSTATE_NO_MEMORY_CHECK"
MIB = 1 << 20
ABSURD_CONTEXT = 8  # times the trained one
LEAST_CONTEXT, MOST_CONTEXT, CONTEXT_STEP = 512, 32_768, 256  # tokens
CACHE_SHARE = 0.5  # of the memory that is left beside the weights
KEPT_SHARE = 0.25  # of the memory that is left, for checkpoints and then for the prompt cache
MOST_CHECKPOINTS = 8  # for each slot
_SMALLER_FORMS = {INT8: (BASE_3, INT8_MAPPED), INT8_GROUPS: (INT8_MAPPED,), BASE_3: (INT8_MAPPED,)}
_OVERRIDE = f"To try anyway, pass --no-memory-check or set {NO_CHECK}=1."


def checks_memory() -> bool:
    return not os.environ.get(NO_CHECK)


def _require(needed: int, free: int, what: str, remedy: str) -> None:
    if needed > free:
        raise BitStateError(
            f"{what} needs about {size_text(needed)} of memory, and {size_text(free)} is free: {remedy}. {_OVERRIDE}"
        )


def require_memory(needed: int, what: str, remedy: str) -> None:
    if checks_memory():
        _require(needed, machine.free_memory(), what, remedy)


def require_sane_context(model: Model, tokens: int, setting: str) -> None:
    trained = model.setting("context_length")
    if not trained or tokens <= trained:
        return
    problem = f"{setting} come to {tokens} tokens, and {model.name} was trained for {trained}"
    if tokens > ABSURD_CONTEXT * trained and checks_memory():
        raise BitStateError(f"{problem}: ask for fewer. {_OVERRIDE}")
    log.warning(f"{problem}")


@dataclass(frozen=True)
class Budget:
    """A main model and any draft models in one process, and the memory that is free for them."""

    models: list[Model]
    kernel: Kernel
    isa: Isa | None
    free: int

    @functools.cached_property
    def weights(self) -> int:
        return sum(weight_memory(model, self.kernel, self.isa) for model in self.models)

    def left(self, context: Context) -> int:
        """Once they are loaded. It is negative if they do not fit."""
        return self.free - self.weights - context.memory(*self.models)

    def fitting_kernel(self, context: Context) -> Kernel:
        """Its own, unless that is a form of int8 and only a slower one fits."""
        kernels = (self.kernel, *_SMALLER_FORMS.get(self.kernel, ()))
        return next((own for own in kernels if replace(self, kernel=own).left(context) >= 0), self.kernel)

    def best_context_tokens(self, context: Context) -> int:
        step_bytes = sum(replace(context, tokens=CONTEXT_STEP).cache_bytes(model) for model in self.models)
        fitting = int(CACHE_SHARE * self.left(replace(context, tokens=0)) / max(step_bytes, 1)) * CONTEXT_STEP
        return min(max(fitting, LEAST_CONTEXT), MOST_CONTEXT, self.models[0].setting("context_length") or MOST_CONTEXT)

    def _allowance(self, context: Context) -> int:
        return int(KEPT_SHARE * max(self.left(context), 0))

    def best_checkpoints(self, context: Context) -> int:
        """llama.cpp's own limit is 32 a slot, whatever the machine has."""
        one_for_each_slot = context.sequences * sum(map(context.checkpoint_bytes, self.models))
        return min(self._allowance(context) // max(one_for_each_slot, 1), MOST_CHECKPOINTS)

    def best_prompt_cache_mib(self, context: Context) -> int:
        """As much again as the context holds. llama.cpp's own limit is 8 GiB, whatever the machine has."""
        return min(self._allowance(context), sum(map(context.state_bytes, self.models)) + MIB) // MIB

    def require_room(self, context: Context, setting: str) -> None:
        """The refusal names the first part that does not fit. `setting` is how the user would shorten the context."""
        what = " with ".join(model.name for model in self.models)
        needed, cache = self.free - self.left(context), sum(map(context.cache_bytes, self.models))
        _require(self.free - self.left(Context(0)), self.free, what, "close other programs, or use a smaller model")
        remedy = "lower -np, --cache-ram or --ctx-checkpoints, or leave out drafts or the projector"
        _require(needed - cache, self.free, f"{what} with what the server keeps", remedy)
        fitting = (
            int(0.9 * (self.free - needed + cache) / max(cache, 1) * context.tokens) // CONTEXT_STEP * CONTEXT_STEP
        )
        remedy = f"shorten it with {setting}; about {fitting} tokens would fit"
        _require(needed, self.free, f"{what} at a context of {context.tokens} tokens", remedy)
