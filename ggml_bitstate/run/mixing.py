"""A mixed model, whose matrices run on two kernels. --only and --rest ask for one through the environment."""

import os
from dataclasses import replace

from ..base.errors import BitStateError
from ..base.kernel_names import F32, Kernel
from ..base.setups import ONLY, REST, Setup
from ..models.model import Model


def mixed_as_asked(setup: Setup, models: list[Model]) -> Setup:
    """Stock stays whole, since it is the baseline."""
    only, rest = os.environ.get(ONLY, ""), Kernel(os.environ.get(REST) or F32)
    if not only and rest != F32:
        raise BitStateError(f"--rest ({REST}) is for what --only leaves out: add --only, such as --only ffn_down.")
    if not only or setup.kernel.is_stock:
        return setup
    if rest.is_stock:
        raise BitStateError(f"--rest ({REST}) is {rest}, which cannot share a model: use one of ours, such as int8.")
    if setup.rounding:
        raise BitStateError(
            f"a rounding is told each tensor's name, and chooses for itself: leave out --only ({ONLY})."
        )
    mixed = replace(setup, only=only, rest=rest)
    for model in models:
        if not any(mixed.picks(tensor.name) for tensor in model.tensors.values() if tensor.format):
            raise BitStateError(
                f"--only ({ONLY}) is {only!r}, and no ternary tensor of {model.name} has that at the start of its name "
                "or after a dot: use a part such as ffn_down or blk.3."
            )
    return setup if Setup(setup.kernel, encoding=setup.encoding) == Setup(rest) else mixed
