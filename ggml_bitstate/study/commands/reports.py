"""`study` and `report`."""

from argparse import Namespace
from pathlib import Path

from ...base import machine
from ...base.errors import BitStateError
from ...base.kernel_names import BITSTATE
from ...base.messages import log
from ...base.setups import setups_of
from ...models.context_bytes import Context
from ..experiments import parity
from ..experiments.study import Study, run_study
from ..experiments.tg128 import after_stock
from ..measure.peers.peer import peers_from
from ..measure.room import check_fit, warn_of_busy_cores
from ..records.files import load_records, save
from ..report.document import require_place_for_report, write_report
from .inputs import building, named_model, rig_for
from .outputs import exit_status, show


def _report(folder: Path, figures: str = "png") -> None:
    print(write_report(folder, figures))
    log.info(f"the report is {folder / 'README.md'}, and in one file {folder / 'report.html'}")


def run_whole_study(options: Namespace) -> int:
    peers = peers_from(options.peers)
    with building(options):
        model, threads = named_model(options), options.threads or machine.usable_cores()
        model.require_tokenizer()
        require_place_for_report(options.results)
        check_fit(model, after_stock(setups_of([BITSTATE])), [threads], Context(parity.CONTEXT))
    study, made = Study(rig_for(options, model, threads), options.quick, peers), []
    warn_of_busy_cores(threads)
    earlier = {} if options.fresh else load_records(options.results)[0]
    for record, measured, is_new in run_study(study, earlier.values()):
        made.append((record, measured))
        try:
            if is_new:
                save(record, options.results)
        except (OSError, BitStateError):
            show([record], "md")
            raise
    _report(options.results)
    return exit_status(made)


def run_report(options: Namespace) -> None:
    _report(options.folder or options.results, options.figures)
