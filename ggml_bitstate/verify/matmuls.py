"""Each matmul of a running model against its reference, on the same input."""

from collections import defaultdict

import numpy as np

from ..base.background import in_parallel
from ..base.catalogue import Sum
from ..base.encoding import DEFAULT, Encoding
from ..base.kernel_names import INT8, Kernel
from ..models.header import Tensor
from ..models.model import Model
from ..models.weight_bytes import Packer
from ..reference.matvec import matvec, relative_error
from .worker import Product

SLOW_ROWS = 64  # of each matrix, and for one token, where the reference is slow
THREADS = 2  # more would only queue for the interpreter


def _is_slow(kernel: Kernel, encoding: Encoding) -> bool:
    return kernel.descriptor.sum is Sum.LOG_SUM or encoding.generic


def checked_tokens(kernel: Kernel, encoding: Encoding) -> int:
    return 1 if _is_slow(kernel, encoding) else 3


def _errors(model: Model, tensor: Tensor, seen: list[Product], kernel: Kernel, encoding: Encoding) -> list[float]:
    if tensor.format is None:
        return []
    packing = Packer(kernel, encoding=encoding).packing(model, tensor, scan=True)
    ran, own = (INT8, DEFAULT) if packing.fallback_reason else (kernel, encoding)
    errors = []
    for expert in {product.expert for product in seen}:
        matrix, its = tensor.expert(expert), [product for product in seen if product.expert == expert]
        inputs = np.stack([product.x for product in its])
        chunks = [next(model.chunks(matrix))[:SLOW_ROWS]] if _is_slow(ran, own) else model.chunks(matrix, 1 << 20)
        want = np.concatenate(
            [
                matvec(chunk, tensor.format, inputs, ran.name, ran.dial, ran.phases, packing.is_wide, own)
                for chunk in chunks
            ],
            axis=1,
        )
        errors += [relative_error(got.y[: len(wanted)], wanted) for got, wanted in zip(its, want, strict=True)]
    return errors


def max_matmul_error(model: Model, products: list[Product], kernel: Kernel, encoding: Encoding = DEFAULT) -> float:
    """The worst relative_error of any ternary product."""
    by_tensor = defaultdict(list)
    for product in products:
        by_tensor[model.tensors[product.name]].append(product)
    each = in_parallel(lambda own: _errors(model, own, by_tensor[own], kernel, encoding), by_tensor, THREADS)
    return max((error for errors in each for error in errors), default=float("inf"))
