"""llama-cpp-python's Llama on the patched build. Importing this module builds llama.cpp if need be."""

import contextlib
import ctypes
import importlib.machinery
import importlib.util
import inspect
import logging
import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..base import machine
from ..base.arguments import whole_number
from ..base.cache_types import CacheTypes
from ..base.encoding import DEFAULT
from ..base.environment import variables
from ..base.errors import BitStateError
from ..base.heads import Head
from ..base.kernel_names import AUTO, F32
from ..base.messages import log, say_once
from ..base.programs import Program
from ..base.setups import RoundingFunction
from ..build.builder import Build, build
from ..kernels.rounding import Rounding
from ..kernels.rounding_server import Server, serving
from ..models.cached_copies import fitted_adapter
from ..models.header import TYPES
from ..models.loadable import file_for
from ..models.repairs import renamed_key
from ..models.resolve import resolve
from .links import path_without
from .order_trial import in_found_order
from .plan import Plan, make_plan
from .request import Request

_LIBRARY = Program(generates=True, default_context=512, context_setting="n_ctx")  # llama_cpp.Llama
_GGML_ERROR = 4  # a level of its log


class _VisionOnDemand(importlib.machinery.SourceFileLoader):
    """Builds libmtmd when a chat handler first imports its binding, which this both finds and loads."""

    def find_spec(self, name: str, *_: object, **__: object) -> importlib.machinery.ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name == self.name else None

    def exec_module(self, module: ModuleType) -> None:
        made = build("default", ("mtmd",))
        with variables({"MTMD_CPP_LIB": str(made.bin)}):
            super().exec_module(module)


def _import_llama_cpp() -> tuple[Any, Build]:
    """The copy from the pinned source package, since its ctypes structs fit that tree alone."""
    if "llama_cpp" in sys.modules:
        raise BitStateError(
            "llama_cpp is already imported, with a llama.cpp that has no BitState kernels: "
            "write `from ggml_bitstate import Llama` before `import llama_cpp`."
        )
    made = build("default")
    spec = importlib.util.spec_from_file_location("llama_cpp", made.home / "llama_cpp" / "__init__.py")
    assert spec and spec.loader
    module = sys.modules["llama_cpp"] = importlib.util.module_from_spec(spec)
    with variables({"LLAMA_CPP_LIB_PATH": str(made.bin)}):
        spec.loader.exec_module(module)
    if not hasattr(module.llama_cpp._lib, "ggml_bitstate_tally"):
        raise BitStateError(
            "another libggml is loaded in this process, and has no BitState kernels: import Llama before the "
            "package that brings it, or unset DYLD_LIBRARY_PATH."
        )
    sys.meta_path.insert(0, _VisionOnDemand("llama_cpp.mtmd_cpp", str(made.home / "llama_cpp" / "mtmd_cpp.py")))
    return module, made


_llama_cpp, _build = _import_llama_cpp()
_Base: Any = _llama_cpp.Llama
_see_top = ctypes.CFUNCTYPE(None, ctypes.c_int64)(("ggml_bitstate_see_top", _llama_cpp.llama_cpp._lib))
_override = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)(
    ("ggml_bitstate_override", _llama_cpp.llama_cpp._lib)
)
_EVERY_LOGIT = 0  # for _see_top
_NOT_UTF_8 = r"[\udc80-\udcff]"  # in a path, which llama-cpp-python could not encode


def _log(level: int, text: bytes, user_data: object) -> None:
    """A quiet model still shows errors, and says once that tensors were left to int8."""
    line = text.decode(errors="replace")
    if _llama_cpp._logger.logger.level <= logging.DEBUG:  # verbose
        _llama_cpp._logger.llama_log_callback(level, text, user_data)
    elif level == _GGML_ERROR:
        log.error(line.rstrip())
    elif line.startswith("bitstate: ") and " runs on int8" in line:
        say_once(f"some tensors run{line.partition(' runs')[2].rstrip()}", None)


_log_callback = _llama_cpp.llama_log_callback(_log)  # the library keeps only its address
_llama_cpp.llama_log_set(_log_callback, None)
# Otherwise a quiet load would send errors, and the kernels' own warnings, to /dev/null.
_llama_cpp._internals.suppress_stdout_stderr = lambda disable: contextlib.nullcontext()

Keywords = dict[str, Any]  # the arguments of llama-cpp-python, which it checks


@contextlib.contextmanager
def _loading_with(settings: dict[str, str]) -> Iterator[None]:
    """For this thread alone, where the environment would reach every thread and child process."""
    for name, value in settings.items():
        _override(name.encode(), os.fsencode(value))
    try:
        yield
    finally:
        for name in settings:
            _override(name.encode(), None)


def _with_options(request: Request, options: Keywords) -> Request:
    keys, values = (TYPES[options[name]][0] if options.get(name) in TYPES else "f16" for name in ("type_k", "type_v"))
    # logits_all keeps a row of logits for every token of the context, and vocab_only makes no use of one.
    keeps_the_default = options.get("logits_all") or options.get("vocab_only")
    context, threads = (
        options.get("n_ctx", _LIBRARY.default_context if keeps_the_default else None),
        options.get("n_threads"),
    )
    return replace(
        request,
        context=None if context is None else whole_number("n_ctx", context),
        cache=CacheTypes(keys, values),
        threads=whole_number("n_threads", threads) if threads else None,
        checks_memory=request.checks_memory and not options.get("vocab_only"),
    )


def _keywords(plan: Plan, options: Keywords) -> Keywords:
    """The plan as llama-cpp-python's arguments, with the user's own."""
    defaults = {"n_threads_batch": plan.threads, "verbose": False, "flash_attn": True}
    planned = {"n_threads": plan.threads, "n_ctx": _LIBRARY.default_context if plan.context is None else plan.context}
    return defaults | options | planned | _fitted_adapters(options)


