"""The models that llama-server loads on demand, from --models-dir and --models-preset."""

import io
from collections.abc import Callable
from configparser import ConfigParser
from itertools import product
from pathlib import Path

from ...base import storage
from ...base.errors import BitStateError
from ...base.messages import log
from ...models.model import Model
from ..links import folder_of_links
from .flags import Option

Prepare = Callable[[str], Model]  # checks a MODEL, and gives the file that the tool is to load


def checked_folder(folder: Path, prepare: Prepare) -> Path:
    """The folder itself, or one of links in which each model that needs a copy is that copy, and none is refused."""
    files = sorted(path.absolute() for pattern in ("*.gguf", "*/*.gguf") for path in folder.glob(pattern))
    targets: dict[Path, Path] = {}
    for path in files:
        if "mmproj" in path.name:
            targets[path] = path
        elif path not in targets:
            try:
                targets |= {path.with_name(header.path.name): header.path for header in prepare(str(path)).headers}
            except BitStateError as error:
                log.warning(f"the server will not offer {path.name}: {error}")
    if targets == {path: path for path in files}:
        return folder
    return folder_of_links({path.relative_to(folder.absolute()): target for path, target in targets.items()})


def checked_presets(presets: Path, ini: ConfigParser, changes: dict[Option, Callable[[str], str]]) -> Path:
    """The file itself, or a copy whose values have had the `changes` that arguments get. `ini` is what it holds."""
    before = {name: dict(section) for name, section in ini.items()}
    for section, (option, change) in product(ini.values(), changes.items()):
        section.update({key: change(section[key]) for key in section.keys() & set(option.keys)})
    if before == {name: dict(section) for name, section in ini.items()}:
        return presets
    if not ini["default"].keys() - {"version"}:  # it would be offered as a model
        ini.remove_section("default")
    ini.write(text := io.StringIO())
    copy = storage.cache() / "router" / f"{storage.digest(text.getvalue())}.ini"
    with storage.locked(copy):
        copy.write_text(text.getvalue(), encoding="utf-8")
        storage.hold(copy)
    return copy
