"""The bytes that a token reads, and the memory that a model and its context need."""

import os
from dataclasses import dataclass, replace

from ..base import machine
from ..base.catalogue import LAYOUTS, PHASES
from ..base.errors import BitStateError, size_text
from ..base.heads import DENSE, SKETCH, Head
from ..base.isas import Isa
from ..base.kernel_names import BASE_3, INT8, INT8_GROUPS, INT8_MAPPED, Kernel
from ..base.messages import log
from ..kernels import native
from ..reference.blocks import GROUP, SCALE_BYTES, has_split_scales, suits_wide_form
from .header import TYPES, Tensor
from .model import Model
from .repairs import has_squared_relu

RUNTIME_BYTES = 300 << 20  # the vocabulary and compute buffers, roughly
ROW_SCALE_BYTES = FLOAT_BYTES = 4
NO_CHECK = "BITSTATE_NO_MEMORY_CHECK"
ABSURD_CONTEXT = 8  # times the trained one
_OVERRIDE = f"To try anyway, pass --no-memory-check or set {NO_CHECK}=1."
_SMALLER_FORMS = {INT8: (BASE_3, INT8_MAPPED), INT8_GROUPS: (INT8_MAPPED,), BASE_3: (INT8_MAPPED,)}
_BYTES_A_VALUE = {name.lower(): size / weights for name, weights, size in TYPES.values()}


def _is_base_3(tensor: Tensor) -> bool:
    return tensor.format is not None and tensor.format.in_base_3


