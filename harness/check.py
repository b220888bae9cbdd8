"""Sets up and runs the tests. Arguments go to pytest.

`--quick` runs those that need no llama.cpp, and `--model FILE` runs the parity tests on your own GGUF.
"""

import os
import subprocess
import sys

from _environment import ROOT, enter

enter(extra="test")
pytest = [sys.executable, "-m", "pytest", "-c", str(ROOT / "pyproject.toml")]
if not any(word.startswith(("tests", str(ROOT / "tests"))) for word in sys.argv[1:]):
    pytest += [str(ROOT / "tests"), "--numprocesses=2", "--dist=loadfile"]
    os.environ["OMP_WAIT_POLICY"] = "passive"  # a thread that spins would hold up the other process
sys.exit(subprocess.run([*pytest, *sys.argv[1:]]).returncode)
