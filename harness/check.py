"""Sets up and runs the tests. Arguments go to pytest; `--model FILE` runs the parity tests on your own GGUF."""

import subprocess
import sys

from _environment import ROOT, enter

enter(tests=True)
pytest = [sys.executable, "-m", "pytest", "-c", str(ROOT / "pyproject.toml")]
chosen = any(word.startswith(("tests", str(ROOT / "tests"))) for word in sys.argv[1:])
sys.exit(subprocess.run([*pytest, *([] if chosen else [str(ROOT / "tests")]), *sys.argv[1:]]).returncode)
