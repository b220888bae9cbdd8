"""Whether the sides of a comparison have the memory and the cores that they need."""

from ...base import machine
from ...base.heads import DENSE, Head
from ...base.isas import Isa
from ...base.kernel_names import MAINLINE
from ...base.messages import log
from ...base.setups import Setup
from ...models.context_bytes import Context
from ...models.model import Model
from ...models.weight_bytes import copied_by_stock, weight_memory
from ...run.choice import head_notice
from ...run.memory import require_memory
from ...run.plan import too_many_threads


def usable_heads(model: Model, heads: list[Head]) -> list[Head]:
    """`heads` after "dense", without those that would leave this model's head alone."""
    for head in heads:
        if head.has_two_stages:
            log.info(head_notice(model, head))
    return list(dict.fromkeys([DENSE, *(head for head in heads if not head.has_two_stages or model.takes_head(head))]))


def memory_for(model: Model, setups: list[Setup], context: Context, isa: Isa | None = None) -> int:
    """Sides that map the same file share it; the others hold a copy each."""
    mapped = [s for s in setups if s.kernel.reads_in_place]
    copied = {s: copied_by_stock(model, s.kernel) for s in mapped}
    files: dict[bool, int] = {}
    for side in mapped:
        in_file = weight_memory(model, side.kernel, isa) - copied[side]
        files[side.kernel == MAINLINE] = max(files.get(side.kernel == MAINLINE, 0), in_file)
    packed = sum(weight_memory(model, s.kernel, isa) for s in setups if s not in mapped)
    return packed + sum(map(copied.__getitem__, mapped)) + sum(files.values()) + context.memory(model) * len(setups)


def warn_of_busy_cores(threads: int) -> None:
    """Just before timing, when no work of our own is running."""
    usable = machine.usable_cores()
    if (idle := machine.idle_cores(least=0)) < min(threads, usable):
        log.warning(
            f"other programs keep {usable - idle} of the {usable} cores busy, so speeds will be low and ratios "
            "unreliable: stop those programs, or use fewer threads with -t"
        )


def check_fit(model: Model, setups: list[Setup], threads: list[int], context: Context, isa: Isa | None = None) -> None:
    what = f"running {model.name} on {len(setups)} sides at once, each with a context of {context.tokens} tokens,"
    remedy = "close other programs, name fewer kernels with -k, ask for fewer tokens, or use a smaller model"
    require_memory(memory_for(model, setups, context, isa), what, remedy)
    if warning := too_many_threads(max(threads), machine.resources()):
        log.warning(warning)
