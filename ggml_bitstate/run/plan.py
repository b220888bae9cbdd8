"""How a model is to run. `chat`, `serve`, `run` and `Llama` all get that from make_plan, which only computes."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..base.encoding import DEFAULT
from ..base.errors import size_text
from ..base.heads import SKETCH
from ..base.isas import Isa
from ..base.kernel_names import INT8_GROUPS
from ..base.machine import Resources
from ..base.messages import log
from ..base.programs import Program
from ..base.setups import Setup
from ..models.context_bytes import USUAL_DRAFTS, Context
from ..models.model import Model
from .choice import best_head, best_kernel, head_notice
from .memory import LEAST_CONTEXT, MIB, Budget
from .request import Request
from .sampling import Sampling, published_sampling

LOOKUP, MTP, NO_DRAFTS = "ngram-simple", "draft-mtp", "none"  # values of --spec-type
LONGEST_DRAFT = 15  # with its token, the most that keep the logits that each has alone
Notice = tuple[int, str]  # a level of the log, and the text


@dataclass(frozen=True)
class Plan:
    """Whatever is None is left to llama.cpp."""

    setup: Setup
    isa: Isa | None
    threads: int
    slots: int
    context: int | None = None
    speculation: str | None = None
    paced_drafts: int = 0  # the longest, if csrc/tools/drafts.h is to choose the length of each
    checkpoints: int | None = None
    prompt_cache_mib: int | None = None
    sampling: Sampling | None = None
    memory: int = 0  # the bytes that it needs
    notices: tuple[Notice, ...] = ()

    def noting(self, text: str, level: int = logging.INFO) -> "Plan":
        return replace(self, notices=(*self.notices, (level, text)))

    def announce(self) -> None:
        for level, text in dict.fromkeys(self.notices):
            log.log(level, text)


@dataclass(frozen=True)
class _Fitting:
    """The choices that depend on memory, for one main model with any draft models. Each step gives a fuller plan."""

    request: Request
    program: Program
    models: list[Model]
    free_memory: int

    def budget(self, plan: Plan) -> Budget:
        return Budget(self.models, plan.setup.kernel, plan.isa, self.free_memory)

    def context(self, plan: Plan) -> Context:
        """The largest that the program would make under the plan as it stands."""
        tokens = self.program.default_context if plan.context is None else plan.context
        kinds = plan.speculation or ""
        has_drafts = "draft-" in kinds or len(self.models) > 1
        return Context(
            tokens or self.models[0].setting("context_length"),
            *self.request.cache,
            sequences=plan.slots,
            checkpoints=max(plan.checkpoints or 0, 0),
            other_bytes=MIB * max(plan.prompt_cache_mib or 0, 0) + self.request.projector_bytes,
            drafts=plan.paced_drafts or ((self.request.drafted_tokens or USUAL_DRAFTS) if has_drafts else 0),
            drafts_by_mtp=MTP in kinds,
        )

    def has_room(self, plan: Plan) -> bool:
        """Beside the user's context, or else beside the shortest of ours."""
        shortest = replace(plan, context=LEAST_CONTEXT) if plan.context is None else plan
        return not self.request.checks_memory or self.budget(plan).left(self.context(shortest)) >= 0

    def with_drafts(self, plan: Plan) -> Plan:
        """By lookup, and by the model's own layer. A recurrent model keeps a state for each, so it gets few."""
        if plan.speculation or len(self.models) > 1 or not self.program.slots:
            return plan
        model, is_paced = self.models[0], self.request.paces_drafts
        longest = self.request.drafted_tokens or (USUAL_DRAFTS if model.is_recurrent else LONGEST_DRAFT)
        by_lookup = replace(plan, speculation=LOOKUP, paced_drafts=longest) if is_paced else plan
        if model.has_mtp_layer:
            by_both = replace(by_lookup, speculation=f"{LOOKUP},{MTP}" if is_paced else MTP)
            if self.has_room(by_both):
                return by_both
        # Lookups gain only on some texts, so they are not worth a shorter context.
        is_free = self.with_context(by_lookup).context == self.with_context(plan).context
        if model.is_recurrent and not (is_free and self.has_room(by_lookup)):
            return plan.noting("drafts would not fit in memory, so there are none: a lower -np or -c may help")
        unused = "the model's MTP layer would not fit in memory, so it is left unused: a lower -np or -c may help"
        return by_lookup.noting(unused) if model.has_mtp_layer else by_lookup

    def with_context(self, plan: Plan) -> Plan:
        if plan.context is not None or not self.program.generates:
            return plan
        return replace(plan, context=self.budget(plan).best_context_tokens(self.context(plan)))

    def with_kernel_that_fits(self, plan: Plan) -> Plan:
        budget, context = self.budget(plan), self.context(plan)
        if not self.request.checks_memory or (kernel := budget.fitting_kernel(context)) == budget.kernel:
            return plan
        return replace(plan, setup=replace(plan.setup, kernel=kernel)).noting(
            f"{budget.kernel} needs about {size_text(-budget.left(context))} more memory than is free, so {kernel} "
            "runs instead: it needs less, and is slower",
            logging.WARNING,
        )

    def with_limits(self, plan: Plan) -> Plan:
        """On what a server would otherwise go on keeping."""
        if not self.program.slots:
            return plan
        if plan.checkpoints is None:
            plan = replace(plan, checkpoints=self.budget(plan).best_checkpoints(self.context(plan)))
        if plan.prompt_cache_mib is None:
            return replace(plan, prompt_cache_mib=self.budget(plan).best_prompt_cache_mib(self.context(plan)))
        unlimited = "the prompt cache has no limit, so the memory check leaves it out: give --cache-ram a size in MiB"
        return plan.noting(unlimited, logging.WARNING) if plan.prompt_cache_mib < 0 else plan

    def completed(self, plan: Plan) -> Plan:
        if self.request.chooses:
            plan = self.with_context(self.with_drafts(plan))
        plan = self.with_limits(self.with_kernel_that_fits(plan))
        budget, context = self.budget(plan), self.context(plan)
        if self.request.checks_memory:
            budget.require_room(context, self.program.context_setting)
        return replace(plan, memory=max(plan.memory, budget.free - budget.left(context)))


