"""How a measuring command saves its records, prints them and ends."""

from argparse import Namespace
from collections.abc import Iterable, Sequence

from ...base.messages import log
from ...cli.shared import print_data
from ...models.model import Model
from ..measure.checks import likely_cause
from ..records.files import cells, save
from ..records.kinds.hardware import Hardware
from ..records.kinds.tg128 import Tg128
from ..records.record import AnyRecord


def _in_words(made: list[AnyRecord]) -> str:
    """The tables, and then the answer, which is about decoding if that was timed."""
    parts = [part for record in made for part in record.table()]
    timed = [record for record in made if isinstance(record, Tg128)]
    if timed and (answer := max(timed, key=lambda own: bool(own.settings.n_gen)).conclusion()):
        parts.append(answer)
    return "\n\n".join(parts)


def show(made: list[AnyRecord], output: str) -> None:
    rows = [
        {"model": r.model.name, "stand_in": r.model.stand_in, **cells(r, row)}
        for r in made
        for row in (*r.rows, *r.peer_rows)
    ]
    print_data(output, rows, lambda: _in_words(made))


def exit_status(made: Sequence[tuple[AnyRecord, Model | None]]) -> int:
    """1, with what failed and why, if any check did."""
    failed = dict.fromkeys(failure for record, _ in made for failure in record.failures)
    for failure in failed:
        log.error(f"{failure}")
    ran = ((record, model) for record, model in made if model and record.failures and not isinstance(record, Hardware))
    for record, model in {model.name: (record, model) for record, model in ran}.values():
        log.info(likely_cause(model, record))
    return int(bool(failed))


def deliver(measurements: Iterable[AnyRecord], model: Model | None, options: Namespace) -> int:
    """Saves each record as it comes. Whatever goes wrong, what has been measured is printed."""
    made: list[AnyRecord] = []
    try:
        for record in measurements:
            made.append(record)
            save(record, options.results)
    finally:
        if made:
            show(made, options.output)
    return exit_status([(record, model) for record in made])
