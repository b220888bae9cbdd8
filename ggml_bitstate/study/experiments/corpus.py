"""Quality on a corpus and on multiple-choice tasks. llama-perplexity does the scoring, so the figures are its own."""

import functools
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...base import storage
from ...base.catalogue import Role, kernels_in
from ...base.errors import BitStateError
from ...base.isas import Isa
from ...base.kernel_names import Kernel
from ...base.messages import track
from ...base.programs import PERPLEXITY
from ...base.setups import Setup, setups_of
from ...models.model import Model
from ...verify.tree_trial import trusted_build
from ..measure.provenance import provenance, what_ran
from ..measure.study import Step, Study
from ..measure.tasks import DEFAULT_TASKS, Task, for_the_tool, read_tasks
from ..measure.text import DEFAULT_TEXT, read_text
from ..measure.tools import Output, Tool
from ..records.kinds.corpus import Corpus, CorpusRow, CorpusSettings
from .tg128 import after_stock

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


def _chunk_nll(output: Output, context: int) -> list[float]:
    if short := _TOO_SHORT.search(output.log):
        raise BitStateError(
            f"the text has {short[1]} tokens, and {PERPLEXITY} needs two contexts, which is {2 * context}: give a "
            "longer text with -f, or a shorter context with -c."
        )
    if not (means := _CHUNK.findall(output.results)):
        raise BitStateError(f"{PERPLEXITY} scored no text. The end of its log:\n{output.end_of_log}")
    return _increments([count * float(mean) for count, mean in enumerate(means, 1)])


def _right(output: Output, tasks: list[Task]) -> list[bool]:
    if len(done := _TASK.findall(output.results)) != len(tasks):
        raise BitStateError(
            f"{PERPLEXITY} scored {len(done)} of {len(tasks)} tasks. The end of its log:\n{output.end_of_log}"
        )
    return [step > 0.5 for step in _increments([int(count) * float(percent) / 100 for count, percent in done])]


def _row(tool: Tool, setup: Setup, material: Material, text: Path, tasks: Path) -> CorpusRow:
    scored = tool.run(
        setup, "-f", text, "-c", material.context, "--chunks", material.chunks or -1, "--ppl-output-type", 1
    )
    chunk_nll, final = _chunk_nll(scored, material.context), _FINAL.search(scored.log)
    choices = max(len(task.choices) for task in material.tasks)
    right = _right(tool.run(setup, "--multiple-choice", "-bf", tasks, "-np", choices), material.tasks)
    return CorpusRow(
        **what_ran(setup, scored.ran),
        ppl=float(final[1]) if final else None,
        ppl_error=float(final[2]) if final else None,
        chunk_nll=[round(value, 5) for value in chunk_nll],
        accuracy=float(np.mean(right)),
        right=right,
    )


def measure(
    source: str | None, model: Model, setups: list[Setup], material: Material, threads: int, isa: Isa | None
) -> Corpus:
    """Stock must be the first of `setups`."""
    tool, tasks = (
        Tool(PERPLEXITY, trusted_build(source, (PERPLEXITY,)), model, threads, isa),
        for_the_tool(material.tasks),
    )
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch) / "text", Path(scratch) / "tasks"
        files[0].write_bytes(material.text.encode())
        files[1].write_bytes(tasks)
        rows = [_row(tool, setup, material, *files) for setup in track(setups, f"running {PERPLEXITY}", "kernels")]
    settings = CorpusSettings(
        n_ctx=material.context,
        n_chunks=len(rows[0].chunk_nll),
        n_threads=threads,
        text_id=storage.digest(material.text),
        n_tasks=len(material.tasks),
        tasks_id=storage.digest(tasks),
        chance=float(np.mean([1 / len(task.choices) for task in material.tasks])),
    )
    return Corpus(**provenance(tool.build, model, setups), settings=settings, rows=rows)


def steps(study: Study) -> Iterator[Step]:
    if not study.quick:
        setups = after_stock(setups_of(map(Kernel, kernels_in(Role.TUNED))))
        material = Material(read_text(DEFAULT_TEXT), read_tasks(DEFAULT_TASKS))
        run = functools.partial(measure, study.source, study.trained, setups, material, study.threads, study.isa)
        yield Step("corpus", study.trained, run)
