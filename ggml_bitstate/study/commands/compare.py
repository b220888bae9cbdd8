"""`bitstate compare`."""

import itertools
from argparse import Namespace
from collections import Counter

from ...base.markup import plain
from ...cli.shared import print_data
from ..records.columns import Column, number, table_of
from ..records.record import AnyRecord
from ..records.statistics import with_interval
from ..report.comparison import Difference, differences, read_side

MOST_SHOWN = 60  # figures, beyond which only the significant ones are listed
_DRIFT = (
    "An interval covers the noise within one run. A shared machine also drifts between runs, so trust a ratio to stock "
    "or to int8 more than a speed."
)
_COLUMNS: list[Column[Difference]] = [
    ("of", lambda d: d.subject),
    ("figure", lambda d: d.figure),
    ("A (95%)", lambda d: d.a and d.a.text(".4g")),
    ("B (95%)", lambda d: d.b and d.b.text(".4g")),
    ("B/A", lambda d: number(d.ratio, ".2f")),
    ("verdict", lambda d: d.verdict),
]


def _row(own: Difference) -> dict[str, object]:
    what = {"kind": own.kind, "occasion": own.occasion, "subject": own.subject, "figure": own.figure}
    judged = {"ratio": own.ratio, "verdict": own.verdict, "significant": own.is_significant}
    return {**what, **with_interval("a", own.a), **with_interval("b", own.b), **judged}


def _origin(name: str, record: AnyRecord) -> str:
    return plain(f"{name} is from {record.machine.cpu} with {record.machine.cores} cores, and build {record.build.id}.")


def _text(first: AnyRecord, second: AnyRecord, found: list[Difference], everything: bool) -> str:
    significant = [own for own in found if own.is_significant]
    rest = Counter(own.verdict for own in found if not own.is_significant)
    count = f"**{len(significant)} of {len(found)} figures differ beyond the noise.**"
    count += f" The rest: {', '.join(f'{n} {verdict}' for verdict, n in rest.items())}." if rest else ""
    is_cut = len(found) > MOST_SHOWN and not everything
    parts = [
        f"{_origin('A', first)} {_origin('B', second)}",
        count + " `--all` lists those too." * (is_cut and bool(rest)),
    ]
    for (kind, occasion), own in itertools.groupby(significant if is_cut else found, lambda d: (d.kind, d.occasion)):
        parts += [plain(f"{kind}, {occasion}:"), table_of(list(own), _COLUMNS)]
    return "\n\n".join([*parts, _DRIFT])


def compare(options: Namespace) -> None:
    first, second = read_side(options.a), read_side(options.b)
    found = differences(first, second)
    print_data(options.output, list(map(_row, found)), lambda: _text(first[0], second[0], found, options.all))
