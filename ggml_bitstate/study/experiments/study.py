"""The whole study, step by step. A step that has its record already is not run again."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from ...base import machine
from ...base.messages import log
from ...models.model import Model
from ..measure.study import Study
from ..records.record import AnyRecord, StudyMark
from . import (
    activations,
    against_peers,
    corpus,
    head_bounds,
    layers,
    llama_bench,
    microbench,
    parity,
    precision,
    rounding,
    scaling,
    spans,
    tg128,
)

_IN_ORDER = (
    against_peers,
    tg128,
    llama_bench,
    scaling,
    parity,
    corpus,
    layers,
    microbench,
    spans,
    rounding,
    precision,
    activations,
    head_bounds,
)


class Outcome(NamedTuple):
    record: AnyRecord
    model: Model
    is_new: bool  # and so yet to be saved


def run_study(study: Study, earlier: Iterable[AnyRecord]) -> Iterator[Outcome]:
    here = (machine.describe().id, study.build.describe().id)
    earlier = [record for record in earlier if not any(peer.error for peer in record.peer_rows)]
    done = {(r.study, r.model.id): r for r in earlier if (r.machine.id, r.build.id) == here}
    for step in (step for experiment in _IN_ORDER for step in experiment.steps(study)):
        mark = StudyMark(step.name, study.quick, study.threads, study.isa)
        if record := done.get((mark, step.model.describe().id)):
            log.info(f"study: {step.name}: already recorded (--fresh measures again)")
            yield Outcome(record, step.model, is_new=False)
        else:
            log.info(f"study: {step.name}")
            yield Outcome(msgspec.structs.replace(step.run(), study=mark), step.model, is_new=True)
