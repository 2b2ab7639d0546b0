import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad

import onchip
from layers import Layer, assert_close, assert_equal, dtype_name, host


@given(
    m=st.sampled_from([1, 2, 3, 5, 8, 9, 16, 17, 40, 300]),
    k=st.integers(1, 200).map(lambda units: 8 * units) | st.integers(1, 1600),
    n=st.integers(1, 300),
    group_size=st.sampled_from([16, 32, 48, 64, 96, 128, 256, 4096]),
    symmetric=st.booleans(),
    act_order=st.booleans(),
    bias_dtype=st.sampled_from([None, "float16", "bfloat16", "float32"]),
    out_dtype=st.sampled_from([None, "float32"]),
    split_k=st.none() | st.integers(1, 16),
)
def test_any_layer_matches_fp64(
    backend, dtype, m, k, n, group_size, symmetric, act_order, bias_dtype, out_dtype, split_k
):
    layer = Layer.random(k, n, group_size, symmetric=symmetric, act_order=act_order, seed=k + n)
    x = backend.random(m, k, dtype=dtype)
    bias = bias_dtype and backend.random(n, dtype=bias_dtype)
    w = layer.weight(backend.device)
    y = onchip.linear(x, w, bias, out_dtype=out_dtype, split_k=split_k)
    exact = host(x) @ layer.dense().T + (0 if bias is None else host(bias))
    assert type(y) is type(x)
    assert dtype_name(y) == (out_dtype or dtype)
    assert_close(y, exact)
    np.testing.assert_allclose(onchip.reference.linear(x, w, bias), exact, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("k", "n"),
    [
        *[(7392, 1024), (14784, 512), (10944, 256), (4304, 1152), (1152, 4304), (2752, 512)],
        *[(576, 192), (320, 960), (96, 2048), (2048, 32), (3696, 256), (128, 50257)],
    ],
)
@pytest.mark.parametrize("act_order", [False, True])
def test_awkward_shapes_of_real_models(backend, k, n, act_order):
    layer = Layer.random(k, n, act_order=act_order)
    w, dense = layer.weight(backend.device), layer.dense()
    for m in (1, 16) if backend.device == "cpu" else (1, 16, 260):
        x = backend.random(m, k)
        assert_close(onchip.linear(x, w), host(x) @ dense.T)


@pytest.mark.parametrize("act_order", [False, True])
def test_shards_that_cut_groups_add_up(backend, act_order):
    whole = Layer.random(1000, 64, act_order=act_order)
    x = backend.random(5, 1000)
    total = 0
    for part in (slice(0, 328), slice(328, 664), slice(664, 1000)):
        shard = Layer(whole.codes[part], whole.zeros, whole.scales, whole.g_idx[part])
        total += host(onchip.linear(x[:, part], shard.weight(backend.device), out_dtype="float32"))
    assert_close(total.astype(np.float32), host(x) @ whole.dense().T)


@pytest.mark.parametrize(
    ("mean", "deviation", "outlier"), [(0, 1, 3000), (100, 1, 1), (0, 1e-3, 1), (0, 1e-6, 1)]
)
def test_unusual_activations_keep_fp32_accuracy(backend, dtype, mean, deviation, outlier):
    layer = Layer.random(4096, 128)
    layer.codes[77] = layer.zeros[0]  # an outlier channel whose weights are zero
    values = np.random.default_rng(0).normal(mean, deviation, (8, 4096))
    values[:, 1077::1024] *= outlier
    values[:, 77] *= np.sqrt(outlier)
    x = backend.array(values, dtype)
    y = onchip.linear(x, layer.weight(backend.device), out_dtype="float32")
    assert_close(y, host(x) @ layer.dense().T)


def test_fp32_runs_on_the_cpu():
    layer = Layer.random(300, 20)
    x = np.random.default_rng(0).standard_normal((3, 300), np.float32)
    assert_close(onchip.linear(x, layer.weight()), host(x) @ layer.dense().T)


