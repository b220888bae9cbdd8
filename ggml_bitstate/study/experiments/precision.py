"""The error of the pure fractional-LNS sum by precision, against the exact sum of the same codes."""

from collections.abc import Iterator

import numpy as np

from ...models.shapes import random_codes
from ...reference import fractional, lns8, phases
from ...reference.blocks import Array
from ..measure.rig import Rig
from ..records.kinds.precision import Precision, PrecisionRow, PrecisionSettings, Sums
from ..records.statistics import TAIL

BITS = (0, 2, 4, 6, 8, 10, 12)
GROUPS, ROWS = 48, 256
INPUTS, WHOLE_ROWS, ROW_GROUPS = 8, 128, 16
RESAMPLES = 1000


def _cases(trits: Array, exact: Array) -> dict[Sums, Array]:
    """Which sums count as ordinary, and which as cancellation: the 2% nearest zero."""
    return {"ordinary": np.ones(len(trits), bool), "cancelling": np.abs(exact) <= np.quantile(np.abs(exact), 0.02)}


def _interval(pairs: list[tuple[Array, Array]], rng: np.random.Generator) -> tuple[float, float]:
    """Of the relative error, by drawing the groups again with replacement."""
    squares = np.array([[np.sum((got - want) ** 2), np.sum(want**2)] for got, want in pairs])
    wrong, whole = squares[rng.integers(0, len(pairs), (RESAMPLES, len(pairs)))].sum(axis=1).T
    low, high = np.quantile(np.sqrt(wrong / whole), [TAIL, 1 - TAIL])
    return float(low), float(high)


def _whole_rows(groups: Array, rng: np.random.Generator) -> Iterator[tuple[Sums, int, Array, Array]]:
    """The whole path, through Bonsai's scales and across the groups of a row: before its last rounding, and after."""
    encoded = lns8.encode_groups(groups)
    trits = random_codes(rng, WHOLE_ROWS * len(groups)).reshape(WHOLE_ROWS, len(groups), -1).view(np.int8) - 1
    scales = rng.uniform(0.01, 0.02, trits.shape[:2]).astype(np.float16).astype(np.float64)
    exact = np.einsum("rgc,gc,rg->r", trits, encoded.values(), scales)
    for bits in BITS:
        total = fractional.row_sums(trits, encoded.first, scales, encoded.gain[:, 0], bits)
        yield "whole rows", bits, fractional.to_float(total, bits), exact
        yield "whole rows, as LNS8", bits, fractional.to_float(fractional.to_state(total, bits), 0), exact


def measure(rig: Rig, groups: Array) -> Precision:
    rng = np.random.default_rng(0)
    sums: dict[tuple[Sums, int | None], list[tuple[Array, Array]]] = {}
    for x in (group for group in groups[:GROUPS] if group.any()):
        encoded, trits = lns8.encode_groups(x), random_codes(rng, ROWS).view(np.int8) - 1
        codes = encoded.first[0]
        population = phases.histogram(trits, codes)
        exact = phases.materialise(phases.from_histogram(population))
        sums.setdefault(("encoding", None), []).append((exact, phases.dot(trits, x) / encoded.gain[0]))
        for bits in BITS:
            got = fractional.to_float(fractional.reduce(population, phases.present(codes), bits), bits)
            for case, chosen in _cases(trits, exact).items():
                sums.setdefault((case, bits), []).append((got[chosen], exact[chosen]))
    for own in np.resize(groups, (INPUTS, ROW_GROUPS, groups.shape[1])):
        for case, bits, got, want in _whole_rows(own, rng) if own.any() else ():
            size = np.linalg.norm(want)  # so that no input outweighs the rest
            sums.setdefault((case, bits), []).append((got / size, want / size))
    rows = []
    for (case, precision_bits), pairs in sums.items():
        got, want = (np.concatenate(part) for part in zip(*pairs, strict=True))
        error = float(np.linalg.norm(got - want) / np.linalg.norm(want))
        wrong_sign = float(np.mean(np.sign(got) != np.sign(want)))
        row = PrecisionRow(case=case, bits=precision_bits, error=error, wrong_sign=wrong_sign, sums=len(want))
        row.error_low, row.error_high = _interval(pairs, rng)
        rows.append(row)
    return Precision(**rig.provenance(), settings=PrecisionSettings(GROUPS, ROWS), rows=rows)
