"""bs_attend against numpy, in both of its forms."""

import threading
from dataclasses import dataclass, replace

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from samples import gaussian

from ggml_bitstate.kernels import native
from ggml_bitstate.kernels.native import ffi, pointer

FEW = 16
TOKENS = [1, 3, FEW, FEW + 1, 150]
every_isa = pytest.mark.parametrize("isa", native.available_isas())
both_forms = pytest.mark.parametrize("tokens", [3, 40])


@dataclass
class Problem:
    queries: np.ndarray  # [slice, token, head, size]
    keys: np.ndarray  # [slice or 1, position, KV head, size]
    values: np.ndarray
    mask: np.ndarray | None  # [slice, token, column]
    positions: np.ndarray | None = None  # [slice, column]
    types: tuple = (Type.F16, Type.F16)

    @classmethod
    def causal(cls, tokens, depth=150, heads=6, kv_heads=2, size=128, slices=1, value_size=None):
        columns = depth + tokens + 5
        hidden = np.arange(columns) > depth + np.arange(tokens)[:, None]
        mask = np.tile(np.where(hidden, -np.inf, 0).astype(np.float16), (slices, 1, 1))
        keys = gaussian(slices, columns, kv_heads, size, seed=2)
        values = gaussian(slices, columns, kv_heads, value_size or size, seed=3)
        return cls(2 * gaussian(slices, tokens, heads, size), keys, values, mask)

    @property
    def scale(self):
        return self.keys.shape[-1] ** -0.5

    @property
    def stored(self):
        return [gguf.quantize(x, kind) for x, kind in zip((self.keys, self.values), self.types, strict=True)]

    def exact(self):
        keys, values = (gguf.dequantize(x, kind).astype(float) for x, kind in zip(self.stored, self.types, strict=True))
        if self.positions is not None:
            keys, values = keys[0][self.positions], values[0][self.positions]
        keys, values = (np.repeat(x, self.queries.shape[2] // x.shape[2], axis=2) for x in (keys, values))
        scores = self.scale * self.queries.astype(float).transpose(0, 2, 1, 3) @ keys.transpose(0, 2, 3, 1)
        scores += 0 if self.mask is None else self.mask[:, None]
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True, initial=-1e9))
        weights /= np.maximum(weights.sum(axis=-1, keepdims=True), 1)
        return (weights @ values.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3)

    def described(self, outputs):
        slices, tokens, heads, _ = self.queries.shape
        self._held = queries, *caches = np.ascontiguousarray(self.queries), *self.stored
        fields = {"queries": pointer(queries, "float"), "outputs": pointer(outputs, "float"), "scale": self.scale}
        fields |= {f"query_{own}_stride": queries.strides[i] // 4 for i, own in enumerate(("slice", "token", "head"))}
        for name, cache, kind in zip(("keys", "values"), caches, self.types, strict=True):
            strides = [cache.strides[1], cache.strides[2], cache.strides[0] * (len(cache) > 1)]
            fields[name] = [pointer(cache, "char"), kind, getattr(self, name).shape[-1], *strides]
        if self.mask is not None:
            self.mask = np.ascontiguousarray(self.mask)
            fields |= {"mask": pointer(self.mask, "uint16_t"), "mask_token_stride": self.mask.shape[2]}
            fields |= {"mask_slice_stride": self.mask[0].size}
        if self.positions is not None:
            fields["positions"] = pointer(self.positions, "int32_t")
        fields["columns"] = (self.keys if self.positions is None else self.positions).shape[1]
        sizes = {"slices": slices, "tokens": tokens, "heads": heads, "kv_heads": self.keys.shape[2]}
        return ffi.new("bs_attention *", fields | sizes)

    def attended(self, isa=None, threads=1, only=None):
        """`only` is the threads that run, one after another and with no barrier. Sets `jobs`."""
        lib, outputs = native.library(), np.full((*self.queries.shape[:3], self.values.shape[-1]), np.nan, np.float32)
        attention, barrier = self.described(outputs), threading.Barrier(1 if only else threads)
        assert lib.bs_attention_fits(attention)
        self.work_bytes, self.jobs = lib.bs_attention_work_bytes(attention, threads), {}
        (work := native.aligned_bytes(self.work_bytes)).fill(0xFF)

        @ffi.callback("void(void *)")
        def meet(_):
            barrier.wait()

        def run(ith):
            team = ffi.new("bs_team *", [ith, threads, meet, ffi.NULL])
            self.jobs[ith] = lib.bs_attend(native.isa_number(isa), attention, pointer(work), team)

        team = [threading.Thread(target=run, args=(ith,)) for ith in only or range(threads)]
        for thread in team:
            thread.start()
            thread.join(None if only else 0)
        for thread in team:
            thread.join()
        return outputs

    def check(self, isa=None, key_rms=1):
        """Each row by itself, so that a large one hides no other's error. int16's grows with the keys."""
        got, exact = self.attended(isa), self.exact()
        tolerance = 1e-5 if self.queries.shape[1] <= FEW else 2e-3 * key_rms
        assert np.all(np.linalg.norm(got - exact, axis=-1) <= tolerance * np.linalg.norm(exact, axis=-1))
        return got


@every_isa
@pytest.mark.parametrize("tokens", TOKENS)
@pytest.mark.parametrize(
    ("heads", "kv_heads", "size", "value_size"),
    [(8, 2, 256, 256), (7, 1, 96, 32), (3, 3, 64, 128), (4, 2, 100, 100), (1, 1, 512, 512)],
)
def test_every_shape_matches_numpy(isa, tokens, heads, kv_heads, size, value_size):
    Problem.causal(tokens, 70, heads, kv_heads, size, 2, value_size).check(isa)


@every_isa
@pytest.mark.parametrize(("tokens", "size"), [(1, 128), (1, 96), (5, 64), (40, 128)])
@pytest.mark.parametrize("types", ["BF16 BF16", "Q8_0 Q8_0", "Q4_0 Q4_0", "F32 F32", "Q8_0 F16", "F16 Q4_0"])
def test_every_type_of_cache_is_read_exactly(isa, tokens, size, types):
    replace(Problem.causal(tokens, heads=4, size=size), types=[Type[name] for name in types.split()]).check(isa)


@pytest.mark.parametrize("tokens", TOKENS)
def test_sequences_share_a_cache_through_their_positions(tokens):
    problem = Problem.causal(tokens, slices=7)
    columns = problem.mask.shape[2]
    problem.keys, problem.values = (x.reshape(1, -1, *x.shape[2:]) for x in (problem.keys, problem.values))
    problem.positions = np.random.default_rng(0).permutation(7 * columns).astype(np.int32).reshape(7, columns)
    problem.positions[2, 30:], problem.mask[2, :, 30:] = -1, -np.inf
    problem.check()


@both_forms
def test_a_window_a_bias_and_no_mask(tokens):
    problem = Problem.causal(tokens, depth=4500, heads=2, size=64)
    replace(problem, mask=None).check()
    replace(problem, mask=problem.mask + gaussian(*problem.mask.shape).astype(np.float16)).check()
    problem.mask[0][np.arange(problem.mask.shape[2]) < 3900 + np.arange(tokens)[:, None]] = -np.inf
    problem.check()


@every_isa
@both_forms
def test_a_token_that_sees_nothing_gets_zeros(isa, tokens):
    problem = Problem.causal(tokens, slices=2)
    problem.mask[0, 1] = problem.mask[1] = -np.inf
    got = problem.check(isa)
    assert not got[0, 1].any() and not got[1].any() and got[0, 0].all()


@every_isa
@both_forms
def test_keys_with_outlier_channels(isa, tokens):
    """Trained keys have a few channels that are tens of times the rest, and nearly the same at every position."""
    problem = Problem.causal(tokens)
    problem.keys[..., [3, 77]] += 40
    problem.keys[..., 100] *= 10
    problem.queries[..., [3, 77, 100]] /= 8
    exact, in_8_bits = problem.exact(), replace(problem, types=(Type.Q8_0, Type.F16)).exact()
    assert np.linalg.norm(problem.check(isa, key_rms=5) - exact) < np.linalg.norm(in_8_bits - exact) / 50


@every_isa
@both_forms
@pytest.mark.parametrize("its_value", [1, 1e-3])
def test_one_position_takes_nearly_all_the_weight(isa, tokens, its_value):
    """Such a sink often has a tiny value, so that the rest still make most of the result."""
    problem = Problem.causal(tokens)
    problem.queries /= 2
    problem.queries[..., 0], problem.keys[..., 0] = 8, 0
    problem.keys[:, 0] = 0
    problem.keys[:, 0, :, 0] = 20  # which is 14 in its score, and leaves the rest a part in 5,000
    problem.values[:, 0] *= its_value
    problem.check(isa)


@every_isa
@both_forms
def test_no_integer_overflows_where_everything_is_alike(isa, tokens):
    problem = Problem.causal(tokens)
    problem.queries[:], problem.keys[:], problem.values[:] = 0.5, 1, 65504
    problem.check(isa)
    problem.queries[..., 1:] = problem.keys[..., 1:] = 0
    problem.check(isa)
    problem.queries[:] = problem.keys[:] = problem.values[:] = 0
    problem.check(isa)


@every_isa
@both_forms
@pytest.mark.parametrize("part", ["keys", "values"])
@pytest.mark.parametrize("spoilt", [np.nan, np.inf, 60000])
def test_a_position_touches_only_the_tokens_that_see_it(isa, tokens, part, spoilt):
    problem = Problem.causal(tokens)
    before = problem.attended(isa)
    getattr(problem, part)[:, 150 + 2 :] = spoilt
    after = problem.attended(isa)
    assert np.array_equal(before[:, :2], after[:, :2])
    assert np.isfinite(after[:, 2:]).all() if np.isfinite(spoilt) else not np.isfinite(after[:, 2:]).any()


@every_isa
@pytest.mark.parametrize("kind", [Type.F16, Type.Q8_0])
@pytest.mark.parametrize("depth", [0, 120, 4090])
def test_a_token_has_the_same_bits_alone_and_in_a_small_batch(isa, kind, depth):
    batch = replace(Problem.causal(FEW, depth, heads=2, size=64), types=(kind, kind))
    together = batch.attended(isa, threads=2)
    for token in (0, 7, 8, FEW - 1):
        end = depth + token + 1
        cache = {"keys": batch.keys[:, :end], "values": batch.values[:, :end]}
        alone = replace(batch, queries=batch.queries[:, [token]], mask=batch.mask[:, [token], :end], **cache)
        assert np.array_equal(alone.attended(isa)[:, 0], together[:, token])


@pytest.mark.parametrize("tokens", [*TOKENS, 400])
def test_the_bits_do_not_depend_on_the_team(tokens):
    problem = Problem.causal(tokens, depth=700, size=64, slices=2)
    alone = problem.attended()
    assert all(np.array_equal(alone, problem.attended(threads=threads)) for threads in (2, 7, 64))


@pytest.mark.parametrize("tokens", [1, 4, FEW + 1, 512])
def test_two_kv_heads_give_work_to_64_threads_in_the_same_memory_at_any_depth(tokens):
    deep, empty = (Problem.causal(tokens, depth, heads=8, size=64) for depth in (4096 - tokens, 0))
    empty.attended(threads=64, only=[0])
    deep.attended(threads=64, only=range(64))
    assert deep.work_bytes == empty.work_bytes
    if tokens <= FEW:
        assert set(deep.jobs.values()) == {1}
    else:  # whoever is free takes the next, so here the first took them all
        assert deep.jobs[0] >= 64


def test_what_a_window_hides_is_no_job():
    problem = Problem.causal(1, depth=4095, size=64)
    problem.mask[..., :3584] = -np.inf
    problem.attended()
    assert problem.jobs[0] == 2 * 512 // 128
