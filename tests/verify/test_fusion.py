"""Nodes that run as one step give the bits that they give one by one, with fewer barriers."""

import subprocess
from itertools import islice

import numpy as np
import pytest
from conftest import ROOT
from samples import TOKENS, gaussian, random_raw, side

from ggml_bitstate import Matrix
from ggml_bitstate.kernels import native
from ggml_bitstate.kernels.native import ffi, pointer
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.verify.worker import Worker


@pytest.mark.parametrize("kernel", ["bitstate", "bitstate-fine:p4", "int8", "int8-mapped", "f32"])
@pytest.mark.parametrize(("tokens", "threads"), [(1, 1), (1, 3), (70, 3), (2, 11)])
@pytest.mark.parametrize("scale_every", [128, 640])
def test_products_of_one_input_give_what_each_gives_alone(kernel, tokens, threads, scale_every):
    lib, x = native.library(), gaussian(tokens, 640)
    matrices = [
        Matrix(random_raw(rows, 640, seed=rows, scale_every=scale_every), "PQ2_0", 640, kernel)
        for rows in (2100, 3, 600)
    ]
    ys = [np.full((tokens, m.rows), np.nan, np.float32) for m in matrices]
    outputs = [pointer(y, "float") for y in ys]
    products = ffi.new("bs_product[]", [(m._c, y, m.rows, ffi.NULL) for m, y in zip(matrices, outputs, strict=True)])
    work = pointer(native.aligned_bytes(sum(lib.bs_work_bytes(m._c, tokens, threads) for m in matrices)))
    native.as_team(
        threads, lambda team: lib.bs_matmuls(products, 3, pointer(x, "float"), 640, tokens, work, team, ffi.NULL)
    )
    assert all(np.array_equal(y, m.matvec(x)) for m, y in zip(matrices, ys, strict=True))


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        (("bitstate", "PQ2_0"), ("bitstate", "PTQ1_0"), True),
        (("bitstate", "PQ2_0"), ("bitstate:p4", "PQ2_0"), False),
        (("bitstate", "PQ2_0"), ("int8", "PQ2_0"), False),
        (("int8-mapped", "PQ2_0"), ("int8-mapped", "PTQ1_0"), False),
    ],
)
def test_only_matrices_with_the_same_states_share_them(first, second, shared):
    a, b = (Matrix(random_raw(4, 128, type), type, 128, kernel) for kernel, type in (first, second))
    assert native.library().bs_share_states(a._c, b._c) == shared


@pytest.mark.parametrize("model", ["tiny", "small"])
@pytest.mark.parametrize(("kernel", "threads"), [("stock", 2), ("int8", 1), ("bitstate", 5)])
def test_fusion_changes_no_bit_of_prompts_small_batches_or_tokens(built, request, monkeypatch, model, kernel, threads):
    def outputs():
        with side(built, request.getfixturevalue(model), kernel, threads=threads) as running:
            return np.stack([running.call(Worker.prompt, list(range(size))) for size in (70, 1, 2, 3, 1, 33)])

    fused = outputs()
    monkeypatch.setenv("GGML_CPU_DISABLE_FUSION", "1")
    assert fused.std() > 0 and np.array_equal(fused, outputs())


@pytest.mark.parametrize("name", ["shape:bonsai2-tiny", "shape:bitnet-tiny", "shape:maple-tiny"])
def test_a_token_has_the_same_logits_in_any_batch_of_drafts(built, name):
    def logits(drafts, sizes):
        tokens = iter(range(sum(sizes)))
        with side(built, resolve(name), "int8", drafts=drafts) as running:
            running.call(Worker.prompt, list(range(40)))
            return np.vstack([running.call(Worker.batch_logits, list(islice(tokens, size))) for size in sizes])

    alone, together = logits(0, [1] * 32), logits(3, [2, 1, 4, 16, 9])
    dense_head = not resolve(name).head.format  # its tiles add in another order, but nothing rounds after it
    assert np.abs(alone - together).max() <= 1e-5 * dense_head * np.abs(alone).max()


def test_the_snapshots_for_drafts_are_written_in_place(built, tiny):
    with side(built, tiny, "int8", drafts=3) as running:
        running.call(Worker.prompt, [1])
        running.call(Worker.tally)
        running.call(Worker.batch_logits, [1, 2, 3])
        tally = running.call(Worker.tally)
    assert (tally.ops["convolution"], tally.ops["delta-net-in-place"], tally.states_in_place) == (3, 3, 6)


@pytest.mark.native
@pytest.mark.parametrize("threads", [2, 16])
def test_fusion_saves_over_a_third_of_a_tokens_barriers(built, tiny, tmp_path, monkeypatch, threads):
    subprocess.run(
        ["cc", "-shared", "-fPIC", ROOT / "tests/native/count_barriers.c", "-o", tmp_path / "count.so"], check=True
    )
    count = np.memmap(tmp_path / "count", np.uint64, "w+", shape=1)
    monkeypatch.setenv("BARRIER_COUNT", str(tmp_path / "count"))
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "count.so"))

    def barriers():
        with side(built, tiny, "int8", threads=threads) as running:
            running.call(Worker.logits, TOKENS[:1])
            count[0] = 0
            running.call(Worker.logits, TOKENS[:1])
        return int(count[0])

    fused = barriers()
    monkeypatch.setenv("GGML_CPU_DISABLE_FUSION", "1")
    assert 0 < fused < 2 / 3 * barriers()