def _fitted_adapters(options: Keywords) -> Keywords:
    fitted: Keywords = {}
    if path := options.get("lora_path"):
        fitted["lora_path"] = fitted_adapter(os.fsdecode(path))
    if overrides := options.get("kv_overrides"):
        fitted["kv_overrides"] = {renamed_key(key): value for key, value in overrides.items()}
    return fitted


def _logits_seen(sampling: Keywords, penalised: int) -> int:
    """By the arguments of `generate`. Top-k sees k logits, and one more for each that is pushed down before it."""
    penalties = (sampling["repeat_penalty"] - 1, sampling["frequency_penalty"], sampling["presence_penalty"])
    sees_all = any(sampling[name] for name in ("grammar", "logits_processor", "stopping_criteria", "mirostat_mode"))
    top_k: int = 1 if sampling["temp"] == 0 else sampling["top_k"]
    if sees_all or top_k <= 0 or min(sampling["temp"], penalised, *penalties) < 0:
        return _EVERY_LOGIT
    return top_k + (penalised if any(penalties) else 0)


def _checked(decode: Callable[[Any], None], server: Server) -> Callable[[Any], None]:
    def checked(batch: Any) -> None:
        decode(batch)
        server.raise_any_failure()

    return checked


def _require_finite(outputs: ArrayLike) -> None:
    """Minus infinity is how some graphs rule a token out."""
    if not np.all(np.less(outputs, np.inf)):
        raise BitStateError(
            "the model's outputs are not finite: `bitstate inspect --scan` looks for a damaged scale, and if the file "
            "is sound, an adapter or a setting is to blame."
        )


class Llama(_Base):  # type: ignore[misc]
    """`llama_cpp.Llama` with a kernel of its own. `model_path` is anything that `bitstate` takes as MODEL."""

    def __init__(
        self,
        model_path: str | Path,
        *,
        kernel: str = AUTO,
        head: str | None = None,
        isa: str | None = None,
        i2s_order: str | None = None,
        encoding: str = DEFAULT,
        rounding: RoundingFunction | None = None,
        **options: Any,
    ) -> None:
        self._stack = contextlib.ExitStack()  # the base class closes this on deletion, even after a refusal below
        if not isinstance(model_path, str | bytes | os.PathLike):
            raise BitStateError(f"model_path is {model_path!r}: pass a path or a model's name.")
        own_rounding = None if rounding is None else Rounding.of(rounding, None if kernel == AUTO else kernel)
        request = _with_options(Request.of(F32 if own_rounding else kernel, head, isa, encoding), options)
        model = resolve(os.fsdecode(model_path))
        self._file = model.in_order(i2s_order) if i2s_order else in_found_order(model, "default")
        plan = make_plan(request, _LIBRARY, [self._file], [], machine.resources(request.needs_idle_cores))
        plan.announce()
        setup, self.isa = plan.setup, isa
        self.kernel, self.head, self.encoding = str(setup.kernel), str(setup.head), str(setup.encoding)
        path = path_without(file_for(setup, self._file, _build), _NOT_UTF_8)
        with contextlib.ExitStack() as stack:
            self.rounding, self._server = rounding, own_rounding and stack.enter_context(serving(own_rounding, True))
            settings = setup.variables(plan.isa, plan.threads)
            with _loading_with(settings | (self._server.variables if self._server else {})):
                super().__init__(str(path), **_keywords(plan, options))
            if self._server:
                self._ctx.decode = _checked(self._ctx.decode, self._server)
            self._stack.push(stack.pop_all())
        self.lora_path = options.get("lora_path")  # the user's own file, for a pickle

    def eval(self, tokens: Sequence[int]) -> None:
        super().eval(tokens)
        if len(tokens):
            _require_finite(np.ctypeslib.as_array(self._ctx.get_logits_ith(-1), (self.n_vocab(),)))

    def embed(self, input: Any, normalize: bool = False, truncate: bool = True, return_count: bool = False) -> Any:
        found, count = super().embed(input, normalize, truncate, return_count=True)
        for own in [found] if isinstance(input, str) else found:
            _require_finite(own)
        return (found, count) if return_count else found

    def generate(self, *arguments: Any, **options: Any) -> Generator[int, Sequence[int] | None, None]:
        """Only here is the sampler known before the logits are made, so only here can the head skip any work."""
        steps = super().generate(*arguments, **options)
        if self._logits_all or not Head(self.head).has_two_stages:
            yield from steps
            return
        asked = inspect.signature(super().generate).bind(*arguments, **options)
        asked.apply_defaults()
        seen, more_tokens = _logits_seen(asked.arguments, self.last_n_tokens_size), None
        while True:
            _see_top(seen)
            try:
                token = steps.send(more_tokens)
            except StopIteration:
                return
            finally:
                _see_top(_EVERY_LOGIT)
                self._requires_eval = True  # the same prompt may come again, with a sampler that sees more
            more_tokens = yield token

    def tokenize(self, *arguments: Any, **options: Any) -> Any:
        self._file.require_tokenizer()
        return super().tokenize(*arguments, **options)

    def detokenize(self, *arguments: Any, **options: Any) -> Any:
        self._file.require_tokenizer()
        return super().detokenize(*arguments, **options)

    def __getstate__(self) -> Keywords:
        """It names the user's file, since a copy in the cache may not last."""
        file = {"model_path": str(self._file.path), "i2s_order": self._file.order.name if self._file.order else None}
        setup = {"kernel": self.kernel, "head": self.head, "isa": self.isa, "encoding": self.encoding}
        return {**super().__getstate__(), **file, **setup, "rounding": self.rounding}
