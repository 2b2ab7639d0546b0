"""onchip.torch's attention ops, and its stand-in for PyTorch's SDPA against fp64."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

import onchip
import onchip.torch
from backends import Backend
from graphs import capture
from layers import assert_close, assert_equal, dtype_name, host
from onchip.torch import scaled_dot_product_attention as sdpa
from onchip.torch._attention import attend_fitted
from scores import exact_softmax, random_mask

theirs = torch.nn.functional.scaled_dot_product_attention


@pytest.fixture
def backend(device):
    yield Backend(device, uses_torch=True)
    torch.compiler.reset()


def operands(backend, *shapes, dtype="float16"):
    return [backend.random(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def grouped(backend, queries=5, keys=19, dim=16):
    return operands(backend, (2, 4, queries, dim), (2, 2, keys, dim), (2, 2, keys, dim))


def paged(backend):
    table, lengths = torch.tensor([[3, 0], [1, 2]]), torch.tensor([20, 7])
    tokens = operands(backend, (2, 4, 3, 16), (4, 2, 16, 16), (4, 2, 16, 16))
    return [*tokens, table.to(backend.device), lengths.to(backend.device)]


def exact_sdpa(q, k, v, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    q, k, v = map(host, (q, k, v))
    if enable_gqa:
        k, v = (each.repeat(q.shape[-3] // each.shape[-3], -3) for each in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    return exact_softmax(scores, mask=attn_mask, causal=is_causal and "top_left") @ v


def assert_like_sdpa(*tokens, call=sdpa, **options):
    got = call(*tokens, **options)
    assert got.dtype == tokens[0].dtype
    assert_close(got, exact_sdpa(*tokens, **options), 1 if dtype_name(got) == "float32" else 2)


# The dimensions of query, key and value before their tokens, and enable_gqa.
LEADING = [
    ((), (), (), False),
    ((3,), (3,), (3,), False),
    ((3,), (), (1,), False),
    ((), (2, 3), (3,), False),
    ((6,), (2,), (2,), True),
    ((2, 3), (2, 3), (2, 3), False),
    ((2, 3), (2, 1), (2, 1), False),
    ((2, 1), (2, 3), (2, 3), False),
    ((2, 3), (1, 3), (3,), False),
    ((1, 3), (2, 1), (2, 3), False),
    ((1, 1), (1, 1), (2, 3), False),
    ((2, 6), (2, 2), (2, 2), True),
    ((2, 6), (2, 2), (1, 3), True),
    ((2, 6), (1, 1), (2, 2), True),
    ((2, 3, 4), (2, 3, 4), (2, 3, 4), False),
    ((2, 3, 4), (2, 1, 2), (3, 2), True),
    ((2, 1, 2, 2), (3, 1, 2), (2, 3, 2, 1), False),
]


@pytest.mark.parametrize("leading", LEADING, ids=str)
def test_ranks_and_broadcasts_mean_what_they_do_in_pytorch(backend, leading):
    *shapes, enable_gqa = leading
    tokens = operands(backend, (*shapes[0], 5, 16), (*shapes[1], 9, 16), (*shapes[2], 9, 8))
    doubles = [each.double().cpu() for each in tokens]
    rows = theirs(*doubles[:2], doubles[1], enable_gqa=enable_gqa).shape[:-1]
    masks = (random_mask(backend, "bool", (*rows, 9), seed) for seed in range(6))
    for options in {"is_causal": True}, *({"attn_mask": mask} for mask in masks):
        assert_like_sdpa(*tokens, enable_gqa=enable_gqa, **options)
    options = {"is_causal": True, "enable_gqa": enable_gqa}
    np.testing.assert_allclose(exact_sdpa(*tokens, **options), theirs(*doubles, **options), 1e-9)


@given(
    queries=st.sampled_from([1, 7, 140]),
    keys=st.sampled_from([1, 33, 200]),
    dim=st.sampled_from([3, 20, 64, 250]),
    value_dim=st.sampled_from([5, 64]),
    dtype=st.sampled_from(["float16", "bfloat16", "float32"]),
    mask=st.sampled_from([None, "bool", "float32", "same"]),
    is_causal=st.booleans(),
    scale=st.sampled_from([None, 0.0, -0.1]),
    seed=st.integers(0, 1000),
)
def test_sdpa_options(backend, queries, keys, dim, value_dim, dtype, mask, is_causal, scale, seed):
    if dtype == "float32" and backend.device != "cpu":
        dtype = "float16"
    shapes = (2, 4, queries, dim), (2, 2, keys, dim), (2, 2, keys, value_dim)
    mask = random_mask(backend, dtype if mask == "same" else mask, (2, 4, queries, keys), seed)
    options = {"attn_mask": mask, "is_causal": is_causal, "scale": scale, "enable_gqa": True}
    assert_like_sdpa(*operands(backend, *shapes, dtype=dtype), **options)


def test_sdpa_takes_any_layout(backend):
    (wide,) = operands(backend, (2, 2, 24, 49))
    for x in (
        wide[..., 1:25],
        wide[..., :48:2],
        wide[..., :24].mT,
        wide[:1, :1, :1, :24].expand(2, 2, 24, 24),
    ):
        assert_like_sdpa(x, x, x, is_causal=True)


@pytest.mark.parametrize("dims", [(16, 16), (20, 16), (16, 5), (3, 3)])
def test_fitting_for_a_gpu_changes_no_result(backend, dims):
    q, k, v = operands(backend, (2, 2, dims[0], 5), (2, 2, 9, dims[0]), (2, 2, 9, dims[1]))
    out = backend.poisoned(2, 2, 5, dims[1])
    _, lse = attend_fitted(q.mT, k, v, out=out, scale=None, return_lse=True)
    assert_close(out, exact_sdpa(q.mT, k, v), slack=2)
    scores = host(q.mT) @ host(k.mT) * dims[0] ** -0.5
    np.testing.assert_allclose(host(lse), np.logaddexp.reduce(scores, -1), 1e-5, 1e-5)


def test_sdpas_result_is_laid_out_like_the_query(backend):
    (x,) = operands(backend, (2, 6, 3, 16))
    assert sdpa(x, x, x).is_contiguous()
    assert sdpa(*[x.transpose(1, 2)] * 3).transpose(1, 2).is_contiguous()


def test_sdpa_takes_pytorchs_causal_biases(backend):
    q, k, v = grouped(backend)
    for bias, causal in (causal_lower_right, True), (causal_upper_left, "top_left"):
        expected = onchip.attention(q, k, v, causal=causal)
        assert_equal(sdpa(q, k, v, bias(5, 19), enable_gqa=True), expected)
    with pytest.raises(ValueError, match="pass only one"):
        sdpa(q, q, q, causal_lower_right(5, 5), is_causal=True)


@pytest.mark.parametrize("sizes", [(0, 2, 3, 4), (2, 0, 3, 4), (2, 2, 0, 4), (2, 2, 3, 0)])
def test_sdpa_of_nothing(backend, sizes):
    batch, heads, queries, keys = sizes
    q, k = operands(backend, (batch, queries, heads, 8), (batch, keys, heads, 8))
    out = sdpa(*(each.transpose(1, 2) for each in (q, k, k)))
    assert out.shape == (batch, heads, queries, 8)
    assert_equal(out, 0)


def test_autocast_applies_to_sdpa(backend):
    q, k, v = grouped(backend)
    mask = random_mask(backend, "float32", (5, 19), 0)
    with torch.autocast(q.device.type, torch.bfloat16):
        got = sdpa(q.float(), k, v.bfloat16(), mask, enable_gqa=True)
    assert got.dtype == torch.bfloat16
    assert_equal(got, sdpa(*(each.bfloat16() for each in (q, k, v, mask)), enable_gqa=True))


def test_sdpa_names_what_it_refuses(backend):
    q, k, v = grouped(backend)
    nested = torch.nested.nested_tensor([q[0, 0], q[1, 0]], layout=torch.jagged)
    for arguments, error, message in [
        ((q, q, q, None, 0.1), ValueError, "dropout_p is 0.1"),
        ((q, k, v), ValueError, "enable_gqa=True"),
        ((q, q[0, 0, 0], q), ValueError, r"key has shape \[16\]"),
        ((q, q, host(q)), TypeError, "value is a ndarray"),
        ((nested, q, q), TypeError, "query is a nested tensor"),
        ((q[..., :15], q[..., :14], q), ValueError, r"k has shape \[2, 4, 5, 14\]"),
        ((q[0], q[0], q[0], q[..., :5]), ValueError, r"attn_mask has shape \[2, 4, 5, 5\]"),
        ((q, q, q, q[..., :5].int()), TypeError, "mask is int32"),
        ((q, q.bfloat16(), q), TypeError, "k is bfloat16"),
        ([q.double()] * 3, TypeError, "q is float64"),
    ]:
        with pytest.raises(error, match=message):
            sdpa(*arguments)


def test_sdpa_compiles_to_one_graph_for_any_length(backend):
    compiled = torch.compile(sdpa, fullgraph=True, backend="aot_eager", dynamic=True)
    for queries, keys in (5, 19), (7, 33):
        q, k, v = grouped(backend, queries, keys, dim=12)
        mask = random_mask(backend, "bool", (queries, keys), 1)
        assert_like_sdpa(q, k, v, call=compiled, is_causal=True, enable_gqa=True)
        assert_like_sdpa(q[None], k[0], v[:, :1], call=compiled, attn_mask=mask, enable_gqa=True)


def calls_of(backend):
    dense, pages = grouped(backend), paged(backend)
    mask = random_mask(backend, "bool", (5, 19), 1)
    options = {"mask": mask, "causal": "top_left", "window": 4, "softcap": 5.0, "scale": 0.5}

    def call(ops, **layout):
        return (
            ops.attention(*dense, **layout),
            *ops.attention(*dense, return_lse=True, **options, **layout),
            ops.paged_attention(*pages, **layout),
            *ops.paged_attention(*pages, window=9, return_lse=True, **layout),
        )

    return call, dense[0], pages[0]


def assert_all_equal(results, expected):
    for got, each in zip(results, expected, strict=True):
        assert (got.shape, got.dtype) == (each.shape, each.dtype)
        assert_equal(got, each)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_ops_give_onchips_results(backend, compiled):
    call, *_ = calls_of(backend)

    def both_layouts():
        return *call(onchip.torch), *call(onchip.torch, tokens_first=True)

    results = (torch.compile(both_layouts, fullgraph=True) if compiled else both_layouts)()
    assert_all_equal(results, 2 * call(onchip))
    assert results[0].is_contiguous()
    assert all(each.transpose(1, 2).is_contiguous() for each in results[6:] if each.ndim == 4)


def test_offsets_reach_the_op():
    (x,), offsets = operands(Backend("cpu", True), (1, 2, 9, 8)), torch.tensor([0, 4, 9])
    options = {"q_offsets": offsets, "k_offsets": offsets}
    compiled = torch.compile(onchip.torch.attention, fullgraph=True, backend="aot_eager")
    assert_equal(compiled(x, x, x, **options), onchip.attention(x, x, x, **options))


@pytest.mark.parametrize("flag", [False, True], ids=["plain", "lse and tokens first"])
def test_the_ops_keep_pytorchs_rules(backend, flag):
    options = None, flag, flag, None, "True", None, None
    for op, inputs in [
        (torch.ops.onchip.attention, (*grouped(backend, dim=12), None, None)),
        (torch.ops.onchip.paged_attention, paged(backend)),
    ]:
        assert set(torch.library.opcheck(op, (*inputs, *options)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("result", [0, 1])
def test_a_backward_pass_raises_but_not_before_it_runs(backend, compiled, result):
    def call(q, k, v):
        return onchip.torch.attention(q, k, v, return_lse=True)[result]

    q, k, v = grouped(backend)
    if compiled:
        call = torch.compile(call, fullgraph=True, backend="aot_eager")
    y = call(q, k, v.requires_grad_())
    with pytest.raises(RuntimeError, match="no backward pass"):
        y.sum().backward()


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
def test_torchscript_records_the_op(backend):
    q, k, v = grouped(backend)
    traced = torch.jit.trace(lambda q: onchip.torch.attention(q, k, v), q)
    assert_equal(traced(-q), onchip.attention(-q, k, v))


def test_a_cuda_graph_sees_new_queries(gpu):
    call, *queries = calls_of(gpu)
    call(onchip.torch)
    graph, results = capture(lambda: call(onchip.torch))
    for each in queries:
        each.neg_()
    graph.replay()
    assert_all_equal(results, call(onchip))


def test_the_compilers_cuda_graphs(gpu):
    call, *queries = calls_of(gpu)
    compiled = torch.compile(lambda: call(onchip.torch), fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        for each in queries:
            each.neg_()
        torch.compiler.cudagraph_mark_step_begin()
        assert_all_equal(compiled(), call(onchip))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    torch.compiler.reset()
