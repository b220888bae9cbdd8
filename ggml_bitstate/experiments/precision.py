"""The error of the pure fractional-LNS sum by precision, against the exact sum of the same codes."""

import numpy as np

from ..build.builder import Build
from ..measure.records import Record, new_record
from ..models.model import Model
from ..models.shapes import random_codes
from ..reference import fractional, lns8, phases
from ..reference.blocks import Array

BITS = (0, 2, 4, 6, 8, 10, 12)
TILES, ROWS = 48, 256


def _cases(trits: Array, exact: Array) -> dict[str, Array]:
    """Which sums count as ordinary, and which as cancellation: the 2% nearest zero."""
    return {"ordinary": np.ones(len(trits), bool), "cancelling": np.abs(exact) <= np.quantile(np.abs(exact), 0.02)}


def precision(build: Build, model: Model, tiles: Array) -> Record:
    rng = np.random.default_rng(0)
    sums: dict[tuple[str, int | None], list[tuple[Array, Array]]] = {}
    for x in (tile for tile in tiles[:TILES] if tile.any()):
        encoded, trits = lns8.encode_groups(x), random_codes(rng, ROWS).view(np.int8) - 1
        codes = encoded.first[0]
        population = phases.histogram(trits, codes)
        exact = phases.materialise(phases.from_histogram(population))
        sums.setdefault(("encoding", None), []).append((exact, phases.dot(trits, x) / encoded.gain[0]))
        for bits in BITS:
            got = fractional.to_float(fractional.reduce(population, phases.present(codes), bits), bits)
            for case, chosen in _cases(trits, exact).items():
                sums.setdefault((case, bits), []).append((got[chosen], exact[chosen]))
    rows = []
    for (case, precision_bits), pairs in sums.items():
        got, want = (np.concatenate(part) for part in zip(*pairs, strict=True))
        error = float(np.linalg.norm(got - want) / np.linalg.norm(want))
        wrong_sign = float(np.mean(np.sign(got) != np.sign(want)))
        rows.append({"case": case, "bits": precision_bits, "error": error, "wrong_sign": wrong_sign, "sums": len(want)})
    return new_record("precision", build, model, {"tiles": TILES, "rows": ROWS}, rows)
