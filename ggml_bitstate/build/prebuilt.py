"""The default tree as a platform wheel carries it, already built. Nothing is ever written there."""

import functools
import os

import msgspec
from msgspec import Struct

from ..base import machine, storage
from ..base.catalogue import C_SOURCES
from ..base.facts import BuildFacts
from ..base.messages import log

FOLDER = storage.PACKAGE / "prebuilt"  # it has bin/, llama_cpp/ and licences/
MANIFEST = "manifest.json"


class Manifest(Struct, frozen=True):
    isa: str  # that a CPU must have
    facts: BuildFacts
    targets: set[str]

    def misfit(self) -> str | None:
        sources = storage.digest_files(storage.PATCHES), storage.digest_files(C_SOURCES)
        if sources != (self.facts.patches_id, self.facts.kernels_id):
            return "the installed patches or kernels have been changed"
        return None if self.isa in machine.isas() else f"they need {self.isa}, which this CPU lacks"


@functools.cache
def _fitting() -> Manifest | None:
    if not (FOLDER / MANIFEST).exists():
        return None
    manifest = msgspec.json.decode((FOLDER / MANIFEST).read_bytes(), type=Manifest)
    if reason := manifest.misfit():
        log.info(f"the wheel's programs are not used, since {reason}: using a build from source")
    return None if reason else manifest


def usable() -> Manifest | None:
    """None where everything is built from source, as it also is for whoever gives flags of their own."""
    return None if os.environ.get("BITSTATE_CMAKE_FLAGS") else _fitting()
