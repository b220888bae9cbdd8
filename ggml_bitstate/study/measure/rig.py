"""What a measurement runs on, and the fields by which its record says so."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from typing import Any

from msgspec import UNSET

from ...base import machine
from ...base.facts import ModelFacts, TreeFacts
from ...base.isas import Isa
from ...base.kernel_names import FileKernel
from ...base.setups import Ran, Setup
from ...build.builder import Build, build_facts
from ...kernels.rounding import Rounding
from ...models.model import Model
from ...verify.process import WorkerProcess, start_worker
from ...verify.tree_trial import trusted_build

Fields = dict[str, Any]  # some of a record's or a row's, by name
NO_TREE = TreeFacts("none", "", own_types=False, hadamard=False, patches=[], skipped=[])


@dataclass(frozen=True)
class Rig:
    build: Build
    model: Model
    threads: int
    isa: Isa | None = None
    source: str | None = None  # of the build

    def with_tool(self, name: str) -> "Rig":
        """Once that one of llama.cpp's programs is built too."""
        return replace(self, build=trusted_build(self.source, (name,)))

    def worker(self, setup: Setup, context: int, **options: Any) -> AbstractContextManager[WorkerProcess]:
        return start_worker(self.build, self.model, setup, context, self.threads, self.isa, **options)

    def provenance(self, setups: Sequence[Setup] = ()) -> Fields:
        return provenance(self.build, self.model.describe(), setups)


def provenance(build: Build | None, model: ModelFacts, setups: Sequence[Setup] = ()) -> Fields:
    """The fields that every record has. Without a `build`, the kernels ran alone."""
    return {
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "machine": machine.describe(),
        "build": build.describe() if build else build_facts(NO_TREE),
        "model": model,
        "rounding_sources": {s.rounding: s.function.source for s in setups if isinstance(s.function, Rounding)}
        or UNSET,
        "kernel_files": {str(s.kernel): s.kernel.sha256 for s in setups if isinstance(s.kernel, FileKernel)} or UNSET,
    }


def what_ran(setup: Setup, ran: Ran) -> Fields:
    """The fields that every KernelRow has."""
    return ran._asdict() | {
        "kernel": setup.kernel,
        "head": setup.head,
        "encoding": setup.encoding if setup.kernel.takes_encodings else UNSET,
        "rounding": setup.rounding or UNSET,
        "only": setup.only or UNSET,
        "rest": setup.rest if setup.only else UNSET,
    }
