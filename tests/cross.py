"""Builds the patched tree for Arm on an x86-64 Linux, with the flags that a build there would have."""

import itertools
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ggml_bitstate.base import storage
from ggml_bitstate.build import builder

QEMU = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
ARCHITECTURE = "armv8.6-a+dotprod+i8mm"  # of ggml's own code, as on an M2 or a Graviton 3

# zig takes only a CPU with features added for -march, and makes no bundles.
AS_ZIG_WANTS = 'set -- "${@/#-march=armv8*-a/-mcpu=apple_a7}"; set -- "${@/#-bundle/-shared}"'


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-4000:]
    return done


def zig_program(folder, name, *arguments):
    """CMake wants each tool to be one word."""
    import ziglang

    zig = Path(ziglang.__file__).with_name("zig")
    script = f'#!/bin/bash\n{AS_ZIG_WANTS}\nexec "{zig}" {" ".join(arguments)} "$@"\n'
    if not (path := folder / name).exists() or path.read_text() != script:
        path.write_text(script)
        path.chmod(0o755)
    return path


def toolchain(system, folder):
    """For Linux, Darwin or Linux-by-Clang, which gives a Mac's code in a form that qemu can run."""
    if system == "Linux":
        tools = {"C_COMPILER": "aarch64-linux-gnu-gcc", "CXX_COMPILER": "aarch64-linux-gnu-g++"}
        return {"SYSTEM_PROCESSOR": "aarch64", **tools}
    target = ("-target", "aarch64-macos.14.0" if system == "Darwin" else "aarch64-linux-musl", "-mcpu=apple_m2", "-g0")
    target += ("-fno-sanitize=undefined",)  # which zig turns on at -Og
    tools = {"C_COMPILER": ("cc", *target), "CXX_COMPILER": ("c++", *target), "AR": ("ar",), "RANLIB": ("ranlib",)}
    programs = {name: zig_program(folder, name.lower(), *words) for name, words in tools.items()}
    return {"SYSTEM_PROCESSOR": "arm64", "INSTALL_NAME_TOOL": "/bin/false", **programs}


def configured(system, source, name, *flags):
    """The folder is kept, so that a second run compiles only what has changed."""
    folder = storage.vendor() / f"cross-{system.lower()}-{name}"
    folder.mkdir(exist_ok=True)
    settings = {"SYSTEM_NAME": system.partition("-")[0], "BUILD_TYPE": "Release", "MAKE_PROGRAM": builder.NINJA}
    defined = [f"-DCMAKE_{key}={value}" for key, value in (settings | toolchain(system, folder)).items()]
    defined += ["-DBITSTATE_WERROR=ON", *builder.link_flags(system), *flags]
    run(builder.CMAKE, "-S", source, "-B", folder, "-GNinja", *defined)
    return folder


def tree_for(system, built, name="tree", *more):
    """The self-test covers the instruction sets that are left out, which are slow to compile."""
    flags = [*builder.FLAGS, f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={builder.QUICK_BUILD}", "-DGGML_NATIVE=OFF"]
    flags += [f"-DGGML_CPU_ARM_ARCH={ARCHITECTURE}"] if system == "Linux" else ["-DGGML_ACCELERATE=OFF"]
    flags += ["-DBITSTATE_WITHOUT_ISAS=portable;neon", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *more]
    return configured(system, built.home / "llama.cpp", name, *flags)


def check_all(compilations):
    """Each is a command and its folder. At -O0, and so in a fraction of the time."""
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:

        def check(number, words, folder):
            words[words.index("-o") + 1] = f"{scratch}/{number}.o"
            run(*words, "-O0", cwd=folder)

        list(pool.map(check, itertools.count(), *zip(*compilations, strict=True)))


def make(folder, *targets):
    run(builder.NINJA, "-C", folder, "-j2", *targets)
    return folder / "bin"
