"""Softmax and probabilities at sizes that only a GPU reaches, against PyTorch's fp64."""

import pytest
import torch

import onchip
from graphs import capture

BOUNDS = {torch.float16: 5e-4, torch.bfloat16: 4e-3, torch.float32: 2e-5}

pytestmark = pytest.mark.usefixtures("gpu")


def normal(*shape, dtype=torch.bfloat16, seed=0):
    generator = torch.Generator("cuda").manual_seed(seed)
    return torch.randn(shape, generator=generator, device="cuda", dtype=dtype)


def assert_close(got, exact):
    rounding = (exact.to(got.dtype) - exact).norm()
    assert (got - exact).norm() <= max(BOUNDS[got.dtype] * exact.norm(), 2 * rounding)


def exact_probs(q, k, causal=False, window=None, mask=None, softcap=None):
    keys = k.double().repeat_interleave(q.shape[1] // k.shape[1], 1)
    scores = q.double() @ keys.mT * q.shape[3] ** -0.5
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    if mask is not None:
        scores = scores.where(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
    if causal:
        kept = torch.ones_like(scores[0, 0], dtype=torch.bool).tril(k.shape[2] - q.shape[2])
        kept = kept.triu(k.shape[2] - q.shape[2] - window + 1) if window else kept
        scores = scores.where(kept, -torch.inf)
    return scores.softmax(-1).nan_to_num()


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((3000, 77), -1),
        ((700, 1000), -1),
        ((600, 4097), -1),
        ((300, 16384), -1),
        ((40, 50257), -1),
        ((1, 128256), -1),
        ((70, 151936), -1),
        ((3, 1_200_000), -1),
        ((3000, 700), 0),
        ((70000, 9), 0),
        ((8, 21, 60, 70), 1),
    ],
)
def test_softmax_rows_sum_to_one(shape, dim, dtype):
    x = 4 * normal(*shape, dtype=dtype)
    for mask in None, normal(*shape, dtype=dtype, seed=1):
        y = onchip.softmax(x, dim, mask=mask, out=torch.full_like(x, torch.nan))
        assert_close(y, (x.double() + (0 if mask is None else mask)).softmax(dim))
        assert (y.sum(dim, dtype=torch.float64) - 1).abs().max() < 4 * BOUNDS[dtype]
        assert torch.equal(onchip.softmax(x, dim, mask=mask), y)


@pytest.mark.parametrize(
    "options",
    [{}, {"causal": True}, {"causal": True, "window": 700}, {"softcap": 5.0}, {"mask": True}],
    ids=str,
)
@pytest.mark.parametrize(
    ("heads", "key_heads", "queries", "keys", "dim"),
    [
        (1, 1, 1024, 1024, 128),
        (8, 2, 1501, 1501, 64),
        (7, 7, 2000, 4096, 128),
        (2, 1, 3000, 9003, 128),
        (32, 8, 1, 20000, 128),
        (4, 4, 900, 3000, 256),
        (300, 300, 197, 197, 72),
    ],
)
def test_probabilities_and_key_scores(heads, key_heads, queries, keys, dim, options):
    dtype = torch.float16 if heads % 2 else torch.bfloat16
    q = 2 * normal(1, queries, heads, dim, dtype=dtype).transpose(1, 2)
    k = normal(1, key_heads, keys, dim, dtype=dtype, seed=1)
    if "mask" in options:
        mask = normal(queries, keys, dtype=dtype, seed=2)
        options = {"mask": mask > -1 if heads % 4 else mask}
    exact = exact_probs(q, k, **options)
    y = onchip.attention_probs(q, k, **options, out=torch.full_like(exact, torch.nan, dtype=dtype))
    assert_close(y, exact)
    assert (y.sum(-1, dtype=torch.float64) - 1).abs().max() < 4 * BOUNDS[dtype]
    for reduce, folded in ("sum", exact.sum(2)), ("max", exact.amax(2)):
        scores = onchip.attention_key_scores(q, k, reduce=reduce, **options)
        assert_close(scores, folded)
        assert torch.equal(onchip.attention_key_scores(q, k, reduce=reduce, **options), scores)
    assert all(torch.equal(onchip.attention_probs(q, k, **options), y) for _ in range(10))


@pytest.mark.parametrize("rows", [43000, 86000])
def test_softmax_past_32_bit_offsets(rows):
    x = normal(rows, 50257, dtype=torch.float16)
    exact = x[-3:].double().softmax(-1)
    assert_close(onchip.softmax(x, out=x)[-3:], exact)


@pytest.mark.parametrize("keys", [46400, 46401])
def test_probabilities_and_masks_past_32_bit_offsets(keys):
    q, k = normal(1, 1, 46400, 8), normal(1, 1, keys, 8, seed=1)
    mask = torch.ones(46400, keys, dtype=torch.bool, device="cuda")
    mask[-70:, ::3] = False
    y = onchip.attention_probs(q, k, mask=mask)
    assert_close(y[:, :, -70:], exact_probs(q[:, :, -70:], k, mask=mask[-70:]))


