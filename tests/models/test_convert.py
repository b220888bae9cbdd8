"""`bitstate convert`: every weight is kept, or nothing is written."""

import itertools
import shlex
import shutil
from dataclasses import replace

import bitnet_reference as bitnet
import gguf
import numpy as np
import pytest
from samples import logits, make_legacy, recoded, write_small, write_split

from ggml_bitstate import BitStateError, dequantize
from ggml_bitstate.base.catalogue import PQ2_0, Q2_0, TERNARY_TYPES
from ggml_bitstate.base.errors import CheckFailed
from ggml_bitstate.cli.main import main
from ggml_bitstate.models import cached_copies, conversion, recoding
from ggml_bitstate.models.model import open_model
from ggml_bitstate.models.writer import dense

ROUND = {"width": 256, "ffn": 512, "heads": 4}  # whole blocks of every type


def converted(path, type):
    conversion.convert(
        open_model(path, ternary=False), TERNARY_TYPES[type], out := path.with_stem(f"{path.stem}-{type}")
    )
    return out


def weights(path):
    """Each ternary tensor, straight from the file's bytes."""
    header, data = open_model(path).headers[0], path.read_bytes()
    stored = {t: data[header.data_start + t.offset :][: t.size] for t in header.tensors if t.format}
    return {t.name: dequantize(raw, t.type_name).tobytes() for t, raw in stored.items()}


def as_dense(kind, change=lambda values: values):
    def edit(tensor):
        if tensor.type_id != PQ2_0.type_id:
            return tensor
        values = dequantize(np.concatenate(list(tensor.chunks())), "PQ2_0").reshape(tensor.shape[::-1])
        return dense(tensor.name, tensor.shape, kind, lambda: [change(values)])

    return edit


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(TERNARY_TYPES, 2)))
def test_every_pair_of_types(tmp_path, first, second, monkeypatch):
    monkeypatch.setattr(recoding, "CHUNK_WEIGHTS", 50_000)
    mask = 2 if "Q1_0" in (first, second) else 3
    source = write_small(
        tmp_path / "m.gguf", edit=lambda t: recoded(t, lambda c, _: (c & mask, np.array([0.0123]))), **ROUND
    )
    result = converted(converted(source, first), second)
    model = open_model(result)
    assert weights(result) == weights(source) and model.tensors["blk.1.ffn_up.weight"].type_name == second
    assert model.metadata == open_model(source).metadata | {"general.file_type": TERNARY_TYPES[second].file_type}


@pytest.mark.parametrize("type", ["PTQ1_0", "Q2_0"])
def test_a_round_trip_gives_the_same_bytes_and_logits(built, bitstate, tiny, tmp_path, type):
    assert bitstate.ok("convert", tiny.path, "--type", type.lower(), "--out", "m.gguf").stdout == "m.gguf\n"
    assert converted(tmp_path / "m.gguf", "PQ2_0").read_bytes() == tiny.path.read_bytes()
    assert np.array_equal(logits(built, open_model(tmp_path / "m.gguf")), logits(built, tiny))


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_a_dense_file_whose_weights_are_ternary(tmp_path, kind):
    result = converted(source := write_small(tmp_path / "m.gguf", edit=as_dense(kind), tied=False, head=kind), "PTQ1_0")
    before = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(source).tensors}
    after = weights(result)
    assert len(after) == 15 and open_model(result).head.type_name == kind.upper()
    assert all(np.array_equal(np.frombuffer(data, "<f4"), before[name].ravel()) for name, data in after.items())


def test_shards_the_legacy_layout_and_other_orders_become_plain_files(tmp_path):
    whole = weights(write_small(tmp_path / "whole.gguf"))
    joined = converted(write_split(tmp_path / "split")[1], "Q2_0")
    assert weights(joined) == whole and "split.count" not in open_model(joined).metadata
    assert weights(converted(make_legacy(write_small(tmp_path / "old.gguf")), "Q2_0")) == whole
    usual, other = (
        bitnet.write(tmp_path / f"{o}.gguf", bitnet.Weights.random(), o) for o in ("GROUP_128", "SEQUENTIAL")
    )
    assert weights(converted(other, "I2_S")) == weights(usual)


def test_scales_that_differ_only_in_sign_or_over_zeros_are_merged(tmp_path):
    def change(codes, scales):
        codes[0], scales = 1, np.resize([0.5, -0.5], len(scales))
        scales[0] = 7
        return codes, scales

    source = write_small(tmp_path / "m.gguf", edit=lambda t: recoded(t, change), **ROUND)
    for type in ("TQ1_0", "I2_S"):
        found = weights(converted(source, type))
        assert all(
            np.array_equal(*(np.frombuffer(b, "<f4") for b in (found[n], w))) for n, w in weights(source).items()
        )


def plus_two(tensor):
    return recoded(tensor, lambda codes, _: (codes + 1, np.ones(1)))


def one_odd_weight(values):
    values[-1, -1] = 0.123
    return values


