"""Builds llama.cpp with the kernels in it, and the kernels alone."""

import contextlib
import functools
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import cmake
import msgspec
import ninja
from msgspec import Struct

from ..base import machine, storage
from ..base.background import meanwhile
from ..base.catalogue import C_SOURCES, FORMATS, PQ2_0, Q2_0, Format
from ..base.environment import switches
from ..base.errors import BitStateError
from ..base.facts import BuildFacts, Tree, TreeFacts
from ..base.messages import log, say_once
from . import prebuilt
from .forecast import Forecast, planned_objects
from .patches import read_source
from .sources import Source
from .steps import compiler, run_logged
from .tree import copy_if_changed, mirror, prepare

CMAKE = Path(cmake.CMAKE_BIN_DIR) / "cmake"
NINJA = shutil.which("ninja", path=ninja.BIN_DIR) or shutil.which("ninja") or "ninja"
SUFFIX = ".dylib" if sys.platform == "darwin" else ".so"

# One set of flags for stock and for every kernel: llama.cpp's own defaults, for the CPU alone.
FLAGS = (
    "-DBUILD_SHARED_LIBS=ON",
    "-DGGML_METAL=OFF",
    "-DGGML_BLAS=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_APP=OFF",
    "-DLLAMA_CURL=OFF",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    "-DBITSTATE_DRIVE=ON",
)

QUICK_BUILD = Path(__file__).with_name("quick.cmake")
JOB_BYTES = 3 << 29  # of memory, for the largest file that one compiler is given

_DRIVE = "bitstate-drive"  # the target that every command needs
_FINISHED, _LOG = "finished.json", "build.log"
_ON, _OFF = "ON|1|TRUE|YES", "OFF|0|FALSE|NO"
_ACCELERATORS = {"CANN", "CUDA", "HIP", "METAL", "MUSA", "OPENCL", "RPC", "SYCL", "VULKAN", "WEBGPU"}


def link_flags(system: str) -> list[str]:
    """Libraries are sought beside whatever needs them: CMake's own path for a build folder ends in the working one."""
    flags = ["-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON", "-DCMAKE_INSTALL_RPATH_USE_LINK_PATH=ON"]
    if system == "Darwin":
        return [*flags, "-DCMAKE_INSTALL_RPATH=@loader_path"]
    # As an RPATH, which the loader tries before LD_LIBRARY_PATH, and not a RUNPATH, which it tries after.
    as_rpath = [f"-DCMAKE_{kind}_LINKER_FLAGS_RELEASE=-Wl,--disable-new-dtags" for kind in ("SHARED", "EXE")]
    return [*flags, "-DCMAKE_INSTALL_RPATH=$ORIGIN", *as_rpath]


def _own_flags() -> tuple[str, ...]:
    return tuple(shlex.split(os.environ.get("BITSTATE_CMAKE_FLAGS", "")))


def _switches(flags: Iterable[str], value: str) -> set[str]:
    """ggml's options that the flags give such a value, without their GGML_."""
    return set(re.findall(rf"(?i)-D ?GGML_(\w+)(?::BOOL)?=(?:{value})\b", " ".join(flags)))


@dataclass(frozen=True)
class Build:
    tree: Tree
    home: Path
    bin: Path

    @property
    def is_default(self) -> bool:
        return self.home in (Source().home, prebuilt.FOLDER)

    def has_patch(self, number: str) -> bool:
        return any(name.startswith(number) for name in self.tree.patches)

    @property
    def drive(self) -> Path:
        return self.bin / f"libbitstate-drive{SUFFIX}"

    @property
    def ops_off_file(self) -> Path:
        """The library reads this, so that no program on the tree runs an op that failed its trial."""
        return self.bin / "bitstate-ops-off"

    @functools.cached_property
    def formats(self) -> dict[int, Format]:
        """The layout that the tree reads under each ternary type id. Its block sizes say which; the id does not."""
        listing = subprocess.run([self.bin / "bitstate-blocks"], capture_output=True, text=True, check=True).stdout
        blocks = [tuple(map(int, line.split())) for line in listing.splitlines()]
        ids = {fmt.type_id for fmt in FORMATS.values()}
        layouts = {(fmt.weights, fmt.bytes): fmt for fmt in FORMATS.values()}
        return {id: layouts[weights, size] for id, weights, size in blocks if id in ids and (weights, size) in layouts}

    def describe(self) -> BuildFacts:
        tree = replace(TreeFacts(**asdict(self.tree)), legacy_q2_0=self.formats.get(Q2_0.type_id) is PQ2_0)
        facts = build_facts(tree, may_be_prebuilt=self.home == prebuilt.FOLDER)
        return msgspec.structs.replace(facts, ops_off=read_source(self.ops_off_file).split())


