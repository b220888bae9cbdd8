"""A checkpoint as a GGUF in the cache, which is how every command but `convert` takes one."""

from pathlib import Path

from ...base import storage
from ...base.messages import log
from .. import conversion
from ..cached_copies import Origin, SourceFile
from ..model import Model, open_model
from .config import CONFIG, read_config
from .weights import files_of, open_checkpoint

RECIPE = "2"  # raise it when the same checkpoint would give another file


def origin_of(folder: Path, name: str) -> Origin:
    files = list(map(SourceFile.of, files_of(folder)))
    return Origin(f"and the rest of {name}, as a GGUF", files, str(folder.resolve()))


def is_current(origin: Origin, home: Path) -> bool:
    """Whether its checkpoint would still be run from the GGUF in `home`."""
    return origin.folder(RECIPE) == home and origin.files == origin_of(Path(origin.checkpoint), "").files


def as_gguf(folder: Path, name: str) -> Model:
    def write(path: Path) -> None:
        checkpoint = open_checkpoint(folder, name)
        target = conversion.smallest_type(checkpoint)
        log.info(f"converting {name} to {target.name} in {path.parent}; your files are untouched")
        conversion.convert(checkpoint, target, path)

    read_config(folder / CONFIG, name)
    origin = origin_of(folder, name)
    home = origin.folder(RECIPE)
    path = storage.cached_file(home / "model.gguf", write)
    origin.note_in(home)
    return open_model(path, name)
