"""Lets a front door run on a bare Python: if the package's needs are missing, it carries on in .venv."""

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
_EXTRAS = {
    "": (),
    "test": (
        "anthropic",
        "build",
        "hypothesis",
        "ipykernel",
        "nbclient",
        "openai",
        "pexpect",
        "pytest",
        "pytest-xdist",
    ),
    "wheel": ("build", *(["delocate"] if sys.platform == "darwin" else ["auditwheel", "patchelf"])),
}


def _installed(*distributions: str) -> bool:
    try:
        return all(metadata.version(name) for name in distributions)
    except metadata.PackageNotFoundError:
        return False


def _dependencies() -> list[str]:
    """This checkout's, which may be more than those of the version that was installed."""
    listed = (ROOT / "pyproject.toml").read_text().partition("\ndependencies = [")[2].partition("\n]")[0]
    return re.findall(r'(?m)^ *"([\w-]+)', listed)


def enter(extra: str = "") -> None:
    """Returns in an environment that can import this checkout's package, and what that extra of it adds."""
    if sys.version_info < (3, 10):  # noqa: UP036  (this runs before anything is installed)
        sys.exit("bitstate: error: this Python is too old: use 3.10 or later.")
    if sys.platform in ("win32", "cygwin"):
        print("bitstate: error: on Windows, run `wsl --install` and use BitState inside WSL.", file=sys.stderr)
        sys.exit(2)
    if _installed("ggml-bitstate", *_dependencies(), *_EXTRAS[extra]):
        sys.path[0] = str(ROOT)
        return
    python = VENV / "bin" / "python"
    inside = Path(sys.prefix).resolve() == VENV.resolve()
    if inside:
        print(f"bitstate: installing the package and its dependencies into {VENV}", file=sys.stderr)
        step = [str(python), "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}[{extra or 'test'}]"]
    elif not (VENV / "bin" / "pip").exists():
        print(f"bitstate: creating the environment {VENV}", file=sys.stderr)
        step = [sys.executable, "-m", "venv", str(VENV)]
    else:
        step = []
    if step and subprocess.run(step, stdout=sys.stderr).returncode:
        remedy = "check the network and the disk" if inside else "install Python's venv module (python3-venv)"
        print(f"bitstate: error: could not set up {VENV}: {remedy}, and run this again.", file=sys.stderr)
        sys.exit(2)
    os.execv(python, [str(python), *sys.argv])


def run(command: str) -> None:
    enter()
    from ggml_bitstate.cli.main import main

    sys.exit(main([command, *sys.argv[1:]]))
