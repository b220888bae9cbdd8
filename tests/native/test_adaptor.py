"""csrc/ggml under ASan and UBSan, on the tiny graphs."""

import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from ggml_bitstate.base.heads import Head
from ggml_bitstate.base.kernel_names import Kernel
from ggml_bitstate.base.setups import Setup
from ggml_bitstate.build.builder import NINJA
from ggml_bitstate.models.loadable import file_for
from ggml_bitstate.models.resolve import resolve

pytestmark = pytest.mark.native

SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-O1"]


@pytest.fixture(scope="module")
def preloaded(built, tmp_path_factory):
    """The build's own commands for ggml's CPU library, with our files compiled again. Nothing is written there."""
    folder, top, moved = tmp_path_factory.mktemp("sanitized"), built.bin.parent, {}
    listing = subprocess.check_output([NINJA, "-C", top, "-t", "commands", "ggml-cpu"], text=True).splitlines()

    def redo(line):
        words = shlex.split(line.removeprefix(": && ").partition(" && ")[0])
        words = [word for word in words if "--dependency-file" not in word]
        for flag in {"-o", "-MF"} & set(words):
            written = words[words.index(flag) + 1]
            moved[written] = folder / written.rpartition("/")[2]
        subprocess.run([*(moved.get(word, word) for word in words), *SANITIZE], cwd=top, check=True)

    with ThreadPoolExecutor(2) as pool:
        assert (
            len(
                list(
                    pool.map(
                        redo,
                        [line for line in listing if " -c " in line and "/bitstate-" in line and "/together/" in line],
                    )
                )
            )
            == 3
        )
    redo(next(line for line in listing if " -o bin/libggml-cpu.so" in line))
    asan = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    return f"{asan} {next(folder.glob('libggml-cpu.so*'))}"


@pytest.mark.parametrize(
    ("name", "kernel", "head", "cache"),
    [
        ("bonsai2-tiny", "int8", "dense", "f16"),
        ("qwen35-tiny", "bitstate", "dense", "q8_0"),
        ("qwen3-tiny+f16", "int8-mapped", "sketch", "q4_0"),
        ("bitnet-tiny", "int8", "planes", "bf16"),
        ("maple-tiny", "int8-groups", "sketch", "f16"),
    ],
)
def test_a_graph_runs_clean(built, preloaded, name, kernel, head, cache):
    setup = Setup(Kernel(kernel), Head(head))
    path = file_for(setup, resolve(f"shape:{name}"), built).path
    env = os.environ | setup.variables(None, 2, timed=True) | {"GGML_BITSTATE_REPORT": "1", "LD_PRELOAD": preloaded}
    flags = f"-p 3,70 -n 3 -d 0,40 -r 1 -t 3 -fa 1 -ctk {cache} -ctv {cache}".split()
    env |= {"ASAN_OPTIONS": "detect_leaks=0", "OMP_WAIT_POLICY": "passive"}
    done = subprocess.run([built.bin / "llama-bench", "-m", path, *flags], env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "ran 100.0%" in done.stderr, done.stderr[-3000:]
