"""Whole attention over dense, packed and paged sequences, against NumPy's fp64."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import onchip
from backends import Backend
from layers import assert_close, assert_equal, dtype_name, host
from scores import CAUSAL, DTYPES, MASKS, exact_softmax, hidden_scores, random_mask

HEADS = st.sampled_from([(1, 1), (4, 2), (7, 1), (3, 3)])
WINDOWS = st.sampled_from([None, 1, 40, 300])


@pytest.fixture(params=[False, True], ids=["numpy", "torch"])
def cpu(request):
    return Backend("cpu", uses_torch=request.param)


def exact_attention(q, k, v, scale=None, softcap=None, **hiding):
    group = q.shape[1] // k.shape[1]
    scores = host(q) @ host(k).repeat(group, 1).swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    lse = np.logaddexp.reduce(hidden_scores(scores, **hiding), -1, initial=-np.inf)
    return exact_softmax(scores, **hiding) @ host(v).repeat(group, 1), lse


def assert_attends(got, exact):
    """A 16-bit result may be off by twice the usual bound."""
    assert_close(got[0], exact[0], slack=1 if dtype_name(got[0]) == "float32" else 2)
    assert dtype_name(got[1]) == "float32"
    np.testing.assert_allclose(host(got[1]), exact[1], 1e-5, 1e-5, equal_nan=False)


def indices(backend, values, dtype="int32"):
    array = np.array(values, dtype)
    return torch.from_numpy(array).to(backend.device) if backend.uses_torch else array


def paginate(backend, sequences, slots, dtype, slots_first=False):
    """Shuffled pages of [heads, tokens, dim] sequences, with NaN in every unused slot."""
    counts = [-(-each.shape[1] // slots) for each in sequences]
    heads, _, dim = sequences[0].shape
    order = iter(np.random.default_rng(0).permutation(sum(counts) + 2))
    table = np.full((len(counts), max(counts) + 1), -1)
    pages = np.full((sum(counts) + 2, heads, slots, dim), np.nan)
    for row, tokens in enumerate(sequences):
        for index in range(counts[row]):
            table[row, index] = next(order)
            piece = host(tokens)[:, index * slots : (index + 1) * slots]
            pages[table[row, index], :, : piece.shape[1]] = piece
    if slots_first:
        return backend.array(pages.swapaxes(1, 2).copy(), dtype).swapaxes(1, 2), table
    return backend.array(pages, dtype), table


@given(
    heads=HEADS,
    queries=st.sampled_from([1, 3, 11, 25, 130]),
    keys=st.sampled_from([1, 31, 130, 257, 1300]),
    dim=st.sampled_from([1, 8, 64, 72, 256]),
    value_dim=st.sampled_from([None, 5, 112]),
    dtype=DTYPES,
    causal=CAUSAL,
    mask=MASKS,
    window=WINDOWS,
    softcap=st.sampled_from([None, None, 1.5, 50.0]),
    scale=st.sampled_from([None, -0.2]),
    seed=st.integers(0, 1000),
)
def test_dense(
    backend, heads, queries, keys, dim, value_dim, dtype, causal, mask, window, softcap, scale, seed
):
    if backend.device != "cpu":
        dim, value_dim = dim + -dim % 8, value_dim and value_dim + -value_dim % 8
        dtype = dtype.replace("float32", "float16")
    q = backend.random(2, queries, heads[0], dim, dtype=dtype, seed=seed).swapaxes(1, 2)
    k = backend.random(2, heads[1], keys, dim, dtype=dtype, seed=seed + 1)
    v = backend.random(2, heads[1], keys, value_dim or dim, dtype=dtype, seed=seed + 2)
    options = {"causal": causal, "window": window if causal else None, "scale": scale}
    options |= {"softcap": softcap, "mask": random_mask(backend, mask, (*q.shape[:3], keys), seed)}
    exact = exact_attention(q, k, v, **options)
    got = onchip.attention(q, k, v, return_lse=True, **options)
    assert (type(got[0]), got[0].dtype) == (type(q), q.dtype)
    assert_attends(got, exact)
    assert_equal(onchip.attention(q, k, v, **options), got[0])
    if queries * keys < 4000:
        reference = onchip.reference.attention(q, k, v, return_lse=True, **options)
        for ours, numpys in zip(reference, exact, strict=True):
            np.testing.assert_allclose(ours, numpys, 1e-10, 1e-12)


@given(
    heads=HEADS,
    queries=st.sampled_from([1, 1, 2, 8, 40]),
    lengths=st.lists(st.sampled_from([0, 1, 13, 16, 300, 2500]), min_size=1, max_size=3),
    slots=st.sampled_from([1, 5, 16, 512]),
    slots_first=st.booleans(),
    dim=st.sampled_from([8, 64, 80]),
    dtype=DTYPES,
    window=WINDOWS,
    mask=st.sampled_from([None, None, "bool"]),
)
def test_paged(backend, heads, queries, lengths, slots, slots_first, dim, dtype, window, mask):
    dtype = dtype if backend.device == "cpu" else dtype.replace("float32", "float16")
    q = backend.random(len(lengths), heads[0], queries, dim, dtype=dtype)
    keys, values = (
        [backend.random(heads[1], n, dim, dtype=dtype, seed=seed + n) for n in lengths]
        for seed in (2, 3)
    )
    k_pages, table = paginate(backend, keys, slots, dtype, slots_first)
    v_pages, _ = paginate(backend, values, slots, dtype, slots_first)
    kept = mask and np.random.default_rng(0).random((queries, table.shape[1] * slots)) < 0.7
    cache = k_pages, v_pages, indices(backend, table), indices(backend, lengths, "int64")
    options = {"window": window, "mask": mask and backend.array(kept, "bool"), "return_lse": True}
    out, lse = onchip.paged_attention(
        q, *cache, out=backend.poisoned(*q.shape, dtype=dtype), **options
    )
    reference, _ = onchip.reference.paged_attention(
        q[:, :, -1:], *cache, **options | {"mask": None}
    )
    for b, n in enumerate(lengths):
        one = q[b : b + 1], keys[b][None], values[b][None]
        exact = exact_attention(*one, causal=True, window=window, mask=mask and kept[:, :n])
        assert_attends((out[b : b + 1], lse[b : b + 1]), exact)
        last, _ = exact_attention(*one, causal=True, window=window)
        np.testing.assert_allclose(reference[b], last[0, :, -1:], 1e-10, 1e-12)


@given(
    heads=HEADS,
    sizes=st.lists(st.tuples(*[st.sampled_from([0, 1, 7, 50, 270])] * 2), max_size=4),
    spare=st.sampled_from([0, 3]),
    dtype=DTYPES,
    causal=CAUSAL,
)
def test_packed(backend, heads, sizes, spare, dtype, causal):
    dtype = dtype if backend.device == "cpu" else dtype.replace("float32", "float16")
    q_ends, k_ends = np.cumsum([(0, 0), *sizes], 0).T
    q = backend.random(1, q_ends[-1] + spare, heads[0], 24, dtype=dtype).swapaxes(1, 2)
    k, v = backend.random(2, 1, k_ends[-1] + spare, heads[1], 24, dtype=dtype, seed=2).swapaxes(
        2, 3
    )
    options = {"q_offsets": indices(backend, q_ends), "k_offsets": indices(backend, k_ends)}
    out, lse = onchip.attention(q, k, v, causal=causal, return_lse=True, **options)
    exact = np.zeros(out.shape), np.full(lse.shape, -np.inf)
    for i in range(len(sizes)):
        rows, keys = (np.s_[:, :, ends[i] : ends[i + 1]] for ends in (q_ends, k_ends))
        exact[0][rows], exact[1][rows] = exact_attention(q[rows], k[keys], v[keys], causal=causal)
    assert_attends((out, lse), exact)
    reference = onchip.reference.attention(q, k, v, causal=causal, **options)
    np.testing.assert_allclose(reference, exact[0], 1e-10, 1e-12)


@pytest.mark.parametrize("queries", [1, 5, 50])
@pytest.mark.parametrize("hiding", ["mask", "causal", "window"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_hidden_keys_and_values_never_reach_the_result(backend, dtype, queries, hiding, poison):
    q, (k, v) = (
        backend.random(1, 2, queries, 32, dtype=dtype),
        backend.random(2, 1, 1, 128, 32, dtype=dtype),
    )
    options, slots, rows = {
        "mask": ({"mask": backend.array(np.arange(128) < 48, "bool")}, np.s_[48:], np.s_[:]),
        "causal": ({"causal": "top_left"}, np.s_[queries - 1 :], np.s_[: queries - 1]),
        "window": ({"causal": True, "window": 9}, np.s_[:119], np.s_[-1:]),
    }[hiding]
    exact, _ = exact_attention(q, k, v, **options)
    k[:, :, slots] = v[:, :, slots] = poison
    assert_close(onchip.attention(q, k, v, **options)[:, :, rows], exact[:, :, rows], slack=2)


@pytest.mark.parametrize("queries", [1, 50])
@pytest.mark.parametrize("where", [0, 1500, 2999])
def test_a_visible_nan_always_does(backend, dtype, queries, where):
    q = backend.random(1, 1, queries, 16, dtype=dtype)
    k, v = backend.random(2, 1, 1, 3000, 16, dtype=dtype)
    faint = backend.array(np.where(np.arange(3000) == where, -1e4, 0), "float32")
    v[0, 0, where, 3] = np.nan
    assert_equal(np.isnan(host(onchip.attention(q, k, v, mask=faint))), np.arange(16) == 3)
    k[0, 0, where, 3] = np.nan
    assert all(np.isnan(host(each)).all() for each in onchip.attention(q, k, v, return_lse=True))


@pytest.mark.parametrize("queries", [1, 40])
def test_very_low_scores_are_still_scores(backend, dtype, queries):
    def full(tokens, value):
        return backend.array(np.full((1, 1, tokens, 64), value), dtype)

    out, lse = onchip.attention(full(queries, 64), full(8, -128), full(8, 1), return_lse=True)
    assert_equal(out, 1)
    assert_equal(lse, np.float32(-65536 + np.log(8)))


@pytest.mark.parametrize("hidden", [False, -np.inf, np.finfo(np.float32).min])
def test_parts_with_no_visible_key_leave_the_merge_alone(cpu, hidden):
    q, (k, v) = cpu.random(1, 4, 1, 64), cpu.random(2, 1, 1, 4096, 64)
    kept = np.arange(4096) >= 2048
    mask = kept if hidden is False else np.where(kept, 0, hidden).astype(np.float32)
    assert_equal(
        onchip.attention(q, k, v, mask=mask), onchip.attention(q, k[:, :, 2048:], v[:, :, 2048:])
    )


@pytest.mark.parametrize("queries", [1, 64])
def test_values_that_cancel_or_are_huge(backend, queries):
    q = backend.array(0.03 * host(backend.random(1, 1, queries, 64)), "bfloat16")
    k, v = backend.random(2, 1, 1, 512, 64, dtype="bfloat16", seed=2)
    for values in host(v) - host(v).mean(2, keepdims=True), np.abs(host(v)) * 3e37:
        v = backend.array(values, "bfloat16")
        assert_attends(onchip.attention(q, k, v, return_lse=True), exact_attention(q, k, v))


def test_rows_with_nothing_kept_are_zero(backend):
    q, k, v = backend.random(3, 1, 1, 8, 16)
    kept = backend.array(np.arange(8)[:, None] < 4, "bool")
    out, lse = onchip.attention(q, k, v, mask=kept, return_lse=True)
    assert_equal(out[:, :, :4], onchip.attention(q, k, v)[:, :, :4])
    assert_equal(out[:, :, 4:], 0)
    assert_equal(lse[:, :, 4:], -np.inf)


@pytest.mark.parametrize("keys", [1, 31, 33, 39, 65, 127, 129])
@pytest.mark.parametrize("queries", [1, 40])
def test_nothing_past_the_last_key_is_read(backend, dtype, keys, queries):
    q, buffer = (
        backend.random(1, 1, queries, 48, dtype=dtype),
        backend.poisoned(2, 1, 1, 200, 48, dtype=dtype),
    )
    k, v = buffer[:, :, :, :keys] = backend.random(2, 1, 1, keys, 48, dtype=dtype)
    assert_equal(onchip.attention(q, *buffer[:, :, :, :keys]), onchip.attention(q, k, v))


@pytest.mark.parametrize("queries", [1, 40])
def test_strides_change_no_bit(dtype, queries):
    backend = Backend("cpu", uses_torch=True)
    q, (k, v) = (
        backend.random(2, 4, queries, 64, dtype=dtype),
        backend.random(2, 2, 4, 33, 64, dtype=dtype),
    )
    for views in [
        (q, k, v.transpose(1, 2).contiguous().transpose(1, 2)),
        (q, k[:, :1].expand(k.shape), v[:, :1].expand(v.shape)),
        (q[..., ::2], k[..., ::2], v[..., ::2]),
        (q, k.mT.contiguous().mT, v.mT.contiguous().mT),
    ]:
        expected = onchip.attention(*(each.contiguous() for each in views))
        assert_equal(
            onchip.attention(*views, out=torch.empty_like(expected.mT.contiguous()).mT), expected
        )


def test_offsets_past_32_bits():
    backend, far = Backend("cpu", uses_torch=False), 2**30
    q, tokens = backend.random(5, 2, 1, 32), backend.random(5, 1, 16, 32)
    memory = np.zeros(4 * far + 512, np.float16)  # only the touched pages are ever resident
    cache = np.lib.stride_tricks.as_strided(memory, tokens.shape, (2 * far, 0, 64, 2))
    cache[:] = tokens
    expected = onchip.attention(q, tokens, tokens)
    assert_equal(onchip.attention(q, cache, cache), expected)
    assert_equal(
        onchip.paged_attention(q, cache, cache, np.arange(5)[:, None], np.full(5, 16)), expected
    )

    mask = np.lib.stride_tricks.as_strided(
        memory[600:].view(bool), (5, 1, 1, 16), (2 * far - 400, 0, 0, 1)
    )
    mask[:] = np.eye(5, 16, dtype=bool)[:, None, None]
    assert_equal(onchip.attention(q, tokens, tokens, mask=mask)[4, 0, 0], tokens[4, 0, 4])


@pytest.mark.parametrize("shape", [(65536, 1), (1, 65536)])
def test_many_sequences_or_heads(shape):
    q, k, v = Backend("cpu", uses_torch=False).random(3, *shape, 4, 8)
    last = np.s_[-1:, -1:]
    assert_close(onchip.attention(q, k, v)[last], exact_attention(q[last], k[last], v[last])[0])


def test_a_long_cache_keeps_float32_accuracy():
    ones = np.broadcast_to(np.float32(0.1), (1, 1, 3_000_000, 16))
    out, lse = onchip.attention(ones[:, :, :1], ones, ones, scale=0.0, return_lse=True)
    assert_attends((out, lse), (np.full(out.shape, np.float32(0.1), float), np.log([[[3e6]]])))


@pytest.mark.parametrize("empty", range(5))
def test_empty_inputs(cpu, empty):
    batch, heads, queries, keys, dim = (0 if i == empty else 2 for i in range(5))
    q, k = cpu.random(batch, heads, queries, dim), cpu.random(batch, heads, keys, dim)
    out, lse = onchip.attention(q, k, k, return_lse=True)
    assert (tuple(out.shape), tuple(lse.shape)) == (tuple(q.shape), (batch, heads, queries))
    assert_equal(out, 0)
    assert_equal(lse, np.float32(np.log(2)) if keys else -np.inf)


BITS = """
import hashlib, ml_dtypes, numpy as np, onchip
normal = np.random.default_rng(0).standard_normal
for dtype in np.float32, ml_dtypes.bfloat16:
    for queries, keys in (1, 5000), (700, 901):
        q, (k, v) = normal((1, 3, queries, 40)), normal((2, 1, 1, keys, 40))
        arrays = (each.astype(dtype) for each in (q, k, v))
        out = onchip.attention(*arrays, causal=True, window=4000 if queries == 1 else 400)
        print(hashlib.sha256(out.tobytes()).hexdigest())
