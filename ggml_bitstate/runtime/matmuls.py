"""Each matmul of a running model against its reference, on the same input."""

from collections import defaultdict

import numpy as np

from ..base.catalogue import Sum
from ..base.encoding import DEFAULT, Encoding
from ..base.names import INT8, Kernel
from ..models.model import Model
from ..reference.matvec import matvec, relative_error
from .worker import Product

LNS_ROWS = 64  # of each matrix, and for one token: the pure-LNS reference is slow


def _is_slow(kernel: Kernel) -> bool:
    return kernel.descriptor.sum is Sum.LOG_SUM


def checked_tokens(kernel: Kernel) -> int:
    return 1 if _is_slow(kernel) else 3


def max_matmul_error(model: Model, products: list[Product], kernel: Kernel, encoding: Encoding = DEFAULT) -> float:
    """The worst relative_error of any ternary product."""
    by_tensor = defaultdict(list)
    for product in products:
        by_tensor[model.tensors[product.name]].append(product)
    errors = []
    for tensor, seen in by_tensor.items():
        if tensor.format is None:
            continue
        ran, own = (INT8, DEFAULT) if model.detour(tensor, kernel) else (kernel, encoding)
        wide = ran.descriptor.has_wide_form and model.suits_wide_form(tensor)
        for expert in {product.expert for product in seen}:
            matrix, its = tensor.expert(expert), [product for product in seen if product.expert == expert]
            inputs = np.stack([product.x for product in its])
            chunks = model.chunks(matrix, 1 << 20) if not _is_slow(ran) else [next(model.chunks(matrix))[:LNS_ROWS]]
            want = np.concatenate(
                [matvec(chunk, tensor.format, inputs, ran.name, ran.dial, ran.phases, wide, own) for chunk in chunks],
                axis=1,
            )
            errors += [relative_error(got.y[: len(wanted)], wanted) for got, wanted in zip(its, want, strict=True)]
    return max(errors, default=float("inf"))
