"""What `bitstate --help` says: every command on one screen, by what a person wants."""

USAGE = "bitstate COMMAND [--help] ...   or   bitstate --version"
GROUPS = {
    "Run a model": {
        "chat": "talk to a model, or get one answer",
        "serve": "serve a model with OpenAI's API",
        "pull": "download and prepare a model",
        "list": "show the models that are ready",
        "inspect": "say what a model holds",
        "convert": "write a model in a ternary type, losslessly",
        "run": "run one of llama.cpp's tools with a kernel",
        "build": "fetch, patch and build llama.cpp",
        "cache": "list or remove what is stored",
    },
    "Measure": {
        "tg128": "tokens a second and latency, against stock",
        "serve-bench": "what clients of the server wait for",
        "parity": "logits against stock",
        "study": "answer the brief on this machine",
        "report": "turn records into a report",
        "compare": "set two records or folders side by side",
        "make-model": "write a stand-in model",
    },
    "Vary the idea": {
        "explain": "work through one group of weights",
        "quality": "score a kernel, an encoding or your own rounding",
        "microbench": "time single products, or your own kernel",
        "rtl": "simulate and synthesise hardware cores",
        "gpu": "time state sets on an NVIDIA GPU",
    },
}


def overview() -> str:
    blocks = []
    for title, commands in GROUPS.items():
        lines = [f"{'' if at else title:15}{name:13}{purpose}" for at, (name, purpose) in enumerate(commands.items())]
        blocks.append("\n".join(lines))
    return "\n".join(blocks)
