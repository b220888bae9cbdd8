"""The records of one machine and one build, and which of them speaks for each question.

Nothing is pooled: every figure comes from one record. Where several could answer, a full study's wins over a single
command's, which wins over a quick one's; then the newest. A record with a failed check answers nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass

from .checks import failures
from .records import Record, Row


def standing(record: Record) -> tuple[int, str]:
    study = record.get("study")
    quick = record["settings"].get("quick") or (study and study["quick"])
    return (0 if quick else 2 if study else 1), record["created"]


def row_of(record: Record | None, kernel: str, **where: object) -> Row | None:
    wanted = {"kernel": kernel, "head": "dense", **where}
    rows = record["rows"] if record else []
    return next((row for row in rows if all(row.get(k, "dense") == v for k, v in wanted.items())), None)


@dataclass(frozen=True)
class Evidence:
    records: dict[str, Record]  # by file name

    @property
    def failures(self) -> list[str]:
        return list(dict.fromkeys(failure for record in self.records.values() for failure in failures(record)))

    def best(self, kind: str, fits: Callable[[Record], object] = bool) -> Record | None:
        return max((r for r in self.records.values() if r["kind"] == kind and fits(r)), key=standing, default=None)

    def decode(self, kernel: str = "bitstate") -> Record | None:
        return self.best("tg128", lambda r: r["settings"]["n_gen"] and row_of(r, kernel) and not failures(r))

    def quality(self, kernel: str = "bitstate") -> Record | None:
        """The longest text wins here, since short ones are for the slow kernels."""
        fitting = [r for r in self.records.values() if r["kind"] == "parity" and row_of(r, kernel)]
        meaningful = (r for r in fitting if r["rows"][0]["quality_meaningful"] and not failures(r))
        return max(meaningful, key=lambda r: (r["settings"]["n_tokens"], standing(r)), default=None)

    @property
    def microbench(self) -> Record | None:
        return self.best("microbench", lambda r: row_of(r, "bitstate"))

    def headline(self, kernel: str, regime: str) -> Row | None:
        return row_of(self.microbench, kernel, sweep="headline", regime=regime)
