import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import onchip
from layers import GGUF_BLOCKS, assert_close, assert_equal, host, random_blocks
from onchip import Weight, _formats


@pytest.fixture(scope="module")
def decode():
    """llama.cpp's own decoder."""
    gguf = pytest.importorskip("gguf")
    return lambda blocks, kind: gguf.dequantize(blocks, gguf.GGMLQuantizationType[kind])


def block(text):
    return np.frombuffer(bytes.fromhex(text), np.uint8)


@pytest.mark.parametrize(
    ("kind", "head", "values", "rest"),
    [
        ("Q4_0", "00B8", [4, -2, -3.5, 2.5], 0),
        ("Q4_1", "003800BD", [-1.25, 4.75, 6.25, 0.25], 2.75),
    ],
)
def test_a_byte_holds_values_16_apart(kind, head, values, rest):
    expected = np.full(32, float(rest))
    expected[[0, 1, 16, 17]] = values
    w = Weight.from_gguf(block(head + "F03C" + "88" * 14), kind, (1, 32))
    assert_equal(w.dequantize(), expected)


def test_q4_k_scales_have_six_bits():
    w = Weight.from_gguf(
        block("00380034 4182C304 854607C8 21436587" + "3C" * 128), "Q4_K", (1, 256)
    )
    assert_equal(w.dequantize(), np.repeat([4.75, 1.5, 16.25, 4, 93.5, 47.5, 316.5, -3.5], 32))


@given(kind=st.sampled_from(list(GGUF_BLOCKS)), n=st.integers(1, 300), count=st.integers(1, 9))
def test_every_type_is_read_exactly(decode, kind, n, count):
    shape = n, count * GGUF_BLOCKS[kind][0]
    blocks = random_blocks(kind, *shape, seed=n)
    if kind.startswith("Q4"):
        dense = Weight.from_gguf(blocks, kind, shape).dequantize()
    else:
        dense = _formats.dequantize_gguf(blocks, kind, shape)
    assert_equal(dense, decode(blocks, kind))


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_1", "Q4_K"])
def test_products(backend, dtype, kind):
    w = Weight.from_gguf(random_blocks(kind, 200, 768), kind, (200, 768))
    if kind != "Q4_0" and backend.device != "cpu":
        with pytest.raises(RuntimeError, match="real-valued offsets"):
            w.to(backend.device)
        return
    x = backend.random(5, 768, dtype=dtype)
    assert_close(onchip.linear(x, w.to(backend.device)), host(x) @ host(w.dequantize()).T)


def test_blocks_as_users_hold_them():
    blocks = random_blocks("Q4_0", 6, 64)
    expected = Weight.from_gguf(blocks, "Q4_0", (6, 64)).dequantize()
    odd_address = np.frombuffer(b"\0" + blocks.tobytes(), np.uint8, offset=1)
    for each in odd_address, blocks.reshape(12, 18), blocks.reshape(6, 2, 18), torch.tensor(blocks):
        assert_equal(Weight.from_gguf(each, "q4_0", np.uint64([6, 64])).dequantize(), expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"type": "Q6_K"}, ValueError, "type is 'Q6_K'; pass one of Q4_0, Q4_1, Q4_K"),
        ({"type": "Q4_1"}, ValueError, r"blocks has shape \[32, 36\].*\[32, 40\]"),
        ({"type": "Q4_K"}, ValueError, "K is 64.*256 values"),
        ({"shape": (64, 32)}, ValueError, r"must be \[N, bytes in a row\] = \[64, 18\]"),
        ({"shape": (2**62, 64)}, ValueError, "at most 16777216"),
        ({"blocks": np.zeros((32, 18), np.float16)}, TypeError, "blocks is float16; pass uint8"),
    ],
)
def test_wrong_arguments_are_named(change, error, message):
    arguments = {"blocks": random_blocks("Q4_0", 32, 64), "type": "Q4_0", "shape": (32, 64)}
    with pytest.raises(error, match=message):
        Weight.from_gguf(**arguments | change)
