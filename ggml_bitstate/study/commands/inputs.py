"""What the measuring commands make of their options. Input is checked before anything slow begins."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ...base import machine
from ...base.background import meanwhile
from ...base.cache_types import F16_CACHE, CacheTypes
from ...base.encoding import DEFAULT, Encoding
from ...base.errors import BitStateError, safe_to_show
from ...base.heads import Head
from ...base.isas import Isa
from ...base.kernel_names import BITSTATE, FileKernel, Kernel
from ...base.setups import Setup, setups_of
from ...cli.shared import model_text
from ...kernels import native
from ...kernels.kernel_file import compile_kernel
from ...models.context_bytes import Context
from ...models.model import Model
from ...run.mixing import Mix
from ...run.order_trial import resolve_in_order
from ...verify.tree_trial import trusted_build
from ..experiments import microbench, parity
from ..measure.bench import Test
from ..measure.rig import Rig
from ..measure.room import check_fit, usable_heads
from ..records.files import check_folder


def named_model(options: Namespace, default: str = "demo") -> Model:
    return resolve_in_order(model_text(options, default), options.source)


def tests_of(options: Namespace, threads: list[int], cache: CacheTypes = F16_CACHE) -> list[Test]:
    """As llama-bench reads -p, -n and -d."""
    lengths = [(p, 0) for p in options.n_prompt if p] + [(0, n) for n in options.n_gen if n]
    if not lengths:
        raise BitStateError("-n and -p are both 0, so there is nothing to measure: give one a number of tokens.")
    return [Test(t, p, n, d, cache) for t in threads for d in options.n_depth for p, n in lengths]


def cache_types(options: Namespace) -> CacheTypes:
    return CacheTypes(options.cache_type_k, options.cache_type_v)


@contextmanager
def building(options: Namespace) -> Iterator[None]:
    """Starts the build if getting the model is slow. The shared options are checked before the wait for it."""
    with meanwhile(lambda: trusted_build(options.source)):
        yield
        check_folder(options.results)
        if "isa" in options and (options.isa or os.environ.get("GGML_BITSTATE_ISA")):
            native.isa_number(options.isa)


def kernels_from_files(options: Namespace) -> list[Kernel]:
    if files := getattr(options, "kernel_file", ()):
        said = f"a kernel crashed: check the pointers and sizes in {safe_to_show(' and '.join(files))}."
        native.library().bs_explain_crashes(f"\nbitstate: error: {said}\n".encode(), 1)
    return [compile_kernel(path, options.isa) for path in files]


def model_and_setups(options: Namespace) -> tuple[Model, list[Setup]]:
    """Each kernel under each encoding, with the dense head and with any other that suits the model."""
    kernels = list(map(Kernel, options.kernel or ()))
    heads = list(map(Head, options.head))
    encodings = list(map(Encoding, options.encoding or [DEFAULT]))
    roundings = parity.rounding_setups(getattr(options, "rounding", ()))
    kernels += kernels_from_files(options)
    kernels = kernels or ([] if roundings and not options.encoding else [BITSTATE])
    dense = setups_of(kernels, encodings=encodings) + roundings
    model = named_model(options)
    heads = usable_heads(model, heads)
    mix = Mix.asked(options.only, options.rest)
    return model, [mix.applied_to(replace(setup, head=head), [model]) for setup in dense for head in heads]


def check_kernel_files(setups: list[Setup], isa: Isa | None) -> None:
    for kernel in {setup.kernel for setup in setups if isinstance(setup.kernel, FileKernel)}:
        microbench.check(kernel, isa)


def rig_for(options: Namespace, model: Model, threads: int | None = None, tools: tuple[str, ...] = ()) -> Rig:
    """It waits for the build."""
    made, isa = trusted_build(options.source, tools), getattr(options, "isa", None)
    return Rig(made, model, threads or machine.usable_cores(), isa, options.source)


def rig_for_activations(options: Namespace, default: str) -> Rig:
    with building(options):
        model = named_model(options, default)
        model.require_tokenizer()
        check_fit(model, [parity.BASELINE], [machine.usable_cores()], Context(parity.CONTEXT))
    return rig_for(options, model)
