"""Makes a platform wheel that carries the default tree, built for every CPU of this kind."""

import os
import platform
import re
import shutil
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

import msgspec

from ..base import machine, storage
from ..base.environment import variables
from ..base.errors import BitStateError
from ..base.messages import log
from .builder import Build, build, build_kernels
from .page import LEAST_NODE, has_node, whole_page
from .prebuilt import MANIFEST, Manifest
from .sources import PINNED_SHA256, PINNED_VERSION, download_package
from .steps import run_logged

TARGETS = ("llama-cli", "llama-server", "llama-bench", "llama-perplexity", "mtmd")
_FLAGS = (
    "-DBITSTATE_ISA=",  # the kernels for every instruction set, to choose from at run time
    "-DBITSTATE_VPOPCNT=OFF",
    "-DGGML_NATIVE=OFF",
    "-DCMAKE_PLATFORM_NO_VERSIONED_SONAME=ON",  # a wheel cannot hold links
)
_BASELINES = {  # what a CPU must have, and the flags that keep ggml to it
    "avx2": [f"-DGGML_{feature}=ON" for feature in ("SSE42", "AVX", "AVX2", "FMA", "F16C", "BMI2")],
    "neon-dotprod": ["-DGGML_CPU_ARM_ARCH=armv8.2-a+dotprod"],
}
_LICENCE = re.compile(r"[^/]+/(LICENSE\.md|vendor/llama\.cpp/((licenses|vendor/.+)/)?LICENSE[^/]*)")
_GOMP_LICENCES = (  # under /usr/share: where Debian keeps them, and where Fedora's relatives do
    "doc/libgomp1/copyright",
    "common-licenses/GPL-3",
    "licenses/libgcc/COPYING3",
    "licenses/libgcc/COPYING.RUNTIME",
)


def _copy_gomp_licences(into: Path) -> None:
    """auditwheel puts the system's libgomp into the wheel."""
    texts = {path.name: path.read_bytes() for name in _GOMP_LICENCES if (path := Path("/usr/share", name)).is_file()}
    if not any(b"GCC RUNTIME LIBRARY EXCEPTION" in text for text in texts.values()):
        raise BitStateError("libgomp's licence is not under /usr/share, and a wheel must carry it: install GCC's.")
    into.mkdir()
    for name, text in texts.items():
        (into / name).write_bytes(text)


def _copy_licences(into: Path) -> None:
    """Those of llama-cpp-python, of llama.cpp and of the libraries inside it."""
    with tarfile.open(download_package(PINNED_VERSION, PINNED_SHA256)) as tar:
        for member in tar:
            if (found := _LICENCE.fullmatch(member.name)) and (content := tar.extractfile(member)):
                path = into / found[1].removeprefix("vendor/")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())


def stage(made: Build, targets: tuple[str, ...], isa: str, page: Path, into: Path) -> None:
    """Fills what the wheel installs as its `prebuilt` folder."""
    shutil.copytree(made.bin, into / "bin")
    shutil.copy(build_kernels(), into / "bin")
    shutil.copytree(made.home / "llama_cpp", into / "llama_cpp", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(page, into / "page")
    _copy_licences(into / "licences")
    if any(b"libgomp.so" in library.read_bytes() for library in made.bin.glob("libggml-cpu*")):
        _copy_gomp_licences(into / "licences/libgomp")
    (into / MANIFEST).write_bytes(msgspec.json.encode(Manifest(isa, made.describe(), set(targets))))


def platform_tag() -> str:
    """A Mac's Python may be `universal2` and made for an older system, and our programs are neither."""
    if platform.system() != "Darwin":
        return re.sub("[-.]", "_", sysconfig.get_platform())
    oldest = os.environ.get("MACOSX_DEPLOYMENT_TARGET") or platform.mac_ver()[0]
    return f"macosx_{oldest.partition('.')[0]}_0_{platform.machine()}"


def _packed(prebuilt: Path, folder: Path) -> Path:
    """hatchling packs it. Then auditwheel or delocate adds the libraries that a system may lack, and sets the tag."""
    env = os.environ | {"BITSTATE_PREBUILT": str(prebuilt), "BITSTATE_PLATFORM": platform_tag()}  # for hatch_build.py
    env["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    plain, repaired, log_file = folder / "plain", folder / "repaired", storage.vendor() / "wheel.log"
    pack: list[str | Path] = [sys.executable, "-m", "build", "--wheel", "--outdir", plain, storage.PACKAGE.parent]
    run_logged("packing the wheel", pack, log_file, env, cwd=folder)
    repair = ["delocate-wheel"] if sys.platform == "darwin" else ["auditwheel", "repair"]
    run_logged("repairing the wheel", [*repair, "--wheel-dir", repaired, *plain.glob("*.whl")], log_file, env)
    return next(repaired.glob("*.whl"))


def make_wheel(out: Path) -> Path:
    if not (isa := next((isa for isa in _BASELINES if isa in machine.isas()), None)):
        raise BitStateError(f"this {platform.machine()} CPU lacks {' and '.join(_BASELINES)}: build on one that has.")
    if earlier := next(out.glob(f"ggml_bitstate-*{platform.machine()}.whl"), None):
        raise BitStateError(f"{earlier} exists already: remove it, or choose another --out.")
    if not has_node():
        raise BitStateError(
            f"a wheel carries the chat page: install Node.js {'.'.join(map(str, LEAST_NODE))} or later."
        )
    out.mkdir(parents=True, exist_ok=True)
    flags = {"BITSTATE_CMAKE_FLAGS": " ".join([*_FLAGS, *_BASELINES[isa]]), "CFLAGS": "", "CXXFLAGS": ""}
    log.info(f"building for every CPU with {isa}; your own compiler flags are left out")
    with variables(flags), tempfile.TemporaryDirectory(prefix="bitstate-wheel-") as scratch:
        made = build("default", TARGETS)
        log.info("making the chat page")
        stage(made, TARGETS, isa, whole_page(made), Path(scratch, "prebuilt"))
        wheel = _packed(Path(scratch, "prebuilt"), Path(scratch))
        with storage.new_file(out / wheel.name) as copy:
            shutil.copyfile(wheel, copy)
    return out / wheel.name