@pytest.mark.parametrize("shape", [(65536, 1), (1, 65536)])
def test_more_heads_than_a_grid_axis(shape):
    q, k = normal(*shape, 4, 8), normal(*shape, 4, 8, seed=1)
    assert_close(onchip.attention_probs(q, k), exact_probs(q, k))
    assert_close(onchip.attention_key_scores(q, k), exact_probs(q, k).sum(2))


def test_key_scores_of_a_long_context_need_little_memory():
    q, k = normal(1, 2, 131072, 128), normal(1, 1, 131072, 128, seed=1)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    scores = onchip.attention_key_scores(q, k, causal=True)
    assert torch.cuda.max_memory_allocated() - before <= 5 * scores.nbytes
    assert (scores.sum(-1, dtype=torch.float64) / 131072 - 1).abs().max() < 2e-5
    # Only the last queries see the last keys.
    assert_close(scores[..., -300:], exact_probs(q[:, :, -300:], k, causal=True).sum(2)[..., -300:])


def test_long_sums_lose_no_digits():
    q, k = normal(64, 1, 2, 8).abs() + 1, torch.zeros(64, 1, 2**18, 8).to("cuda", torch.bfloat16)
    k[:, :, 0] = 4.25  # a sink, beside which the other keys barely count
    assert_close(onchip.attention_key_scores(q, k), exact_probs(q, k).sum(2))
    scores = onchip.attention_key_scores(k[:1].repeat(1, 1, 8, 1) * 0, normal(1, 1, 77, 8))
    assert_close(scores, torch.full_like(scores, 2**21 / 77, dtype=torch.float64))


@pytest.mark.parametrize("tokens", [1000, 5000])
@pytest.mark.parametrize("masked", [False, True])
def test_a_nan_key_shows_only_where_it_is_visible(tokens, masked):
    q, k = normal(2, 1, 1, tokens, 64)
    kept = torch.ones(tokens, tokens, dtype=torch.bool, device="cuda").tril()
    options = {"mask": kept} if masked else {"causal": True}
    clean = onchip.attention_probs(q, k, **options)
    k[0, 0, 700, 3] = torch.nan
    y = onchip.attention_probs(q, k, **options)
    assert torch.equal(y[0, 0, :700], clean[0, 0, :700])
    assert y[0, 0, 700:][kept[700:]].isnan().all()
    for reduce in "sum", "max":
        assert onchip.attention_key_scores(q, k, reduce=reduce, **options).isnan().all()


@pytest.mark.parametrize("keys", [1, 31, 33, 39, 65, 127, 129])
def test_nan_after_the_last_key_is_never_read(keys):
    q, cache = normal(1, 2, 5, 64), normal(1, 2, 200, 64, seed=1)
    cache[:, :, keys:] = torch.nan
    k = cache[:, :, :keys]
    assert_close(onchip.attention_probs(q, k), exact_probs(q, k))
    assert_close(onchip.attention_key_scores(q, k), exact_probs(q, k).sum(2))


@pytest.mark.parametrize("layout", ["expanded", "every other", "transposed", "offset"])
def test_keys_of_any_strides(layout):
    q, buffer = normal(2, 4, 9, 32), normal(2, 4, 65, 65, seed=1)
    k = {
        "expanded": normal(1, 1, 33, 32, seed=2).expand(2, 4, 33, 32),
        "every other": buffer[..., :64:2],
        "transposed": buffer[:, :, :32].mT,
        "offset": buffer[..., 1:33],
    }[layout]
    assert torch.equal(onchip.attention_probs(q, k), onchip.attention_probs(q, k.contiguous()))
    out = torch.empty(2, 4, k.shape[2], 9, dtype=q.dtype, device="cuda").mT
    assert_close(onchip.attention_probs(q, k, out=out), exact_probs(q, k))


@pytest.mark.parametrize("keys", [300, 9000])
def test_a_graph_of_overlapping_calls_sees_new_input(keys):
    q, k = normal(1, 2, 128, 128), normal(1, 2, keys, 128, seed=1)

    def chain():
        x = onchip.softmax(q, scale=3.0)
        y = onchip.softmax(onchip.attention_probs(x, k, scale=20.0), scale=50.0)
        return onchip.attention_key_scores(y[..., :128], k, scale=100.0)

    graph, scores = capture(chain)
    q.fill_(torch.nan)
    graph.replay()
    assert scores.isnan().all()
    q.copy_(normal(1, 2, 128, 128, seed=2))
    graph.replay()
    assert torch.equal(scores, chain())
    assert not scores.isnan().any()


@pytest.mark.parametrize(
    ("dim", "dtype", "mask", "message"),
    [
        (8, torch.float32, None, "pass float16 or bfloat16"),
        (12, torch.float16, None, "multiple of 8 up to 256"),
        (264, torch.float16, None, "multiple of 8 up to 256"),
        (8, torch.float16, torch.float64, "mask is float64"),
    ],
)
def test_what_a_gpu_lacks_is_refused_by_name(dim, dtype, mask, message):
    q = normal(1, 1, 4, dim, dtype=dtype)
    with pytest.raises((TypeError, ValueError), match=message):
        onchip.attention_probs(q, q, mask=mask and normal(4, dtype=mask))
