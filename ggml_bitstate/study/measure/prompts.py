"""Requests in real words, for serve-bench. A model wrote them. Drafts depend on the text, so its kinds stand apart."""

import re
from pathlib import Path

MOST_TOKENS = 768  # of any, in a chat template
_WINDOW, _LEAST_FRESH = 24, 0.7  # characters, and the share of an answer's runs of that many that must differ


def prompts_of(kind: str) -> list[str]:
    """In prompts.txt, each follows a line with `==` and its kind."""
    text = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8")
    return re.findall(rf"(?ms)^== {kind}\n(.*?)\n(?=== |\Z)", text)


def loops(answer: str) -> bool:
    """Whether it goes round in circles, which a lookup would draft perfectly."""
    windows = [answer[at : at + _WINDOW] for at in range(len(answer) - _WINDOW)]
    return len(set(windows)) < _LEAST_FRESH * len(windows)
