"""What the user asked for, whether by `chat`, `serve`, `run` or `Llama`."""

from dataclasses import dataclass

from ..base.cache_types import F16_CACHE, CacheTypes
from ..base.encoding import DEFAULT, Encoding
from ..base.heads import DENSE, Head
from ..base.isas import Isa
from ..base.kernel_names import AUTO, BITSTATE, Kernel
from ..base.machine import Resources
from ..kernels import native
from .memory import checks_memory
from .mixing import Mix


@dataclass(frozen=True)
class Request:
    """Whatever is None was not given."""

    kernel: Kernel | None
    head: Head | None
    isa: Isa | None = None
    encoding: Encoding = DEFAULT
    mix: Mix = Mix()  # noqa: RUF009  (it is a tuple)
    chooses: bool = False  # the context, the threads and drafts are ours to choose too
    checks_memory: bool = True
    paces_drafts: bool = True  # the tree can choose the length of each
    takes_any_type: bool = False  # of model, and not only ternary ones
    resources: Resources | None = None  # to plan for, in place of what the machine has now

    # llama.cpp's own settings
    context: int | None = None  # in tokens; 0 for the trained length
    cache: CacheTypes = F16_CACHE
    threads: int | None = None
    slots: int | None = None
    checkpoints: int | None = None  # for each slot
    prompt_cache_mib: int | None = None  # negative for no limit
    speculation: str | None = None  # as --spec-type names it
    drafted_tokens: int | None = None
    projector_bytes: int = 0
    own_sampling: frozenset[str] | None = None  # the fields that the user set; None if the caller does the sampling
    thinks: bool = True

    @property
    def needs_idle_cores(self) -> bool:
        return self.chooses and self.threads is None

    @classmethod
    def of(
        cls,
        kernel: str,
        head: str | None,
        isa: str | None = None,
        encoding: str = DEFAULT,
        only: str | None = None,
        rest: str | None = None,
    ) -> "Request":
        """From text. The environment has the defaults for the instruction set, the mix and the memory check."""
        is_auto, own_encoding = kernel == AUTO, Encoding(encoding)
        if is_auto and own_encoding == DEFAULT:
            own_kernel = None
        else:
            own_kernel = (BITSTATE if is_auto else Kernel(kernel)).under(own_encoding)
        return cls(
            kernel=own_kernel,
            head=Head.of_library(head) if head is not None else None if is_auto else DENSE,
            isa=Isa.optional(native.asked_isa(isa)),
            encoding=own_encoding,
            mix=Mix.asked(only, rest),
            chooses=is_auto,
            checks_memory=checks_memory(),
        )
