"""`bitstate explain`: where its numbers come from, and how the working is shown."""

import difflib
from argparse import Namespace
from typing import NamedTuple

import numpy as np

from ...base import machine
from ...base.catalogue import PHASES
from ...base.encoding import Encoding
from ...base.errors import BitStateError
from ...base.kernel_names import STOCK
from ...base.markup import plain, table
from ...base.setups import Setup
from ...cli.shared import model_text, print_data
from ...models.context_bytes import Context
from ...models.header import Tensor
from ...models.model import Model
from ...reference import lns8
from ...reference.blocks import GROUP, Array, unpack
from ...reference.checks import as_trits
from ...reference.worked import LNS_BITS, Worked, work_through
from ...run.order_trial import resolve_in_order
from ...verify.tree_trial import trusted_build
from ..measure.capture import SKIPPED, watch_inputs
from ..measure.rig import Rig
from ..measure.room import check_fit

PATHS = {
    "fp64": "the dot product in FP64, with nothing rounded",
    "decoded": "the same with each code decoded",
    "direct8": "each payload added to its phase's integer (3.1)",
    "tile64": "phase masks over blocks of 64 lanes (3.1)",
    "histogram": "the populations, shifted by their bands (5.1)",
    "lns": f"the populations, summed as logarithms with {LNS_BITS} fractional bits (5.2)",
}


class Group(NamedTuple):
    origin: str
    trits: Array
    x: Array
    scale: float


def _typed(options: Namespace) -> Group:
    if any(
        value is not None for value in (options.model, options.model_flag, options.tensor, options.row, options.group)
    ):
        raise BitStateError("the weights are given twice: keep either --weights, or MODEL with its tensor and row.")
    if len(options.weights) > GROUP:
        raise BitStateError(f"--weights has {len(options.weights)} numbers: give one group, which is up to {GROUP}.")
    if options.activations is None:
        raise BitStateError("--weights needs --activations: give one number for each weight.")
    scale = 1.0 if options.scale is None else options.scale
    return Group("Typed weights", as_trits(options.weights, "--weights"), np.array(options.activations), scale)


def _tensor(model: Model, name: str | None) -> Tensor:
    matrices = {tensor.name: tensor for tensor in model.decoded_with if tensor.format and tensor.is_matrix}
    in_a_layer = next((own for own, tensor in matrices.items() if tensor.layer is not None), "")
    wanted = in_a_layer if name is None else name
    if tensor := matrices.get(wanted) or matrices.get(f"{wanted}.weight"):
        return tensor
    near = difflib.get_close_matches(wanted, matrices, 3, 0)
    raise BitStateError(
        f"{model.name} multiplies by no ternary matrix {wanted!r}: give --tensor a name like {', '.join(near)}."
    )


def _stored(model: Model, tensor: Tensor, row: int, columns: slice) -> tuple[Array, float]:
    """A group's trits and its scale."""
    assert tensor.format
    for chunk in model.chunks(tensor, 1 << 20):
        if row < len(chunk):
            break
        row -= len(chunk)
    codes, scales = unpack(chunk[row], tensor.format)
    own = np.unique(np.repeat(scales, codes.shape[1])[columns].astype(float)) * model.tensor_scale(tensor)
    if codes.ravel()[columns].max() > 2 or len(own) > 1 or not np.isfinite(own).all():
        raise BitStateError(
            "that group has a +2 code, two scales, or a scale that is not finite: choose another --group."
        )
    return codes.ravel()[columns].view(np.int8) - 1, float(own[0])


def _input_of(model: Model, tensor: Tensor, source: str | None) -> Array:
    model.require_tokenizer()
    check_fit(model, [Setup(STOCK)], [threads := machine.usable_cores()], Context(SKIPPED + 1))
    x = dict(watch_inputs(Rig(trusted_build(source), model, threads), taken=1)).get(tensor.name)
    if x is None or not np.isfinite(x).all():
        raise BitStateError(f"running {model.name} gave {tensor.name} no finite input: type one with --activations.")
    return x


