"""The last variant of the brief's section 8: state sets by a GPU's ballot and match-any, beside dp4a."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...base.messages import track
from ...models.shapes import SHAPES
from ...reference.blocks import GROUP
from ..gpu.device import Gpu
from ..gpu.job import Job, Product
from ..measure.interleaving import interleaved
from ..measure.rig import provenance
from ..records.kinds.gpu import BALLOT, DP4A, READ, GpuRecord, GpuRow, GpuSettings
from .microbench import GAUSSIAN

_MODELS = (SHAPES["bonsai2-27b"], SHAPES["bitnet-2b"])
SIZES = [size for own in _MODELS for size in ((own.ffn, own.width), (own.width, own.ffn))]  # rows and columns
SLICES = (1, 2, 4, 8, 16)  # the groups that one thread may take
TUNING_ROUNDS = 3
CACHES = 4  # the copies of a matrix fill the GPU's cache this many times


def random_product(rows: int, columns: int, span: int) -> Product:
    rng = np.random.default_rng(0)
    scales = rng.uniform(0.01, 0.02, (rows, columns // span)).astype(np.float16)
    return Product(rng.integers(-1, 2, (rows, columns), np.int8), scales, rng.standard_normal(columns, np.float32))


def _fastest_slice(job: Job) -> int:
    timers = {groups: job.gpu.timer(job.launches(groups)) for groups in SLICES}
    return min(SLICES, key=lambda groups: np.median([timers[groups]() for _ in range(TUNING_ROUNDS)]))


def _rows(gpu: Gpu, product: Product, rounds: int) -> Iterator[GpuRow]:
    copies = 1 + CACHES * gpu.cache_bytes // product.bytes
    jobs = [Job(gpu, kernel, product, copies) for kernel in (READ, DP4A, BALLOT)]
    slices = list(map(_fastest_slice, jobs))
    timers = [gpu.timer(job.launches(groups)) for job, groups in zip(jobs, slices, strict=True)]
    samples = interleaved(timers, range(rounds), lambda timer, _: timer() / copies)
    for job, groups, own in zip(jobs, slices, samples, strict=True):
        check = job.check(groups)
        yield GpuRow(
            kernel=job.kernel,
            rows=len(product.trits),
            cols=len(product.x),
            span=product.span,
            bytes=product.bytes,
            slice_groups=groups,
            samples_ns=own,
            integers=check.integers,
            mismatches=check.mismatches,
            error=check.error,
        )


def measure(gpu: Gpu, rounds: int, sizes: Sequence[tuple[int, int]] = SIZES) -> GpuRecord:
    cases = [(rows, columns, span) for rows, columns in sizes for span in (GROUP, columns)]
    found = [
        row
        for case in track(cases, "timing and checking on the GPU", "matrices")
        for row in _rows(gpu, random_product(*case), rounds)
    ]
    settings = GpuSettings(gpu.name, gpu.capability, gpu.cache_bytes)
    return GpuRecord(**provenance(None, GAUSSIAN), settings=settings, rows=found)
