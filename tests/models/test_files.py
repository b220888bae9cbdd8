"""Users' own files: those that must run, and those that must be refused clearly."""

import resource
import shutil
import struct
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from samples import known_answers, logits, make_legacy, patched, recoded, write_small, write_sparse, write_split

from ggml_bitstate import BitStateError, dequantize
from ggml_bitstate.base import machine
from ggml_bitstate.base.catalogue import PQ2_0, PTQ1_0, Q2_0
from ggml_bitstate.cli.main import main
from ggml_bitstate.models import cached_copies, demo, inspection, shapes
from ggml_bitstate.models.header import read_header
from ggml_bitstate.models.hub import download
from ggml_bitstate.models.model import open_model
from ggml_bitstate.models.resolve import resolve
from ggml_bitstate.models.writer import NewTensor, f32, write_gguf


@pytest.fixture(autouse=True)
def own_cache(small, built, tmp_path, monkeypatch):
    monkeypatch.setenv("BITSTATE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def clean(built, small):
    return logits(built, small)


def test_the_legacy_layout_runs_from_a_copy(built, clean, tmp_path, capsys):
    path = make_legacy(write_small(tmp_path / "old-Q2_0.gguf"))
    before = path.read_bytes()
    assert np.array_equal(logits(built, open_model(path)), clean)
    assert "legacy" in capsys.readouterr().err and path.read_bytes() == before
    assert not read_header(write_small(tmp_path / "new.gguf", Q2_0)).legacy


def test_a_split_model_opens_from_any_shard(built, clean, tmp_path):
    paths = write_split(tmp_path)
    assert [open_model(path).path for path in paths] == [paths[0]] * 3
    assert np.array_equal(logits(built, open_model(paths[2])), clean)
    make_legacy(paths[1])
    assert np.array_equal(logits(built, open_model(paths[1])), clean)


def test_mixed_types(built, clean, tmp_path):
    def edit(tensor):
        target = PTQ1_0 if "ffn" in tensor.name else Q2_0 if "attn" in tensor.name else PQ2_0
        return recoded(tensor, lambda *same: same, target=target)

    model = open_model(write_small(tmp_path / "m.gguf", edit=edit))
    assert model.types == ["PQ2_0", "PTQ1_0", "Q2_0"] and np.array_equal(logits(built, model), clean)


def test_zero_and_negative_scales(built, tmp_path):
    def zero_codes(codes, scales):
        return np.where(np.arange(len(codes))[:, None] % 7 == 0, 1, codes), scales

    def odd_scales(codes, scales):
        return 2 - codes, np.where(np.arange(len(codes)) % 7 == 0, 0, -scales)

    plain, odd = (
        open_model(write_small(tmp_path / f"{change.__name__}.gguf", edit=lambda t, c=change: recoded(t, c)))
        for change in (zero_codes, odd_scales)
    )
    assert np.array_equal(logits(built, odd), logits(built, plain))
    facts = inspection.inspect(odd, scan=True)
    assert facts["negative_scales"] / facts["zero_scales"] == pytest.approx(6, rel=0.01)
    assert (facts["zero_share"], facts["plus_two_codes"]) == (42 / 128, 0)


def test_awkward_paths_links_and_read_only_folders(built, clean, tmp_path):
    blobs, folder = tmp_path / "blobs", tmp_path / "mes modèles (été)"
    folder.mkdir()
    for i, shard in enumerate(write_split(blobs)):
        (folder / shard.name).symlink_to(shard.rename(blobs / f"0a{i}"))
    folder.chmod(0o555)
    before = sorted(tmp_path.rglob("*"))
    assert np.array_equal(logits(built, resolve(str(next(folder.iterdir())))), clean)
    assert sorted(tmp_path.rglob("*")) == before


def bad_files(small, folder):
    good, first = small.path, small.headers[0].tensors[0]
    yield b"", "is empty"
    yield good.read_bytes()[:-1000], "truncated by 1000 bytes"
    yield good.read_bytes()[:3000], "truncated inside its header"
    yield b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"
    yield b"\n<!DOCTYPE html><html></html>", "HTML page"
    yield struct.pack("<Q", 20) + b'{"__metadata__": {}}', "safetensors"
    yield patched(good, first.entry, "<I", 99), "unknown type id 99 in tensor 'token_embd.weight'"
    yield patched(good, first.entry + 4, "<Q", 64), "offsets do not match"
    yield patched(good, 4, "<I", 1), "version 1"
    yield patched(good, 8, "<Q", 1 << 40), "tensor count is 1099511627776, beyond the limit of 65536"
    yield patched(good, 24, "<Q", 1 << 40), "beyond the limit"
    yield patched(good, first.entry - 8, "<Q", 1 << 62), "beyond the limit"
    yield patched(good, first.entry, "<I", 36), "fit no layout of I2_S"
    yield b"".join(shard.read_bytes() for shard in write_split(folder)), "joined end to end"
    for architecture, message in (("clip", "vision projector"), ("llama", "no ternary tensor")):
        write_gguf(folder / architecture, architecture, {}, [f32("w", np.ones((4, 4)))])
        yield (folder / architecture).read_bytes(), message


def test_bad_files_get_one_clear_message(small, tmp_path, capsys):
    for content, message in bad_files(small, tmp_path):
        (tmp_path / "bad.gguf").write_bytes(content)
        for command in ("inspect", "tg128", "parity", "study"):
            assert main([command, str(tmp_path / "bad.gguf")]) == 2
            out, error = capsys.readouterr()
            assert message in error and error.count("\n") == 1 and not out


def test_a_missing_shard_a_folder_and_a_missing_file(bitstate, tmp_path):
    paths = write_split(tmp_path)
    paths[1].unlink()
    assert f"{paths[1]} is missing" in bitstate.refuses("inspect", paths[0])
    assert "restore its name" in bitstate.refuses("inspect", paths[0].rename(tmp_path / "renamed.gguf"))
    assert "is a folder" in bitstate.refuses("inspect", tmp_path)
    assert "does not exist" in bitstate.refuses("inspect", "models/none.gguf")


def huge(path):
    """A sparse file with 2.7 GB of ternary weights."""
    return write_sparse(path, "llama", {}, [NewTensor("output.weight", (10_240, 1_000_000), PQ2_0.type_id, list)])


@pytest.mark.linux
def test_limits_hold_under_a_memory_cap(small, bitstate, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    options = {"preexec_fn": cap, "env": {"OPENBLAS_NUM_THREADS": 1}}
    (tmp_path / "bad.gguf").write_bytes(patched(small.path, 24, "<Q", 1 << 34))
    assert "beyond the limit" in bitstate.refuses("inspect", "bad.gguf", **options)
    assert bitstate.json("inspect", huge(tmp_path / "huge.gguf"), **options)["bytes_per_token"] == 2_720_000_000


def test_a_model_too_big_for_the_free_memory(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(machine, "free_memory", lambda: 10**9)
    assert main(["tg128", str(huge(tmp_path / "huge.gguf"))]) == 2
    assert "1.0 GB is free" in capsys.readouterr().err


def test_mutated_headers_are_read_or_refused(tmp_path):
    original = write_small(
        tmp_path / "m.gguf", layers=1, vocabulary=300, width=128, ffn=128, metadata={"split.count": 1}
    )
    data, header_bytes, path = original.read_bytes(), read_header(original).data_start, tmp_path / "mutant.gguf"
    rng, outcomes = np.random.default_rng(0), {True: 0, False: 0}
    for _ in range(1500):
        mutant = bytearray(data)
        for _ in range(rng.integers(1, 4)):
            at = int(
                rng.choice([rng.integers(0, 700), rng.integers(0, header_bytes), header_bytes - rng.integers(1, 900)])
            )
            mutant[at : at + int(rng.choice([1, 1, 1, 0, 8]))] = bytes(
                [rng.choice([0, 1, 8, 9, 42, 255, rng.integers(256)])]
            )
        path.write_bytes(mutant[: rng.integers(len(data))] if rng.random() < 0.1 else mutant)
        try:
            inspection.inspect(open_model(path), scan=True)
            outcomes[True] += 1
        except BitStateError:
            outcomes[False] += 1
    assert min(outcomes.values()) > 100


def test_inspect_says_which_tensors_a_kernel_leaves(bitstate, tmp_path):
    def edit(tensor):
        return (
            recoded(tensor, lambda codes, scales: (codes | codes >> 1, scales)) if "ffn_up" in tensor.name else tensor
        )

    facts = bitstate.json("inspect", write_small(tmp_path / "m.gguf", edit=edit), "--scan")
    assert facts["kernel bitstate"] == "13 of 15 ternary matrices; 2 go to int8 (it has +2 codes)"
    assert facts["kernel int8"] == "15 of 15 ternary matrices" and facts["plus_two_codes"] > 0
    assert (facts["architecture"], facts["rotation"]) == ("qwen3", "none")


@pytest.mark.parametrize(
    ("size", "weights"), [("2b", 1_880_096_768), ("4b", 4_200_857_600), ("9b", 8_946_450_432), ("27b", 26_869_760_000)]
)
def test_shapes_have_bonsais_weight_counts(size, weights):
    tensors = shapes.contents(shapes.SHAPES[f"bonsai2-{size}"], PQ2_0, None)[2]
    assert sum(np.prod(t.shape) for t in tensors if t.type_id == PQ2_0.type_id) == weights


def test_the_9b_shape_matches_the_real_header():
    real = known_answers("bonsai2_9b_header.json")
    _, metadata, tensors = shapes.contents(shapes.SHAPES["bonsai2-9b"], PTQ1_0, None)
    kinds = [
        (t.name.split(".", 2)[-1] if t.name.startswith("blk") else t.name, list(t.shape), t.type_id) for t in tensors
    ]
    assert len(tensors) == real["tensor_count"] and sum(t.size for t in tensors) == real["data_bytes"]
    assert all(kinds.count((name, shape, type_id)) == count for name, count, shape, type_id in real["tensors"])
    for key, value in real["metadata"].items():
        assert not key.startswith(("qwen35", "prism")) or metadata[key] == pytest.approx(value), key


def test_make_model_never_overwrites_and_leaves_no_part(bitstate, tmp_path, monkeypatch):
    bitstate.ok("make-model", "shape:qwen3-tiny", "--type", "PTQ1_0", "--out", "m.gguf")
    assert open_model(tmp_path / "m.gguf").types == ["PTQ1_0"]
    assert "exists already" in bitstate.refuses("make-model", "shape:qwen3-tiny", "--out", "m.gguf")
    assert "choose from demo" in bitstate.refuses("make-model", "shape:huge")
    with pytest.raises(ZeroDivisionError):
        write_small(tmp_path / "out" / "m.gguf", edit=lambda t: replace(t, chunks=lambda: 1 / 0))
    assert not list((tmp_path / "out").iterdir())
    monkeypatch.setattr(shutil, "disk_usage", lambda _, usage=shutil.disk_usage("/"): usage._replace(free=5))  # noqa: B008
    with pytest.raises(BitStateError, match="5 bytes free"):
        write_small(tmp_path / "out" / "m.gguf")


def test_a_tree_whose_q2_0_has_groups_of_128(small, tmp_path):
    """PrismML's fork before August 2026."""
    formats = {Q2_0.type_id: PQ2_0, PQ2_0.type_id: PQ2_0}

    def stored(model):
        return {(t.stored_id, t.type_name) for t in model.tensors.values() if t.format}

    def head_bytes(model):
        return next(model.chunks(model.head)).tobytes()

    legacy = open_model(make_legacy(write_small(tmp_path / "old.gguf")))
    assert cached_copies.loadable(legacy, formats) is legacy and cached_copies.as_q2_0(legacy, formats) is legacy
    assert stored(cached_copies.as_q2_0(small, formats)) == {(42, "PQ2_0")}
    for fmt in (Q2_0, PTQ1_0):
        twin = cached_copies.loadable(open_model(write_small(tmp_path / fmt.name, fmt)), formats)
        assert stored(twin) == {(142, "PQ2_0")} and head_bytes(twin) == head_bytes(small)

    def halves(tensor):
        return recoded(tensor, lambda codes, scales: (codes, scales * (1 + np.arange(len(scales)) % 2)), Q2_0, Q2_0)

    for name, options in (("a scale for each 64", {"edit": halves}), ("704 wide", {"ffn": 704})):
        with pytest.raises(BitStateError, match=f"{name}.*groups of 128"):
            cached_copies.loadable(open_model(write_small(tmp_path / name, Q2_0, **options)), formats)
    with pytest.raises(BitStateError, match="no Q2_0"):
        cached_copies.as_q2_0(small, {PQ2_0.type_id: PQ2_0})


def test_demo_reads_its_bfloat16_checkpoint():
    tensors = {t.name: t for t in demo.contents("demo", PQ2_0, None)[2]}
    matrix = tensors["blk.0.attn_k.weight"]
    weights = dequantize(np.concatenate(matrix.chunks()), "PQ2_0")
    assert weights.size == np.prod(matrix.shape) and 0.01 < weights.std() < 1


def test_demo_even_is_the_plain_sum_of_six_trits_with_one_scale_a_row():
    matrix = {t.name: t for t in demo.contents("demo-even", PQ2_0, None)[2]}["blk.0.ffn_gate.weight"]
    original = safe_open(download(demo.REPOSITORY, "model.safetensors"), "numpy")
    original = original.get_tensor("model.layers.0.mlp.gate_proj.weight").astype(np.float32)
    rows, width = original.shape
    trits = dequantize(matrix.chunks()[0], "PQ2_0").reshape(rows, 6, width)
    assert all(len(np.unique(np.abs(row))) == 2 for row in trits)
    assert np.linalg.norm(trits.sum(axis=1) - original) < 0.2 * np.linalg.norm(original)