@pytest.mark.parametrize(
    ("options", "type", "message"),
    [
        ({"edit": as_dense("f16", one_odd_weight)}, "PQ2_0", "is not ternary: the weights of blk.0"),
        ({"edit": as_dense("q8_0")}, "PQ2_0", "fp16 would round that: use I2_S if"),
        ({"edit": as_dense("bf16", lambda values: values * 1e-7)}, "PQ2_0", "fp16 would round"),
        (ROUND, "TQ2_0", "more than one scale within 256"),
        (
            {"edit": lambda t: recoded(t, lambda c, _: (c, np.resize([1, 2], 2 * len(c))), target=Q2_0)},
            "PQ2_0",
            "within 128",
        ),
        ({}, "I2_S", "more than one finite scale"),
        ({}, "TQ1_0", "384 wide"),
        ({"edit": plus_two}, "PTQ1_0", "+2 codes"),
        ({"edit": plus_two}, "I2_S", "+2 codes"),
        ({}, "Q1_0", "has weights of zero"),
        ({}, "Q4_K", "unknown type"),
    ],
)
def test_a_refusal_gives_the_reason_and_leaves_nothing(tmp_path, capsys, options, type, message):
    source = write_small(tmp_path / "m.gguf", **options)
    assert main(["convert", str(source), "--type", type, "--out", str(tmp_path / "out.gguf")]) == 2
    assert message in capsys.readouterr().err and list(tmp_path.iterdir()) == [source]


def test_a_float32_scale_is_not_rounded(tmp_path):
    own = bitnet.Weights.random()
    source = bitnet.write(tmp_path / "m.gguf", replace(own, scales=dict.fromkeys(own.scales, np.float32(1.2188548))))
    with pytest.raises(BitStateError, match=r"1\.218854.*keep it as I2_S"):
        converted(source, "TQ2_0")


def test_round_scales_reports_the_largest_change(bitstate, tmp_path):
    own = bitnet.Weights.random()
    for name, scale in (("m", 1 + 2**-12), ("faint", 1e-9)):
        bitnet.write(tmp_path / f"{name}.gguf", replace(own, scales=dict.fromkeys(own.scales, np.float32(scale))))
    flags = ("--type", "TQ2_0", "--round-scales", "--out", "out.gguf")
    assert "beyond fp16" in bitstate.refuses("convert", "faint.gguf", *flags)
    assert "the largest change is 0.0244%" in bitstate.ok("convert", "m.gguf", *flags).stderr
    assert all(set(np.frombuffer(data, "<f4")) == {-1, 0, 1} for data in weights(tmp_path / "out.gguf").values())


def test_a_block_of_zeros_fits_one_bit(tmp_path):
    def change(codes, scales):
        codes &= 2
        codes[0] = 1
        return codes, scales

    source = write_small(tmp_path / "m.gguf", edit=lambda t: recoded(t, change))
    assert weights(converted(source, "Q1_0")) == weights(source)


def test_it_never_overwrites_and_needs_the_space(bitstate, tmp_path, monkeypatch):
    before = (source := write_small(tmp_path / "m.gguf")).read_bytes()
    assert "exists already" in bitstate.refuses("convert", source, "--type", "Q2_0", "--out", source)
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    with pytest.raises(BitStateError, match="free some space, or use another disk"):
        converted(source, "Q2_0")
    assert source.read_bytes() == before and list(tmp_path.iterdir()) == [source]


def test_one_wrong_weight_is_caught(tmp_path, monkeypatch):
    def faulty(codes, scales, fmt, pack=recoding.pack):
        codes = codes.copy()
        codes[-1, -1] = (codes[-1, -1] + 1) % 3
        return pack(codes, scales, fmt)

    monkeypatch.setattr(recoding, "pack", faulty)
    with pytest.raises(CheckFailed, match="differs after conversion"):
        converted(source := write_small(tmp_path / "m.gguf"), "PTQ1_0")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(("type", "architecture"), [("TQ2_0", "bitnet"), ("I2_S", "bitnet-b1.58")])
def test_a_bitnet_is_written_as_the_targets_readers_need_it(bitstate, tmp_path, type, architecture):
    source = bitnet.write(tmp_path / "m.gguf", bitnet.Weights.random(), "TQ1_0")
    said = bitstate.ok("convert", source, "--type", type, "--out", "out.gguf").stderr
    keys = open_model(tmp_path / "out.gguf").metadata
    assert keys["general.architecture"] == architecture and keys[f"{architecture}.block_count"] == bitnet.LAYERS
    assert "<|eot_id|>" in keys["tokenizer.chat_template"] and keys["tokenizer.ggml.pre"] == "llama-bpe"
    assert "chat template" in said and ("wrongly run SiLU" in said) == (architecture == "bitnet")


def test_ternary_weights_in_another_quantised_type(built, tmp_path):
    source = write_small(tmp_path / "m.gguf")
    exact = shutil.copy(
        cached_copies.stored_as(open_model(source), cached_copies.Form(cached_copies.Q4_0)).path, tmp_path / "q4_0.gguf"
    )
    before, after = (weights(path) for path in (source, converted(exact, "PQ2_0")))
    assert all(np.array_equal(*(np.frombuffer(own[name], "<f4") for own in (before, after))) for name in before)


def test_a_dense_file_is_pointed_to_a_convert_that_works(bitstate, tmp_path):
    path = write_small(tmp_path / "my model.gguf", edit=as_dense("f16"))
    advice = shlex.split(bitstate.refuses("tg128", path.name).split("`")[1])
    assert advice[0] == "bitstate" and "PQ2_0" in open_model(tmp_path / bitstate.ok(*advice[1:]).stdout.strip()).types
