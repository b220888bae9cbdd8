"""Finds the hardware tools, which are an optional extra, and runs them."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

from ...base.errors import BitStateError
from ...build.steps import run_logged

DEFAULT_LIBERTY = Path("/usr/share/qflow/tech/osu018/osu018_stdcells.lib")
PACKAGES = {"yosys": "yosys", "verilator": "verilator", "make": "make", "sta": "opensta"}  # Debian's, by program


def require(*programs: str, liberty: Path | None = None) -> None:
    """One message names all that is missing."""
    if liberty and liberty != DEFAULT_LIBERTY and not liberty.is_file():
        raise BitStateError(f"{liberty} is not a file: give --liberty the .lib file of a cell library.")
    missing = {program: PACKAGES[program] for program in programs if not shutil.which(program)}
    if liberty and not liberty.is_file():
        missing["the cell library"] = "qflow-tech-osu018"
    remedies = [f"`apt install {' '.join(missing.values())}`"] if missing else []
    if not importlib.util.find_spec("amaranth"):
        missing["Amaranth"] = ""
        remedies.append("`pip install 'ggml-bitstate[rtl]'`")
    if missing:
        raise BitStateError(f"the hardware cores need {', '.join(missing)}: run {' and '.join(remedies)}.")


def run(what: str, folder: Path, *command: str | Path) -> str:
    """Runs in `folder`, so that no script needs a path in it. Returns all that it printed."""
    run_logged(what, list(command), log := folder / "tool.log", cwd=folder, shown=False)
    return log.read_text(errors="replace")


def yosys(what: str, folder: Path, rtlil: str, *script: str) -> str:
    """No register has a value at power-up, as on a chip."""
    (folder / "design.il").write_text(rtlil)
    start = ("read_rtlil design.il", "hierarchy -auto-top", "proc", "flatten", "setattr -unset init w:*")
    (folder / "script.ys").write_text("\n".join([*start, *script]))
    return run(what, folder, "yosys", "-s", "script.ys")


def versions() -> dict[str, str]:
    commands = {"yosys": "-V", "verilator": "--version", "sta": "-version"}
    return {name: subprocess.getoutput(f"{name} {flag}").strip() for name, flag in commands.items()}
