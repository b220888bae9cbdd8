"""From a command line to a running tool: check the flags, open the models, build, plan, and write the arguments."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from ...base import machine
from ...base.background import meanwhile
from ...base.heads import DENSE
from ...base.kernel_names import INT8
from ...base.messages import log
from ...base.programs import BENCH, SERVER, Program, program_named
from ...base.setups import Setup
from ...build.builder import Build
from ...build.patches import read_source
from ...models.model import Model
from ...verify.tree_trial import trusted_build
from ..memory import require_sane_context
from ..plan import MTP, NO_DRAFTS, Plan, make_plan
from ..request import Request
from . import flag_values, model_flags, text_files
from . import flags as flag
from .invocation import Invocation
from .reading import with_flags

_ORIGINS_PATCH, _PACING_PATCH = "0019", "0021"


@dataclass(frozen=True)
class Command:
    made: Build
    tool: str
    arguments: list[str]
    env: dict[str, str]

    @property
    def program(self) -> Path:
        return self.made.bin / self.tool

    def exec_tool(self) -> NoReturn:
        """The tool takes the place of this process, so signals and the exit status are its own."""
        sys.stdout.flush()
        os.execve(self.program, [self.tool, *self.arguments], self.env)


@dataclass(frozen=True)
class PlannedCommand(Command):
    plan: Plan

    def exec_tool(self) -> NoReturn:
        self.plan.announce()
        super().exec_tool()


def warn_if_open_to_pages(made: Build) -> None:
    if not made.has_patch(_ORIGINS_PATCH):
        log.warning(f"patch {_ORIGINS_PATCH} did not fit {made.tree.name}, so web pages may reach it: set --api-key")


def _within_the_tree(request: Request, mains: list[Model], made: Build) -> Request:
    """With only those drafts that it can make."""
    if request.speculation or made.has_patch(_PACING_PATCH):
        return request
    has_drafter = MTP in read_source(made.home / "llama.cpp/common/speculative.cpp")
    by_mtp = has_drafter and any(model.has_mtp_layer for model in mains)
    outcome = "drafts have llama.cpp's fixed length, which may lose" if by_mtp else "there are no drafts"
    log.info(f"patch {_PACING_PATCH} did not fit {made.tree.name}, so {outcome}")
    return replace(request, paces_drafts=False, speculation=None if by_mtp else NO_DRAFTS)


def _write(plan: Plan, request: Request, call: Invocation) -> None:
    """This is the one place where a plan becomes a tool's arguments. The user's own flags stay as they are."""
    call.supply(flag.THREADS, plan.threads)
    call.supply(flag.CONTEXT, plan.context if request.context is None else None)
    call.supply(flag.SPECULATION, plan.speculation if request.speculation is None else None)
    if plan.paced_drafts:
        call.supply(flag.DRAFTED_TOKENS, plan.paced_drafts)
        call.supply(flag.LOOKED_UP_TOKENS, plan.paced_drafts)
        call.env["GGML_BITSTATE_DRAFTS"] = "1"
    call.supply(flag.CHECKPOINTS, plan.checkpoints)
    call.supply(flag.PROMPT_CACHE, plan.prompt_cache_mib)
    if call.tool == SERVER and request.chooses and not call.inherited(flag.SHARED_CONTEXT):
        call.env[flag.SHARED_CONTEXT.variables[0]] = "1"  # an argument overrides it, and an older tree ignores it
    if sampling := plan.sampling:
        for field, value in sampling.when(request.thinks).items():
            call.supply(flag.SAMPLING[field], value)
        modes = {"thinking": sampling.thinking, "plain": sampling.plain}
        call.env["GGML_BITSTATE_SAMPLING"] = json.dumps(modes)  # patch 0018 chooses again for each request


def _planned(
    call: Invocation, program: Program, request: Request, source: str | None, check: Callable[[Model], None]
) -> tuple[Plan, Build]:
    """`call` then says all that the plan does."""
    flag_values.require_repacking(call, Setup(request.kernel or INT8, request.head or DENSE, request.encoding))
    flag_values.check(call, program)
    with meanwhile(lambda: trusted_build(source, (call.tool,))):
        model_flags.download_hub_models(call, program)
        models = model_flags.open_models(call, program, request, source)
        mains, drafts = ([*models[option].values()] for option in (flag.MODEL, flag.DRAFT))
        request = with_flags(request, call)
        for model in mains:
            check(model)
            if call.tool == BENCH:
                require_sane_context(model, request.context or 0, "-d and -n or -p")
        # So that a refusal waits for no build.
        make_plan(request, program, mains, drafts, request.resources or machine.resources())
    made = trusted_build(source, (call.tool,))

    for draft in drafts:
        model_flags.require_known_architecture(draft, made)
    if request.chooses and program.slots:
        request = _within_the_tree(request, mains, made)
    if call.tool == SERVER:
        warn_if_open_to_pages(made)
    plan = make_plan(request, program, mains, drafts, request.resources or machine.resources(request.needs_idle_cores))
    model_flags.name_loadable_files(call, models, plan.setup, made)
    model_flags.name_the_routers_files(call, plan, source, made)
    _write(plan, request, call)
    return plan, made


def prepare(
    call: Invocation, request: Request, source: str | None = None, check: Callable[[Model], None] = lambda _: None
) -> PlannedCommand:
    """`check` may refuse a main model, before anything is built."""
    program = program_named(call.tool, source)
    for option in flag.TEXT_FILES if program.computes else ():
        call.rewrite(option, text_files.as_utf_8)
    if program.takes_model:
        plan, made = _planned(call, program, request, source, check)
    else:
        plan, made = make_plan(request, program, [], [], machine.resources()), trusted_build(source, (call.tool,))
    own = plan.setup.variables(plan.isa, plan.threads, program.only_times) | {"GGML_BITSTATE_ABORT_HANDLER": "1"}
    return PlannedCommand(made, call.tool, call.arguments, call.env | own, plan)


def run_command_line(words: list[str], request: Request, source: str | None) -> NoReturn:
    tool, *arguments = words or [""]
    call = Invocation(tool, arguments)
    call.env["GGML_BITSTATE_REPORT"] = "1"
    prepare(call, request, source).exec_tool()
