"""Builds a wheel for this platform that carries llama.cpp and the kernels, so that it needs no compiler."""

import argparse
from pathlib import Path

from _environment import enter

enter(extra="wheel")

from ggml_bitstate.base.storage import user_path  # noqa: E402  (these may only just have been installed)
from ggml_bitstate.build.wheel import make_wheel  # noqa: E402
from ggml_bitstate.cli.main import reporting_errors  # noqa: E402


def run(out: Path) -> int:
    print(make_wheel(user_path(out)))
    return 0


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("dist"), metavar="DIR", help="default: dist")
options = parser.parse_args()
raise SystemExit(reporting_errors(lambda: run(options.out)))
