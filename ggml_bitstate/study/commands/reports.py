"""`study` and `report`."""

from argparse import Namespace
from pathlib import Path

from ...base import machine
from ...base.errors import BitStateError
from ...base.kernel_names import BITSTATE
from ...base.messages import log
from ...models.context_bytes import Context
from ...verify.tree_trial import trusted_build
from ..experiments import parity
from ..experiments.study import run_study
from ..experiments.tg128 import setups_for
from ..measure.peers.peer import peers_from
from ..measure.room import check_fit, warn_of_busy_cores
from ..measure.study import Study
from ..records.files import load_records, save
from ..report.document import require_place_for_report, write_report
from .inputs import building, named_model
from .outputs import exit_status, show


def _report(folder: Path, figures: str = "png") -> None:
    print(write_report(folder, figures))
    log.info(f"the report is {folder / 'README.md'}, and in one file {folder / 'report.html'}")


def run_whole_study(options: Namespace) -> int:
    peers = tuple(peers_from(options.peers))
    with building(options):
        model, threads = named_model(options), options.threads or machine.usable_cores()
        model.require_tokenizer()
        require_place_for_report(options.results)
        check_fit(model, setups_for([BITSTATE]), [threads], Context(parity.CONTEXT))
    build = trusted_build(options.source)
    study, made = Study(build, model, threads, options.quick, options.isa, options.source, peers), []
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
