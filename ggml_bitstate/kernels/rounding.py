"""A rounding of the user's own: a Python function from activations to the values that they round to."""

import contextlib
import inspect
import sys
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..base import storage
from ..base.errors import BitStateError
from ..base.kernel_names import F32
from ..base.setups import RoundingFunction
from ..base.text import decoded
from ..reference.blocks import Array


def _with_traceback(what: str, error: BaseException) -> BitStateError:
    """Without our own frame, which called the user's code."""
    frames = error.__traceback__ and error.__traceback__.tb_next
    return BitStateError(
        f"{what}. Mend it and run the command again.\n"
        + "".join(traceback.format_exception(None, error, frames)).rstrip()
    )


def _wants_the_tensor(function: Callable[..., ArrayLike]) -> bool:
    try:
        second = list(inspect.signature(function).parameters.values())[1:2]
    except ValueError:  # a function in C may have no signature
        return False
    return any(p.kind is p.POSITIONAL_OR_KEYWORD and (p.name == "tensor" or p.default is p.empty) for p in second)


@dataclass(frozen=True)
class Rounding:
    function: Callable[..., ArrayLike]
    name: str
    source: str = ""  # of its whole file, if a command loaded it; what it prints then goes to standard error

    @classmethod
    def of(cls, function: RoundingFunction, kernel: str | None) -> "Rounding":
        """For `rounding=`, beside any `kernel=`."""
        if kernel not in (None, F32):
            raise BitStateError(
                f"a rounding runs on {F32}, so that nothing else is rounded: leave out kernel={kernel!r}."
            )
        if not callable(function):
            raise BitStateError(f"rounding is {function!r}: pass a function of a (tokens, width) array.")
        return cls(function, getattr(function, "__name__", type(function).__name__))

    @classmethod
    def load(cls, text: str) -> "Rounding":
        """From FILE.py:FUNCTION. The file is run as a module, which may import its neighbours."""
        file, _, name = text.rpartition(":")
        if not file or not name.isidentifier():
            raise BitStateError(
                f"--rounding is {text!r}: write FILE.py:FUNCTION, such as examples/phases.py:sixteen_phases."
            )
        source = decoded(storage.read_users_file(path := storage.user_path(file)), path)
        module = types.ModuleType(f"rounding_{storage.digest(text)}")
        module.__file__, sys.modules[module.__name__] = str(path), module
        sys.path.append(str(path.absolute().parent))
        try:
            with contextlib.redirect_stdout(sys.stderr):
                exec(compile(source, path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            raise _with_traceback(f"{path} failed as it was imported", error) from None
        if not callable(function := getattr(module, name, None)):
            own = ", ".join(key for key, value in vars(module).items() if inspect.isfunction(value)) or "none"
            raise BitStateError(f"{path} has no function {name}: choose from those that it has ({own}).")
        return cls(function, name, source)

    def __call__(self, x: Array, tensor: str) -> Array:
        """`x` is [token, width], and is left as it is."""
        try:
            with contextlib.redirect_stdout(sys.stderr) if self.source else contextlib.nullcontext():
                given = self.function(x.copy(), *[tensor] * _wants_the_tensor(self.function))
        except (Exception, SystemExit) as error:
            raise _with_traceback(f"the rounding {self.name} failed on {tensor}", error) from error
        try:
            array = np.asarray(given)
        except Exception:  # numpy raises whatever the object does
            array = np.asarray(None)
        if array.shape != x.shape or array.dtype.kind not in "biuf":
            found = f"a {type(given).__name__}" if array.shape in ((), x.shape) else f"the shape {array.shape}"
            raise BitStateError(
                f"the rounding {self.name} gave {found} for {tensor}: return real numbers as {x.shape}."
            )
        with np.errstate(over="ignore"):
            rounded = np.ascontiguousarray(array, np.float32)
        if np.isfinite(x).all() and not np.isfinite(rounded).all():
            raise BitStateError(
                f"the rounding {self.name} gave a NaN or an infinity for {tensor}: see how it treats zeros."
            )
        return rounded
