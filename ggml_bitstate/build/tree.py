"""A patched copy of a source tree, kept up to date by touching only the files that change."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

from ..base import storage
from ..base.catalogue import C_SOURCES
from ..base.facts import Tree
from ..base.messages import log
from .patches import apply_all, read_source
from .sources import Source

OVERLAY = Path("ggml/src/ggml-cpu/bitstate")


def copy_if_changed(file: Path, copy: Path) -> bool:
    content = file.read_bytes()
    if has_changed := not copy.is_file() or copy.read_bytes() != content:
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
    return has_changed


def mirror(source: Path, target: Path, keep: Path | None = None) -> bool:
    """Makes `target` equal `source`, except under `keep`, and says if it wrote. Other files keep their dates."""
    wanted = {path.relative_to(source) for path in storage.files_under(source)}
    written = [name for name in wanted if copy_if_changed(source / name, target / name)]
    for path in storage.files_under(target):
        name = path.relative_to(target)
        if name not in wanted and not (keep and name.is_relative_to(keep)):
            path.unlink()
    return bool(written)


def _patch(folder: Path, name: str, revision: str) -> Tree:
    own_types = "QK_PQ2_0" in read_source(folder / "ggml/src/ggml-common.h")
    hadamard = any("prism.hadamard" in read_source(path) for path in (folder / "src").glob("llama-*.cpp"))
    return Tree(name, revision, own_types, hadamard, *apply_all(folder, name, own_types))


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
            log.info(f"preparing llama.cpp from {source.name}")
            saved = {"key": key, "tree": asdict(_patch(stage / "llama.cpp", source.name, source.fetch(stage)))}
            for part in stage.iterdir():
                mirror(part, source.home / part.name, keep=OVERLAY)
            (stage / stamp.name).write_text(json.dumps(saved))
            (stage / stamp.name).replace(stamp)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    mirror(C_SOURCES, folder / OVERLAY)
    return Tree(**saved["tree"])
