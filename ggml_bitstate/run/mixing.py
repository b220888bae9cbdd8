"""A mixed model, whose matrices run on two kernels."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..base.errors import BitStateError
from ..base.kernel_names import F32, Kernel
from ..base.setups import ONLY, REST, Setup
from ..models.model import Model


class Mix(NamedTuple):
    only: str = ""  # the tensors that get the kernel, by a part of their names; empty for all
    rest: Kernel = F32

    @classmethod
    def asked(cls, only: str | None, rest: str | None) -> "Mix":
        """By --only and --rest, or else by the environment."""
        only = os.environ.get(ONLY, "") if only is None else only
        mix = cls(only, Kernel(rest or os.environ.get(REST) or F32))
        if not only and mix.rest != F32:
            raise BitStateError(f"--rest ({REST}) is for what --only leaves out: add --only, such as --only ffn_down.")
        if mix.rest.is_stock:
            raise BitStateError(
                f"--rest ({REST}) is {mix.rest}, which cannot share a model: use one of ours, such as int8."
            )
        return mix

    def applied_to(self, setup: Setup, models: Sequence[Model]) -> Setup:
        """Stock stays whole, since it is the baseline."""
        if not self.only or setup.kernel.is_stock:
            return setup
        if setup.rounding:
            raise BitStateError(
                f"a rounding is told each tensor's name, and chooses for itself: leave out --only ({ONLY})."
            )
        mixed = replace(setup, only=self.only, rest=self.rest)
        for model in models:
            if not any(mixed.picks(tensor.name) for tensor in model.tensors.values() if tensor.format):
                raise BitStateError(
                    f"--only ({ONLY}) is {self.only!r}, and no ternary tensor of {model.name} has that at the start of "
                    "its name or after a dot: use a part such as ffn_down or blk.3."
                )
        return setup if Setup(setup.kernel, encoding=setup.encoding) == Setup(self.rest) else mixed
