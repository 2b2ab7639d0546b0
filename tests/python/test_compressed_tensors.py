import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layers import Layer, assert_equal
from onchip import Weight


def read(tensors, **options):
    tensors = {"shape" if name == "weight_shape" else name: each for name, each in tensors.items()}
    return Weight.from_compressed_tensors(**tensors | options)


def test_codes_and_zeros_are_stored_plus_eight():
    packed, scale = np.full((8, 1), 0xFEDC3210, np.uint32), np.full((8, 1), 0.5, np.float16)
    values = np.array([-8, -7, -6, -5, 4, 5, 6, 7])
    zeros = np.int8([[-5], [-8], [-3], [0], [0], [0], [0], [0]])
    assert_equal(Weight.from_compressed_tensors(packed, scale).dequantize(), 0.5 * values)
    for stored in np.uint32([[0x88888503]]), zeros:
        w = Weight.from_compressed_tensors(packed, scale, stored)
        assert_equal(w.dequantize(), 0.5 * (values - zeros))


@given(
    k=st.integers(1, 700),
    n=st.integers(1, 70),
    group_size=st.sampled_from([4, 32, 48, 128, 1000]),
    zeros=st.sampled_from([None, "packed", "bytes"]),
    act_order=st.booleans(),
    scale_dtype=st.sampled_from([np.float16, ml_dtypes.bfloat16, np.float32]),
)
def test_any_layer_is_read(backend, k, n, group_size, zeros, act_order, scale_dtype):
    layer = Layer.random(k, n, group_size, symmetric=not zeros, act_order=act_order, seed=k)
    layer.scales = layer.scales.astype(scale_dtype)
    tensors = layer.compressed()
    if zeros == "bytes":
        tensors["weight_zero_point"] = layer.zeros.T.astype(np.int8) - 8
    w = read(tensors, group_size=group_size).to(backend.device)
    assert_equal(w.dequantize(), layer.dense())


@pytest.mark.parametrize("act_order", [False, True])
def test_layers_large_enough_for_threads(act_order):
    layer = Layer.random(4096, 1033, act_order=act_order)
    assert_equal(read(layer.compressed(), shape=None).dequantize(), layer.dense())


def test_a_g_idx_of_minus_one_is_unset():
    layer = Layer.random(256, 16)
    w = read(layer.compressed(), weight_g_idx=np.full(256, -1, np.int32))
    assert_equal(w.dequantize(), layer.dense())


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"shape": (256, 16)}, ValueError, r"weight_packed has shape \[16, 32\].*\[256, 2\]"),
        ({"shape": (16, -1)}, ValueError, "K = -1"),
        ({"shape": 16}, ValueError, r"shape is 16; pass \(N, K\)"),
        ({"shape": (16, 256.0)}, TypeError, "K is 256.0"),
        ({"weight_packed": np.zeros((16, 128), np.uint8)}, TypeError, "weight_packed is uint8"),
        ({"weight_scale": np.ones((2, 16), np.float16)}, ValueError, "weight_scale has shape"),
        ({"weight_zero_point": np.zeros((16, 2), np.int32)}, ValueError, r"must be .* \[2, 2\]"),
        ({"weight_zero_point": np.full((16, 2), 8, np.int8)}, ValueError, r"\[0, 0\] is 8"),
        ({"weight_zero_point": np.full((16, 2), -9, np.int8)}, ValueError, r"\[0, 0\] is -9"),
        ({"weight_g_idx": np.zeros(128, np.int32)}, ValueError, "weight_g_idx has shape"),
        ({"weight_g_idx": np.full(256, 2)}, ValueError, r"weight_g_idx\[0\] is 2"),
        ({"group_size": 64}, ValueError, "2 groups.*needs 4"),
    ],
)
def test_wrong_tensors_are_named(change, error, message):
    with pytest.raises(error, match=message):
        read(Layer.random(256, 16).compressed(), **change)