def build_facts(tree: TreeFacts, may_be_prebuilt: bool = True) -> BuildFacts:
    shipped = prebuilt.usable() if may_be_prebuilt else None
    variables = [os.environ[name] for name in ("CFLAGS", "CXXFLAGS") if os.environ.get(name)]
    flags = shipped.facts.flags if shipped else [*FLAGS, *_own_flags(), *variables]
    facts = BuildFacts(
        id="",
        tree=tree,
        patches_id=storage.digest_files(storage.PATCHES),
        kernels_id=storage.digest_files(C_SOURCES),
        compiler=shipped.facts.compiler if shipped else compiler("CC"),
        flags=flags,
        native="NATIVE" not in _switches(flags, _OFF),
        variables=switches() or msgspec.UNSET,
    )
    return msgspec.structs.replace(facts, id=storage.digest(repr(facts)))


def _environment(source: Path) -> dict[str, str]:
    """llama.cpp asks git for its version, and must not find the repository around it."""
    return {**os.environ, "GIT_CEILING_DIRECTORIES": str(source.parent), "NINJA_STATUS": "[%f/%t] "}


def _configure(what: str, source: Path, folder: Path, flags: Iterable[str]) -> None:
    command: list[str | Path] = [CMAKE, "-S", source, "-B", folder, "-GNinja", f"-DCMAKE_MAKE_PROGRAM={NINJA}"]
    command += ["-DCMAKE_BUILD_TYPE=Release", *link_flags(platform.system()), *flags, *_own_flags()]
    folder.mkdir(exist_ok=True)
    stamp = folder / "configured"
    if not stamp.exists() or stamp.read_text() != repr(command):
        if (cached := folder / "CMakeCache.txt").exists() and f"={source}\n" not in cached.read_text():
            cached.unlink()  # the folder has moved
        run_logged(f"configuring {what}", command, folder / _LOG, _environment(source))
        stamp.write_text(repr(command))


