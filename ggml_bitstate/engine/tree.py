"""A patched copy of a source tree, kept up to date by touching only the files that change."""

import json
import re
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from .. import storage
from ..errors import BitStateError, say
from .commands import git
from .sources import Source

OVERLAY = Path("ggml/src/ggml-cpu/bitstate")
TYPES_PATCH, HOOK_PATCH = "0001", "0002"  # the rest only save time or memory


@dataclass(frozen=True)
class Tree:
    name: str
    revision: str
    own_types: bool
    hadamard: bool
    patches: list[str]
    skipped: list[str]


def mirror(source: Path, target: Path, keep: Path | None = None) -> None:
    """Makes `target` equal `source`, except under `keep`. A file that is already right keeps its date."""
    wanted = {path.relative_to(source) for path in storage.files_under(source)}
    for name in wanted:
        content, copy = (source / name).read_bytes(), target / name
        if not copy.is_file() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
    for path in storage.files_under(target):
        name = path.relative_to(target)
        if name not in wanted and not (keep and name.is_relative_to(keep)):
            path.unlink()


def _misfit(patch: Path, folder: Path) -> str | None:
    """Applies the whole patch, or none of it and says which hunk does not fit."""
    text = patch.read_text()
    # The one line that patch 0001 replaces has another number in nearly every release.
    if count := re.search(r"GGML_TYPE_COUNT += \d+,", _text(folder / "ggml/include/ggml.h")):
        text = re.sub(r"(?m)^(- +)GGML_TYPE_COUNT += \d+,", rf"\1{count[0]}", text)
    result = git("apply", "--verbose", "--ignore-whitespace", "--whitespace=nowarn", cwd=folder, feed=text)
    if not result.returncode:
        return None
    hunk = re.search(r"while searching for:\n\s*(.*?)\n.*?patch failed: (\S+):(\d+)", result.stderr, re.DOTALL)
    if hunk:
        return f"its hunk for {hunk[2]} near line {hunk[3]} looks for `{hunk[1].strip()}`"
    return next(line for line in result.stderr.splitlines() if not line.startswith("Checking"))


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def _patch(folder: Path, name: str, revision: str) -> Tree:
    own_types = "QK_PQ2_0" in _text(folder / "ggml/src/ggml-common.h")
    hadamard = any("prism.hadamard" in _text(path) for path in (folder / "src").glob("llama-*.cpp"))
    applied, skipped = [], []
    for patch in sorted(storage.PATCHES.glob("*.patch")):
        if patch.name.startswith(TYPES_PATCH) and own_types:
            say(f"{name} has PQ2_0 and PTQ1_0 already: skipping patch {TYPES_PATCH}")
            skipped.append(patch.stem)
        elif not (problem := _misfit(patch, folder)):
            applied.append(patch.stem)
        elif patch.name.startswith((TYPES_PATCH, HOOK_PATCH)):
            raise BitStateError(
                f"the required patch {patch.name} does not fit {name}: {problem}. Use a tree nearer the default one, "
                "or rebase the patch as docs/patches.md describes."
            )
        else:
            say(f"skipping the optional patch {patch.name}: {problem}")
            skipped.append(patch.stem)
    return Tree(name, revision, own_types, hadamard, applied, skipped)


def prepare(source: Source) -> Tree:
    """Brings `source.home`/llama.cpp up to date. The caller holds the lock."""
    folder, stamp, stage = source.home / "llama.cpp", source.home / "tree.json", source.home / "stage"
    key = storage.digest(source.version(), storage.digest_files(storage.PATCHES))
    saved = json.loads(stamp.read_text()) if stamp.exists() and folder.is_dir() else {}
    if saved.get("key") != key:
        stamp.unlink(missing_ok=True)
        shutil.rmtree(stage, ignore_errors=True)
        storage.require_space(source.home, 10**9, "a llama.cpp tree and its build")
        stage.mkdir()
        try:
            say(f"preparing llama.cpp from {source.name}")
            saved = {"key": key, "tree": asdict(_patch(stage / "llama.cpp", source.name, source.fetch(stage)))}
            for part in stage.iterdir():
                mirror(part, source.home / part.name, keep=OVERLAY)
            (stage / stamp.name).write_text(json.dumps(saved))
            (stage / stamp.name).replace(stamp)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    mirror(storage.C_SOURCES, folder / OVERLAY)
    return Tree(**saved["tree"])
