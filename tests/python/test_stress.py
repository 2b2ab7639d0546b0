"""Sizes past 32 bits, the stated limits, a lack of memory, and many calls at once.

ONCHIP_TEST_CALLS sets the number of calls whose bits are compared.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import onchip

PAST_INT32 = 2**31 + 2**20
MOST_DIM = 2**24


def randn(device, *shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(device, torch.float16)


def calls_of(device):
    """Each operation as (function, arrays), with at least 2 in every dimension."""
    w = onchip.quantize(randn(device, 96, 256))
    q, k, v = (randn(device, 2, heads, tokens, 32) for heads, tokens in [(4, 3), (2, 40), (2, 40)])
    table = torch.tensor([[1], [0]], device=device)
    lengths = torch.tensor([40, 17], device=device)
    x = randn(device, 3, 256)
    return {
        "linear": (lambda x, **out: onchip.linear(x, w, **out), [x]),
        "fused linear": (lambda x, norm, **out: onchip.linear(x, w, norm=norm, **out), [x, x[0]]),
        "softmax": (onchip.softmax, [x]),
        "attention_probs": (onchip.attention_probs, [q, k]),
        "attention_key_scores": (onchip.attention_key_scores, [q, k]),
        "attention": (onchip.attention, [q, k, -v]),
        "paged_attention": (
            lambda *arrays, **out: onchip.paged_attention(*arrays, table, lengths, **out),
            [q, k, -v],
        ),
        "output_head": (onchip.output_head, [x, randn(device, 50, 256)]),
        "sample": (onchip.sample, [x]),
    }


def spread(tensor, dim):
    """A copy whose last index of `dim` lies past 2³¹ elements. The gaps are never touched."""
    packed = tensor.movedim(dim, 0).contiguous()
    step = -(-PAST_INT32 // (len(packed) - 1) // 64) * 64
    wide = packed.new_empty_strided(packed.shape, (step, *packed.stride()[1:]))
    return wide.copy_(packed).movedim(0, dim)


@pytest.mark.parametrize("name", calls_of("cpu"))
def test_offsets_past_32_bits(device, name):
    function, arrays = calls_of(device)[name]
    expected = function(*arrays)
    for place, array in enumerate(arrays):
        for dim in range(array.ndim - 1):
            got = function(*arrays[:place], spread(array, dim), *arrays[place + 1 :])
            torch.testing.assert_close(got, expected)
    for dim in range(expected.ndim - 1) if name not in ("output_head", "sample") else ():
        out = spread(torch.zeros_like(expected), dim)
        torch.testing.assert_close(function(*arrays, out=out), expected)


def test_many_calls_on_two_threads_give_the_same_bits(device):
    calls = list(calls_of(device).values())
    expected = [function(*arrays) for function, arrays in calls]
    num_rounds = int(os.environ.get("ONCHIP_TEST_CALLS", 2000)) // (2 * len(calls)) + 1

    def count_changes(_):
        changes = 0
        with nullcontext() if device == "cpu" else torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(num_rounds):
                for (function, arrays), first in zip(calls, expected, strict=True):
                    changes += (function(*arrays) != first).sum()
            return int(changes)

    assert all(each.cpu().isfinite().all() for each in expected)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(count_changes, range(2))) == [0, 0]


@pytest.mark.parametrize("shape", [(MOST_DIM, 1), (1, MOST_DIM)])
def test_a_weight_at_the_limit(shape):
    n, k = shape
    dense = (np.arange(n * k, dtype=np.float32) % 16).reshape(shape) if n == 1 else np.ones(shape)
    w = onchip.quantize(dense.astype(np.float32))
    np.testing.assert_allclose(onchip.linear(np.ones(k, "f"), w), dense.sum(1, "d"), rtol=2e-5)


# `cap` allows that much beyond what the child has, once its threads are started.
CAPPED = """
import resource, numpy as np, onchip, pytest
def ones(*shape): return np.broadcast_to(np.float32(1), shape)
def cap(megabytes):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + int(megabytes * 2**20), -1))
onchip.softmax(ones(512, 512))
"""


def run_capped(source, environment):
    subprocess.run([sys.executable, "-c", CAPPED + source], env=environment, check=True, timeout=60)


def test_input_past_a_limit_is_refused_before_any_copy(child_environment):
    source = f"""
cap(64)
for shape in [({MOST_DIM + 1}, 4096), (4096, {MOST_DIM + 1})]:
    with pytest.raises(ValueError, match="at most {MOST_DIM}"):
        onchip.quantize(ones(*shape))
    with pytest.raises(ValueError, match="at most {MOST_DIM}"):
        onchip.Weight.from_gptq(*[ones(*shape).view("i")] * 2, ones(*shape))
with pytest.raises(ValueError, match="at most 8"):
    onchip.softmax(ones(*[2] * 9))
with pytest.raises(ValueError, match="from 1 to {MOST_DIM}"):
    onchip.sample(ones(64, {MOST_DIM + 1}))
"""
    run_capped(source, child_environment)


def test_attention_takes_memory_linear_in_the_length(child_environment):
    source = """
q = ones(1, 1, 12000, 8)
cap(256)  # the scores would take 576
np.testing.assert_allclose(onchip.attention(q, q, q, causal=True), q, rtol=2e-5)
np.testing.assert_allclose(onchip.attention_key_scores(q, q), 1, rtol=2e-5)
"""
    run_capped(source, child_environment)


def test_a_lack_of_memory_raises_and_the_next_call_works(child_environment):
    source = """
dense = np.random.default_rng(0).standard_normal((2048, 2048), "f")
def work():
    w = onchip.quantize(dense)
    return onchip.linear(dense[:64], onchip.Weight.concat([w, w]).shard(0, 1, 2))
expected, failures = work(), 0
for megabytes in range(40):
    cap(megabytes)
    try:
        assert np.array_equal(work(), expected)
    except MemoryError:
        failures += 1
assert 0 < failures < 40
"""
    run_capped(source, child_environment)
