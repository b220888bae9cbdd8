"""The types in which llama.cpp keeps the keys and values of a context."""

from typing import NamedTuple

CACHE_TYPES = ("f16", "bf16", "f32", "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl")


class CacheTypes(NamedTuple):
    keys: str = "f16"
    values: str = "f16"

    def after(self, name: str) -> str:
        """The name of a test, with these types unless they are the default."""
        types = self.keys if self.keys == self.values else f"{self.keys}/{self.values}"
        return name if self == F16_CACHE else f"{name}, {types} cache"

    def arguments(self, beside: tuple[str, ...] = ()) -> list[str]:
        """For a llama.cpp program, leaving out any type that its flags in `beside` choose."""
        flags = (("-ctk", "--cache-type-k"), ("-ctv", "--cache-type-v"))
        wanted = zip(flags, self, F16_CACHE, strict=True)
        return [w for own, name, usual in wanted if name != usual and not {*own} & {*beside} for w in (own[0], name)]


F16_CACHE = CacheTypes()
