"""State-domain ternary kernels for llama.cpp."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .base.environment import require_unix
from .base.errors import BitStateError

if TYPE_CHECKING:
    from .kernels.head import PlanesHead
    from .kernels.matrix import Matrix
    from .reference.weights import dequantize
    from .run.llama import Llama as Llama
    from .study.report.frames import load_results

# Llama is left out, because merely naming it builds llama.cpp.
__all__ = ["BitStateError", "Matrix", "PlanesHead", "dequantize", "load_results"]

_HOMES = {
    "Llama": ".run.llama",
    "Matrix": ".kernels.matrix",
    "PlanesHead": ".kernels.head",
    "dequantize": ".reference.weights",
    "load_results": ".study.report.frames",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name != "dequantize":  # which needs only numpy
        require_unix()
    return getattr(import_module(_HOMES[name], __name__), name)
