"""Applies the options that commands share, and runs the command."""

import os
from argparse import Namespace
from pathlib import Path

from ..base import storage
from ..base.environment import variables
from ..base.isas import Isa
from ..base.messages import log
from ..base.setups import ONLY, REST
from ..models.model import ORDER_VARIABLE
from ..reference.i2_s import Order
from ..run.memory import NO_CHECK
from .commands import run_command
from .shared import keep_stdout_for_results


def _warn_of_unused_variables(options: Namespace) -> None:
    names = ("KERNEL", "THREADS", "HEAD", "HEAD_TOP", "ENCODING", "TRY_OP", "ROUNDING")
    unused = [f"GGML_BITSTATE_{name}" for name in names]
    for name in filter(os.environ.get, unused if "only" in options else [*unused, ONLY, REST]):
        log.warning(f"{name} has no effect on `bitstate {options.command}`, whose flags say what runs")


def dispatch(options: Namespace) -> int:
    """Runs the command, and returns its exit status."""
    for name, value in vars(options).items():
        if isinstance(value, Path):
            setattr(options, name, storage.user_path(value))
    if "isa" in options:
        options.isa = Isa.optional(options.isa)
        _warn_of_unused_variables(options)
    if getattr(options, "rounding", None) or getattr(options, "kernel_file", None):
        keep_stdout_for_results()
    settings = {NO_CHECK: "1"} if getattr(options, "no_memory_check", False) else {}
    if order := getattr(options, "i2s_order", None):
        settings[ORDER_VARIABLE] = Order.named(order).name
    with variables(settings):
        return run_command(options)
