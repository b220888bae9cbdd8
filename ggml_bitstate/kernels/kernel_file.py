"""A kernel in one file outside the package, compiled alone for one instruction set."""

import atexit
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from ..base import machine, storage
from ..base.catalogue import C_SOURCES, ISA_FLAGS, KERNELS, fields_in
from ..base.errors import BitStateError
from ..base.kernel_names import BASELINES, READ, TREE_DOTS, FileKernel
from ..base.text import decoded
from ..build.builder import build_kernels
from ..build.steps import compiler_command
from . import native

_FLAGS = "-O3 -DNDEBUG -std=gnu11 -fPIC -shared -ffp-contract=off -fno-trapping-math -fno-strict-aliasing"
_ERRORS = "-Werror=implicit-function-declaration -Werror=incompatible-pointer-types -fmax-errors=5"
_INCLUDED = ("", "kernels", "kernels/controls", "kernels/phase_b")
_NEEDED = ("name", "layout", "input", "sum")
_MOST_LINES = 40


def _compile(path: Path, text: str, isa: str) -> Path:
    folder, kernels = Path(tempfile.mkdtemp(prefix="bitstate-kernel-")), build_kernels()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    source, library = folder / "kernel.c", folder / "kernel.so"
    text = re.sub(r"(?m)^#pragma once$", "", text)
    own_lines = f"#line 1 {json.dumps(str(path), ensure_ascii=False)}"
    source.write_text(f'#include "core/plug_in.h"\n{own_lines}\n{text}\n', "utf-8", "surrogateescape")
    flags = f"{_FLAGS} {_ERRORS} {ISA_FLAGS[isa]}".split()
    flags += ["-mavx512vpopcntdq"] if isa == machine.best_isa() and machine.has_vector_popcount() else []
    flags += [f"-iquote{own}" for own in (path.parent, *(C_SOURCES / part for part in _INCLUDED))]
    flags += [str(source), str(kernels), f"-Wl,-rpath,{kernels.parent}", "-lm", f"-o{library}"]
    command = [*compiler_command("CC"), *flags]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = "\n".join(done.stderr.splitlines()[:_MOST_LINES])
        raise BitStateError(f"{path} does not compile. Mend the error below and run the command again.\n{said}")
    return library


def compile_kernel(file: str | os.PathLike[str], isa: str | None) -> FileKernel:
    if not isinstance(file, str | os.PathLike):
        raise BitStateError(f"kernel_file is {file!r}: pass the path of a C header.")
    data = storage.read_users_file(path := storage.user_path(file))
    library = _compile(path, decoded(data, path), native.asked_isa(isa) or native.best_isa())
    try:
        fields = fields_in(native.entry_of(library))
    except OSError as error:
        raise BitStateError(f"{path} compiles but cannot be loaded ({error}): define what it lacks.") from None
    if missing := [f".{name}" for name in _NEEDED if name not in fields]:
        raise BitStateError(f"{path} has no BS_KERNEL entry with {', '.join(missing)}: see examples/bands.h.")
    name = str(fields.pop("name"))
    if name in (*KERNELS, *BASELINES, *TREE_DOTS, READ, "peer") or not re.fullmatch(
        r"[A-Za-z][\w.-]{0,39}", name, re.ASCII
    ):
        raise BitStateError(f"{path} calls its kernel {name!r}: give it a new name of letters, digits and hyphens.")
    kernel = FileKernel(name, hashlib.sha256(data).hexdigest(), str(library), **fields)
    native.configure(kernel, isa)
    return kernel
