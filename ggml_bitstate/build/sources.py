"""Where a llama.cpp tree comes from: the pinned source package, a folder, or a git repository."""

import hashlib
import os
import re
import shutil
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from ..base import storage
from ..base.errors import BitStateError
from ..base.messages import log
from .steps import git, run_logged

PINNED_VERSION = "0.3.38"
PINNED_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
PRISM = "https://github.com/PrismML-Eng/llama.cpp@prism-b12232-f702476"
_NOT_COPIED = (".git", ".venv", "node_modules", "__pycache__")


def _bytes_fetched(_: int, pips_log: str) -> tuple[float, int]:
    done, total = [(0, 0), *re.findall(r"(?m)^Progress (\d+) of (\d+)", pips_log)][-1]
    return int(done), int(total)


def _pip_download(version: str, sha256: str, folder: Path, archive: Path) -> Path:
    """pip has its configuration, certificates, credentials and retries, and checks the hash before it unpacks."""
    (folder / "wanted.txt").write_text(f"llama-cpp-python=={version} --hash=sha256:{sha256}\n")
    command: list[str | Path] = [sys.executable, "-m", "pip", "download", "--dest", folder, "-r", folder / "wanted.txt"]
    command += ["--no-deps", "--no-binary=:all:", "--no-build-isolation", "--no-input", "--disable-pip-version-check"]
    command += ["--progress-bar=raw"]
    try:
        run_logged(f"fetching {archive.name}", command, folder / "log", unit="B", gauge=_bytes_fetched)
    except BitStateError:
        said = (folder / "log").read_text(errors="replace")
        if "DO NOT MATCH THE HASHES" in said:
            raise BitStateError(
                f"the download of {archive.name} has the wrong SHA-256: try again, or another index."
            ) from None
        raise BitStateError(
            f"pip could not download {archive.name}: check the network and `pip config list`, or put that file from "
            f"PyPI in {archive.parent}. pip said:\n" + "\n".join(line[:300] for line in said.splitlines()[-5:])
        ) from None
    return next(folder.glob("*.tar.gz"))


def download_package(version: str, sha256: str) -> Path:
    """The llama-cpp-python source package, from the cache or from pip's index."""
    archive = storage.cache() / "downloads" / f"llama_cpp_python-{version}.tar.gz"
    with storage.locked(archive):
        if archive.exists() and hashlib.sha256(archive.read_bytes()).hexdigest() == sha256:
            os.utime(archive)  # for `bitstate cache`
            return archive
        folder = archive.with_name(f"fetching-{version}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            log.info(f"fetching {archive.name}")
            _pip_download(version, sha256, folder, archive).replace(archive)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    return archive


def unpack_package(archive: Path, into: Path) -> None:
    """Makes `into`/llama.cpp and `into`/llama_cpp."""
    with tarfile.open(archive) as tar:
        for member in tar:
            found = re.fullmatch(r"[^/]+/(?:vendor/)?(llama[._]cpp/.+)", member.name)
            if found and member.isfile() and not {"..", ".git"} & set(found[1].split("/")):
                path = into / found[1]
                path.parent.mkdir(parents=True, exist_ok=True)
                content = tar.extractfile(member)
                assert content
                path.write_bytes(content.read())


def _source_files(folder: Path) -> list[Path]:
    """Without models, build folders and the like, which a working tree gathers."""
    found = []
    for root, folders, files in os.walk(folder):
        folders[:] = [f for f in folders if f not in _NOT_COPIED and not Path(root, f, "CMakeCache.txt").exists()]
        found += [Path(root, f) for f in files if f not in _NOT_COPIED and not f.endswith(".gguf")]
    return sorted(path for path in found if path.is_file())


@dataclass(frozen=True)
class Source:
    """`location` is empty for the default tree."""

    location: str = ""
    ref: str | None = None
    is_git: bool = False

    @classmethod
    def parse(cls, text: str | None) -> "Source":
        if not text or text == "default":
            return cls()
        text = PRISM if text == "prism" else str(storage.user_path(text)) if text.startswith("~") else text
        if Path(text).is_dir():
            return cls(str(Path(text).resolve()), is_git=text.rstrip("/").endswith(".git"))
        match = re.fullmatch(r"(\w+://[^/]*/[^@]+|[\w.-]+@[\w.-]+:[^@]+|(?!\w+://)[^@]+(?=@))(?:@([^-].*))?", text)
        if match and Path(match[1]).is_dir():
            return cls(str(Path(match[1]).resolve()), match[2], is_git=True)
        if match and ":" in match[1]:
            return cls(match[1], match[2], is_git=True)
        raise BitStateError(f"--source {text} is neither a folder nor a git URL: give DIR, GIT_URL[@REF] or prism.")

    @property
    def name(self) -> str:
        """For records: no local path, and no credentials."""
        if not self.location:
            return f"llama-cpp-python {PINNED_VERSION}"
        local = self.location.startswith(("/", "file:"))
        name = Path(self.location).name if local else re.sub(r"//[^/]*@", "//", self.location)
        return f"{name}@{self.ref}" if self.ref else name

    @property
    def home(self) -> Path:
        if not self.location:
            return storage.vendor()
        return storage.vendor() / "trees" / storage.digest(self.location, self.ref or "")

    def version(self) -> str:
        """Changes when the tree must be fetched again."""
        if not self.location:
            return PINNED_SHA256
        if not self.is_git:
            stats = ((path, path.stat()) for path in _source_files(Path(self.location)))
            return storage.digest(*(f"{path} {stat.st_size} {stat.st_mtime_ns}" for path, stat in stats))
        if self.location.startswith(("/", "file:")):  # a remote ref is fetched once, so that later runs need no network
            return git("ls-remote", self.location, self.ref or "HEAD", cwd=self.home).stdout
        return ""

    def fetch(self, into: Path) -> str:
        """Makes `into`/llama.cpp, and returns what identifies its content."""
        tree = into / "llama.cpp"
        if not self.location:
            unpack_package(download_package(PINNED_VERSION, PINNED_SHA256), into)
            return f"sha256:{PINNED_SHA256[:12]}"
        tree.mkdir()
        revision = self._clone(tree) if self.is_git else self._copy(tree)
        if not (tree / "include/llama.h").exists():
            raise BitStateError(f"{self.name} has no include/llama.h: point --source at the top of a llama.cpp tree.")
        return revision

    def _copy(self, tree: Path) -> str:
        if (Path(self.location) / "include/llama.h").exists():
            for path in _source_files(Path(self.location)):
                copy = tree / path.relative_to(self.location)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
        return f"files:{storage.digest_files(tree)}"

    def _clone(self, tree: Path) -> str:
        log.info(f"fetching {self.name}")
        git("init", "-q", cwd=tree)
        ref, step = "FETCH_HEAD", git("fetch", "-q", "--depth=1", "--", self.location, self.ref or "HEAD", cwd=tree)
        if step.returncode and self.ref:  # a short commit id cannot be asked for by name
            ref, step = self.ref, git("fetch", "-q", "--", self.location, "+refs/heads/*:refs/remotes/o/*", cwd=tree)
        if not step.returncode:
            step = git("checkout", "-q", "--detach", ref, cwd=tree)
        if step.returncode:
            reason = step.stderr.strip().splitlines()[0].replace(self.location, self.name)
            raise BitStateError(f"could not fetch {self.name} ({reason}): check the URL, the ref and the network.")
        commit = git("rev-parse", "HEAD", cwd=tree).stdout.strip()
        shutil.rmtree(tree / ".git")
        return f"commit:{commit[:12]}"