def _make(what: str, source: Path, folder: Path, targets: tuple[str, ...]) -> None:
    jobs = max(1, min(machine.all_cores(), machine.free_memory() // JOB_BYTES))
    forecast = Forecast(planned_objects(NINJA, folder, targets), jobs)
    command: list[str | Path] = [NINJA, "-C", folder, f"-j{jobs}", *targets]
    run_logged(f"building {what}", command, folder / _LOG, _environment(source), gauge=forecast.percent_done)


def _built_in_isa() -> str:
    """Empty for all. Beside a wheel's kernels, which have them all, nothing asks for a module."""
    return "" if prebuilt.usable() else machine.best_isa()


def _key(*compilers: str) -> str:
    machine.require_a_native_python()
    flags = (os.environ.get(name, "") for name in ("CFLAGS", "CXXFLAGS"))
    return storage.digest(machine.cpu_key(), _built_in_isa(), *map(compiler, compilers), *flags, *_own_flags())


def _require_cpu_build() -> None:
    turned_on = _switches(_own_flags(), _ON)
    if "BACKEND_DL" in turned_on:
        raise BitStateError(
            "GGML_BACKEND_DL makes the CPU backend a plug-in, and the harness must link to it: take that flag out of "
            "BITSTATE_CMAKE_FLAGS. The kernels choose their instruction set at run time anyway."
        )
    for backend in sorted(turned_on & _ACCELERATORS):
        log.warning(f"our kernels run on the CPU alone, not in layers that {backend} takes: give tools -dev none")


def build_folder(origin: Source) -> Path:
    return origin.home / f"build-{_key('CC', 'CXX')}"


def kernels_folder() -> Path:
    return storage.vendor() / f"kernels-{_key('CC')}"


def _beside_the_build(file: Path, folder: Path) -> Path:
    """A copy, so that the build does not depend on where this package is installed."""
    copy_if_changed(file, folder / file.name)
    return folder / file.name


def _compile_kernels(isas: Iterable[str] = ()) -> Path:
    """Returns the folder with their shared library, and with the static one that every tree links.

    Those hold the CPU's best instruction set. Each of `isas` becomes a module beside them, which either can load.
    """
    flags = (f"-DBITSTATE_ISA={_built_in_isa()}", f"-DBITSTATE_VPOPCNT={machine.has_vector_popcount()}")
    with storage.locked(folder := kernels_folder()):
        made = folder / "build"
        if mirror(C_SOURCES, folder / "source"):
            for module in made.glob("libbitstate-*.so"):
                module.unlink()
        modules = [f"bitstate-{isa}" for isa in isas if isa != machine.best_isa()]
        _configure("the kernels", folder / "source", made, flags)
        _make("the kernels", folder / "source", made, ("all", *modules))
        storage.hold(folder)
    return made


class _Finished(Struct):
    """What a build folder holds whole, so that it can be used while another process adds to it."""

    inputs: str
    tree: Tree
    targets: set[str]


def _finished(folder: Path, inputs: str) -> _Finished | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        found = msgspec.json.decode((folder / _FINISHED).read_bytes(), type=_Finished)
        return found if found.inputs == inputs else None
    return None


def _bring_up_to_date(origin: Source, folder: Path, tools: tuple[str, ...], inputs: str) -> _Finished:
    """The caller holds the lock."""
    if not (before := _finished(folder, inputs)):
        (folder / _FINISHED).unlink(missing_ok=True)
    what, sources = ", ".join(tools) or "llama.cpp", origin.home / "llama.cpp"
    flags = [*FLAGS, f"-DBITSTATE_KERNELS={kernels_folder() / 'build/libbitstate-kernels.a'}"]
    with meanwhile(_compile_kernels):
        tree = prepare(origin)
        if not origin.location:
            flags.append(f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={_beside_the_build(QUICK_BUILD, folder)}")
        _configure(what, sources, folder, flags)
    _compile_kernels()
    _make(what, sources, folder, (_DRIVE, *tools))
    now = _Finished(inputs, tree, {_DRIVE, *tools, *(before.targets if before else ())})
    with storage.scratch_for(folder / _FINISHED) as scratch:
        scratch.write_bytes(msgspec.json.encode(now))
        scratch.replace(folder / _FINISHED)
    return now


def build(source: str | None = None, tools: tuple[str, ...] = ()) -> Build:
    """Fetches, patches and compiles whatever is missing or stale. It waits for another build only if it must."""
    _require_cpu_build()
    origin = Source.parse(source or os.environ.get("BITSTATE_SOURCE"))
    if not origin.location and (shipped := prebuilt.usable()):
        if not (absent := set(tools) - shipped.targets):
            return Build(shipped.facts.tree, prebuilt.FOLDER, prebuilt.FOLDER / "bin")
        say_once(f"the wheel has no {' or '.join(sorted(absent))}: using a build from source", None)
    sources, folder = origin.home / "llama.cpp", build_folder(origin)
    origin.home.mkdir(parents=True, exist_ok=True)
    inputs = storage.digest(origin.version(), storage.digest_files(storage.PATCHES, C_SOURCES), *FLAGS)

    def ready() -> _Finished | None:
        found = _finished(folder, inputs)
        return found if found and found.targets >= set(tools) else None

    with storage.locked(sources, unless=ready) as has_lock:
        made = _bring_up_to_date(origin, folder, tools, inputs) if has_lock else ready()
        if made:
            storage.hold(sources)
            storage.hold(folder)
    return Build(made.tree, origin.home, folder / "bin") if made else build(source, tools)  # it went stale meanwhile


@functools.cache
def build_kernels(*isas: str) -> Path:
    """The kernels as a shared library, which needs neither llama.cpp nor the network."""
    return (prebuilt.FOLDER / "bin" if prebuilt.usable() else _compile_kernels(isas)) / f"libbitstate{SUFFIX}"


def is_built(source: str | None) -> bool:
    """Whether llama.cpp has been compiled from that tree, so that bringing it up to date is quick."""
    origin = Source.parse(source or os.environ.get("BITSTATE_SOURCE"))
    return bool(not origin.location and prebuilt.usable()) or (build_folder(origin) / _FINISHED).exists()
