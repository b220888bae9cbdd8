"""The instruction sets, by name."""

from .catalogue import ISAS
from .errors import BitStateError


class Isa(str):
    """Whether this CPU has it is for the library to say."""

    def __new__(cls, text: str) -> "Isa":
        if text not in ISAS:
            raise BitStateError(f"instruction set '{text}' is not available: the names are {', '.join(ISAS)}.")
        return super().__new__(cls, text)

    @classmethod
    def optional(cls, text: str | None) -> "Isa | None":
        return cls(text) if text else None
