"""Softmax, attention probabilities and key scores, against NumPy's fp64."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import onchip
from backends import TENSTORRENT, backend_named
from layers import assert_close, assert_equal, dtype_name, host
from scores import CAUSAL, DTYPES, MASKS, exact_softmax, random_mask

PAST_128_THEN_ALL = [(np.arange(300) >= 128) / 172, np.full(300, 1 / 300)]


# With this scope, pytest opens each simulated chip once.
@pytest.fixture(scope="module", params=["numpy", "torch", "cuda", *TENSTORRENT])
def backend(request):
    return backend_named(request)


def has_key_scores(backend):
    return backend.device != "tenstorrent"


def assert_key_sums(backend, q, k, exact, **options):
    if has_key_scores(backend):
        assert_close(onchip.attention_key_scores(q, k, **options), exact.sum(2))


def wide(backend):
    """The widest type of queries and keys."""
    return "float32" if backend.device == "cpu" else "bfloat16"


@given(
    shape=st.lists(st.sampled_from([1, 2, 5, 16, 37, 70]), min_size=1, max_size=3),
    dtype=DTYPES,
    causal=CAUSAL,
    mask=MASKS,
    scale=st.sampled_from([1.0, 0.3, 7.0, -2.0, 0.0]),
    transposed=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_softmax(backend, shape, dtype, causal, mask, scale, transposed, seed):
    x = backend.random(*shape, dtype=dtype, seed=seed)
    x = x.swapaxes(0, -1) if transposed else x
    causal = causal if x.ndim > 1 else False
    dim = -1 if causal else seed % x.ndim
    options = {"mask": random_mask(backend, mask, x.shape, seed), "causal": causal}
    exact = exact_softmax(scale * host(x), dim, **options)
    y = backend.softmax(x, dim, scale=scale, **options)
    assert (type(y), y.dtype) == (type(x), x.dtype)
    assert_close(y, exact)
    np.testing.assert_allclose(
        onchip.reference.softmax(x, dim, scale=scale, **options), exact, 1e-12
    )
    assert backend.softmax(x, dim, scale=scale, out=x, **options) is x
    if transposed and backend.device.startswith("cuda"):  # y is laid out differently, and summed so
        assert_close(x, exact)
    else:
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
    backend, heads, queries, keys, dim, dtype, causal, mask, window, softcap, scale, seed
):
    if backend.device.startswith("cuda"):
        dtype, dim = dtype.replace("float32", "float16"), max(dim, 8)
    q = backend.random(2, queries, heads[0], dim, dtype=dtype, seed=seed).swapaxes(1, 2)
    k = backend.random(2, heads[1], keys, dim, dtype=dtype, seed=seed + 1)
    scores = host(q) @ host(k).repeat(heads[0] // heads[1], 1).swapaxes(2, 3) * (scale or dim**-0.5)
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    mask = random_mask(backend, mask, scores.shape, seed)
    options = {"mask": mask, "causal": causal, "window": window if causal else None}
    exact = exact_softmax(scores, **options)
    options |= {"scale": scale, "softcap": softcap}
    assert_close(backend.attention_probs(q, k, **options), exact)
    np.testing.assert_allclose(onchip.reference.attention_probs(q, k, **options), exact, 1e-10)
    if not has_key_scores(backend):
        return
    for reduce, folded in ("sum", exact.sum(2)), ("max", exact.max(2)):
        y = onchip.attention_key_scores(q, k, reduce=reduce, **options)
        assert dtype_name(y) == "float32"
        assert_close(y, folded)
        reference = onchip.reference.attention_key_scores(q, k, reduce=reduce, **options)
        np.testing.assert_allclose(reference, folded, 1e-10)


@pytest.mark.parametrize("index", [0, 70001, 131071])
def test_one_finite_entry_among_minus_infinities(backend, index):
    x = backend.array(np.where(np.arange(131072) == index, 10, -np.inf), backend.nearest("float32"))
    assert_equal(backend.softmax(x), np.arange(131072) == index)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_odd_widths_leave_no_row_behind(backend, dtype):
    widths = [*range(1, 4101), 50257]
    if backend.device == "tenstorrent":  # a call is slow, and only tiles and batches have edges
        if dtype == "float32":
            pytest.skip("Tenstorrent takes only bfloat16")
        widths = [1, 2, 15, 16, 17, 31, 32, 33, 191, 192, 193, 1537, 4099, 50257]
    zeros = backend.array(np.zeros(3 * 50257), dtype)
    expected = backend.array(1 / np.float32(widths), dtype)
    for width, value in zip(widths, expected, strict=True):
        assert (backend.softmax(zeros[: 3 * width].reshape(3, width)) == value).all()


def test_a_row_of_millions_sums_to_one(backend):
    if backend.device == "tenstorrent":
        pytest.skip("its bounds are float32's, and Tenstorrent takes only bfloat16")
    x = backend.random(5_000_001, dtype="float32")
    y = backend.softmax(x)
    assert abs(host(y).sum() - 1) < 1e-6
    assert_close(y, exact_softmax(host(x)))
    assert_equal(backend.softmax(x, out=x), y)


def test_large_scores_keep_their_digits(backend):
    dtype = backend.nearest("float32")
    offset = 30000 if dtype == "float32" else 64  # as much as leaves the scores different
    x = backend.array(host(backend.random(4, 300, dtype="float32")) + offset, dtype)
    assert_close(backend.softmax(x, scale=0.3), exact_softmax(0.3 * host(x)))


def test_scores_of_the_lowest_finite_value(backend):
    dtype = backend.nearest("float32")
    lowest = torch.finfo(getattr(torch, dtype)).min
    x = backend.array(np.where(np.arange(300) < [[128], [300]], lowest, 0), dtype)
    assert_equal(backend.softmax(x), backend.array(PAST_128_THEN_ALL, dtype))


@pytest.mark.parametrize("keys", [8, 256, 512, 8192])
@pytest.mark.parametrize("size", [4, 64, 2.0**40])
def test_very_negative_scores_still_sum_to_one(backend, size, keys):
    q = backend.array(np.full((1, 1, 2, 64), size), wide(backend))
    k = backend.array(np.full((1, 1, keys, 64), -3 * size), wide(backend))
    assert_equal(backend.attention_probs(q, k), 1 / keys)
    assert_key_sums(backend, q, k, np.full((1, 1, 2, keys), 1 / keys))


@pytest.mark.parametrize("slope", [0.001, 0.01, -0.01])
def test_scores_that_keep_growing_or_falling(backend, slope):
    q = backend.array(np.ones((1, 2, 70, 8)), backend.nearest("float16"))
    k = backend.array(
        np.ones((1, 1, 1, 8)) * (np.arange(9000)[:, None] - 6000) * slope / 8, dtype_name(q)
    )
    exact = exact_softmax(host(q) @ host(k).swapaxes(2, 3))
    assert_close(backend.attention_probs(q, k, scale=1.0), exact)
    assert_key_sums(backend, q, k, exact, scale=1.0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_mask_of_the_lowest_finite_value(backend, dtype):
    if dtype == "float64" and backend.device != "cpu":
        pytest.skip("only the CPU takes a float64 mask")
    q = backend.array(np.zeros((1, 1, 2, 8)), wide(backend))
    k = backend.array(np.ones((1, 1, 300, 8)), wide(backend))
    mask = backend.array(np.where(np.arange(300) < [[128], [300]], np.finfo(dtype).min, 0), dtype)
    expected = backend.array(PAST_128_THEN_ALL, wide(backend))
    assert_equal(backend.attention_probs(q, k, mask=mask), expected)
    zeros = backend.array(np.zeros((2, 300)), backend.nearest("float32"))
    assert_equal(
        backend.softmax(zeros, mask=mask), backend.array(PAST_128_THEN_ALL, dtype_name(zeros))
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_large_mask_costs_the_scores_no_digits(backend, dtype):
    if dtype == "float64" and backend.device != "cpu":
        pytest.skip("only the CPU takes a float64 mask")
    x = backend.random(4, 8195, dtype="float32")
    q, k = backend.random(1, 1, 4, 16), backend.random(1, 1, 8195, 16)
    for values in np.arange(8195) * 0.7071, np.full(8195, -1e9):
        mask = backend.array(values, dtype)
        assert_close(backend.softmax(x, mask=mask), exact_softmax(host(x), mask=mask))
        exact = exact_softmax(host(q) @ host(k).swapaxes(2, 3) / 4, mask=mask)
        assert_close(backend.attention_probs(q, k, mask=mask), exact)
        assert_key_sums(backend, q, k, exact, mask=mask)


@pytest.mark.parametrize("keys", [300, 5000])
def test_a_row_masked_with_the_lowest_value_is_uniform(backend, keys):
    q, k = backend.random(1, 1, 3, 16), backend.random(1, 1, keys, 16, seed=2)
    mask = backend.array([[np.finfo(np.float32).min], [0], [-np.inf]], "float32")
    scores = host(q) @ host(k).swapaxes(2, 3) / 4
    exact = exact_softmax(scores, mask=mask)
    assert_equal(exact[0, 0, 0], 1 / keys)
    assert_close(backend.attention_probs(q, k, mask=mask), exact)
    assert_key_sums(backend, q, k, exact, mask=mask)
    x = backend.array(scores, backend.nearest("float32"))
    assert_close(backend.softmax(x, mask=mask), exact_softmax(host(x), mask=mask))


@pytest.mark.parametrize("softcap", [1e30, 1e37, 3.4e38])
def test_a_huge_softcap_changes_nothing(backend, softcap):
    q, k = backend.random(1, 1, 9, 128), backend.random(1, 1, 40, 128, seed=2)
    exact = exact_softmax(host(q) @ host(k).swapaxes(2, 3) / 128**0.5)
    assert_close(backend.attention_probs(q, k, softcap=softcap), exact)


def test_a_hidden_head_is_zero_and_the_others_unchanged(backend):
    q, k = backend.random(1, 3, 5, 16), backend.random(1, 3, 40, 16)
    kept = np.array([True, False, True])[:, None, None]
    y = backend.attention_probs(q, k, mask=backend.array(kept, "bool"))
    assert_equal(y, host(backend.attention_probs(q, k)) * kept)


@pytest.mark.parametrize("softcap", [None, 30.0])
@pytest.mark.parametrize("hidden_by", ["causal", "bool", "float"])
def test_a_nan_shows_only_where_it_is_visible(backend, hidden_by, softcap):
    q, k = backend.random(1, 1, 50, 16), backend.random(1, 1, 50, 16, seed=2)
    kept = np.tri(50, dtype=bool)
    added = backend.array(np.where(kept, 0, -np.inf), "float32")
    masks = {"bool": backend.array(kept, "bool"), "float": added}
    options = {"mask": masks.get(hidden_by), "causal": hidden_by == "causal", "softcap": softcap}
    clean = backend.attention_probs(q, k, **options)
    k[0, 0, 20, 3] = np.nan
    y = host(backend.attention_probs(q, k, **options))
    assert_equal(y[0, 0, :20], clean[0, 0, :20])
    assert np.isnan(y[0, 0, 20:, :21]).all()
    for reduce in ("sum", "max") if has_key_scores(backend) else ():
        assert np.isnan(host(onchip.attention_key_scores(q, k, reduce=reduce, **options))).all()


def test_empty_inputs(backend):
    assert backend.softmax(backend.random(3, 0)).shape == (3, 0)
    none, some = backend.random(1, 2, 0, 8), backend.random(1, 2, 5, 8)
    assert backend.attention_probs(none, some).shape == (1, 2, 0, 5)
    assert backend.attention_probs(some, none).shape == (1, 2, 5, 0)
    if has_key_scores(backend):
        out = backend.poisoned(1, 2, 5, dtype="float32")
        assert_equal(onchip.attention_key_scores(none, some, out=out), 0)
    if not backend.device.startswith("cuda"):
        assert_equal(backend.attention_probs(some[..., :0], some[:, :, :4, :0]), 0.25)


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


def test_key_scores_do_not_depend_on_the_thread_count():
    q, k = np.random.default_rng(0).standard_normal((2, 1, 2, 900, 32), np.float32)
    before, results = torch.get_num_threads(), []
    for count in 1, 5, before:
        torch.set_num_threads(count)  # PyTorch and onchip share one OpenMP runtime
        results.append(onchip.attention_key_scores(q, k, causal=True))
    assert_equal(results[1], results[0])
    assert_close(results[0], onchip.reference.attention_key_scores(q, k, causal=True))
