"""Reads a tool's flags, variables and config.ini into a Request."""

import contextlib
import json
from dataclasses import replace

from ...base import storage
from ...base.cache_types import F16_CACHE, CacheTypes
from ...base.programs import BENCH
from ..plan import NO_DRAFTS
from ..request import Request
from . import flags as flag
from .flag_values import LEAST_SERVER_BATCH
from .invocation import Invocation

_BENCH_DEFAULTS = {flag.BENCH_PROMPT: 512, flag.BENCH_GENERATED: 128}


def _bench_tokens(call: Invocation) -> int:
    """Of its longest test."""
    lengths = [max(call.numbers(option) or [default]) for option, default in _BENCH_DEFAULTS.items()]
    pairs = call.numbers(flag.BENCH_BOTH)
    lengths += map(sum, zip(pairs[::2], pairs[1::2], strict=False))
    return max(lengths) + max(call.numbers(flag.BENCH_DEPTH), default=0)


def _thinks(call: Invocation) -> bool:
    """Unless a client's request says otherwise."""
    with contextlib.suppress(ValueError, AttributeError):  # the tool will judge it
        if json.loads(call.last(flag.TEMPLATE_ARGUMENTS) or "").get("enable_thinking") is False:
            return False
    return call.last(flag.REASONING) not in flag.FALSE and call.last(flag.REASONING_BUDGET) != "0"


def _speculation(call: Invocation) -> str | None:
    kinds = call.values(flag.SPECULATION) + ["ngram-mod"] * len(call.positions(flag.USUAL_SPECULATION))
    has_room_for_drafts = not 0 < (call.number(flag.MICRO_BATCH) or 0) < LEAST_SERVER_BATCH
    return ",".join(kinds) or (None if has_room_for_drafts else NO_DRAFTS)


def with_flags(request: Request, call: Invocation) -> Request:
    is_bench, projector = call.tool == BENCH, storage.user_path(call.last(flag.PROJECTOR) or "")
    return replace(
        request,
        context=_bench_tokens(call) if is_bench else call.number(flag.CONTEXT),
        cache=CacheTypes(call.last(flag.KEY_TYPE) or F16_CACHE.keys, call.last(flag.VALUE_TYPE) or F16_CACHE.values),
        threads=max(call.numbers(flag.THREADS), default=None) if is_bench else call.number(flag.THREADS),
        slots=call.number(flag.PARALLEL),
        checkpoints=call.number(flag.CHECKPOINTS),
        prompt_cache_mib=call.number(flag.PROMPT_CACHE),
        speculation=_speculation(call),
        drafted_tokens=max(call.number(flag.DRAFTED_TOKENS) or 0, 0) or None,
        projector_bytes=projector.stat().st_size if projector.is_file() else 0,
        own_sampling=frozenset(field for field, option in flag.SAMPLING.items() if call.values(option)),
        thinks=_thinks(call),
    )
