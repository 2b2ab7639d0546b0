"""The fused options against the reference, and the reference against PyTorch's own operations."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import onchip
from backends import Backend
from layers import Layer, assert_close, assert_equal, host
from test_attention import indices

NUMPY = Backend("cpu", uses_torch=False)
DTYPES = ["float16", "bfloat16", "float32"]
GATES = {"swiglu": functional.silu, "geglu": lambda x: functional.gelu(x, approximate="tanh")}


def skip_float32_on_a_gpu(backend, dtype):
    if dtype == "float32" and backend.device != "cpu":
        pytest.skip("a GPU takes 16-bit activations")


def slack_of(backend, options):
    """A GPU rounds the normed x, and an activation passes that error on twice."""
    return 2 if backend.device != "cpu" and "norm" in options and options.get("activation") else 1


def exact(array):
    return torch.from_numpy(np.array(host(array), np.float64))


def normed(x, weights, eps=1e-3):
    return functional.rms_norm(exact(x), weights.shape, exact(weights), eps)


def weight(n, k, seed=0):
    return onchip.quantize(NUMPY.random(n, k, seed=seed) / np.float16(k**0.5))


def test_interleave_alternates_the_rows_of_weights_of_different_kinds():
    gate = onchip.quantize(NUMPY.random(13, 200), symmetric=True)
    up = onchip.quantize(NUMPY.random(13, 200, dtype="float32", seed=2))
    both = onchip.Weight.interleave(gate, up).dequantize()
    assert_equal(both[0::2], gate.dequantize())
    assert_equal(both[1::2], up.dequantize())
    with pytest.raises(ValueError, match="gate has N = 13 and up has N = 14"):
        onchip.Weight.interleave(gate, weight(14, 200))
    shuffled = onchip.Weight.from_gptq(**Layer.random(256, 8, act_order=True).gptq(), version=2)
    with pytest.raises(ValueError, match=r"interleave: .* same group size and g_idx"):
        onchip.Weight.interleave(weight(8, 256), shuffled)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("activation", [None, *GATES])
@pytest.mark.parametrize(("has_norm", "has_residual"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_linear(backend, dtype, activation, has_norm, has_residual):
    skip_float32_on_a_gpu(backend, dtype)
    x, w, bias = backend.random(2, 35, 200, dtype=dtype), weight(74, 200), backend.random(74)
    options = {"activation": activation, "norm_eps": 1e-3}
    if has_norm:
        options["norm"] = backend.random(200, seed=2)
    expected = normed(x, options["norm"]) if has_norm else exact(x)
    expected = expected @ exact(w.dequantize()).T + exact(bias)
    if activation:
        expected = GATES[activation](expected[..., 0::2]) * expected[..., 1::2]
    if has_residual:  # with strides that keep the leading dimensions from folding
        options["residual"] = backend.random(35, 2, expected.shape[-1], dtype=dtype).swapaxes(0, 1)
        expected += exact(options["residual"])
    reference = onchip.reference.linear(x, w, bias, **options)
    np.testing.assert_allclose(reference, expected, rtol=1e-10, atol=1e-12)
    got = onchip.linear(x, w.to(backend.device), bias, **options)
    assert_close(got, reference, slack_of(backend, options))


def test_a_residual_in_place_is_added_once_to_a_row_that_is_computed_twice():
    dense = NUMPY.random(64, 256)
    dense[:, 0] = 0
    x, w, y = NUMPY.random(3, 256), onchip.quantize(dense), NUMPY.random(3, 64, seed=2)
    x[1, 0] = 60000  # it meets zeros, so the rest of its row must be redone unrounded
    expected = onchip.reference.linear(x, w, residual=y)
    assert onchip.linear(x, w, residual=y, out=y) is y
    assert_close(y, expected)


def test_the_norm_takes_values_whose_squares_overflow():
    x, w, norm = NUMPY.random(2, 128, dtype="float32") * 1e30, weight(8, 128), NUMPY.random(128)
    assert_close(onchip.linear(x, w, norm=norm), onchip.reference.linear(x, w, norm=norm))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (lambda out: {"norm": NUMPY.random(127)}, ValueError, r"norm has shape \[127\]"),
        (lambda out: {"norm": np.ones(128, np.int32)}, TypeError, "norm is int32"),
        (lambda out: {"norm": np.ones(128, "f"), "norm_eps": -1}, ValueError, "norm_eps is -1"),
        (lambda out: {"norm": np.ones(128, "f"), "norm_eps": "1"}, TypeError, "norm_eps is '1'"),
        (lambda out: {"activation": "relu"}, ValueError, "activation is 'relu'"),
        (lambda out: {"activation": "swiglu"}, ValueError, "N = 7, but an activation takes pairs"),
        (lambda out: {"residual": out[0]}, ValueError, r"residual has shape \[7\]"),
        (lambda out: {"residual": out[::-1]}, ValueError, "out overlaps residual"),
    ],
)
def test_linear_refuses_and_writes_nothing(options, error, message):
    out = np.ones((2, 7), np.float16)
    with pytest.raises(error, match=message):
        onchip.linear(NUMPY.random(2, 128), weight(7, 128), out=out, **options(out))
    assert_equal(out, 1)


def test_a_gradient_through_a_fusion_raises():
    norm = torch.ones(128, requires_grad=True)
    with pytest.raises(RuntimeError, match="no backward pass"):
        onchip.linear(torch.ones(128), weight(8, 128), norm=norm).sum().backward()


def attention_case(backend, dtype, queries=3, rotated=12):
    """A long sequence, one that starts with padding and an empty one, in an interleaved cache."""
    cache = backend.random(36, 2, 2, 5, 24, dtype=dtype, seed=5)
    table = np.random.default_rng(0).permutation(36).reshape(3, 12)
    q, k, v = (
        backend.random(3, n, queries, 24, dtype=dtype, seed=i) for i, n in enumerate([6, 2, 2])
    )
    inputs = q, cache[:, 0], cache[:, 1], indices(backend, table), indices(backend, [57, 2, 0])
    return (
        cache,
        inputs,
        {
            "k": k,
            "v": v,
            "q_norm": backend.random(24, seed=3),
            "k_norm": backend.random(24, seed=4),
            "norm_eps": 1e-3,
            "inv_freq": backend.array(100 ** -(np.arange(rotated) / rotated), "float32"),
            "rope_factor": 1.1,
        },
    )


def prepared(x, norm, positions, options):
    """As complex numbers, which the reference does not use."""
    x = normed(x, options[norm]) if norm in options else exact(x)
    if "inv_freq" in options:
        size = len(options["inv_freq"])
        turns = torch.exp(1j * exact(positions)[:, None, :, None] * exact(options["inv_freq"]))
        pairs = (x[..., :size] + 1j * x[..., size : 2 * size]) * turns * options["rope_factor"]
        x = torch.cat([pairs.real, pairs.imag, x[..., 2 * size :]], -1)
    return x.numpy()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("queries", "rotated", "left_out"),
    [
        (1, 12, ""),
        (40, 12, ""),
        (3, 4, "q_norm k_norm"),
        (3, 12, "inv_freq q_norm k_norm"),
        (3, 12, "k v k_norm"),
    ],
)
def test_paged_attention(backend, dtype, queries, rotated, left_out):
    skip_float32_on_a_gpu(backend, dtype)
    cache, inputs, options = attention_case(backend, dtype, queries, rotated)
    options = {name: each for name, each in options.items() if name not in left_out.split()}
    q, (table, lengths) = inputs[0], (host(each).astype(int) for each in inputs[3:])
    positions = lengths[:, None] - queries + np.arange(queries)
    before, after = np.array(host(cache)), np.array(host(cache))
    if "k" in options:
        new = np.stack(
            [prepared(options["k"], "k_norm", positions, options), host(options["v"])], 1
        )
        for b, i in np.argwhere(positions >= 0):
            after[table[b, positions[b, i] // 5], :, :, positions[b, i] % 5] = new[b, :, :, i]
    # PyTorch would round to float16 by way of float32, and so twice.
    pages, new_q = (
        backend.array(each.astype(dtype) if dtype == "float16" else each, dtype)
        for each in (after, prepared(q, "q_norm", positions, options))
    )
    plain = new_q, pages[:, 0], pages[:, 1], *inputs[3:]

    reference = onchip.reference.paged_attention(*inputs, **options, window=20)
    assert_equal(cache, before)
    expected = onchip.reference.paged_attention(*plain, window=20)
    np.testing.assert_allclose(reference, expected, atol=1e-12)
    got = onchip.paged_attention(*inputs, **options, window=20)
    assert_close(got, reference, slack=1 if dtype == "float32" else 2)
    assert_equal(got[2], 0)
    assert_equal(host(cache)[after == before], before[after == before])
    assert_close(cache, after)


def test_rope_stays_accurate_far_into_a_sequence(backend):
    dtype = "float32" if backend.device == "cpu" else "float16"
    q, k, v = (backend.random(1, 1, 1, 64, dtype=dtype, seed=seed) for seed in range(3))
    pages, length = backend.array(np.zeros((2, 1, 1, 1000, 64)), dtype), 1_000_000
    options = {"inv_freq": backend.array(np.linspace(1, 0.1, 32), "float32"), "rope_factor": 1}
    table, lengths = indices(backend, np.zeros((1, 1000))), indices(backend, [length])
    onchip.paged_attention(q, *pages, table, lengths, k=k, v=v, window=4, **options)
    assert_close(pages[0, :, :, -1:], prepared(k, "", np.array([[length - 1]]), options))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"v": None}, ValueError, "only one of k and v"),
        ({"k": None, "v": None}, ValueError, "k_norm is for the new keys"),
        ({"k": NUMPY.random(3, 2, 4, 24)}, ValueError, r"k has shape \[3, 2, 4, 24\]"),
        ({"v": NUMPY.random(3, 2, 3, 24, dtype="float32")}, TypeError, "v is float32"),
        ({"q_norm": NUMPY.random(23)}, ValueError, r"q_norm has shape \[23\]"),
        ({"inv_freq": np.ones(13, np.float32)}, ValueError, r"inv_freq has shape \[13\]"),
        ({"inv_freq": np.ones(12)}, TypeError, "inv_freq is float64"),
        ({"rope_factor": 0}, ValueError, "rope_factor is 0"),
        ({"causal": "top_left"}, ValueError, "causal is top-left"),
        ({"out": NUMPY.random(3, 6, 3, 23)}, ValueError, "out has shape"),
    ],
)
def test_paged_attention_refuses_and_appends_nothing(change, error, message):
    cache, inputs, options = attention_case(NUMPY, "float16")
    before = cache.copy()
    with pytest.raises(error, match=message):
        onchip.paged_attention(*inputs, **options | change)
    assert_equal(cache, before)


def test_an_append_needs_pages_that_it_can_write():
    cache, (q, keys, values, table, lengths), options = attention_case(NUMPY, "float16")
    before = cache.copy()
    with pytest.raises(ValueError, match="k_pages overlaps v_pages"):
        onchip.paged_attention(q, keys, keys, table, lengths, **options)
    with pytest.raises(ValueError, match="v_pages is read-only"):
        onchip.paged_attention(
            q, keys, np.broadcast_to(values, keys.shape), table, lengths, **options
        )
    table[1, 0] = 36
    with pytest.raises(ValueError, match=r"page_table\[1, 0\] is 36"):
        onchip.paged_attention(q, keys, values, table, lengths, **options)
    assert_equal(cache, before)
