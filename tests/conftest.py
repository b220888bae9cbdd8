import compileall
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from ggml_bitstate.build.builder import build
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.run.request import Request
from ggml_bitstate.run.tools import command
from ggml_bitstate.run.tools.invocation import Invocation

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None,
                          suppress_health_check=list(HealthCheck))  # fmt: skip
settings.load_profile("quick")

ROOT = Path(__file__).resolve().parent.parent
NEED_LLAMA_CPP = {"built", "programs", "pristine"}  # fixtures
NOT_COMMITTED = {"gpu"}  # kinds of record that results/ lacks


def pytest_addoption(parser):
    parser.addoption("--model", default="demo", help="the model that tests/test_parity.py checks (default: demo)")
    parser.addoption("--hidden-states", type=int, default=1000, help="on which the sketch must miss nothing")
    parser.addoption("--quick", action="store_true", help="only the tests that need no llama.cpp")


def pytest_configure(config):
    compileall.compile_dir(ROOT / "ggml_bitstate", quiet=1)  # for the many child processes, which may not write it
    os.environ["LLAMA_ARG_UI"] = "0"  # or every server would begin to make its page, where there is Node
    if config.getoption("--quick"):
        os.environ["BITSTATE_SOURCE"] = "/a-test-that-needs-llama.cpp-must-be-marked-llama"
        os.environ["BITSTATE_CMAKE_FLAGS"] = "-DCMAKE_C_FLAGS_RELEASE=-O1"  # sooner compiled, and with assertions


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.name == "test_logits_and_matmuls[bitstate]" and config.getoption("--model") == "demo":
            item.add_marker("slow")
        if item.get_closest_marker("linux") and sys.platform != "linux":
            item.add_marker(pytest.mark.skip("it needs Linux"))
    if config.getoption("--quick"):
        items[:] = [i for i in items if not (NEED_LLAMA_CPP & set(i.fixturenames) or i.get_closest_marker("llama"))]


@pytest.fixture(scope="session")
def built():
    return build("default")


@pytest.fixture(scope="session")
def tiny():
    """qwen35, rotated, with a tied head."""
    return resolve("shape:bonsai2-tiny")


@pytest.fixture(scope="session")
def small():
    """qwen3, not rotated, with widths of 128, 384 and 640 and an odd head."""
    return resolve("shape:qwen3-tiny")


@pytest.fixture(scope="session")
def committed(tmp_path_factory):
    """results/ as git has it, without the records that a user has added."""
    if not (ROOT / ".git").exists():
        pytest.skip("only a git checkout tells the project's records from a user's")
    folder = tmp_path_factory.mktemp("committed")
    names = subprocess.check_output(["git", "ls-files", "-z", "results"], cwd=ROOT)
    subprocess.run(["git", "checkout-index", "-z", "--stdin", f"--prefix={folder}/"], input=names, cwd=ROOT, check=True)
    return folder / "results"


class Command:
    """Runs `bitstate` as a user would, in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder

    def line(self, *arguments):
        return [sys.executable, "-m", "ggml_bitstate", *map(str, arguments)]

    def __call__(self, *arguments, env=None, **options):
        environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
        return subprocess.run(self.line(*arguments), cwd=self.folder, env=environment, capture_output=True, text=True,
                              stdin=subprocess.DEVNULL, **options)  # fmt: skip

    def ok(self, *arguments, **options):
        done = self(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.ok(*arguments, "-o", "json", **options).stdout)

    def refuses(self, *arguments, **options):
        """Returns the one line that explains it."""
        done = self(*arguments, **options)
        errors = [line for line in done.stderr.splitlines() if line.startswith("bitstate: error: ")]
        assert (done.returncode, done.stdout, len(errors)) == (2, "", 1), done.stderr
        assert "Traceback" not in done.stderr
        return errors[0]


@pytest.fixture
def bitstate(tmp_path):
    return Command(tmp_path)


@pytest.fixture(scope="session")
def programs():
    return build("default", ("llama-cli", "llama-server"))


@pytest.fixture
def chosen(built, monkeypatch):
    """The flags that a tool would be given, with the kernel and the head."""
    monkeypatch.setattr(command, "trusted_build", lambda *_: built)

    def choose(model, *flags, tool="llama-server", head=None):
        ready = command.prepare(Invocation(tool, ["-m", str(model), *flags]), Request.of("auto", head))
        ready.plan.announce()
        told = dict(zip(ready.arguments[::2], ready.arguments[1::2], strict=True))
        return told | {"kernel": ready.env["GGML_BITSTATE_KERNEL"], "head": ready.env["GGML_BITSTATE_HEAD"]}

    return choose