def too_many_threads(threads: int, machine: Resources) -> str | None:
    if threads <= machine.all_cores:
        return None
    return (
        f"{threads} threads on {machine.all_cores} usable cores can be many times slower; use -t {machine.usable_cores}"
    )


def _summary(plan: Plan, request: Request, machine: Resources) -> Iterator[str]:
    setup = plan.setup
    mix = f" on {setup.only} and {setup.rest} on the rest" if setup.only else ""
    yield f"kernel {setup.kernel} ({plan.isa or machine.isa}){mix}"
    if setup.encoding != DEFAULT:
        yield f"the encoding {setup.encoding}"
    if setup.head.has_two_stages:
        yield "a sketch of the head" if setup.head == SKETCH else "the head as planes"
    if plan.context:
        yield f"a context of {plan.context} tokens" + (f" for {plan.slots} slots" if plan.slots > 1 else "")
    if plan.threads > 0:
        is_short = request.threads is None and plan.threads < machine.usable_cores
        yield f"{plan.threads} thread{'s' * (plan.threads > 1)}" + " (other programs hold the other cores)" * is_short
    if plan.speculation != request.speculation:
        sources = {LOOKUP: "lookup", MTP: "the MTP layer"}
        yield "drafts by " + " and by ".join(sources[kind] for kind in str(plan.speculation).split(","))
    if plan.sampling:
        yield f"the sampling of {plan.sampling.family}"


def make_plan(
    request: Request, program: Program, mains: list[Model], drafts: Sequence[Model], machine: Resources
) -> Plan:
    """Fills in what the request leaves open, and refuses what would not fit in memory.

    llama-bench runs each of `mains` in turn, and other programs the last. A router has none, and may load anything.
    """
    kernel = request.kernel or (best_kernel(mains, request.isa, machine) if mains else INT8_GROUPS)
    cores = machine.idle_cores if request.chooses else machine.usable_cores
    plan = Plan(
        Setup(kernel, request.head or best_head(mains), request.encoding),
        request.isa,
        threads=cores if request.threads is None else request.threads,
        slots=max(request.slots or 0, 0) or program.slots or 1,
        context=request.context,
        speculation=request.speculation,
        checkpoints=request.checkpoints,
        prompt_cache_mib=request.prompt_cache_mib,
    )
    if not program.computes:
        return plan
    for model in [*mains, *drafts] if request.head and request.head.has_two_stages else ():
        plan = plan.noting(head_notice(model, plan.setup.head))
    for main in reversed(mains):
        plan = _Fitting(request, program, [main, *drafts], machine.free_memory).completed(plan)
    plan = replace(plan, setup=request.mix.applied_to(plan.setup, mains))
    if warning := too_many_threads(plan.threads, machine):
        plan = plan.noting(warning, logging.WARNING)
    if program.generates and mains and request.own_sampling is not None:
        plan = replace(plan, sampling=published_sampling(mains[-1], request.own_sampling))
    if request.chooses:
        return plan.noting(f"running with {', '.join(_summary(plan, request, machine))}")
    return plan.noting(plan.sampling.notice(request.thinks)) if plan.sampling else plan
