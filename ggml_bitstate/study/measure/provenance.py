"""The fields that every new record and row has."""

from collections.abc import Sequence
from datetime import datetime, timezone
from typing import TypedDict

from msgspec import UNSET, UnsetType

from ...base import machine
from ...base.encoding import Encoding
from ...base.facts import BuildFacts, ModelFacts, TreeFacts
from ...base.heads import Head
from ...base.isas import Isa
from ...base.kernel_names import FileKernel, Kernel
from ...base.machine import MachineFacts
from ...base.setups import Ran, Setup
from ...build.builder import Build, build_facts
from ...kernels.rounding import Rounding
from ...models.model import Model


class WhatRan(TypedDict):
    kernel: Kernel
    head: Head
    encoding: Encoding | UnsetType
    isa: Isa | None
    kernel_share: float
    ops: list[str]
    attention_share: float | None
    rounding: str | UnsetType
    only: str | UnsetType
    rest: Kernel | UnsetType


def what_ran(setup: Setup, ran: Ran) -> WhatRan:
    """The fields that every KernelRow has."""
    encoding = setup.encoding if setup.kernel.takes_encodings else UNSET
    return WhatRan(
        kernel=setup.kernel,
        head=setup.head,
        encoding=encoding,
        isa=ran.isa,
        kernel_share=ran.kernel_share,
        ops=ran.ops,
        attention_share=ran.attention_share,
        rounding=setup.rounding or UNSET,
        only=setup.only or UNSET,
        rest=setup.rest if setup.only else UNSET,
    )


class Provenance(TypedDict):
    created: str
    machine: MachineFacts
    build: BuildFacts
    model: ModelFacts
    rounding_sources: dict[str, str] | UnsetType
    kernel_files: dict[str, str] | UnsetType


NO_TREE = TreeFacts("none", "", own_types=False, hadamard=False, patches=[], skipped=[])


def provenance(build: Build | None, model: Model | ModelFacts, setups: Sequence[Setup] = ()) -> Provenance:
    """The fields that every new record has. Without a `build`, the kernels ran alone."""
    return Provenance(
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        machine=machine.describe(),
        build=build.describe() if build else build_facts(NO_TREE),
        model=model.describe() if isinstance(model, Model) else model,
        rounding_sources={s.rounding: s.function.source for s in setups if isinstance(s.function, Rounding)} or UNSET,
        kernel_files={str(s.kernel): s.kernel.sha256 for s in setups if isinstance(s.kernel, FileKernel)} or UNSET,
    )
