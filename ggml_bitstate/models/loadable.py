"""The file that a build loads for a model: the model itself, or a cached copy that the tree can read."""

from ..base.errors import BitStateError
from ..base.heads import Q8_0_HEAD
from ..base.kernel_names import MAINLINE
from ..base.messages import say_once
from ..base.setups import Setup
from ..build.builder import Build
from . import cached_copies
from .model import Model
from .repairs import NFC, PREPEND_SCHEME, has_squared_relu

GRAPH_PATCH, SQUARED_RELU_PATCH, TOKENIZER_PATCH = "0003", "0008", "0016"


def file_for(setup: Setup, model: Model, build: Build) -> Model:
    """The file that a side loads on that build."""
    model.require_known_graph()
    if model.rotated and not build.tree.hadamard:
        raise BitStateError(
            f"{model.name} is Hadamard-rotated, and {build.tree.name} ignores prism.hadamard, so it would write "
            "nonsense: use the default tree or --source prism."
        )
    if has_squared_relu(model) and not build.has_patch(SQUARED_RELU_PATCH):
        raise BitStateError(
            f"{model.name} needs squared ReLU, and patch {SQUARED_RELU_PATCH} did not fit {build.tree.name}, so "
            "it would run with SiLU: use the default tree."
        )
    if setup.head.has_two_stages and not build.has_patch(GRAPH_PATCH):
        say_once(f"patch {GRAPH_PATCH} did not fit {build.tree.name}, so the head scores every row in full", None)
    if {NFC, PREPEND_SCHEME} & model.metadata.keys() and not build.has_patch(TOKENIZER_PATCH):
        say_once(f"patch {TOKENIZER_PATCH} did not fit {build.tree.name}, so some texts may get other tokens", None)
    if setup.encoding.generic and model.order:
        raise BitStateError(
            f"the generic product needs each scale in its block, and the I2_S of {model.name} has one for each "
            "tensor: leave out generic, or use a model in another type."
        )
    convert = cached_copies.as_q2_0 if setup.kernel == MAINLINE and model.types else cached_copies.loadable
    model = convert(model, build.formats)
    return cached_copies.with_q8_0_head(model) if setup.head == Q8_0_HEAD else model
