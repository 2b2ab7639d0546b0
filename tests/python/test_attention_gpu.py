"""What only a GPU can show of attention: its split of the keys, graphs, and unchecked indices."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import onchip
from graphs import capture
from layers import assert_close, assert_equal, host
from test_attention import assert_attends, exact_attention, indices


def random_cache(gpu, lengths, key_heads=2, dim=64, dtype="float16"):
    """Each sequence's keys and values as one page, then as pages of 16, with their table."""
    pages = -(-max(lengths) // 16)
    dense = torch.randn(2, len(lengths), key_heads, pages * 16, dim, device=gpu.device)
    dense = dense.to(getattr(torch, dtype))
    k, v = dense.transpose(2, 3).reshape(2, -1, 16, key_heads, dim).transpose(2, 3)
    table = indices(gpu, np.arange(len(lengths) * pages).reshape(len(lengths), pages))
    return dense, [k, v, table, indices(gpu, lengths)]


@pytest.mark.parametrize("lengths", [[70000], [20000, *[37] * 40, 0, 900], [5, 0, 0, 0]])
def test_long_and_ragged_caches(gpu, dtype, lengths):
    q = gpu.random(len(lengths), 6, 2, 64, dtype=dtype)
    dense, cache = random_cache(gpu, lengths, dtype=dtype)
    out = gpu.poisoned(*q.shape, dtype=dtype)
    _, lse = onchip.paged_attention(q, *cache, return_lse=True, out=out)
    for b, n in enumerate(lengths):
        exact = exact_attention(q[b : b + 1], *dense[:, b : b + 1, :, :n], causal=True)
        assert_attends((out[b : b + 1], lse[b : b + 1]), exact)
    assert_equal(onchip.paged_attention(q, *cache), out)


@pytest.mark.parametrize("hidden", [False, -np.inf, np.finfo(np.float32).min])
def test_parts_with_no_visible_key_leave_the_merge_alone(gpu, hidden):
    q, (k, v) = gpu.random(1, 4, 1, 64), gpu.random(2, 1, 1, 4096, 64)
    kept = np.arange(4096) >= 2048
    mask = gpu.array(kept, "bool")
    if hidden is not False:
        mask = gpu.array(np.where(kept, 0, hidden), "float32")
    exact = exact_attention(q, k[:, :, 2048:], v[:, :, 2048:])
    assert_attends(onchip.attention(q, k, v, mask=mask, return_lse=True), exact)


@pytest.mark.parametrize("fault", ["long", "negative", "huge", "page", "far page"])
def test_an_index_out_of_range_makes_nan_of_its_sequence_alone(gpu, fault):
    q = gpu.random(3, 4, 2, 64)
    dense, (k, v, table, lengths) = random_cache(gpu, [640] * 3)
    table, lengths = table.long(), lengths.long()
    if "page" in fault:
        table[1, 17] = -1 if fault == "page" else 2**32 + 1
    else:
        lengths[1] = {"long": 641, "negative": -1, "huge": 2**32 + 5}[fault]
    out, lse = onchip.paged_attention(q, k, v, table, lengths, return_lse=True)
    assert out[1].isnan().all()
    assert lse[1].isnan().all()
    assert_attends((out[::2], lse[::2]), exact_attention(q[::2], *dense[:, ::2], causal=True))


def test_pages_before_the_window_may_be_gone(gpu):
    q, (_, cache) = gpu.random(1, 2, 2, 64), random_cache(gpu, [900])
    expected = onchip.paged_attention(q, *cache, window=291)
    cache[2][0, :38] = -1
    assert_equal(onchip.paged_attention(q, *cache, window=291), expected)


def test_one_graph_serves_any_lengths(gpu):
    q, (_, cache) = gpu.random(3, 8, 1, 64), random_cache(gpu, [3000, 10, 10])
    graph, out = capture(lambda: onchip.paged_attention(q, *cache))
    for lengths in [-1, 3000, 7], [1, 2999, 0], [3000, 3000, 3000]:
        cache[3].copy_(indices(gpu, lengths))
        graph.replay()
        np.testing.assert_array_equal(host(out), host(onchip.paged_attention(q, *cache)))
    assert out.isfinite().all()


def test_nan_in_unused_slots_changes_no_bit(gpu):
    q, (_, cache) = gpu.random(2, 8, 3, 64), random_cache(gpu, [13, 1003])
    expected = onchip.paged_attention(q, *cache)
    for pages in cache[:2]:
        pages[0, :, 13:] = pages[1:63] = pages[-1, :, 11:] = np.nan
    assert_equal(onchip.paged_attention(q, *cache), expected)


# Many heads and a long prompt give every SM work, which takes the prefill kernel on Hopper.
@pytest.mark.parametrize("dim", [64, 128, 256])
@pytest.mark.parametrize("fault", ["hidden nan", "cancelling", "huge", "rising", "sink", "low"])
def test_prefill_on_input_that_its_fast_path_cannot_take(gpu, dtype, dim, fault):
    q = host(gpu.random(1, 32, 512, dim))
    k, v = host(gpu.random(2, 1, 2, 512, dim, seed=2))
    causal = fault in ("hidden nan", "rising")
    if fault == "cancelling":
        q, v = 0.03 * q, v - v.mean(2, keepdims=True)
    elif fault == "huge":
        v = np.full_like(v, torch.finfo(getattr(torch, dtype)).max * 0.99) * (v > -2)
    elif fault == "rising":
        q[..., 0], k[..., 0] = dim**0.5, np.arange(512) // 50 * 40
    elif fault == "sink":
        q[..., 0], k[:, :, 0, 0], v[:, :, 0] = dim**0.5, 14, 0
        v *= 1000
    elif fault == "low":
        q, k = np.full_like(q, 64), np.full_like(k, -128)
    q, k, v = (gpu.array(each, dtype) for each in (q, k, v))
    exact = exact_attention(q[:, ::16], k, v, causal=causal)
    seen = np.s_[:, :, :300] if fault == "hidden nan" else np.s_[:]
    if fault == "hidden nan":
        k[:, :, 300:] = v[:, :, 300:] = np.nan
    got = onchip.attention(q, k, v, causal=causal, return_lse=True)
    assert_attends([each[:, ::16][seen] for each in got], [each[seen] for each in exact])


@pytest.mark.parametrize("queries", [2, 400])
@pytest.mark.parametrize("bad", [-1, 10**6, 2**32 + 5])
def test_an_offset_out_of_range_makes_nan_of_its_sequences_alone(gpu, queries, bad):
    q, (k, v) = gpu.random(1, 16, 4 * queries, 64), gpu.random(2, 1, 4, 1600, 64)
    q_ends, k_ends = (indices(gpu, np.arange(5) * step, "int64") for step in (queries, 400))
    expected = onchip.attention(q, k, v, q_offsets=q_ends, k_offsets=k_ends)
    k_ends[2] = bad
    out = onchip.attention(q, k, v, q_offsets=q_ends, k_offsets=k_ends)
    assert out[:, :, queries:-queries].isnan().all()
    for rows in np.s_[:, :, :queries], np.s_[:, :, -queries:]:
        assert_equal(out[rows], expected[rows])

    q_ends[3] = bad
    guarded = gpu.poisoned(3, *q.shape[1:]).fill_(7)
    onchip.attention(q, k, v, q_offsets=q_ends, k_offsets=k_ends, out=guarded[1:2])
    assert_equal(guarded[::2], 7)


@pytest.mark.parametrize("heads", [2, 8])
@pytest.mark.parametrize("queries", [1, 5])
def test_a_static_cache_with_padding(gpu, heads, queries):
    q, (k, v) = gpu.random(3, heads, queries, 64), gpu.random(2, 3, 2, 3000, 64, seed=2)
    keys = np.arange(3000)
    kept = (keys >= np.array([0, 777, 2999])[:, None, None, None]) & (keys < 2222)
    for each in kept, kept & (keys % 1000 != 100 * np.arange(heads)[:, None, None]):
        mask = gpu.array(each, "bool")
        exact = exact_attention(q, k, v, mask=mask, causal=True)
        hidden = gpu.array(~kept, "bool").mT
        cache = (tokens.masked_fill(hidden, np.nan) for tokens in (k, v))
        assert_attends(onchip.attention(q, *cache, mask=mask, causal=True, return_lse=True), exact)


@pytest.mark.parametrize("tokens", [1024, 1001])
@pytest.mark.parametrize("dim", [64, 128, 256])
def test_masks_whose_tiles_keep_all_or_nothing(gpu, tokens, dim):
    q, (k, v) = gpu.random(2, 8, tokens, dim), gpu.random(2, 2, 1, tokens, dim, seed=2)
    padding = np.arange(tokens) >= np.array([0, 400])[:, None, None, None]
    stray = np.ones((tokens, tokens), bool)
    stray[77, 255] = stray[500, 256] = stray[-1, -1] = False
    for kept in padding, padding & np.tri(tokens, dtype=bool), stray, ~stray:
        mask = gpu.array(kept, "bool")
        got = onchip.attention(q, k, v, mask=mask, return_lse=True)
        assert_attends([each[:, :1] for each in got], exact_attention(q[:, :1], k, v, mask=mask))


@pytest.mark.parametrize("queries", [1, 512])
@pytest.mark.parametrize("keys", [9 << 14, 9 << 17, 3_000_000])
def test_long_rows_of_values_with_a_mean_do_not_drift(gpu, dtype, queries, keys):
    q = gpu.array(np.zeros((1, 32, queries, 64)), dtype)
    v = torch.randn(
        keys, 64, device=gpu.device, generator=torch.Generator(gpu.device).manual_seed(0)
    )
    v = (v + 1).to(q.dtype)
    exact = np.broadcast_to(host(v.double().mean(0)), q.shape)
    assert_close(onchip.attention(q, v[None, None], v[None, None]), exact, slack=2)


def test_a_packed_sequence_may_be_very_long(gpu):
    q, v = (
        gpu.array(np.zeros((1, 1, 4096, 64))),
        torch.full((1, 1, 500_000, 64), 1.3, device=gpu.device).half(),
    )
    ends = indices(gpu, np.arange(65) * 64), indices(gpu, [0] + [500_000] * 64)
    out = onchip.attention(q, v, v, q_offsets=ends[0], k_offsets=ends[1])
    assert_close(out[:, :, :64], host(v[:, :, :64]), slack=2)


@pytest.mark.parametrize("empty", range(5))
def test_empty_inputs(gpu, empty):
    batch, heads, queries, keys, dim = (0 if i == empty else 8 for i in range(5))
    q, k = gpu.random(batch, heads, queries, dim), gpu.random(batch, heads, keys, dim)
    assert_equal(onchip.attention(q, k, k, out=gpu.poisoned(*q.shape)), 0)


def calls_of_each_kind(gpu):
    """Queries and a call on them, for a cluster, ranges, prefill and packed sequences."""
    dense, cache = random_cache(gpu, [9000, 10], key_heads=1)
    k, v = dense[:, :1, :, :700]
    ends = indices(gpu, [0, 100, 700])
    return [
        (gpu.random(1, 8, 1, 64), lambda q: onchip.attention(q, k, v)),
        (gpu.random(2, 8, 1, 64), lambda q: onchip.paged_attention(q, *cache)),
        (gpu.random(1, 8, 700, 64), lambda q: onchip.attention(q, k, v, causal=True)),
        (
            gpu.random(1, 8, 700, 64),
            lambda q: onchip.attention(q, k, v, q_offsets=ends, k_offsets=ends),
        ),
    ]


def test_a_replay_sees_new_input_and_keeps_nothing_of_the_one_before(gpu):
    for q, call in calls_of_each_kind(gpu):
        expected, used = call(call(q)), q.clone().fill_(np.nan)
        graph, out = capture(lambda: call(call(used)))  # noqa: B023
        graph.replay()
        used.copy_(q)
        graph.replay()
        assert_equal(out, expected)


def test_threads_on_their_own_streams_get_the_serial_bits(gpu):
    def repeat(case):
        (q, call), expected = case
        with torch.cuda.stream(torch.cuda.Stream()):
            return bool((torch.stack([call(q) for _ in range(300)]) == expected).all())

    cases = [((q, call), call(q)) for q, call in calls_of_each_kind(gpu)]
    torch.cuda.synchronize()
    with ThreadPoolExecutor(len(cases)) as pool:
        assert all(pool.map(repeat, cases))


def test_a_mask_past_32_bits(gpu):
    q, k, v = gpu.random(3, 1, 1, 46400, 16)
    mask = torch.ones(46400, 46400, dtype=torch.bool, device=gpu.device)
    mask[-3:, ::2] = False
    last = np.s_[:, :, -5:]
    exact, _ = exact_attention(q[last], k, v, mask=mask[-5:])
    assert_close(onchip.attention(q, k, v, mask=mask)[last], exact, slack=2)
    assert_close(onchip.attention(q[last], k, v, mask=mask[-5:]), exact, slack=2)


@pytest.mark.parametrize("queries", [3, 900])
def test_strides_change_no_bit(gpu, queries):
    q, (k, v) = gpu.random(2, 4, queries, 128)[..., ::2], gpu.random(2, 2, 4, 33, 64)
    for views in [
        (q, k, v.transpose(1, 2).contiguous().transpose(1, 2)),
        (q, k[:, :1].expand(k.shape), v[:, :1].expand(v.shape)),
        (q, k[:, :, :1].expand(k.shape), v.mT.contiguous().mT),
    ]:
        expected = onchip.attention(*(each.contiguous() for each in views))
        assert_equal(onchip.attention(*views), expected)
        out = torch.empty_like(expected.mT.contiguous()).mT
        assert_close(onchip.attention(*views, out=out), exact_attention(*views)[0], slack=2)


@pytest.mark.parametrize("queries", [1, 2000])
def test_offsets_past_32_bits(gpu, queries):
    q, tokens, far = gpu.random(5, 2, queries, 32), gpu.random(5, 1, 16, 32), 2**30
    cache = tokens.new_empty(4 * far + 512).as_strided(tokens.shape, (far, 0, 32, 1))
    cache.copy_(tokens)
    expected = onchip.attention(q, tokens, tokens)
    assert_equal(onchip.attention(q, cache, cache), expected)
    table, lengths = indices(gpu, np.arange(5)[:, None]), indices(gpu, [16] * 5)
    expected = onchip.paged_attention(q, tokens, tokens, table, lengths)
    assert_equal(onchip.paged_attention(q, cache, cache, table, lengths), expected)


@pytest.mark.parametrize("shape", [(65536, 1), (1, 65536)])
def test_many_sequences_or_heads(gpu, shape):
    q, k, v = gpu.random(3, *shape, 4, 8)
    assert_close(onchip.attention(q, k, v), exact_attention(q, k, v)[0], slack=2)


def test_what_a_gpu_cannot_take_is_refused_by_name(gpu):
    q = gpu.random(1, 1, 4, 16)
    with pytest.raises(TypeError, match="q is float32"):
        onchip.attention(*[q.float()] * 3)
    with pytest.raises(ValueError, match=r"v has shape .* a multiple of 8"):
        onchip.attention(q, q, q[..., :5])
    with pytest.raises(RuntimeError, match=r"k_pages lies at .* aligned to 16 bytes"):
        onchip.paged_attention(q[..., :8], q[..., ::2], q, indices(gpu, [[0]]), indices(gpu, [4]))
