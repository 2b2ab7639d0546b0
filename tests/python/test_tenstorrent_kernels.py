"""The Tenstorrent kernels' routes and sizes. test_scores.py has the cases that back ends share."""

import dataclasses
import itertools
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onchip
from backends import CHIPS, TENSTORRENT, Backend, Tenstorrent, backend_named
from layers import Layer, assert_close, assert_equal, host
from onchip.cli import main

WOLFPINE = [f"wolfpine-{chip}" for chip in CHIPS]
WHOLE_GRIDS = [name for name in TENSTORRENT if "1x1" not in name]


@pytest.fixture(scope="module")
def chip(request):
    if request.param not in WOLFPINE:
        return backend_named(request)
    if subprocess.run(["python3", "-c", "import framework.sim"], capture_output=True).returncode:
        pytest.skip("no kernel was run on wolfpine: the python3 on PATH lacks it")
    return Tenstorrent(simulator=request.param.removeprefix("wolfpine-") + ":wolfpine")


def on(*names):
    return pytest.mark.parametrize("chip", names, indirect=True)


def with_least_l1(chip, grid, call):
    """Bands of one strip; and streaming, if a core has more than one key tile."""
    for l1 in itertools.count(2048, 2048):
        try:
            return call(dataclasses.replace(chip, grid=grid, l1=str(l1)))
        except RuntimeError as error:
            if "too few" not in str(error):
                raise


def report(case, y, exact):
    """`pytest -rP` shows these."""
    error, sums = np.linalg.norm(host(y) - exact) / np.linalg.norm(exact), host(y).sum(-1)
    print(f"{case}: error {error:.2e}, row sums {sums.min():.4f} to {sums.max():.4f}")


# Small enough for wolfpine, which takes seconds for a tile.


@on(*WHOLE_GRIDS, *WOLFPINE)
def test_attention_multicasts_and_exchanges_in_bands(chip):
    q, k = chip.random(1, 1, 70, 40), chip.random(1, 1, 60, 40, seed=2)
    k[0, 0, 59, 0] = np.nan
    options = {"causal": "top_left", "window": 30, "softcap": 2.0, "mask": np.arange(60) % 7 != 3}
    y = with_least_l1(chip, "2x2", lambda small: small.attention_probs(q, k, **options))
    assert_close(y, onchip.reference.attention_probs(q, k, **options))


@on(*WHOLE_GRIDS, WOLFPINE[0])
def test_softmax_of_two_batches_held_and_streamed(chip):
    x = chip.array(host(chip.random(3, 200)) + np.arange(200) / 50, "bfloat16")
    x[2, 100] = -np.nan
    held = dataclasses.replace(chip, grid="1x1").softmax(x)
    streamed = with_least_l1(chip, "1x1", lambda small: small.softmax(x))
    for y in held, streamed:
        assert_close(y[:2], onchip.reference.softmax(x[:2]))
        assert np.isnan(host(y[2])).all()


@on(*WHOLE_GRIDS, *WOLFPINE)
def test_linear_adds_the_parts_of_k(chip):
    layer, x = Layer.random(200, 40, 64, act_order=True), chip.random(3, 200)
    assert_close(chip.linear(x, layer.weight(), split_k=2), host(x) @ layer.dense().T)


# The rest need ttsim or a card.


@on(*TENSTORRENT)
def test_softmax_of_8192_columns(chip):
    x = chip.random(256 if chip.grid else 4160, 8192)  # a strip for every core
    y, exact = chip.softmax(x), onchip.reference.softmax(x)
    report(f"softmax {x.shape}", y, exact)
    assert_close(y, exact)


@on(*TENSTORRENT)
@pytest.mark.parametrize(("queries", "keys"), [(4096, 4096), (320, 8192)])
def test_attention_at_the_papers_sizes(chip, queries, keys):
    q, k = chip.random(1, 1, queries, 128), chip.random(1, 1, keys, 128, seed=2)
    weights = np.exp(host(q) @ host(k).swapaxes(2, 3) / 128**0.5)
    y, exact = chip.attention_probs(q, k), weights / weights.sum(-1, keepdims=True)
    report(f"attention_probs {queries} x {keys}", y, exact)
    assert_close(y, exact)
    assert abs(host(y) / exact - 1).max() < 0.01  # which one wrong tile among thousands fails


@on(*WHOLE_GRIDS)
@settings(max_examples=30)
@given(
    grid=st.sampled_from(["1x1", "2x1", "1x3", "3x2", "5x4", ""]),
    l1=st.sampled_from([None, "340000", "420000", ""]),
    heads=st.sampled_from([(1, 1), (4, 2), (3, 3)]),
    queries=st.sampled_from([33, 170, 260]),
    keys=st.sampled_from([97, 450, 900]),
    dim=st.sampled_from([64, 96, 128, 256]),
    causal=st.sampled_from([False, True, "top_left"]),
    window=st.sampled_from([None, 70]),
    masked=st.booleans(),
)
def test_attention_on_any_grid(chip, grid, l1, heads, queries, keys, dim, causal, window, masked):
    q, k = chip.random(1, heads[0], queries, dim), chip.random(1, heads[1], keys, dim, seed=2)
    mask = chip.random(heads[0], 1, keys, seed=3) if masked else None
    options = {"causal": causal, "window": window if causal else None, "mask": mask}
    if l1 is None:
        y = with_least_l1(chip, grid, lambda small: small.attention_probs(q, k, **options))
    else:
        y = dataclasses.replace(chip, grid=grid, l1=l1).attention_probs(q, k, **options)
    assert_close(y, onchip.reference.attention_probs(q, k, **options))


