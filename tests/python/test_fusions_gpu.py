"""What only a GPU can show of the fusions: each route through its kernels, and bad indices."""

import numpy as np
import pytest
import torch

import onchip
from graphs import capture
from layers import Layer, assert_close, assert_equal
from test_attention_gpu import random_cache
from test_fusions import slack_of, weight

FUSIONS = ["norm", "norm swiglu", "geglu", "residual", "norm residual", "norm swiglu residual"]


def options_for(gpu, names, x, n, dtype):
    options = {"activation": next((name for name in names.split() if "glu" in name), None)}
    if "norm" in names:
        options["norm"] = gpu.random(x.shape[-1], dtype=dtype, seed=2)
    if "residual" in names:
        width = n // 2 if options["activation"] else n
        options["residual"] = gpu.random(len(x), width, dtype=dtype, seed=3)
    return options


@pytest.mark.parametrize("names", FUSIONS)
@pytest.mark.parametrize("m", [1, 5, 16, 17, 300])
@pytest.mark.parametrize(("k", "act_order"), [(1024, False), (1001, False), (512, True)])
def test_linear(gpu, dtype, names, m, k, act_order):
    w = weight(600, k)
    if act_order:
        w = onchip.Weight.from_gptq(**Layer.random(k, 600, act_order=True).gptq(), version=2)
    x, bias = gpu.random(m, k, dtype=dtype), gpu.random(600, dtype=dtype, seed=4)
    options = options_for(gpu, names, x, 600, dtype)
    exact = onchip.reference.linear(x, w, bias, **options)
    out = options.get("residual", gpu.poisoned(*exact.shape, dtype=dtype))
    onchip.linear(x, w.to(gpu.device), bias, out=out, **options)
    assert_close(out, exact, slack_of(gpu, options))


@pytest.mark.parametrize("m", [2, 40])
@pytest.mark.parametrize("names", ["swiglu", "residual"])
def test_nothing_is_rounded_before_a_float32_result(gpu, names, m):
    x, w = gpu.random(m, 256), weight(64, 256)
    for dtype in "float16", "float32":
        options = options_for(gpu, names, x, 64, dtype)
        got = onchip.linear(x, w.to(gpu.device), out_dtype="float32", **options)
        assert_close(got, onchip.reference.linear(x, w, **options))


@pytest.mark.parametrize("m", [4, 12, 40])
def test_each_token_is_normed_whatever_the_sizes_of_the_others(gpu, dtype, m):
    sizes = [1e-6, 1, 1e4, 0] if dtype == "float16" else [1e-30, 1, 1e30, 0]
    values = np.random.default_rng(0).standard_normal((m, 512)) * np.resize(sizes, (m, 1))
    x, w = gpu.array(values, dtype), weight(256, 512)
    options = {"norm": 8 * gpu.random(512, dtype=dtype), "norm_eps": sizes[0] ** 2}
    exact = onchip.reference.linear(x, w, **options)
    x[1, 7] = np.nan
    got = onchip.linear(x, w.to(gpu.device), **options)
    assert got[1].isnan().all()
    for token in 0, *range(2, m):
        assert_close(got[token], exact[token])


@pytest.mark.parametrize("names", FUSIONS)
def test_batch_invariance(gpu, names):
    x, w = gpu.random(70, 1024), weight(512, 1024).to(gpu.device)
    options = options_for(gpu, names, x, 512, "float16")
    whole = onchip.linear(x, w, batch_invariant=True, **options)
    for m in 1, 9:
        if "residual" in options:
            options = options | {
                "residual": options_for(gpu, names, x, 512, "float16")["residual"][:m]
            }
        assert_equal(onchip.linear(x[:m], w, batch_invariant=True, **options), whole[:m])


def test_a_norm_sees_weights_that_the_call_before_it_wrote(gpu):
    x, w = gpu.random(1, 2048), weight(2048, 2048).to(gpu.device)
    norm = torch.zeros_like(x)

    def step():
        onchip.linear(x, w, out=norm)
        return onchip.linear(x, w, norm=norm[0])

    graph, result = capture(step)
    for seed in range(3):
        x.copy_(gpu.random(1, 2048, seed=seed))
        graph.replay()
        assert_equal(result, onchip.linear(x, w, norm=norm[0]))


def new_tokens(gpu, batch, queries):
    q, k, v = (gpu.random(batch, n, queries, 64, seed=n + i) for i, n in enumerate([8, 2, 2]))
    return q, {"k": k, "v": v, "inv_freq": gpu.array(0.8 ** np.arange(32), "float32")}


@pytest.mark.parametrize("lengths", [[2049], [40000], [20000, *[37] * 40, 0, 900, 1]])
def test_a_graph_appends_at_the_lengths_of_each_replay(gpu, lengths):
    _, cache = random_cache(gpu, [n + 20 for n in lengths])
    cache[3] -= 20
    q, options = new_tokens(gpu, len(lengths), 1)

    def step():
        cache[3].add_(1)
        return onchip.paged_attention(q, *cache, **options)

    graph, result = capture(step)
    for replay in range(17):
        before = [each.clone() for each in cache]
        graph.replay()
        if replay % 8 == 0:
            exact = onchip.reference.paged_attention(q, *before[:3], cache[3], **options)
            assert_close(result, exact, slack=2)
            for old, new in zip(before[:2], cache[:2], strict=True):
                assert (old != new).any(-1).sum() == 2 * len(lengths)


@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("fault", ["long", "negative", "page"])
def test_an_index_out_of_range_appends_nothing(gpu, fault, queries):
    _, (k, v, table, lengths) = random_cache(gpu, [640])
    q, options = new_tokens(gpu, 1, queries)
    if fault == "page":
        table[0, -1] = len(k)
    else:
        lengths[0] = 641 if fault == "long" else -1
    before = k.clone(), v.clone()
    assert onchip.paged_attention(q, k, v, table, lengths, **options).isnan().all()
    assert_equal(k, before[0])
    assert_equal(v, before[1])
