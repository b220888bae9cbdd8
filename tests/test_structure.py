"""The shape of the code: which way imports point, what --help needs, and that each header stands alone."""

import ast
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import ROOT

from ggml_bitstate.base.catalogue import C_SOURCES, KERNELS

PACKAGE = ROOT / "ggml_bitstate"
_IN_ORDER = "base reference records report build kernels models runtime launch rtl gpu measure experiments cli"
LAYERS = _IN_ORDER.split()


def packages_imported_by(path):
    depth = len(path.relative_to(PACKAGE).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level == depth:
            yield from [node.module.split(".")[0]] if node.module else (alias.name for alias in node.names)


def test_imports_point_one_way():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)
    for rank, layer in enumerate(LAYERS):
        for path in (PACKAGE / layer).rglob("*.py"):
            assert not set(packages_imported_by(path)) & set(LAYERS[rank + 1 :]), path
    assert "build" in packages_imported_by(PACKAGE / "kernels/native.py")


def test_reading_records_imports_nothing_that_builds_or_runs():
    script = (
        "import ggml_bitstate, sys; ggml_bitstate.load_results('tests/study/records/format-1'); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True).stdout.split()
    packages = {name.split(".")[1] for name in loaded if name.startswith("ggml_bitstate.")}
    assert packages == {"base", "reference", "records", "report"}
    assert not {"cffi", "gguf", "matplotlib"} & set(loaded)


def test_help_lists_every_kernel_with_nothing_built_or_loaded(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "ggml_bitstate", "tg128", "--help"]
    done = subprocess.run(command, env={"BITSTATE_VENDOR": tmp_path}, cwd=ROOT, capture_output=True, text=True)
    assert all(f"  {name}" in done.stdout and kernel.summary in done.stdout for name, kernel in KERNELS.items())
    assert "argparse" in done.stderr and "numpy" not in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.native
@pytest.mark.parametrize("compiler", ["cc", "aarch64-linux-gnu-gcc"])
def test_every_header_compiles_alone(built, compiler):
    def problems(header):
        of_the_tree = header.relative_to(C_SOURCES).parts[0] in ("ggml", "llama", "tools")
        if of_the_tree and compiler != "cc":
            return ""
        folders = ("common", "vendor", "include", "src", "ggml/include", "ggml/src", "ggml/src/ggml-cpu")
        includes = [f"-isystem{built.home}/llama.cpp/{own}" for own in folders]
        language = ["-xc++", *includes] if of_the_tree else ["-xc", "-std=gnu11"]
        flags = ["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-Wno-unused-function", "-Wno-psabi"]
        source = f'#include "{header}"\n' * 2
        return subprocess.run([compiler, *language, *flags, "-"], input=source, capture_output=True, text=True).stderr

    headers = sorted(C_SOURCES.rglob("*.h"))
    with ThreadPoolExecutor(2) as pool:
        assert len(headers) > 40 and not "".join(pool.map(problems, headers))


def test_a_front_door_notices_a_dependency_that_is_new_since_the_install():
    script = "import _environment as e, os; from importlib import metadata as m; real = m.version\n"
    script += "m.version = lambda name: real('no-such-package' if name == 'msgspec' else name)\n"
    script += "e.subprocess.run = os.execv = lambda *_, **__: exit('sets up'); e.enter()"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT / "harness", capture_output=True, text=True)
    assert done.stderr.endswith("sets up\n")
