"""How to run a model when the user leaves it to us: the kernel `auto`."""

from dataclasses import dataclass, replace

from ..base import machine
from ..base.catalogue import Q1_0
from ..base.encoding import DEFAULT, Encoding
from ..base.heads import DENSE, PLANES, SKETCH, Head
from ..base.isas import Isa
from ..base.kernel_names import AUTO, BASE_3, BITSTATE, INT8, INT8_GROUPS, STOCK, Kernel
from ..base.messages import log
from ..base.setups import Setup
from ..models.context_bytes import Context
from ..models.model import Model
from ..models.repairs import PRE_TYPE, is_bitnet
from ..models.weight_bytes import Packer, has_row_scales
from .memory import memory_left

LEAST_CONTEXT, MOST_CONTEXT, CONTEXT_STEP = 512, 32_768, 256  # tokens
CACHE_SHARE = 0.5  # of the memory that is left beside the weights
LEAST_STREAMED_BYTES = 64 << 20
# Of a smaller or a narrower head, the sketch and the rows that it passes are as many bytes as the head itself.
LEAST_SKETCHED_ROWS, LEAST_SKETCHED_BITS = 16_384, 6


@dataclass(frozen=True)
class Request:
    """What the user asked for. A kernel or a head of None is ours to choose."""

    kernel: Kernel | None
    head: Head | None
    isa: Isa | None = None
    source: str | None = None
    chooses: bool = False  # the context, the threads and speculation too
    encoding: Encoding = DEFAULT

    @classmethod
    def of(
        cls, kernel: str, head: str, isa: str | None, source: str | None = None, encoding: str = DEFAULT
    ) -> "Request":
        """The object DENSE is the default head, which `auto` may change. Any other "dense" was asked for."""
        is_auto = kernel == AUTO
        own_head = None if is_auto and head is DENSE else Head.of_library(head)
        own_encoding = Encoding(encoding)
        if is_auto and own_encoding == DEFAULT:
            own_kernel = None
        else:
            own_kernel = (BITSTATE if is_auto else Kernel(kernel)).under(own_encoding)
        return cls(own_kernel, own_head, Isa.optional(isa), source, is_auto, own_encoding)


def _trained_on_int8_tokens(model: Model) -> bool:
    """The storage type says nothing of this, since `convert` can put any model into any."""
    return is_bitnet(model) or model.metadata.get(PRE_TYPE) == "falcon_e"


def _gains_by_base_3(model: Model, isa: Isa | None) -> bool:
    """It reads a fifth fewer bytes, for twice the operations. Only AVX-512 VNNI was found to keep up with memory."""
    matrices = [t for t in model.decoded_with if t.format and t.suits_kernels and not t.format.in_base_3]
    if Q1_0.name in model.types:
        return False
    streams = sum(t.size for t in matrices) > max(LEAST_STREAMED_BYTES, machine.last_level_cache())
    if not streams or (isa or machine.best_isa()) != "avx512vnni":
        return False
    packer = Packer(BASE_3)
    return not any(packer.packing(model, tensor).has_split_scales for tensor in matrices)


def best_kernel(models: list[Model], isa: Isa | None = None) -> Kernel:
    """The fastest at stock's quality. Only BitNet is trained for wide int8's one gain a token."""
    if not any(model.types for model in models):
        return STOCK
    others = (model for model in models if not _trained_on_int8_tokens(model))
    if any(map(has_row_scales, others)):
        return INT8_GROUPS
    # Drafts are checked in small batches, which arithmetic bounds.
    return BASE_3 if all(_gains_by_base_3(model, isa) and not has_mtp_layer(model) for model in models) else INT8


def _is_worth_a_sketch(model: Model) -> bool:
    head = model.head if model.takes_head(SKETCH) else None
    return bool(head and head.rows >= LEAST_SKETCHED_ROWS and 8 * head.size >= LEAST_SKETCHED_BITS * head.weights)


def best_head(models: list[Model]) -> Head:
    if any(map(_is_worth_a_sketch, models)):
        return SKETCH
    return PLANES if any(model.takes_head(PLANES) for model in models) else DENSE


def best_context(models: list[Model], kernel: Kernel, context: Context, isa: Isa | None) -> int:
    """For a main model and any drafts. `context` gives the cache's types and the number of sequences."""
    left = memory_left(models, kernel, replace(context, tokens=0), isa)
    step_bytes = sum(replace(context, tokens=CONTEXT_STEP).cache_bytes(model) for model in models)
    fitting = int(CACHE_SHARE * left / max(step_bytes, 1)) * CONTEXT_STEP
    return min(max(fitting, LEAST_CONTEXT), MOST_CONTEXT, models[0].setting("context_length") or MOST_CONTEXT)


def has_mtp_layer(model: Model) -> bool:
    """Whether it has a multi-token-prediction layer to draft with."""
    return bool(model.setting("nextn_predict_layers")) and any(".nextn." in name for name in model.tensors)


@dataclass(frozen=True)
class Choice:
    """What is None was not for us to choose."""

    setup: Setup
    isa: Isa | None
    context: int | None = None
    threads: int | None = None
    speculates: bool = False
    slots: int = 1
    chose_threads: bool = True

    def announce(self) -> None:
        parts = [f"kernel {self.setup.kernel} ({self.isa or machine.best_isa()})"]
        if self.setup.only:
            parts[0] += f" on {self.setup.only} and {self.setup.rest} on the rest"
        if self.setup.encoding != DEFAULT:
            parts.append(f"the encoding {self.setup.encoding}")
        if self.setup.head.has_two_stages:
            parts.append("a sketch of the head" if self.setup.head == SKETCH else "the head as planes")
        if self.context:
            parts.append(f"a context of {self.context} tokens" + (f" for {self.slots} slots" if self.slots > 1 else ""))
        if self.threads:
            is_short = self.chose_threads and self.threads < machine.usable_cores()
            busy = " (other programs hold the other cores)" if is_short else ""
            parts.append(f"{self.threads} thread{'s' if self.threads > 1 else ''}{busy}")
        if self.speculates:
            parts.append("speculative decoding with the MTP layer")
        log.info(f"running with {', '.join(parts)}")