@on(*WHOLE_GRIDS)
@pytest.mark.parametrize("size", [8, 16, 64])
@pytest.mark.parametrize("dim", [72, 256])
def test_large_channels_cost_their_neighbours_no_digits(chip, dim, size):
    q, k = chip.random(1, 4, 64, dim), chip.random(1, 2, 300, dim, seed=2)
    for tokens, heads in (q, 2), (k, 1):
        tokens[0, :heads, :, 5] += size
        tokens[0, heads:, :, 3:70:11] -= size
    assert_close(chip.attention_probs(q, k), onchip.reference.attention_probs(q, k))


@on(*WHOLE_GRIDS)
@pytest.mark.parametrize("options", [{"mask": np.arange(128) > 0}, {"causal": True, "window": 60}])
def test_a_large_hidden_key_costs_no_digits(chip, options):
    q, k = chip.random(1, 1, 64, 128), chip.random(1, 1, 128, 128, seed=2)
    q[..., 5] += 64
    k[..., 5] += 64
    k[:, :, 0] *= 1e4
    exact = onchip.reference.attention_probs(q, k, **options)
    assert_close(chip.attention_probs(q, k, **options), exact)


@on(*WHOLE_GRIDS)
@pytest.mark.parametrize("scale", [1.0, -1.0, 0.0])
def test_a_nan_of_either_sign_spoils_its_row_unless_it_is_hidden(chip, scale):
    x = chip.random(5, 700)
    x[0, 650], x[1, 3], x[2, 9], x[3, 9] = np.nan, -np.nan, np.copysign(np.inf, scale), np.nan
    mask = np.ones(x.shape, bool)
    mask[3, 9] = False
    y = chip.softmax(x, scale=scale, mask=mask)
    assert np.isnan(host(y[:3])).all()
    assert_close(y[3:], onchip.reference.softmax(x, scale=scale, mask=mask)[3:])


@on(*WHOLE_GRIDS)
def test_tensors_go_there_and_bits_repeat(chip):
    tensors = Backend("cpu", uses_torch=True)
    q, k = (tensors.random(1, 2, n, 64, dtype="bfloat16", seed=n) for n in (100, 700))
    y = chip.attention_probs(q, k)
    assert (type(y), y.dtype, y.device) == (type(q), q.dtype, q.device)
    assert_close(y, onchip.reference.attention_probs(q, k))
    assert_equal(chip.attention_probs(q, k), y)


@on(*WHOLE_GRIDS)
@settings(max_examples=25)
@given(
    grid=st.sampled_from(["3x1", "3x2", ""]),
    tight=st.booleans(),
    m=st.sampled_from([1, 16, 70]),
    k=st.sampled_from([8, 520, 2048]),
    n=st.sampled_from([3, 100, 576]),
    group_size=st.sampled_from([16, 32, 64, 96, 128, 512]),
    act_order=st.booleans(),
    split_k=st.sampled_from([None, 1, 2, 3]),
)
def test_linear_on_any_grid(chip, grid, tight, m, k, n, group_size, act_order, split_k):
    layer = Layer.random(k, n, group_size, act_order=act_order)
    x, bias, w = chip.random(k, m).T, chip.random(n, seed=2), layer.weight()
    if tight:
        y = with_least_l1(chip, grid, lambda small: small.linear(x, w, bias, split_k=split_k))
    else:
        y = dataclasses.replace(chip, grid=grid).linear(x, w, bias, split_k=split_k)
    exact = host(x) @ layer.dense().T + host(bias)
    assert np.linalg.norm(host(y) - exact) <= 1e-2 * np.linalg.norm(exact)


@on(*WHOLE_GRIDS)
@pytest.mark.parametrize("split_k", [1, 5, 8])
def test_partial_sums_stay_in_fp32(chip, split_k):
    values = np.repeat([1.0, -1.0], 2048)
    values[0] = 2
    w = Layer.constant(4096, 64).weight()
    assert_equal(chip.linear(chip.array(values, "bfloat16"), w, split_k=split_k), 1)


@on(*WHOLE_GRIDS)
def test_a_row_of_linear_does_not_depend_on_the_others(chip):
    w, x = Layer.random(1024, 96).weight(), chip.random(70, 1024)
    x[5, 7] = np.nan
    y = host(chip.linear(x, w))
    assert_equal(chip.linear(x[40], w), y[40])
    assert_equal(np.isnan(y), (np.arange(70) == 5)[:, None])


@on(*WHOLE_GRIDS)
def test_check_and_bench_run_the_kernels(chip, capsys):
    with chip.chosen():
        assert main(["check", "--device", "tenstorrent"]) == 0
        assert main(["bench", "sram", "--device", "tenstorrent", "--shape", "2x100"]) == 0
    output = capsys.readouterr().out
    assert "7 of 7 checks" in output
    assert "row sums" in output
