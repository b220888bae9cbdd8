"""A package that carries its own build, and the wheels that hold one or only the sources."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import msgspec
import pytest
from conftest import ROOT

from ggml_bitstate.base import machine, storage
from ggml_bitstate.base.catalogue import C_SOURCES
from ggml_bitstate.build import prebuilt, wheel
from ggml_bitstate.build.page import SMALL_PAGE

TINY = "shape:qwen3-tiny"
MATVEC = "import ggml_bitstate as g; print(g.Matrix(b'\\0<' + b'\\xaa' * 32, 'PQ2_0', 128, 'f32').matvec([1] * 128)[0])"
LOGITS = f"import ggml_bitstate as g; print(len(g.Llama('{TINY}', n_ctx=64, verbose=False).tokenize(b'a')) > 0)"
TOOLS = ("llama-cli", "llama-server")


class Installed:
    """Runs the package in `site` with no program on the PATH, and so with no compiler and no git."""

    def __init__(self, site, scratch):
        self.package, self.scratch = site / "ggml_bitstate", scratch
        ours = ("BITSTATE_", "CMAKE_", "CC", "CXX")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.env |= {"PATH": str(scratch), "PYTHONPATH": str(site), "BITSTATE_CACHE": str(scratch / "cache")}

    def __call__(self, *words, **env):
        line = [sys.executable, "-B", *map(str, words)]
        return subprocess.run(
            line, cwd=self.scratch, env=self.env | env, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )

    def ok(self, *words, **options):
        done = self(*words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def dates(self):
        return {path: path.stat().st_mtime_ns for path in self.package.rglob("*")}


@pytest.fixture(scope="module")
def staged(programs, tmp_path_factory):
    """As a wheel installs it, but with this machine's own build."""
    package = tmp_path_factory.mktemp("site") / "ggml_bitstate"
    shutil.copytree(storage.PACKAGE, package)
    shutil.copytree(storage.PATCHES, package / "patches")
    wheel.stage(programs, TOOLS, machine.best_isa(), SMALL_PAGE, package / "prebuilt")
    return package.parent


@pytest.fixture
def installed(staged, tmp_path):
    return Installed(staged, tmp_path)


def check_that_everything_runs(installed):
    """Returns tg128's record."""
    before = installed.dates()
    assert installed.ok("-c", MATVEC) == "128.0\n" and installed.ok("-c", LOGITS) == "True\n"
    assert installed.ok("-m", "ggml_bitstate", "chat", TINY, "-p", "Hi", "-n", 4, "--chat-template", "chatml").strip()
    installed.ok("-m", "ggml_bitstate", "tg128", TINY, "-n", 2, "-r", 1)
    assert installed.dates() == before and not list(installed.scratch.glob("cache/vendor/*/build*"))
    return json.loads(next(installed.scratch.glob("results/*.json")).read_text())


def test_a_carried_build_needs_no_compiler_and_is_never_written_to(installed, programs):
    assert check_that_everything_runs(installed)["build"]["compiler"] == programs.describe().compiler
    assert "MIT License" in (installed.package / "prebuilt/licences/llama.cpp/LICENSE").read_text()
    gomp = "".join(path.read_text() for path in installed.package.glob("prebuilt/licences/libgomp/*"))
    assert "GNU GENERAL PUBLIC LICENSE" in gomp and "GCC RUNTIME LIBRARY EXCEPTION" in gomp


def test_what_the_wheel_cannot_serve_is_built_from_source_with_a_notice(staged, tmp_path):
    installed = Installed(shutil.copytree(staged, tmp_path / "site"), tmp_path)

    def notice(*words, **env):
        done = installed("-m", "ggml_bitstate", *words, **env)
        assert done.returncode == 2 and "no working C" in done.stderr, done.stderr
        return done.stderr

    assert "the wheel has no llama-bench" in notice("run", "--", "llama-bench", "-m", TINY)
    assert "wheel" not in notice("build", BITSTATE_CMAKE_FLAGS="-DGGML_NATIVE=ON")
    path = installed.package / "prebuilt" / prebuilt.MANIFEST
    foreign = "avx2" if "neon" in machine.isas() else "neon"
    path.write_bytes(msgspec.json.encode(json.loads(path.read_text()) | {"isa": foreign}))
    assert f"they need {foreign}, which this CPU lacks" in notice("build")
    (installed.package / "csrc/core/cpu.c").write_text("changed")
    assert "kernels have been changed" in notice("build")


@pytest.mark.wheel
def test_the_platform_wheel_serves_every_cpu_with_avx2(tmp_path):
    made = wheel.make_wheel(tmp_path / "dist")
    assert "manylinux" in made.name and made.stat().st_size < 60e6
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "site", made]
    subprocess.run(install, check=True)
    installed = Installed(tmp_path / "site", tmp_path)
    assert check_that_everything_runs(installed)["build"]["native"] is False
    assert "Open Font License" in (installed.package / "prebuilt/page/licences.txt").read_text()
    qemu, bench = shutil.which("qemu-x86_64"), installed.package / "prebuilt/bin/llama-bench"
    model = installed.ok("-m", "ggml_bitstate", "pull", TINY).strip()
    for kernel in ("stock", "int8", "bitstate"):
        line = [qemu, "-cpu", "Haswell", bench, "-m", model, "-p", "8", "-n", "2", "-r", "1"]
        subprocess.run(line, env={"GGML_BITSTATE_KERNEL": kernel}, check=True, capture_output=True)


@pytest.mark.wheel
def test_a_wheel_holds_the_sources_and_two_builds_at_once_share_its_cache(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, ROOT], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    package = tmp_path / "site" / "ggml_bitstate"
    assert storage.digest_files(package / "patches", package / "csrc") == storage.digest_files(
        storage.PATCHES, C_SOURCES
    )
    env = os.environ | {
        "PYTHONPATH": str(package.parent),
        "BITSTATE_CACHE": str(tmp_path / "cache"),
        "BITSTATE_VENDOR": "",
    }
    both = [
        subprocess.Popen([sys.executable, "-c", MATVEC], cwd=tmp_path, env=env, stdout=subprocess.PIPE) for _ in "ab"
    ]
    assert [process.communicate()[0].strip() for process in both] == [b"128.0"] * 2
    assert len(list((tmp_path / "cache" / "vendor").glob("kernels-*"))) == 1
