"""A test as llama-bench defines it: what that program is told, and what it must answer."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec

from ...base.cache_types import F16_CACHE, CacheTypes


@dataclass(frozen=True)
class Test:
    """A prompt test or a generation test: one of `n_prompt` and `n_gen` is 0."""

    n_threads: int
    n_prompt: int = 0
    n_gen: int = 0
    n_depth: int = 0
    cache: CacheTypes = F16_CACHE

    @property
    def sizes(self) -> dict[str, Any]:
        """The fields by which a record names a test."""
        return {"n_threads": self.n_threads, "n_prompt": self.n_prompt, "n_gen": self.n_gen, "n_depth": self.n_depth}

    @property
    def context(self) -> int:
        return self.n_depth + self.n_prompt + self.n_gen

    def __str__(self) -> str:
        name = f"pp{self.n_prompt}" if self.n_prompt else f"tg{self.n_gen}"
        return self.cache.after(f"{name} @ d{self.n_depth}" if self.n_depth else name)


class BenchResult(msgspec.Struct, kw_only=True):
    """What every llama-bench prints. Older ones lack the fields that have a default."""

    build_commit: str
    build_number: int
    n_threads: int
    n_prompt: int
    n_gen: int
    samples_ns: Annotated[list[Annotated[int, msgspec.Meta(gt=0)]], msgspec.Meta(min_length=1)]
    n_depth: int = 0
    backends: str = ""

    @property
    def nanoseconds(self) -> int:
        return self.samples_ns[-1]


def bench_arguments(test: Test, can_skip_warm_up: bool = True) -> list[object]:
    """For one timed run, and without the threads or the cache.

    Every llama-bench warms up for decoding with one token. For a prompt some use one token and some all of it, so the
    prompt is read twice and the second time counts.
    """
    arguments: list[object] = ["-p", test.n_prompt, "-n", test.n_gen, "-r", 2 if test.n_prompt else 1, "-o", "json"]
    arguments += ["-d", test.n_depth] if test.n_depth else []
    return arguments + (["--no-warmup"] if test.n_prompt and can_skip_warm_up else [])


def bench_result(printed: str, test: Test) -> BenchResult:
    """Raises ValueError unless that is the result of `test`, and of no other. A banner may come before it."""
    start = ("\n" + printed).find("\n[")
    try:
        results = msgspec.json.decode(printed[max(start, 0) :], type=list[BenchResult])
    except msgspec.DecodeError as error:
        raise ValueError(f"printed something other than llama-bench's JSON ({error})") from None
    ran = [Test(result.n_threads, result.n_prompt, result.n_gen, result.n_depth) for result in results]
    if ran != [replace(test, cache=F16_CACHE)]:
        named = ", ".join(f"{own} on {own.n_threads} threads" for own in ran[:4]) or "nothing"
        raise ValueError(f"ran {named}, when asked for {test} on {test.n_threads} threads")
    return results[0]
