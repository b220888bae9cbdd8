"""Quality on a corpus and on multiple-choice tasks. llama-perplexity does the scoring, so the figures are its own."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...base import storage
from ...base.errors import BitStateError
from ...base.messages import track
from ...base.programs import PERPLEXITY
from ...base.setups import Setup
from ..measure.rig import Rig, what_ran
from ..measure.running import Ended
from ..measure.tasks import Task, for_the_tool
from ..measure.tools import reported_in, run_tool
from ..records.kinds.corpus import Corpus, CorpusRow, CorpusSettings

DEFAULT_CONTEXT = 512
BATCH, LEAST_SEQUENCE = 2048, 256  # tokens: the tool fills a batch with chunks, and pads the cache of each
_CHUNK = re.compile(r"(?m)^ *\d+ +\S+ +(\S+) +\S+$")  # the mean negative log-likelihood so far
_FINAL = re.compile(r"Final estimate: PPL = (\S+) \+/- (\S+)")
_TOO_SHORT = re.compile(r"tokenizes to only (\d+) tokens")
_TASK = re.compile(r"(?m)^(\d+)\t([\d.]+)$")  # how many are done, and the percentage of them that were right


@dataclass(frozen=True)
class Material:
    text: str
    tasks: list[Task]
    context: int = DEFAULT_CONTEXT
    chunks: int | None = None  # the most that are scored


def cached_tokens(context: int) -> int:
    return max(1, BATCH // context) * max(context, LEAST_SEQUENCE)


def _increments(totals: list[float]) -> list[float]:
    return [float(step) for step in np.diff(totals, prepend=0)]


def _chunk_nll(output: Ended, context: int) -> list[float]:
    if short := _TOO_SHORT.search(output.log):
        raise BitStateError(
            f"the text has {short[1]} tokens, and {PERPLEXITY} needs two contexts, which is {2 * context}: give a "
            "longer text with -f, or a shorter context with -c."
        )
    if not (means := _CHUNK.findall(output.results)):
        raise BitStateError(f"{PERPLEXITY} scored no text. The end of its log:\n{output.end_of_log}")
    return _increments([count * float(mean) for count, mean in enumerate(means, 1)])


def _right(output: Ended, tasks: list[Task]) -> list[bool]:
    if len(done := _TASK.findall(output.results)) != len(tasks):
        raise BitStateError(
            f"{PERPLEXITY} scored {len(done)} of {len(tasks)} tasks. The end of its log:\n{output.end_of_log}"
        )
    return [step > 0.5 for step in _increments([int(count) * float(percent) / 100 for count, percent in done])]


def _row(rig: Rig, setup: Setup, material: Material, text: Path, tasks: Path) -> CorpusRow:
    scored = run_tool(
        rig,
        PERPLEXITY,
        setup,
        "-f",
        text,
        "-c",
        material.context,
        "--chunks",
        material.chunks or -1,
        "--ppl-output-type",
        1,
    )
    chunk_nll, final = _chunk_nll(scored, material.context), _FINAL.search(scored.log)
    choices = max(len(task.choices) for task in material.tasks)
    right = _right(run_tool(rig, PERPLEXITY, setup, "--multiple-choice", "-bf", tasks, "-np", choices), material.tasks)
    return CorpusRow(
        **what_ran(setup, reported_in(scored.log, setup.kernel)),
        ppl=float(final[1]) if final else None,
        ppl_error=float(final[2]) if final else None,
        chunk_nll=[round(value, 5) for value in chunk_nll],
        accuracy=float(np.mean(right)),
        right=right,
    )


def measure(rig: Rig, setups: list[Setup], material: Material) -> Corpus:
    """Stock must be the first of `setups`."""
    rig, tasks = rig.with_tool(PERPLEXITY), for_the_tool(material.tasks)
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch) / "text", Path(scratch) / "tasks"
        files[0].write_bytes(material.text.encode())
        files[1].write_bytes(tasks)
        rows = [_row(rig, setup, material, *files) for setup in track(setups, f"running {PERPLEXITY}", "kernels")]
    settings = CorpusSettings(
        n_ctx=material.context,
        n_chunks=len(rows[0].chunk_nll),
        n_threads=rig.threads,
        text_id=storage.digest(material.text),
        n_tasks=len(material.tasks),
        tasks_id=storage.digest(tasks),
        chance=float(np.mean([1 / len(task.choices) for task in material.tasks])),
    )
    return Corpus(**rig.provenance(setups), settings=settings, rows=rows)
