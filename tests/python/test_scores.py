"""Softmax, attention probabilities and key scores, against NumPy's fp64."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import onchip
from conftest import Backend
from layers import assert_close, assert_equal, dtype_name, host

DTYPES = st.sampled_from(["float16", "bfloat16", "float32"])
CAUSAL = st.sampled_from([False, True, "top_left"])
MASKS = st.sampled_from([None, "bool", "float16", "float32", "float64"])


@pytest.fixture(params=[False, True], ids=["numpy", "torch"])
def cpu(request):
    return Backend("cpu", uses_torch=request.param)


def exact_softmax(scores, dim=-1, mask=None, causal=False, window=None):
    if mask is not None:
        is_bool = dtype_name(mask) == "bool"
        scores = scores + (np.where(host(mask), 0, -np.inf) if is_bool else host(mask))
    if causal:
        rows, cols = scores.shape[-2:]
        age = np.arange(rows)[:, None] + (cols - rows) * (causal is True) - np.arange(cols)
        scores = np.where((age >= 0) & (age < (window or np.inf)), scores, -np.inf)
    weights = np.exp(scores - scores.max(dim, keepdims=True, initial=-1e300))
    return weights / np.maximum(weights.sum(dim, keepdims=True), 1e-300)


def random_mask(cpu, kind, shape, seed):
    if kind is None:
        return None
    random = np.random.default_rng(seed)
    shape = [size if random.random() < 0.7 else 1 for size in shape[random.integers(len(shape)) :]]
    kept = random.random(shape) < 0.7
    return cpu.array(
        kept if kind == "bool" else np.where(kept, random.normal(size=shape), -np.inf), kind
    )


@given(
    shape=st.lists(st.sampled_from([1, 2, 5, 16, 37, 70]), min_size=1, max_size=3),
    dtype=DTYPES,
    causal=CAUSAL,
    mask=MASKS,
    scale=st.sampled_from([1.0, 0.3, 7.0, -2.0, 0.0]),
    transposed=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_softmax(cpu, shape, dtype, causal, mask, scale, transposed, seed):
    x = cpu.random(*shape, dtype=dtype, seed=seed)
    x = x.swapaxes(0, -1) if transposed else x
    causal = causal if x.ndim > 1 else False
    dim = -1 if causal else seed % x.ndim
    options = {"mask": random_mask(cpu, mask, x.shape, seed), "causal": causal}
    exact = exact_softmax(scale * host(x), dim, **options)
    y = onchip.softmax(x, dim, scale=scale, **options)
    assert (type(y), y.dtype) == (type(x), x.dtype)
    assert_close(y, exact)
    np.testing.assert_allclose(
        onchip.reference.softmax(x, dim, scale=scale, **options), exact, 1e-12
    )
    assert onchip.softmax(x, dim, scale=scale, out=x, **options) is x
    assert_equal(x, y)


@given(
    heads=st.sampled_from([(1, 1), (4, 2), (3, 1)]),
    queries=st.sampled_from([1, 11, 25, 100]),
    keys=st.sampled_from([1, 31, 64, 130]),
    dim=st.sampled_from([1, 8, 72, 256]),
    dtype=DTYPES,
    causal=CAUSAL,
    mask=MASKS,
    window=st.sampled_from([None, 1, 40]),
    softcap=st.sampled_from([None, 1.5, 50.0, 1e6]),
    scale=st.sampled_from([None, -0.2]),
    seed=st.integers(0, 1000),
)
def test_attention(
    cpu, heads, queries, keys, dim, dtype, causal, mask, window, softcap, scale, seed
):
    q = cpu.random(2, queries, heads[0], dim, dtype=dtype, seed=seed).swapaxes(1, 2)
    k = cpu.random(2, heads[1], keys, dim, dtype=dtype, seed=seed + 1)
    scores = host(q) @ host(k).repeat(heads[0] // heads[1], 1).swapaxes(2, 3) * (scale or dim**-0.5)
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    mask = random_mask(cpu, mask, scores.shape, seed)
    options = {"mask": mask, "causal": causal, "window": window if causal else None}
    exact = exact_softmax(scores, **options)
    options |= {"scale": scale, "softcap": softcap}
    assert_close(onchip.attention_probs(q, k, **options), exact)
    np.testing.assert_allclose(onchip.reference.attention_probs(q, k, **options), exact, 1e-10)
    for reduce, folded in ("sum", exact.sum(2)), ("max", exact.max(2)):
        y = onchip.attention_key_scores(q, k, reduce=reduce, **options)
        assert dtype_name(y) == "float32"
        assert_close(y, folded)
        reference = onchip.reference.attention_key_scores(q, k, reduce=reduce, **options)
        np.testing.assert_allclose(reference, folded, 1e-10)


@pytest.mark.parametrize("index", [0, 70001, 131071])
def test_one_finite_entry_among_minus_infinities(index):
    x = np.full(131072, -np.inf, np.float32)
    x[index] = 10
    assert_equal(onchip.softmax(x), np.arange(131072) == index)


def test_odd_widths_leave_no_row_behind():
    for width in [*range(1, 4101), 50257]:
        assert (onchip.softmax(np.zeros((3, width), np.float32)) == np.float32(1 / width)).all()


def test_a_row_of_millions_sums_to_one():
    x = np.random.default_rng(0).standard_normal(5_000_000, np.float32)
    assert abs(onchip.softmax(x).sum(dtype=np.float64) - 1) < 1e-6


def test_large_scores_keep_their_digits():
    x = np.random.default_rng(0).standard_normal((4, 300), np.float32) + 30000
    assert_close(onchip.softmax(x, scale=0.3), exact_softmax(0.3 * host(x)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_mask_of_the_lowest_finite_value(dtype):
    q, k = np.zeros((1, 1, 2, 8), np.float32), np.ones((1, 1, 300, 8), np.float32)
    mask = np.where(np.arange(300) < [[128], [300]], np.finfo(dtype).min, 0).astype(dtype)
    expected = [(np.arange(300) >= 128) / 172, np.full(300, 1 / 300)]
    assert_equal(onchip.attention_probs(q, k, mask=mask), np.float32(expected))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_mask_costs_the_scores_no_digits(dtype):
    x = np.random.default_rng(0).standard_normal((4, 8195), np.float32)
    for mask in np.arange(8195, dtype=dtype) * 0.7071, np.full(8195, -1e9, dtype):
        assert_close(onchip.softmax(x, mask=mask), exact_softmax(host(x), mask=mask))


def test_a_hidden_head_is_zero_and_the_others_unchanged(cpu):
    q, k = cpu.random(1, 3, 5, 16), cpu.random(1, 3, 40, 16)
    kept = np.array([True, False, True])[:, None, None]
    y = onchip.attention_probs(q, k, mask=cpu.array(kept, "bool"))
    assert_equal(y, host(onchip.attention_probs(q, k)) * kept)


@pytest.mark.parametrize("softcap", [None, 30.0])
@pytest.mark.parametrize("hidden_by", ["causal", "bool", "float"])
def test_a_nan_shows_only_where_it_is_visible(cpu, hidden_by, softcap):
    q, k = cpu.random(1, 1, 50, 16), cpu.random(1, 1, 50, 16, seed=2)
    kept = np.tri(50, dtype=bool)
    masks = {"bool": kept, "float": np.where(kept, 0, -np.inf).astype(np.float32)}
    options = {"mask": masks.get(hidden_by), "causal": hidden_by == "causal", "softcap": softcap}
    clean = onchip.attention_probs(q, k, **options)
    k[0, 0, 20, 3] = np.nan
    y = host(onchip.attention_probs(q, k, **options))
    assert_equal(y[0, 0, :20], clean[0, 0, :20])
    assert np.isnan(y[0, 0, 20:, :21]).all()
    for reduce in "sum", "max":
        assert np.isnan(host(onchip.attention_key_scores(q, k, reduce=reduce, **options))).all()


def test_empty_inputs(cpu):
    assert onchip.softmax(cpu.random(3, 0)).shape == (3, 0)
    none, some = cpu.random(1, 2, 0, 8), cpu.random(1, 2, 5, 8)
    assert onchip.attention_probs(none, some).shape == (1, 2, 0, 5)
    assert onchip.attention_probs(some, none).shape == (1, 2, 5, 0)
    assert_equal(
        onchip.attention_key_scores(none, some, out=cpu.poisoned(1, 2, 5, dtype="float32")), 0
    )
    assert_equal(onchip.attention_probs(some[..., :0], some[:, :, :4, :0]), 0.25)


Q = np.ones((1, 4, 3, 8), np.float32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": Q[:, :3]}, "k has 3 heads"),
        ({"k": Q[..., :4]}, r"k has shape \[1, 4, 3, 4\]"),
        ({"k": Q[0]}, "batch, heads, tokens, dim"),
        ({"k": Q.astype(np.float16)}, "k is float16; pass float32"),
        ({"mask": np.ones(4, bool)}, "broadcasts to"),
        ({"mask": np.ones(3, np.int64)}, "mask is int64"),
        ({"window": 2}, "together with causal"),
        ({"window": 0, "causal": True}, "window is 0"),
        ({"softcap": -1.0}, "softcap is -1"),
        ({"scale": np.nan}, "scale is nan"),
        ({"causal": np.ones(3, bool)}, "causal is array"),
        ({"window": np.ones(2, int), "causal": True}, "window is array"),
        ({"scale": 10**400}, "out of range"),
        ({"causal": "left"}, "causal is 'left'"),
    ],
)
def test_attention_refuses_and_writes_nothing(arguments, message):
    out = np.zeros((1, 4, 3, 3), np.float32)
    with pytest.raises((TypeError, ValueError), match=message):
        onchip.attention_probs(**{"q": Q, "k": Q, **arguments}, out=out)
    assert_equal(out, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dim": 4}, "dim is 4"),
        ({"dim": 1, "causal": True}, "the last dim"),
        ({"out": Q[:, ::-1]}, "out overlaps x"),
        ({"out": Q.astype(np.float64)}, "out is float64"),
    ],
)
def test_softmax_refuses(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        onchip.softmax(Q, **arguments)


def test_a_backward_pass_raises():
    x = torch.ones(1, 1, 4, 8, requires_grad=True)
    for y in onchip.softmax(x), onchip.attention_probs(x.detach(), x):
        with pytest.raises(RuntimeError, match="no backward pass"):
            y.sum().backward()


def test_a_gpu_is_refused_by_name(gpu):
    with pytest.raises(RuntimeError, match="no kernel for cuda"):
        onchip.softmax(gpu.random(2, 8))


def test_key_scores_do_not_depend_on_the_thread_count():
    q, k = np.random.default_rng(0).standard_normal((2, 1, 2, 900, 32), np.float32)
    before, results = torch.get_num_threads(), []
    for count in 1, 5, before:
        torch.set_num_threads(count)  # PyTorch and onchip share one OpenMP runtime
        results.append(onchip.attention_key_scores(q, k, causal=True))
    assert_equal(results[1], results[0])
    assert_close(results[0], onchip.reference.attention_key_scores(q, k, causal=True))
