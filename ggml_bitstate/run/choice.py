"""The kernel and the head that `auto` gives a model."""

from ..base.catalogue import Q1_0
from ..base.heads import DENSE, PLANES, SKETCH, Head
from ..base.isas import Isa
from ..base.kernel_names import BASE_3, INT8, INT8_GROUPS, STOCK, Kernel
from ..base.machine import Resources
from ..models.model import Model
from ..models.repairs import PRE_TYPE, is_bitnet
from ..models.weight_bytes import Packer, has_row_scales

LEAST_STREAMED_BYTES = 64 << 20
# Of a smaller or a narrower head, the sketch and the rows that it passes are as many bytes as the head itself.
LEAST_SKETCHED_ROWS, LEAST_SKETCHED_BITS = 16_384, 6


def _trained_on_int8_tokens(model: Model) -> bool:
    """The storage type says nothing of this, since `convert` can put any model into any."""
    return is_bitnet(model) or model.metadata.get(PRE_TYPE) == "falcon_e"


def _is_faster_in_base_3(model: Model, isa: Isa | None, machine: Resources) -> bool:
    """It reads a fifth fewer bytes, for twice the operations. Only AVX-512 VNNI was found to keep up with memory."""
    matrices = [t for t in model.decoded_with if t.format and t.suits_kernels and not t.format.in_base_3]
    if Q1_0.name in model.types:
        return False
    streams = sum(t.size for t in matrices) > max(LEAST_STREAMED_BYTES, machine.last_level_cache)
    if not streams or (isa or machine.isa) != "avx512vnni":
        return False
    packer = Packer(BASE_3)
    return not any(packer.packing(model, tensor).has_split_scales for tensor in matrices)


def best_kernel(models: list[Model], isa: Isa | None, machine: Resources) -> Kernel:
    """The fastest at stock's quality. Only BitNet is trained for wide int8's one gain a token."""
    if not any(model.types for model in models):
        return STOCK
    others = (model for model in models if not _trained_on_int8_tokens(model))
    if any(map(has_row_scales, others)):
        return INT8_GROUPS
    return BASE_3 if all(_is_faster_in_base_3(model, isa, machine) for model in models) else INT8


def _is_worth_a_sketch(model: Model) -> bool:
    head = model.head if model.takes_head(SKETCH) else None
    return bool(head and head.rows >= LEAST_SKETCHED_ROWS and 8 * head.size >= LEAST_SKETCHED_BITS * head.weights)


def best_head(models: list[Model]) -> Head:
    if any(map(_is_worth_a_sketch, models)):
        return SKETCH
    return PLANES if any(model.takes_head(PLANES) for model in models) else DENSE


def head_notice(model: Model, head: Head) -> str:
    """What a head with two stages promises, or why it is of no use to this model."""
    if model.takes_head(head):
        return head.notice
    kind = "ternary already" if model.head and model.head.format else "not F16, BF16 or F32"
    return f"the head of {model.name} is {kind}, so {head} would gain nothing: it is left alone"
