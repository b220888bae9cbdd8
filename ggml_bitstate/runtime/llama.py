"""llama-cpp-python's Llama on the patched build. Importing this module builds llama.cpp if need be."""

import contextlib
import importlib.util
import os
import sys
import threading
from pathlib import Path
from typing import Any

from ..arguments import whole_number
from ..build.builder import Build, build
from ..environment import variables
from ..errors import BitStateError
from ..kernels import names, native
from ..kernels.names import Head, Isa, Kernel
from ..machine import usable_cores
from ..models.footprint import Context, kernel_that_fits, require_room
from ..models.header import TYPES
from ..models.model import Model
from ..models.resolve import resolve
from .side import Setup, usable_heads

_DEFAULT_CONTEXT = 512  # llama_cpp.Llama's
_loading = threading.Lock()  # the kernel is named in the environment, which threads share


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
    with _loading, variables({"LLAMA_CPP_LIB_PATH": str(made.bin)}):
        spec.loader.exec_module(module)
    if not hasattr(module.llama_cpp._lib, "ggml_bitstate_tally"):
        raise BitStateError(
            "another libggml is loaded in this process, and has no BitState kernels: import Llama before the "
            "package that brings it, or unset DYLD_LIBRARY_PATH."
        )
    return module, made


_llama_cpp, _build = _import_llama_cpp()
_Base: Any = _llama_cpp.Llama


def _context(model: Model, options: dict[str, Any]) -> Context:
    key, value = (TYPES[options[name]][0] if options.get(name) in TYPES else "f16" for name in ("type_k", "type_v"))
    return Context(
        whole_number("n_ctx", options.get("n_ctx", _DEFAULT_CONTEXT)) or model.setting("context_length"), key, value
    )


class Llama(_Base):  # type: ignore[misc]
    """`llama_cpp.Llama` with a kernel of its own. `model_path` is anything that `bitstate` takes as MODEL."""

    def __init__(
        self,
        model_path: str | Path,
        *,
        kernel: str = "bitstate",
        head: str = "dense",
        isa: str | None = None,
        i2s_order: str | None = None,
        **options: Any,
    ) -> None:
        self._stack = contextlib.ExitStack()  # the base class closes this on deletion, even after a refusal below
        if not isinstance(model_path, str | bytes | os.PathLike):
            raise BitStateError(f"model_path is {model_path!r}: pass a path or a model's name.")
        wanted, model = Kernel(kernel), resolve(os.fsdecode(model_path))
        model = model.in_order(i2s_order) if i2s_order else model
        setup = Setup(wanted, usable_heads(model, [Head.of_library(head)])[-1])
        if isa:
            native.isa_number(isa)
        if not options.get("vocab_only"):
            context = _context(model, options)
            wanted = kernel_that_fits([model], wanted, context, Isa.optional(isa))
            require_room([model], wanted, context, "n_ctx", Isa.optional(isa))
        self.kernel, self.head, self.isa, self._file = kernel, head, isa, model
        options = {"n_threads": usable_cores(), "n_threads_batch": usable_cores(), **options}
        with _loading, variables(names.environment(wanted, setup.head, Isa.optional(isa))):
            super().__init__(str(setup.model_for(model, _build).path), **options)

    def tokenize(self, *arguments: Any, **options: Any) -> Any:
        self._file.require_tokenizer()
        return super().tokenize(*arguments, **options)

    def detokenize(self, *arguments: Any, **options: Any) -> Any:
        self._file.require_tokenizer()
        return super().detokenize(*arguments, **options)

    def __getstate__(self) -> dict[str, Any]:
        """It names the user's file, since a copy in the cache may not last."""
        file = {"model_path": str(self._file.path), "i2s_order": self._file.order.name if self._file.order else None}
        return {**super().__getstate__(), **file, "kernel": self.kernel, "head": self.head, "isa": self.isa}
