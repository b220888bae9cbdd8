"""Short names for the published models. Each is that of its `shape:`, but for Bonsai 2.5, which has the 27B's."""

import re
from typing import NamedTuple

from ..base.errors import size_text


class Published(NamedTuple):
    repository: str
    type: str  # of the file that its name alone downloads
    bytes: int  # of that file
    what: str
    file: str | None = None  # where the repository has several of that type


PUBLISHED = {
    "bonsai2-2b": Published("prism-ml/Ternary-Bonsai-2-2B-gguf", "PQ2_0", 517_000_000, "Ternary Bonsai 2"),
    "bonsai2-4b": Published("prism-ml/Ternary-Bonsai-2-4B-gguf", "PQ2_0", 1_146_000_000, "Ternary Bonsai 2"),
    "bonsai2-9b": Published("prism-ml/Ternary-Bonsai-2-9B-gguf", "PQ2_0", 2_417_000_000, "Ternary Bonsai 2"),
    "bonsai2-27b": Published("prism-ml/Ternary-Bonsai-2-27B-gguf", "PQ2_0", 7_206_000_000, "Ternary Bonsai 2"),
    "bonsai2.5-27b": Published("prism-ml/Ternary-Bonsai-2.5-27B-GGUF", "PQ2_0", 7_253_000_000, "Ternary Bonsai 2.5"),
    "bonsai-1.7b": Published("prism-ml/Bonsai-1.7B-gguf", "Q1_0", 248_000_000, "1-bit Bonsai"),
    "bonsai-4b": Published("prism-ml/Bonsai-4B-gguf", "Q1_0", 572_000_000, "1-bit Bonsai"),
    "bonsai-8b": Published("prism-ml/Bonsai-8B-gguf", "Q1_0", 1_160_000_000, "1-bit Bonsai"),
    "bonsai-27b": Published("prism-ml/Bonsai-27B-gguf", "Q1_0", 3_800_000_000, "1-bit Bonsai"),
    "bitnet-2b4t": Published("microsoft/bitnet-b1.58-2B-4T-gguf", "I2_S", 1_188_000_000, "BitNet b1.58"),
    "maple": Published(
        "deepgrove/maple-preview-GGUF",
        "TQ2_0",
        5_900_000_000,
        "Maple 20B-A1B, a mixture of experts",
        "maple-preview-TQ2_0-head-Q4_K.gguf",
    ),
}


def in_full(text: str) -> str:
    """NAME[:TYPE or :FILE][@REVISION], with its repository in the name's place. Any other text stays as it is."""
    name = re.split("[:@]", text)[0]
    if not (model := PUBLISHED.get(name.lower())):
        return text
    rest = text.removeprefix(name)
    return model.repository + (f":{model.file}" if model.file and ":" not in rest else "") + rest


def menu() -> str:
    """To end a message with."""
    rows = [f"  {name:15}{size_text(model.bytes):>9}  {model.what}" for name, model in PUBLISHED.items()]
    return "\n".join(["These download on first use:", *rows])
