"""The shape of the code: which way imports point, what --help needs, and that each header stands alone."""

import ast
import pkgutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import ROOT

from ggml_bitstate.base.catalogue import C_SOURCES, KERNELS
from ggml_bitstate.cli.commands import COMMANDS

PACKAGE = ROOT / "ggml_bitstate"
LAYERS = {
    PACKAGE: "base reference build kernels models verify run cli study",
    PACKAGE / "study": "records report rtl gpu measure experiments commands",
}


def packages_imported_by(path, top):
    depth = len(path.relative_to(top).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level == depth:
            yield from [node.module.split(".")[0]] if node.module else (alias.name for alias in node.names)


@pytest.mark.parametrize("top", LAYERS, ids=lambda top: top.name)
def test_imports_point_one_way(top):
    layers = LAYERS[top].split()
    assert {path.parent.name for path in top.glob("*/__init__.py")} == set(layers)
    for rank, layer in enumerate(layers):
        for path in (top / layer).rglob("*.py"):
            assert not set(packages_imported_by(path, top)) & set(layers[rank + 1 :]), path
    assert "build" in packages_imported_by(PACKAGE / "kernels/native.py", PACKAGE)


RUNS_A_MODEL = """
import os, sys
def list_modules(*_):
    sys.exit(print(*sys.modules))
os.execve = list_modules
from ggml_bitstate.cli.main import main
if sys.argv[1] != "Llama":
    sys.exit(main([sys.argv[1], "shape:bitnet-tiny", *sys.argv[2:]]))
from ggml_bitstate import Llama
list_modules(Llama("shape:bitnet-tiny"))
"""


@pytest.mark.parametrize("words", [("chat", "-p", "Hi"), ("serve", "--port", "0"), ("Llama",)], ids=lambda own: own[0])
def test_running_a_model_imports_none_of_the_study(programs, words):
    command = [sys.executable, "-c", RUNS_A_MODEL, *words]
    loaded = subprocess.check_output(command, cwd=ROOT, stdin=subprocess.DEVNULL, text=True).split()
    assert "ggml_bitstate.run.plan" in loaded and not {"ggml_bitstate.study", "pandas", "scipy"} & set(loaded)


def test_every_command_has_its_function():
    for entry in COMMANDS.values():
        assert callable(pkgutil.resolve_name(f"ggml_bitstate.{entry.home}"))


def test_reading_records_imports_nothing_that_builds_or_runs():
    script = (
        "import ggml_bitstate, sys; ggml_bitstate.load_results('tests/study/records/format-1'); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True).stdout.split()
    packages = {name.replace(".study.", ".").split(".")[1] for name in loaded if name.startswith("ggml_bitstate.")}
    assert packages == {"base", "reference", "study", "records", "report"}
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
