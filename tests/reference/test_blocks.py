import numpy as np
import pytest
from samples import known_answers

from ggml_bitstate import BitStateError, dequantize
from ggml_bitstate.base.catalogue import FORMATS, PTQ1_0
from ggml_bitstate.reference.blocks import pack, unpack

HALF = np.float16(0.5).tobytes()


def test_two_bit_codes_run_from_the_low_bits_and_code_three_is_plus_two():
    weights = dequantize(HALF + bytes([0b11100100]) + b"\x55" * 31, "PQ2_0")
    assert weights.dtype == np.float32
    assert weights.tolist() == [-0.5, 0, 0.5, 1] + [0] * 124
    assert dequantize(HALF + b"\x55" * 15 + bytes([0b00010101]), "Q2_0").tolist() == [0] * 63 + [-0.5]


@pytest.mark.parametrize(
    ("byte", "value", "raised"), [(3, 171, 3), (3, 3, 67), (17, 57, 89), (25, 7, 127), (24, 19, 124)]
)
def test_ptq1_0_digit_order_on_fixed_bytes(byte, value, raised):
    block = bytearray(26) + HALF
    block[byte] = value  # one digit is 2, and the rest are 0
    assert np.flatnonzero(dequantize(block, "PTQ1_0") != -0.5).tolist() == [raised]
    assert dequantize(block, "PTQ1_0")[raised] == 0.5


@pytest.mark.parametrize("type", ["PQ2_0", "PTQ1_0"])
def test_blocks_from_the_forks_quantizer(type):
    golden = known_answers("fork_quantizer_golden.json")
    raw, trits = bytes.fromhex(golden[f"{type.lower()}_hex"]), np.array(golden["trits"])
    scales = np.array(golden["scales"], np.float16)
    assert np.array_equal(dequantize(raw, type), trits * np.repeat(scales, 128))
    assert pack(trits + 1, scales, FORMATS[type]).tobytes() == raw


@pytest.mark.parametrize("fmt", FORMATS.values(), ids=FORMATS)
def test_round_trip(fmt):
    rng = np.random.default_rng(0)
    codes, scales = rng.integers(0, 3, (500, fmt.weights)), rng.normal(size=500).astype(np.float16)
    codes = codes & 2 if fmt.is_signs else codes
    back = unpack(pack(codes, scales, fmt), fmt)
    assert np.array_equal(back[0], codes) and np.array_equal(back[1], scales)


def test_bad_input():
    with pytest.raises(BitStateError, match="34-byte"):
        dequantize(bytes(33), "PQ2_0")
    with pytest.raises(BitStateError, match="choose from"):
        dequantize(bytes(34), "Q4_0")
    with pytest.raises(BitStateError, match=r"\+2"):
        pack(np.full(128, 3), np.ones(1), PTQ1_0)
