import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onchip
from layers import assert_equal, host


@given(
    k=st.integers(1, 400),
    n=st.integers(1, 40),
    group_size=st.sampled_from([16, 32, 48, 128, -1]),
    symmetric=st.booleans(),
    dtype=st.sampled_from(["float16", "bfloat16", "float32", "float64"]),
    magnitude=st.sampled_from([1e-3, 1.0, 1e4]),
    mean=st.sampled_from([0, 1]),
)
def test_every_weight_is_within_half_a_step(
    backend, k, n, group_size, symmetric, dtype, magnitude, mean
):
    values = (np.random.default_rng(k).standard_normal((n, k)) + mean) * magnitude
    dense = backend.array(values, dtype)
    w = onchip.quantize(dense, group_size, symmetric)
    assert (w.shape, w.device) == ((n, k), backend.device)
    error = np.abs(host(w.dequantize()) - host(dense))
    length = k if group_size == -1 else group_size
    for start in range(0, k, length):
        group = host(dense)[:, start : start + length]
        low, high = group.min(1, initial=0), group.max(1, initial=0)
        step = (2 * np.maximum(high, -low) if symmetric else high - low) / 15
        # A scale is rounded up to its dtype: 8 bits, or float16's smallest subnormal.
        bound = (step * (1 + 2**-7) + 2**-24) / 2
        assert (error[:, start : start + length] <= bound[:, None]).all()


def test_values_on_a_grid_are_kept_exactly():
    dense = np.float32(np.arange(-3, 13) * 0.25)[None].repeat(5, 0)
    assert_equal(onchip.quantize(dense).dequantize(), dense)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("magnitude", [0, 1e-30, 1e30])
def test_extreme_magnitudes_keep_their_precision(symmetric, magnitude):
    dense = np.float32(np.linspace(-1, 1, 128) * magnitude)[None]
    error = np.abs(onchip.quantize(dense, symmetric=symmetric).dequantize() - dense)
    assert error.max() <= magnitude / 14


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named(value):
    dense = np.zeros((2000, 300), np.float32)
    dense[1500, 7] = dense[1900, 0] = value
    with pytest.raises(ValueError, match=r"dense\[1500, 7\]"):
        onchip.quantize(dense)
