"""Prints each dependency in pyproject.toml, pinned to the oldest version that it allows."""

import re
from pathlib import Path

project = (Path(__file__).parent.parent / "pyproject.toml").read_text()
listed = project.partition("\ndependencies = [")[2].partition("\n]")[0]
for requirement in re.findall(r'(?m)^ *"(.+?)"', listed):
    name, _, oldest = requirement.partition(">=")
    if not oldest:
        raise SystemExit(f"{name} has no oldest version in pyproject.toml: give it one.")
    print(f"{name}=={oldest}")