VIEWS = {
    "vector": ((256,), lambda a: a),
    "batches": ((2, 3, 4, 256), lambda a: a),
    "last token of each": ((5, 7, 256), lambda a: a[:, -1:]),
    "swapped batches": ((3, 20, 256), lambda a: a.swapaxes(0, 1)),
    "some tokens of each": ((3, 7, 256), lambda a: a[:, 1:5]),
    "transposed": ((256, 11), lambda a: a.T),
    "every other column": ((11, 512), lambda a: a[:, ::2]),
    "many rows of a wider buffer": ((300, 264), lambda a: a[:, 8:]),
    "unaligned": ((11, 259), lambda a: a[:, 1:257]),
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("act_order", [False, True])
def test_views_of_x_and_out(backend, name, act_order):
    shape, select = VIEWS[name]
    layer = Layer.random(256, 256, act_order=act_order)
    x, bias = select(backend.random(*shape)), backend.random(512)[::2]
    buffer = backend.poisoned(*shape)
    out = select(buffer)
    assert onchip.linear(x, layer.weight(backend.device), bias, out=out) is out
    assert_close(out, host(x) @ layer.dense().T + host(bias))
    assert np.isfinite(host(buffer)).sum() == host(out).size


def test_broadcast_and_reversed_rows(backend):
    layer = Layer.random(256, 32)
    w, row = layer.weight(backend.device), backend.random(1, 256)
    x = row.expand(6, 256) if backend.uses_torch else np.broadcast_to(row, (6, 256))[::-1, ::-1]
    assert_close(onchip.linear(x, w), host(x) @ layer.dense().T)


@pytest.mark.parametrize("m", [17, 100, 1000])
@pytest.mark.parametrize("act_order", [False, True])
def test_large_batches(backend, m, act_order):
    layer = Layer.random(640, 200, act_order=act_order)
    x = backend.random(m, 640)
    assert_close(onchip.linear(x, layer.weight(backend.device)), host(x) @ layer.dense().T)


def test_a_large_batch_into_a_transposed_output(backend, dtype):
    layer, x = Layer.random(256, 75), backend.random(301, 256, dtype=dtype)
    out = backend.poisoned(75, 301, dtype=dtype).T
    onchip.linear(x, layer.weight(backend.device), out=out)
    assert_close(out, host(x) @ layer.dense().T)


def test_more_rows_than_a_grid_or_an_int_can_index(gpu):
    layer = Layer.random(2048, 16)
    torch.manual_seed(1)
    x = torch.randn(2**20 + 77, 2048, dtype=torch.float16, device=gpu.device)
    y = onchip.linear(x, layer.weight(gpu.device))
    for rows in (slice(0, 64), slice(-200, None)):
        assert_close(y[rows], host(x[rows]) @ layer.dense().T)


@pytest.mark.parametrize("split_k", [None, 1])
def test_long_act_order_rows_that_crowd_shared_memory(gpu, split_k):
    layer = Layer.random(73728, 48, act_order=True)
    x = gpu.random(16, 73728)
    y = onchip.linear(x, layer.weight(gpu.device), split_k=split_k)
    assert_close(y, host(x) @ layer.dense().T)


@pytest.mark.parametrize("shape", [(0, 128), (3, 0, 128)])
def test_empty_inputs_give_empty_outputs(backend, shape):
    y = onchip.linear(backend.random(*shape), Layer.random(128, 24).weight(backend.device))
    assert tuple(y.shape) == (*shape[:-1], 24)


def test_empty_weights(backend):
    assert onchip.linear(backend.random(3, 32), onchip.quantize(backend.random(0, 32))).shape == (
        3,
        0,
    )
    bias = backend.random(20)
    w = onchip.quantize(backend.random(20, 0))
    for invariant in (False, True):
        assert_equal(onchip.linear(backend.random(3, 0), w, bias, batch_invariant=invariant), bias)


@pytest.mark.parametrize("act_order", [False, True])
@pytest.mark.parametrize("m", [12, 260])
def test_nan_and_infinity_stay_in_their_row(backend, act_order, m):
    layer = Layer.random(200, 24, act_order=act_order)
    values = np.random.default_rng(0).standard_normal((m, 200))
    values[3, 199], values[11, 0] = np.nan, np.inf
    x = backend.array(values)
    y = onchip.linear(x, layer.weight(backend.device))
    clean = [row for row in range(m) if row not in (3, 11)]
    assert_close(y[clean], host(x[clean]) @ layer.dense().T)
    assert np.isnan(host(y[3])).all()
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(host(y[11]), np.inf * layer.dense()[:, 0])


@pytest.mark.parametrize(("k", "n", "group_size"), [(4096, 1024, 128), (1001, 80, 32)])
@pytest.mark.parametrize("act_order", [False, True])
def test_batch_invariant_rows_keep_their_bits(backend, dtype, k, n, group_size, act_order):
    w = Layer.random(k, n, group_size, act_order=act_order).weight(backend.device)
    batches = [1, 2, 4, 8, 16, 17, 24, 32, 33, 48, 64]
    if backend.device != "cpu":
        batches += [100, 128, 256, 512, 1000, 2048]
    x, bias = backend.random(batches[-1] + 6, k, dtype=dtype), backend.random(n, dtype=dtype)
    options = {"batch_invariant": True, "out_dtype": "float32"}
    whole = onchip.linear(x, w, bias, **options)
    for m in batches:
        assert_equal(onchip.linear(x[3 : 3 + m], w, bias, **options), whole[3 : 3 + m])


def test_batch_invariant_zeros_keep_their_sign(gpu):
    layer = Layer.constant(128, 4096, scale=-1.0)
    x, bias = gpu.array(np.zeros((300, 128))), gpu.array(np.full(4096, -0.0))
    w = layer.weight(gpu.device)
    first, whole = (onchip.linear(x[:m], w, bias, batch_invariant=True) for m in (1, 300))
    assert torch.equal(first[0].signbit(), whole[0].signbit())


@pytest.mark.parametrize("needs_gradient", ["x", "bias"])
def test_a_backward_pass_raises(needs_gradient):
    w = Layer.random(128, 8).weight()
    inputs = {"x": torch.randn(2, 128), "bias": torch.randn(8)}
    expected = onchip.linear(w=w, **inputs)
    inputs[needs_gradient].requires_grad_()
    y = onchip.linear(w=w, **inputs)
    assert_equal(y, expected)
    with pytest.raises(RuntimeError, match="no backward pass"):
        (y.sum() + inputs[needs_gradient].sum()).backward()
    with pytest.raises(RuntimeError, match="no backward pass"):
        onchip.linear(w=w, **inputs, out=expected)
    with torch.no_grad():
        assert not onchip.linear(w=w, **inputs).requires_grad


def test_autograd_notices_a_write_to_out():
    leaf, out = torch.randn(2, 8, requires_grad=True), torch.randn(2, 8)
    loss = (leaf * out).sum()
    onchip.linear(torch.randn(2, 128), Layer.random(128, 8).weight(), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        out = torch.empty(2, 8)
        assert onchip.linear(torch.randn(2, 128), Layer.random(128, 8).weight(), out=out) is out


def test_a_forward_derivative_raises():
    x, w = torch.randn(2, 128), Layer.random(128, 8).weight()
    with forward_ad.dual_level():
        assert onchip.linear(x, w).shape == (2, 8)
        with pytest.raises(RuntimeError, match="no forward derivative"):
            onchip.linear(forward_ad.make_dual(x, torch.ones_like(x)), w)


def test_x_and_out_may_be_other_columns_of_one_buffer(backend):
    layer, buffer = Layer.random(128, 64), backend.random(5, 200)
    x, w = buffer[:, 72:], layer.weight(backend.device)
    assert_close(onchip.linear(x, w, out=buffer[:, 8:72]), host(x) @ layer.dense().T)
    with pytest.raises(ValueError, match="out overlaps x"):
        onchip.linear(x, w, out=buffer[:, 9:73])
