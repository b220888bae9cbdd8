"""Multiple-choice tasks: read from JSON Lines, and written in the binary form that llama-perplexity takes."""

import itertools
import struct
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ...base.errors import BitStateError
from .text import read_text

DEFAULT_TASKS = Path(__file__).with_name("tasks.jsonl")
MOST_CHOICES = 16
_FORM = '{"question": "Ice is", "choices": ["cold.", "hot."], "answer": 0}'
Words = Annotated[str, Meta(pattern=r"\S")]


class Task(Struct):
    question: Words
    choices: Annotated[list[Words], Meta(min_length=2, max_length=MOST_CHOICES)]
    answer: int  # counted from 0

    def __post_init__(self) -> None:
        if not 0 <= self.answer < len(self.choices):
            raise ValueError(f"answer is {self.answer}, and the choices count from 0 to {len(self.choices) - 1}")
        shortest = min(self.choices, key=len)
        if all(
            choice.startswith(shortest) for choice in self.choices
        ):  # the tool scores what follows their common start
            raise ValueError(f"every choice starts with the choice {shortest!r}, so end each with a full stop")


def read_tasks(path: Path) -> list[Task]:
    tasks = []
    for number, line in enumerate(read_text(path, flag="--tasks").split("\n"), 1):
        try:
            tasks += [msgspec.json.decode(line, type=Task, strict=False)] if line.strip() else []
        except msgspec.DecodeError as error:
            raise BitStateError(f"line {number} of {path} is no task ({error}): write each like {_FORM}.") from None
    return tasks


def _numbers(*numbers: int) -> bytes:
    return struct.pack(f"={len(numbers)}I", *numbers)


def _string(text: str) -> bytes:
    return _numbers(len(text.encode())) + text.encode()


def for_the_tool(tasks: list[Task]) -> bytes:
    """Their count, where each starts, and then each: the question, the choices, their labels, and no second set."""
    bodies = [
        _string(task.question)
        + _numbers(len(task.choices))
        + b"".join(map(_string, task.choices))
        + _numbers(*(int(i == task.answer) for i in range(len(task.choices))), 0)
        for task in tasks
    ]
    first = len(_numbers(0)) * (1 + len(tasks))
    starts = itertools.accumulate(map(len, bodies[:-1]), initial=first)
    return _numbers(len(tasks), *starts) + b"".join(bodies)
