"""The dense output head, and sampling."""

import numpy as np
import pytest
import torch

import onchip
from backends import Backend
from graphs import capture
from layers import assert_close, assert_equal, dtype_name, host
from onchip import _samples

NUMPY = Backend("cpu", uses_torch=False)


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    return request.getfixturevalue("gpu") if request.param == "cuda" else NUMPY


def sampler_on(device):
    """onchip.sample, with NumPy arrays in and out."""

    def placed(array):
        return None if array is None else _samples.placed(np.array(array), device)

    def sample(logits, counters=None, **options):
        return host(onchip.sample(placed(logits), counters=placed(counters), **options)).astype(int)

    return onchip.sample if device == "cpu" else sample


@pytest.fixture(params=["cpu", "cuda", "reference"])
def sample(request):
    if request.param == "reference":
        return onchip.reference.sample
    return sampler_on(request.getfixturevalue("gpu").device if request.param == "cuda" else "cpu")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize(
    ("batch", "n", "k"), [(1, 1, 1), (1, 1003, 128), (7, 50, 100), (33, 17, 64)]
)
@pytest.mark.parametrize("transposed", [False, True])
def test_the_head(backend, dtype, batch, n, k, transposed):
    x, norm = backend.random(batch, k, dtype=dtype, seed=2), backend.random(k, seed=3)
    w = backend.random(k, n, dtype=dtype).T if transposed else backend.random(n, k, dtype=dtype)
    if backend.device != "cpu" and dtype == "float32":
        with pytest.raises(TypeError, match="pass both as float16 or both as bfloat16"):
            onchip.output_head(x, w)
        return
    normed = host(x) / np.sqrt((host(x) ** 2).mean(1, keepdims=True) + 0.5) * host(norm)
    for options, inputs in ({}, host(x)), ({"norm": norm, "norm_eps": 0.5}, normed):
        exact = onchip.reference.output_head(x, w, **options)
        np.testing.assert_allclose(exact, inputs @ host(w).T, atol=1e-12)
        got = onchip.output_head(x, w, **options)
        assert dtype_name(got) == "float32"
        assert_close(got, exact)


def test_a_graph_of_the_head_and_sampling_follows_its_inputs(gpu, dtype):
    x, w = gpu.random(3, 576, dtype=dtype, seed=2), gpu.random(20_001, 576, dtype=dtype) / 8
    counters = torch.zeros(3, dtype=torch.int32, device=gpu.device)

    def step():
        logits = onchip.output_head(x, w, norm=w[0])
        return logits, onchip.sample(logits, top_k=500, top_p=0.9, counters=counters)

    step()
    graph, (logits, tokens) = capture(step)
    for seed in range(3, 6):
        x.copy_(gpu.random(3, 576, dtype=dtype, seed=seed))
        counters += 1
        graph.replay()
        assert_close(logits, onchip.reference.output_head(x, w, norm=w[0]))
        assert_equal(
            tokens, onchip.reference.sample(logits, top_k=500, top_p=0.9, counters=counters)
        )
        assert_equal(logits, step()[0])


def test_tensors_give_tensors_and_empty_batches_empty_results(device):
    eye = torch.eye(4, dtype=torch.float16, device=device)
    logits = onchip.output_head(eye, eye.flip(0))
    tokens = onchip.sample(logits, temperature=0)
    assert (tokens.dtype, tokens.tolist()) == (torch.int32, [3, 2, 1, 0])
    assert onchip.sample(onchip.output_head(eye[:0], eye)).shape == (0,)


def test_greedy_takes_the_first_of_the_largest(sample):
    assert sample(np.float32([[0, 2, 2, 1], [-np.inf, -9, -7, -8]]), temperature=0).tolist() == [
        1,
        2,
    ]


@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_that_allow_no_choice_give_no_token(sample, temperature):
    logits = np.float32([[9, np.nan], [np.inf, 0], [-np.inf, -np.inf], [-np.inf, 0]])
    assert sample(logits, temperature=temperature).tolist() == [-1, -1, -1, 1]


def test_the_generator_is_philox(sample):
    """The published first word for a key and a counter of zero is 0x6627e8d5."""
    assert sample(np.zeros((1, 2**16), np.float32)).tolist() == [0x6627]


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [1, 8, 2, 4, 0, 2, 3]),
        ({"temperature": 0.5}, [1, 64, 4, 16, 0, 4, 9]),
        ({"temperature": 1e-300}, [0, 1, 0, 0, 0, 0, 0]),
        ({"top_k": 2}, [0, 8, 0, 4, 0, 0, 0]),
        ({"top_k": 4}, [0, 8, 2, 4, 0, 2, 3]),  # a tie
        ({"top_k": 99}, [1, 8, 2, 4, 0, 2, 3]),
        ({"top_p": 0.65}, [0, 8, 0, 4, 0, 0, 3]),
        ({"top_p": 1e-9}, [0, 1, 0, 0, 0, 0, 0]),
        ({"top_p": 0.65, "top_k": 3}, [0, 8, 0, 4, 0, 0, 0]),
        ({"top_p": 0.65, "temperature": 0.5}, [0, 1, 0, 0, 0, 0, 0]),
    ],
)
def test_tokens_come_as_often_as_they_should(sample, options, weights):
    draws, logits = 20_000, torch.tensor([1.0, 8, 2, 4, 0, 2, 3]).log().numpy()
    counts = np.bincount(sample(np.broadcast_to(logits, (draws, 7)), **options), minlength=7)
    shares = np.array(weights) / sum(weights)
    assert (abs(counts - draws * shares) <= 4 * np.sqrt(draws * shares * (1 - shares))).all()


@pytest.mark.parametrize("options", [{}, {"top_k": 50}, {"top_p": 0.9, "temperature": 0.7}])
def test_a_draw_follows_from_the_seed_the_row_and_its_counter(device, options):
    sample = sampler_on(device)
    logits, counters = 2 * NUMPY.random(40, 5003), np.arange(40) << 28
    options = options | {"seed": 2**64 - 3, "counters": counters}
    tokens = sample(logits, **options)
    assert_equal(tokens, onchip.reference.sample(logits, **options))
    assert_equal(sample(logits[:9], **options | {"counters": counters[:9]}), tokens[:9])
    for change in {"seed": 2**32 - 3}, {"counters": counters + 1}, {"counters": counters + 2**40}:
        assert (sample(logits, **options | change) != tokens).mean() > 0.5


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: onchip.sample(x[0]), ValueError, r"pass \[batch, vocabulary\]"),
        (lambda x: onchip.sample(x[:, :0]), ValueError, r"logits has shape \[2, 0\]"),
        (lambda x: onchip.sample(x, temperature=-1), ValueError, "temperature is -1"),
        (lambda x: onchip.sample(x, temperature=np.nan), ValueError, "temperature is nan"),
        (lambda x: onchip.sample(x, top_k=-1), ValueError, "top_k is -1"),
        (lambda x: onchip.sample(x, top_p=0), ValueError, "top_p is 0"),
        (lambda x: onchip.sample(x, seed=0.5), TypeError, "seed is 0.5"),
        (lambda x: onchip.sample(x, counters=np.arange(3)), ValueError, "counters has shape"),
        (lambda x: onchip.output_head(x, x.T), ValueError, r"w has shape \[8, 2\]"),
        (lambda x: onchip.output_head(x[0], x), ValueError, r"x has shape \[8\]"),
        (lambda x: onchip.output_head(x, x, norm=x), ValueError, "norm has shape"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(NUMPY.random(2, 8))
