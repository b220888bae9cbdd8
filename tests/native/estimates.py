"""Prints llvm-mca's multiply-adds a cycle for our Arm kernels and ggml's: `PYTHONPATH=tests python THIS [WORD]`.

qemu lists the instructions that a call executes, and llvm-mca times that list. Each case is run at two sizes, and the
difference leaves out what is done once, such as encoding the activations. WORD chooses among the cases.
"""

import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cross
from tabulate import tabulate

from ggml_bitstate.base.catalogue import C_SOURCES, Q1_0, TQ2_0
from ggml_bitstate.build.builder import build

CORES = {"apple-m4": "Clang", "neoverse-v2": "GCC"}  # with the compiler that is usual there
WIDTH, ATTENTION_WIDTH = 512, 2 * 2 * 128  # multiply-adds for each token and row, or each token and column
DOT, I8MM = "neon-dotprod", "neon-i8mm"
CASES = [  # kernel, type, the two sizes, instruction set
    *(("int8", Q1_0, (64, 128), isa) for isa in (DOT, I8MM)),
    *(("ggml", Q1_0, (16, 32), isa) for isa in (DOT, I8MM)),
    *(("int8", TQ2_0, (64, 128), isa) for isa in (DOT, I8MM)),
    *(("int8-base3", TQ2_0, (80, 160), isa) for isa in (DOT, I8MM)),
    ("ggml", TQ2_0, (8, 16), DOT),
    ("attention", None, (64, 128), DOT),
]
ONCE = "begin_tile|finish_tile|join_partials|encode_int8"  # the same at both sizes, and slow to time
TOKENS = (1, 4, 24)


def compiled(compiler, ggml):
    system = "Linux" if compiler == "GCC" else "Linux-by-Clang"
    folder = cross.configured(system, C_SOURCES, "kernels", "-DBITSTATE_WITHOUT_ISAS=portable;neon")
    cross.make(folder, "bitstate-kernels")
    tools = cross.toolchain(system, folder)
    flags = [
        "-O3",
        "-DNDEBUG",
        "-D_GNU_SOURCE",
        "-DGGML_USE_CPU_REPACK",
        "-ffunction-sections",
        "-fdata-sections",
        "-w",
    ]
    flags += [f"-I{own}" for own in (C_SOURCES / "include", ggml / "include", ggml / "src", ggml / "src/ggml-cpu")]
    flags += [f"-march={cross.ARCHITECTURE}"] if compiler == "GCC" else []
    arm = ggml / "src/ggml-cpu/arch/arm"
    cross.run(tools["C_COMPILER"], *flags, "-c", arm / "quants.c", "-o", folder / "quants.o")
    cross.run(tools["CXX_COMPILER"], *flags, "-c", arm / "repack.cpp", "-o", folder / "repack.o")
    parts = [Path(__file__).with_name("counted.cpp"), *(folder / name for name in ("quants.o", "repack.o"))]
    parts += [folder / "libbitstate-kernels.a", "-static", "-Wl,--gc-sections"]
    cross.run(tools["CXX_COMPILER"], *flags, *parts, "-o", program := folder / "counted")
    listing = cross.run("llvm-objdump", "-d", "--no-show-raw-insn", "--mattr=+all", program).stdout
    listing = re.sub(rf"(?m)^\w+ <({ONCE}).*\n(.+\n)+", "", listing)
    text = {int(at, 16): re.sub(r"0x\w+ <.*", ".", line) for at, line in re.findall(r"(?m)^ +(\w+): +\t(.*)", listing)}
    return program, text, int(re.search(r"(\w+) <mark>:", listing)[1], 16)


def cycles(core, program, text, mark, *arguments):
    with tempfile.NamedTemporaryFile("r") as log:
        cross.run(*cross.QEMU, "-cpu", "max", "-singlestep", "-d", "exec,nochain", "-D", log.name, program, *arguments)
        run = [int(at, 16) for at in re.findall(r"\[\w+/(\w+)/", log.read())]
    start = run.index(mark) + 1
    lines = [text[at] for at in run[start : run.index(mark, start)] if at in text]
    # llvm-mca would charge 100 cycles for a call, whose steps are in the list anyway. It lacks Apple's atomics.
    listed = "\n".join(line for line in lines if not re.match(r"(bl|blr|ret|ldadd\w*)\b", line))
    flags = ("-mtriple=aarch64", f"-mcpu={core}", "-mattr=+all", "-iterations=1", "--all-views=0", "--summary-view")
    return int(re.search(r"Total Cycles: +(\d+)", cross.run("llvm-mca", *flags, input=listed).stdout)[1])


def main(word=""):
    ggml = build("default").home / "llama.cpp/ggml"
    programs = {core: compiled(compiler, ggml) for core, compiler in CORES.items()}

    def row(kernel, fmt, sizes, isa):
        def rate(core, tokens):
            case = (kernel, isa, fmt.type_id if fmt else 0, tokens)
            few, many = (cycles(core, *programs[core], *case, size) for size in sizes)
            return (WIDTH if fmt else ATTENTION_WIDTH) * tokens * (sizes[1] - sizes[0]) / (many - few)

        return [kernel, fmt.name if fmt else "", isa, *(rate(core, tokens) for core in CORES for tokens in TOKENS)]

    cases = [case for case in CASES if word in f"{case[0]} {case[-1]}"]
    with ThreadPoolExecutor(2) as pool:
        rows = pool.map(lambda case: row(*case), cases)
    headers = ["Kernel", "Type", "Instructions", *(f"{core}, {tokens}" for core in CORES for tokens in TOKENS)]
    print(tabulate(rows, headers, "github", floatfmt=".1f"))


if __name__ == "__main__":
    main(*sys.argv[1:])
