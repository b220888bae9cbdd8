"""Makes the stand-in models, and keeps them in the cache."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..base import storage
from ..base.catalogue import I2_S, PQ2_0, Q1_0, TQ2_0, Format, TernaryType
from ..base.errors import BitStateError
from ..base.messages import log
from ..reference.blocks import type_named
from . import bitnet_shapes, maple_shapes, shapes
from .model import STAND_IN_KEY
from .writer import HEAD_TYPES, Contents, write_gguf

RECIPE = 1  # raise it when a stand-in's weights change, so that cached files are made again
TRAINED = ("demo", "demo-rows", "demo-even")
NAMES = (*TRAINED, *(f"shape:{name}" for name in (*shapes.SHAPES, *bitnet_shapes.SHAPES, *maple_shapes.SHAPES)))
_HYBRIDS = [f"shape:{name}" for name, shape in shapes.SHAPES.items() if shape.rank]
PREFIX = re.compile(r"demo(-rows|-even)?($|[:+])|shape:")


def _usual_type(base: str) -> TernaryType:
    name = base.removeprefix("shape:")
    if name.startswith("bonsai-"):
        return Q1_0
    return I2_S if name in bitnet_shapes.SHAPES else TQ2_0 if name in maple_shapes.SHAPES else PQ2_0


@dataclass(frozen=True)
class StandIn:
    base: str
    format: TernaryType
    head: str | None
    has_mtp_layer: bool = False

    @classmethod
    def parse(cls, text: str, type: str | None = None, head: str | None = None) -> "StandIn":
        """NAME[:TYPE][+HEAD][+mtp]."""
        match = re.fullmatch(r"(demo[a-z-]*|shape:[^:+]*)(?::([^+]*))?(?:\+(.*?))??(\+(?i:mtp))?", text)
        if not match or match[1] not in NAMES:
            raise BitStateError(f"unknown stand-in {text!r}: choose from {', '.join(NAMES)}.")
        head = (head or match[3] or "").lower() or None
        if head and head not in HEAD_TYPES:
            raise BitStateError(f"unknown head type {head!r}: choose from {', '.join(HEAD_TYPES)}.")
        if match[4] and match[1] not in _HYBRIDS:
            raise BitStateError(f"{match[1]} cannot have an MTP layer: choose from {', '.join(_HYBRIDS)}.")
        return cls(match[1], type_named(type or match[2] or _usual_type(match[1]).name), head, bool(match[4]))

    def __str__(self) -> str:
        kind = "" if self.format is _usual_type(self.base) else f":{self.format.name}"
        return self.base + kind + (f"+{self.head}" if self.head else "") + "+mtp" * self.has_mtp_layer

    def _contents(self) -> Contents:
        name = self.base.removeprefix("shape:")
        if self.format is Q1_0 and name not in (*shapes.SHAPES, *maple_shapes.SHAPES):
            raise BitStateError(f"Q1_0 has no zero, and {self.base} needs one: use shape:bonsai-1.7b, or another type.")
        if name in bitnet_shapes.SHAPES:
            return bitnet_shapes.contents(bitnet_shapes.SHAPES[name], self.format, self.head)
        if not isinstance(self.format, Format):
            raise BitStateError(
                f"{self.format.name} has one scale for a tensor, and {self.base} needs more: choose another type, or "
                "shape:bitnet-2b4t."
            )
        if name in shapes.SHAPES:
            plain = shapes.contents(shapes.SHAPES[name], self.format, self.head)
            return shapes.with_mtp_layer(plain) if self.has_mtp_layer else plain
        if name in maple_shapes.SHAPES:
            return maple_shapes.contents(maple_shapes.SHAPES[name], self.format, self.head)
        from . import demo  # its imports are slow

        return demo.contents(name, self.format, self.head)

    def write(self, path: Path) -> None:
        architecture, metadata, tensors = self._contents()
        log.info(f"making {self}")
        general = {
            "general.name": f"{self.base} (BitState stand-in)",
            "general.file_type": self.format.file_type,
            "general.quantization_version": 2,
            STAND_IN_KEY: "trained" if self.base in TRAINED else "random",
        }
        write_gguf(path, architecture, general | metadata, tensors)

    def cached(self) -> Path:
        path = storage.cache() / "models" / f"{str(self).replace(':', '-')}.r{RECIPE}.gguf"
        return storage.cached_file(path, self.write)
