import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import onchip
from layers import Layer, assert_close, assert_equal, host
from onchip import Weight
from slices import SLICES, read_slice


def words(value, *shape):
    return np.full(shape, value, np.uint32).view(np.int32)


HALVES = np.full((1, 8), 0.5, np.float16)
CODES = np.array([0, 1, 2, 3, 12, 13, 14, 15])


@pytest.mark.parametrize(("version", "stored"), [(1, 0x777773F2), (2, 0x88888503)])
def test_gptq_zero_points_carry_across_nibbles(backend, version, stored):
    w = Weight.from_gptq(words(0xFEDC3210, 1, 8), words(stored, 1, 1), HALVES, version=version)
    zeros = np.array([3, 0, 5, 8, 8, 8, 8, 8])
    assert_equal(w.to(backend.device).dequantize(), 0.5 * (CODES - zeros[:, None]))


def test_gptq_act_order_with_groups_of_four(backend):
    scales = np.float16([[0.5] * 8, [-2] * 8])
    g_idx = np.int32([1, 0, 0, 1, 1, 0, 1, 0])
    w = Weight.from_gptq(words(0xFEDC3210, 1, 8), words(0x77777777, 2, 1), scales, g_idx)
    y = onchip.linear(backend.array(np.eye(8)), w.to(backend.device))
    assert_equal(y, np.array([16, -3.5, -3, 10, -8, 2.5, -12, 3.5])[:, None])


def test_awq_interleaves_codes_and_zeros_but_not_scales():
    w = Weight.from_awq(words(0xFEDC3210, 3, 1), words(0x88808853, 1, 1), HALVES)
    assert_equal(w.dequantize().T, [-1.5, 6, -2, 2.5, -3, 3, -2.5, 3.5])


def test_awq_zero_point_of_zero_does_not_wrap():
    layer = Layer.constant(128, 8, code=3, zero=15)
    layer.zeros[:, 3] = 0
    assert_equal(Weight.from_awq(**layer.awq()).dequantize().T, [-12] * 3 + [3] + [-12] * 4)


@pytest.mark.parametrize(("version", "stored"), [(1, 0x77777777), (2, 0x88888888)])
def test_each_gptq_version_reads_its_own_symmetric_zero(version, stored):
    w = Weight.from_gptq(words(0x99999999, 1, 8), words(stored, 1, 1), 2 * HALVES, version=version)
    assert_equal(w.dequantize(), 1)


@pytest.mark.parametrize(("version", "stored"), [(2, 0x77777777), (1, 0x88888888)])
def test_the_other_versions_symmetric_zero_warns(version, stored):
    with pytest.warns(UserWarning, match=f"version {3 - version} writes a symmetric layer"):
        Weight.from_gptq(words(0, 1, 8), words(stored, 1, 1), HALVES, version=version)


def test_zero_points_that_autogptq_damaged_warn():
    with pytest.warns(UserWarning, match="AutoGPTQ"):
        Weight.from_gptq(words(0, 1, 8), words(0xFFFFFFF2, 1, 1), HALVES)


def test_act_order_is_applied(backend):
    layer = Layer.constant(256, 8)
    layer.g_idx = np.arange(256, dtype=np.int32) % 2
    layer.scales[1] = 2
    assert_equal(onchip.linear(backend.array(np.eye(256)[1]), layer.weight(backend.device)), 2)


@pytest.mark.filterwarnings("ignore:from_gptq")  # random zero points can look damaged
@given(
    k=st.integers(1, 700),
    n=st.integers(1, 70),
    group_size=st.sampled_from([4, 16, 32, 48, 64, 128, 256, 1000]),
    symmetric=st.booleans(),
    act_order=st.booleans(),
    version=st.sampled_from([1, 2]),
    scale_dtype=st.sampled_from([np.float16, ml_dtypes.bfloat16, np.float32]),
)
def test_any_gptq_layer_survives_a_round_trip(
    backend, k, n, group_size, symmetric, act_order, version, scale_dtype
):
    layer = Layer.random(k, n, group_size, symmetric=symmetric, act_order=act_order, seed=k)
    layer.scales = layer.scales.astype(scale_dtype)
    w = Weight.from_gptq(**layer.gptq(version), version=version).to(backend.device)
    assert w.shape == (n, k)
    assert_equal(w.dequantize(), layer.dense())
    assert_equal(w.to("cpu").dequantize(), layer.dense())


@given(groups=st.integers(1, 5), words=st.integers(1, 40), size=st.sampled_from([5, 32, 96, 128]))
def test_any_awq_layer_is_read(groups, words, size):
    layer = Layer.random(groups * size, 8 * words, size, seed=words)
    assert_equal(Weight.from_awq(**layer.awq()).dequantize(), layer.dense())


def test_layers_large_enough_for_threads(backend):
    layer = Layer.random(4096, 1032)
    assert_equal(Weight.from_awq(**layer.awq()).to(backend.device).dequantize(), layer.dense())
    layer = Layer.random(4096, 1032, act_order=True)
    assert_equal(layer.weight(backend.device).dequantize(), layer.dense())


@pytest.mark.parametrize(
    ("k", "size"), [(256, 128), (576, 128), (4608, 48), (10944, 128), (96, 96)]
)
def test_group_size_is_inferred_where_one_fits(k, size):
    layer = Layer.random(k, 8, size)
    w = Weight.from_gptq(**{**layer.gptq(), "g_idx": None}, version=2)
    assert_equal(w.dequantize(), layer.dense())


def test_group_size_is_not_guessed_where_two_fit():
    layer = Layer.random(224, 8, 128)
    tensors = {**layer.gptq(), "g_idx": None}
    with pytest.raises(ValueError, match="pass group_size"):
        Weight.from_gptq(**tensors, version=2)
    assert_equal(Weight.from_gptq(**tensors, group_size=128, version=2).dequantize(), layer.dense())


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        misaligned,
        torch.from_numpy,
        lambda array: array.astype(array.dtype.newbyteorder(">")),
        lambda array: array.view(np.uint32) if array.dtype == np.int32 else array,
        lambda array: array.astype(np.int64) if array.ndim == 1 else array,
    ],
)
def test_arrays_as_users_hold_them(convert):
    layer = Layer.random(256, 24, act_order=True)
    tensors = {name: convert(array) for name, array in layer.gptq().items()}
    assert_equal(Weight.from_gptq(**tensors, version=2).dequantize(), layer.dense())


@pytest.mark.parametrize("name", SLICES)
def test_real_checkpoints(real_data, backend, dtype, name):
    tensors, config, expected = read_slice(real_data, name)
    if "blocks" in tensors:
        w = Weight.from_gguf(tensors["blocks"], name[5:9], expected.T.shape)
    elif "weight_packed" in tensors:
        shape = tensors.pop("weight_shape")
        w = Weight.from_compressed_tensors(**tensors, shape=shape)
    else:
        read = Weight.from_awq if config["quant_method"] == "awq" else Weight.from_gptq
        w = read(**tensors, group_size=config["group_size"])
    if name[5:9] in ("q4_1", "q4_k") and backend.device != "cpu":
        pytest.skip("real offsets run on the CPU only")
    w = w.to(backend.device)
    assert_equal(w.dequantize(), expected.T)
    for m in (1, 8, 16, 50):
        x = backend.random(m, len(expected), dtype=dtype)
        assert_close(onchip.linear(x, w), host(x) @ host(expected))
