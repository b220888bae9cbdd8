"""Makes the stand-in models, and keeps them in the cache."""

import re
from dataclasses import dataclass
from pathlib import Path

from .. import storage
from ..catalogue import Format
from ..errors import BitStateError
from ..messages import log
from ..reference.blocks import format_named
from . import shapes
from .model import STAND_IN_KEY
from .writer import HEAD_TYPES, write_gguf

RECIPE = 1  # raise it when a stand-in's weights change, so that cached files are made again
NAMES = ("demo", *(f"shape:{name}" for name in shapes.SHAPES))


@dataclass(frozen=True)
class StandIn:
    base: str
    format: Format
    head: str | None

    @classmethod
    def parse(cls, text: str, type: str | None = None, head: str | None = None) -> "StandIn":
        """NAME[:TYPE][+HEAD]."""
        match = re.fullmatch(r"(demo|shape:[^:+]*)(?::([^+]*))?(?:\+(.*))?", text)
        if not match or match[1] not in NAMES:
            raise BitStateError(f"unknown stand-in {text!r}: choose from {', '.join(NAMES)}.")
        head = (head or match[3] or "").lower() or None
        if head and head not in HEAD_TYPES:
            raise BitStateError(f"unknown head type {head!r}: choose from {', '.join(HEAD_TYPES)}.")
        return cls(match[1], format_named(type or match[2] or "PQ2_0"), head)

    def __str__(self) -> str:
        kind = "" if self.format.name == "PQ2_0" else f":{self.format.name}"
        return self.base + kind + (f"+{self.head}" if self.head else "")

    def write(self, path: Path) -> None:
        log.info(f"making {self}")
        if self.base == "demo":
            from . import demo  # its imports are slow

            architecture, metadata, tensors = demo.plan(self.format, self.head)
        else:
            shape = shapes.SHAPES[self.base.removeprefix("shape:")]
            architecture, metadata, tensors = shapes.plan(shape, self.format, self.head)
        general = {
            "general.name": f"{self.base} (BitState stand-in)",
            "general.file_type": self.format.file_type,
            "general.quantization_version": 2,
            STAND_IN_KEY: "trained" if self.base == "demo" else "random",
        }
        write_gguf(path, architecture, general | metadata, tensors)

    def cached(self) -> Path:
        path = storage.cache() / "models" / f"{str(self).replace(':', '-')}.r{RECIPE}.gguf"
        return storage.cached_file(path, self.write)