def _loaded_size(model: Model, tensor: Tensor, kernel: Kernel, isa: Isa | None) -> int:
    if not tensor.format:
        return tensor.size
    if kernel.reads_in_place or not tensor.suits_kernels:
        return tensor.format.bytes_for(tensor.weights)
    layout = LAYOUTS[kernel.descriptor.layout]
    if has_split_scales(next(model.chunks(tensor, 1)), tensor.format):  # judged by the first row
        layout = LAYOUTS["BS_LANES_HALVES"]
    elif tensor.format.is_signs and kernel.descriptor.sign_layout and kernel.phases == PHASES:
        layout = LAYOUTS[kernel.descriptor.sign_layout]
    elif kernel.descriptor.keeps_base_3 and _is_base_3(tensor) and native.has_dot(isa):
        layout = LAYOUTS["BS_BASE_3"]
    groups = -(-tensor.shape[0] // GROUP)
    return round((layout.code_bytes / layout.rows + layout.spans * SCALE_BYTES) * groups * tensor.rows)


def seems_wide(model: Model, tensor: Tensor) -> bool:
    """Whether it is a matrix with one scale a row, judged by its first row."""
    if not (tensor.format and tensor.suits_kernels):
        return False
    return suits_wide_form(next(model.chunks(tensor, 1)), tensor.format, tensor.shape[0])


def has_row_scales(model: Model) -> bool:
    return any(seems_wide(model, tensor) for tensor in model.decoded_with)


def _dropped_scales(model: Model, tensor: Tensor, kernel: Kernel) -> int:
    """The bytes that a wide form does not read, though they are set aside."""
    if kernel.is_stock or not kernel.descriptor.has_wide_form or not seems_wide(model, tensor):
        return 0
    return tensor.rows * (SCALE_BYTES * tensor.shape[0] // GROUP - ROW_SCALE_BYTES)


def _sketch_bytes(head: Tensor) -> int:
    bits, floats_a_row = 3, 3
    return head.rows * (-(-head.shape[0] // GROUP) * GROUP * bits // 8 + floats_a_row * FLOAT_BYTES)


def second_stage_bytes(model: Model, head: Head) -> int:
    """What is read of each row that is scored in full."""
    if not model.head:
        return 0
    return model.head.size // model.head.rows if head == SKETCH else model.head.shape[0]


def _in_use(model: Model, tensor: Tensor, size: int) -> int:
    """The part of a tensor's size that one token's experts have."""
    experts, used = model.setting("expert_count"), model.setting("expert_used_count")
    return size * used // experts if tensor.has_experts and 0 < used <= experts else size


def bytes_per_token(model: Model, kernel: Kernel, head: Head = DENSE, isa: Isa | None = None) -> int:
    """The weights that one token reads, with every gate open and without a head's second stage."""

    def read(tensor: Tensor) -> int:
        if tensor is model.head and head.has_two_stages and model.takes_head(head):
            return tensor.weights if head.is_planes else _sketch_bytes(tensor)  # planes 0-4 are one byte
        size = _loaded_size(model, tensor, kernel, isa) - _dropped_scales(model, tensor, kernel)
        return _in_use(model, tensor, size)

    return sum(map(read, model.decoded_with))


def _gated_copies(model: Model, kernel: Kernel, isa: Isa | None) -> int:
    if kernel.is_stock or not has_squared_relu(model) or os.environ.get("GGML_BITSTATE_PLAIN_GATE") is not None:
        return 0
    lib, config = native.library(), native.configure(kernel, isa)
    orders = {".ffn_up.weight": lib.BS_BY_ROWS, ".ffn_down.weight": lib.BS_BY_COLUMNS}
    return sum(
        lib.bs_copy_bytes(config, order, tensor.rows, tensor.shape[0])
        for tensor in model.decoded_with
        for ending, order in orders.items()
        if tensor.name.endswith(ending) and seems_wide(model, tensor)
    )


def weight_memory(model: Model, kernel: Kernel, isa: Isa | None = None) -> int:
    """A table that is only looked up stays in the file, and so do a mapped model's idle experts."""
    if kernel.reads_in_place:
        return bytes_per_token(model, kernel, isa=isa)
    held = INT8 if kernel == BASE_3 else kernel  # room for +2 codes is set aside before the tensor is read
    own = sum(_loaded_size(model, t, kernel if _is_base_3(t) else held, isa) for t in model.decoded_with)
    return own + _gated_copies(model, kernel, isa)


def _state_bytes(model: Model) -> int:
    """One sequence's recurrent state, with the inputs that its convolutions remember. It does not grow."""
    state = model.setting("ssm.state_size") * model.setting("ssm.inner_size")
    convolutions = [t for t in model.decoded_with if t.name.endswith(".ssm_conv1d.weight")]
    return sum(FLOAT_BYTES * (state + t.weights - t.rows) for t in convolutions)


@dataclass(frozen=True)
class Context:
    tokens: int
    key_type: str = "f16"
    value_type: str = "f16"
    sequences: int = 1
    checkpoints: int = 0  # that a server keeps for each sequence
    other_bytes: int = 0  # that its process holds too, such as a prompt cache
    drafts: int = 0  # tokens a step; a sequence keeps its recurrent state after each, to go back to
    drafts_by_mtp: bool = False

    def cache_bytes(self, model: Model) -> int:
        """The keys and values of every attention layer. A sliding window is counted as a whole context."""
        key_bytes, value_bytes = (_BYTES_A_VALUE.get(name.lower(), 2) for name in (self.key_type, self.value_type))
        total = 0.0
        tensors = model.decoded_with + (model.drafted_with if self.drafts_by_mtp else [])
        for layer in {t.layer or 0 for t in tensors if t.name.endswith(".attn_output.weight")}:
            heads = model.setting("attention.head_count", layer)
            size = model.setting("embedding_length") // max(heads, 1)
            key, value = (model.setting(f"attention.{part}_length") or size for part in ("key", "value"))
            total += (model.setting("attention.head_count_kv", layer) or heads) * (
                key * key_bytes + value * value_bytes
            )
        return round(total * self.tokens)

    def checkpoint_bytes(self, model: Model) -> int:
        """What cannot be wound back: a recurrent state, and a sliding window."""
        window = min(model.setting("attention.sliding_window"), self.tokens)
        return _state_bytes(model) + replace(self, tokens=window).cache_bytes(model)

    def state_bytes(self, model: Model) -> int:
        """Of all its sequences."""
        each = (1 + self.drafts) * _state_bytes(model) + self.checkpoints * self.checkpoint_bytes(model)
        return self.cache_bytes(model) + self.sequences * each

    def memory(self, *models: Model) -> int:
        """All but the weights, for models that one process holds."""
        predicting = [model for model in models if self.drafts_by_mtp and model.drafted_with]
        drafting = sum(RUNTIME_BYTES + sum(t.size for t in model.drafted_with) for model in predicting)
        return sum(self.state_bytes(model) + RUNTIME_BYTES for model in models) + drafting + self.other_bytes


def require_memory(needed: int, what: str, remedy: str = "close other programs, or use a smaller model") -> None:
    if not os.environ.get(NO_CHECK) and needed > (free := machine.free_memory()):
        raise BitStateError(
            f"{what} needs about {size_text(needed)} of memory, and {size_text(free)} is free: {remedy}. {_OVERRIDE}"
        )


def memory_left(models: list[Model], kernel: Kernel, context: Context, isa: Isa | None) -> int:
    """Once they are loaded. It is negative if they do not fit."""
    return machine.free_memory() - sum(weight_memory(model, kernel, isa) for model in models) - context.memory(*models)


def kernel_that_fits(models: list[Model], kernel: Kernel, context: Context, isa: Isa | None) -> Kernel:
    """`kernel`, unless it is a form of int8 and only a slower one fits in memory."""
    if (
        kernel not in _SMALLER_FORMS
        or os.environ.get(NO_CHECK)
        or (left := memory_left(models, kernel, context, isa)) >= 0
    ):
        return kernel
    for smaller in _SMALLER_FORMS[kernel]:
        if memory_left(models, smaller, context, isa) >= 0:
            log.warning(
                f"{kernel} needs about {size_text(-left)} more memory than is free, so {smaller} runs instead: it "
                "needs less, and is slower"
            )
            return smaller
    return kernel


def require_room(models: list[Model], kernel: Kernel, context: Context, setting: str, isa: Isa | None = None) -> None:
    """For models that one process holds together. `setting` is how the user would shorten the context."""
    weights = sum(weight_memory(model, kernel, isa) for model in models)
    what = " with ".join(model.name for model in models)
    needed, cache = context.memory(*models), sum(map(context.cache_bytes, models))
    require_memory(weights + Context(0).memory(*models), what)
    remedy = "lower -np, --cache-ram or --ctx-checkpoints, or leave out drafts or the projector"
    require_memory(weights + needed - cache, f"{what} with what the server keeps", remedy)
    room = machine.free_memory() - (weights + needed - cache)
    fitting = int(0.9 * room / max(cache, 1) * context.tokens) // 256 * 256
    what += f" at a context of {context.tokens} tokens"
    require_memory(weights + needed, what, f"shorten it with {setting}; about {fitting} tokens would fit")


def require_sane_context(model: Model, tokens: int, setting: str) -> None:
    trained = model.setting("context_length")
    if not trained or tokens <= trained:
        return
    problem = f"{setting} come to {tokens} tokens, and {model.name} was trained for {trained}"
    if tokens > ABSURD_CONTEXT * trained and not os.environ.get(NO_CHECK):
        raise BitStateError(f"{problem}: ask for fewer. {_OVERRIDE}")
    log.warning(f"{problem}")