def _from_model(options: Namespace) -> Group:
    if not (options.model or options.model_flag):
        raise BitStateError("there is nothing to explain: give --weights=1,-1,0 --activations=1,2,-0.5, or a MODEL.")
    if options.scale is not None:
        raise BitStateError("a model's group has its own scale: leave out --scale, or type the weights.")
    model = resolve_in_order(model_text(options), options.source)
    tensor, row, group = _tensor(model, options.tensor), options.row or 0, options.group or 0
    for flag, index, count in (("--row", row, tensor.rows), ("--group", group, -(-tensor.shape[0] // GROUP))):
        if index >= count:
            raise BitStateError(f"{flag} is {index}, which {tensor.name} does not have: use 0 to {count - 1}.")
    columns = slice(GROUP * group, GROUP * (group + 1))
    trits, scale = _stored(model, tensor, row, columns)
    origin = f"Group {group} of row {row} of {tensor.name} in {model.name}"
    if options.activations is not None:
        return Group(origin, trits, np.array(options.activations), scale)
    x = _input_of(model, tensor, options.source)[columns].astype(float)
    return Group(f"{origin}, with its input at token {SKIPPED + 1} of the built-in text", trits, x, scale)


def _mask(lanes: Array) -> str:
    """Lane 0 is the lowest bit."""
    bits = sum(1 << int(lane) for lane in np.flatnonzero(lanes))
    return f"0b{bits:0{len(lanes)}b}" if len(lanes) <= 32 else f"0x{bits:0{-(-len(lanes) // 4)}x}"


def _row(worked: Worked) -> dict[str, object]:
    return {
        "encoding": worked.encoding,
        "weights": worked.trits.tolist(),
        "activations": worked.x.tolist(),
        "scale": worked.scale,
        "gain": worked.gain,
        "codes": worked.codes.tolist(),
        "scale_code": worked.scale_code,
        "products": worked.products.tolist(),
        "payloads": worked.payloads.tolist(),
        "phase_masks": [_mask(lanes) for lanes in worked.phase_masks],
        "populations": {own.state: own.signed for own in worked.populations},
        "phases": worked.integers["direct8"].tolist(),
        "dot": worked.results["direct8"],
        "paths": worked.results,
    }


def _fields(code: int) -> str:
    """S1, E4 and L3."""
    return f"{code:3} = {code >> 7} {code >> 3 & 15:04b} {code & 7:03b}"


def _lanes_table(worked: Worked) -> str:
    rounded = worked.gain * lns8.decode(worked.codes)
    columns = zip(worked.trits, worked.x, worked.codes, rounded, worked.products, worked.payloads, strict=True)
    lines = [
        [
            lane,
            trit,
            f"{x:.6g}",
            _fields(code),
            f"{value:.6g}",
            _fields(product),
            product % PHASES if payload else "",
            payload,
        ]
        for lane, (trit, x, code, value, product, payload) in enumerate(columns)
    ]
    return table(["lane", "weight", "activation", "code: S1 E4 L3", "stands for", "product", "phase", "payload"], lines)


def _text(origin: str, worked: Worked) -> str:
    treatment = (
        f"is rounded to code {worked.scale_code}, and added to each code before it is routed"
        if worked.encoding.generic
        else "stays outside the sum"
    )
    results = worked.results
    phase_lines = [
        [phase, _mask(lanes), integer, f"{lns8.F[phase]:.6f}"]
        for phase, (lanes, integer) in enumerate(zip(worked.phase_masks, worked.integers["direct8"], strict=True))
    ]
    population_lines = [
        [own.state, own.state % PHASES, own.state // PHASES, _mask(own.lanes), own.count, own.negative, own.signed]
        for own in worked.populations
    ]
    result_lines = [
        [path, words, f"{results[path]:.9g}", f"{results[path] - results['fp64']:+.2g}"]
        for path, words in PATHS.items()
    ]
    parts = [
        f"{plain(origin)}. The encoding is {worked.encoding}, so the gain is {worked.gain:.6g}. The scale, "
        f"{worked.scale:.6g}, {treatment}.",
        "1. Each activation becomes a code. Its product with the weight has the phase L3 and the payload sign x 2^E4.",
        _lanes_table(worked),
        "2. A state's population counts its lanes with a weight that is not zero. In a mask, lane 0 is the lowest bit.",
        table(["state", "phase", "band", "mask M", "N", "Nneg", "C = N - 2 Nneg"], population_lines),
        "3. A phase's mask selects its lanes, and A is the sum of their payloads. It is also the sum of C x 2^band.",
        table(["phase", "mask", "A", "F"], phase_lines),
        f"4. The result is {worked.factor:.6g} x 2^-9 x the sum of A x F. The numbers in brackets are the brief's "
        "sections.",
        table(["path", "what it does", "result", "off by"], result_lines),
    ]
    return "\n\n".join(parts)


def explain(options: Namespace) -> None:
    encoding = Encoding(options.encoding)
    group = _from_model(options) if options.weights is None else _typed(options)
    if len(group.x) != len(group.trits):
        raise BitStateError(
            f"there are {len(group.trits)} weights and {len(group.x)} --activations: give one for each."
        )
    worked = work_through(group.trits, group.x, group.scale, encoding)
    print_data(options.output, [_row(worked)], lambda: _text(group.origin, worked))
