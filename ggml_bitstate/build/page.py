"""llama.cpp's chat page: the wheel's own, or one that Node makes while the server already runs."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from ..base import storage
from ..base.errors import BitStateError
from ..base.messages import log
from ..base.python import calling
from . import prebuilt
from .builder import Build
from .steps import failure

LEAST_NODE = (22, 17)
MAKING_BYTES = 3 * 10**9  # of memory; 2.2 GB was measured
SMALL_PAGE = Path(__file__).with_name("small_page")
LICENCES = "licences.txt"  # it is written last, so it also says that a page is whole
_APP = Path("apps/chat")  # within the tree's ui/
_LICENCE = re.compile(r"(licen[sc]e|copying|notice|ofl)([-.](?!([cm]?[jt]s|json|svelte|map)$)\w+)*", re.IGNORECASE)


def has_node() -> bool:
    if not (shutil.which("node") and shutil.which("npm")):
        return False
    version = subprocess.run(["node", "--version"], capture_output=True, text=True).stdout
    return tuple(map(int, re.findall(r"\d+", version))) >= LEAST_NODE


def _licences(sources: Path) -> str:
    """Of the sources and of every package that they install, whether or not it ends up in the page."""
    holders: dict[str, list[str]] = {}
    for path in storage.files_under(sources):
        if _LICENCE.fullmatch(path.name):
            name = path.parent.relative_to(sources).as_posix().rpartition("node_modules/")[2]
            holders.setdefault(path.read_text(encoding="utf-8", errors="replace").strip(), []).append(name)
    return "".join(f"===== {', '.join(dict.fromkeys(names))}\n\n{text}\n\n" for text, names in holders.items())


def _folder(made: Build) -> Path:
    return made.home / f"page-{storage.digest(made.tree.revision)}"


def make(sources: Path, folder: Path) -> Path:
    """Fills `folder`/site, which a server may be reading, and returns it."""
    site, work, log_file = folder / "site", folder / "work", folder / "build.log"
    with storage.locked(folder):
        if (site / LICENCES).exists():
            return site
        shutil.rmtree(work, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        storage.require_space(folder, 10**9, "making the chat page")
        try:
            shutil.copytree(sources, work)
            with log_file.open("wb") as out:
                for step in (["npm", "ci", "--no-audit", "--no-fund"], ["npm", "run", "build"]):
                    if subprocess.call(step, cwd=work / _APP, stdin=subprocess.DEVNULL, stdout=out, stderr=out):
                        raise failure("making the chat page", log_file)
            built = work / _APP / "dist"
            (built / LICENCES).write_text(_licences(work), encoding="utf-8")
            for path in sorted(
                storage.files_under(built), key=lambda own: (own.name == LICENCES, own.suffix == ".html")
            ):
                (site / path.relative_to(built)).parent.mkdir(parents=True, exist_ok=True)
                path.replace(site / path.relative_to(built))
        finally:
            shutil.rmtree(work, ignore_errors=True)
    return site


def whole_page(made: Build) -> Path:
    return make(made.home / "llama.cpp/ui", _folder(made))


def make_beside_a_server(sources: str, folder: str) -> None:
    """A process of its own, which takes only idle time, and ends with the server that holds its input."""

    def end_with_the_server() -> None:
        os.read(0, 1)
        os.killpg(0, signal.SIGTERM)

    os.setpgid(0, 0)
    os.nice(19)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=end_with_the_server, daemon=True).start()
    with suppress(KeyboardInterrupt):
        try:
            make(Path(sources), Path(folder))
            log.info("the chat page is ready")
        except (BitStateError, OSError) as error:
            log.warning(f"the server goes on without its chat page: {str(error).splitlines()[0]}")


def page_for_a_server(made: Build, spare_memory: int) -> Path:
    """The folder to serve, at once. This process must be about to become the server."""
    sources, site = made.home / "llama.cpp/ui", _folder(made) / "site"
    if made.home == prebuilt.FOLDER:
        return prebuilt.FOLDER / "page"
    if not (site / LICENCES).exists():
        if not ((sources / _APP).is_dir() and spare_memory >= MAKING_BYTES and has_node()):
            return SMALL_PAGE
        site.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), (site / "index.html").open("xb") as first:
            first.write((SMALL_PAGE / "index.html").read_bytes())
        log.info("making the chat page in the background, which takes a few minutes, once")
        theirs, ours = os.pipe()
        os.set_inheritable(ours, True)
        command = [*calling(make_beside_a_server), str(sources), str(site.parent)]
        subprocess.Popen(command, stdin=theirs, stdout=sys.stderr)
    storage.hold(site.parent)
    return site