"""


def test_the_number_of_threads_changes_no_bit(child_environment):
    def bits(threads):
        environment = {**child_environment, "OMP_NUM_THREADS": threads}
        return subprocess.check_output([sys.executable, "-c", BITS], env=environment)

    assert len(bits("1").split()) == 4
    assert bits("1") == bits("2") == bits("5")


def test_pages_before_the_window_may_be_gone(cpu):
    q, pages = cpu.random(1, 1, 2, 16), cpu.random(3, 1, 300, 16)
    lengths, table = np.array([900]), np.array([[0, 1, 2]])
    expected = onchip.paged_attention(q, pages, pages, table, lengths, window=299)
    table[0, :2] = -1
    assert_equal(onchip.paged_attention(q, pages, pages, table, lengths, window=299), expected)
    with pytest.raises(ValueError, match=r"page_table\[0, 1\] is -1"):
        onchip.paged_attention(q, pages, pages, table, lengths, window=300)


X = np.ones((1, 2, 4, 8), np.float16)
TABLE, LENGTHS, OFFSETS = np.array([[0, 0]]), np.array([5]), np.array([0, 1, 4])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"v": X[:, :, :3]}, ValueError, r"v has shape \[1, 2, 3, 8\]"),
        ({"v": X[0]}, ValueError, "v has shape"),
        ({"v": X.astype(np.float32)}, TypeError, "v is float32"),
        ({"k": X[..., :4]}, ValueError, "k has shape"),
        ({"mask": np.ones(3, bool)}, ValueError, "mask has shape"),
        ({"q_offsets": OFFSETS}, ValueError, "pass both"),
        ({"q_offsets": OFFSETS, "k_offsets": OFFSETS[:2]}, ValueError, "k_offsets has shape"),
        ({"q_offsets": OFFSETS + 1, "k_offsets": OFFSETS}, ValueError, r"q_offsets\[0\] is 1"),
        ({"q_offsets": OFFSETS, "k_offsets": OFFSETS * 2}, ValueError, r"k_offsets\[2\] is 8"),
        ({"q_offsets": np.array([0, 3, 2]), "k_offsets": OFFSETS}, ValueError, "never fall"),
        ({"q_offsets": OFFSETS[:0], "k_offsets": OFFSETS[:0]}, ValueError, "q_offsets is empty"),
        ({"q_offsets": OFFSETS * 1.0, "k_offsets": OFFSETS}, TypeError, "q_offsets is float64"),
        (
            {"q_offsets": OFFSETS, "k_offsets": OFFSETS, "mask": X[0, 0, 0, :1]},
            ValueError,
            "no mask",
        ),
        ({"lengths": LENGTHS * 2}, ValueError, r"lengths\[0\] is 10; pass from 0 to 8"),
        ({"lengths": -LENGTHS}, ValueError, r"lengths\[0\] is -5"),
        ({"lengths": TABLE[0]}, ValueError, "lengths has shape"),
        ({"lengths": [5]}, TypeError, "lengths is a list"),
        ({"page_table": TABLE + 1}, ValueError, r"page_table\[0, 0\] is 1"),
        ({"page_table": TABLE[0]}, ValueError, "page_table has shape"),
        ({"k_pages": X[..., :4]}, ValueError, "k_pages has shape"),
    ],
)
def test_wrong_arguments_are_named_and_write_nothing(changes, error, message):
    dense = {"q": X, "k": X, "v": X}
    paged = {"q": X, "k_pages": X, "v_pages": X, "page_table": TABLE, "lengths": LENGTHS}
    op, arguments = (
        (onchip.paged_attention, paged)
        if changes.keys() <= paged.keys()
        else (onchip.attention, dense)
    )
    out = np.zeros_like(X)
    with pytest.raises(error, match=message):
        op(**arguments | changes, out=out)
    assert_equal(out, 0)


def test_out_must_be_apart_from_the_inputs():
    with pytest.raises(ValueError, match="out overlaps v"):
        onchip.attention(X.copy(), X.copy(), X, out=X)


def test_a_backward_pass_raises():
    q, k, v = torch.randn(3, 1, 1, 4, 8)
    for result in onchip.attention(q, k, v.requires_grad_(), return_lse=True):
        with pytest.raises(RuntimeError, match="no backward pass"):
            result.sum().backward()
