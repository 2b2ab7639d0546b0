"""Faults that users have hit in other 4-bit kernels."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import onchip
from layers import Layer, assert_close, assert_equal, host


@pytest.mark.parametrize(("k", "group_size"), [(16512, 128), (1056, 32)])
def test_scales_of_late_groups_are_read(backend, k, group_size):
    x = backend.array(np.arange(k) >= k - group_size)
    w = Layer.constant(k, 64, group_size).weight(backend.device)
    assert_equal(onchip.linear(x, w), group_size)


@pytest.mark.parametrize("split_k", [2, 4, 8])
def test_splits_do_not_add_into_the_output(backend, split_k):
    x, w = backend.random(8, 256), Layer.random(256, 512).weight(backend.device)
    zeroed = onchip.linear(x, w, out=backend.array(np.zeros((8, 512))), split_k=split_k)
    assert_equal(onchip.linear(x, w, out=backend.poisoned(8, 512), split_k=split_k), zeroed)


@pytest.mark.parametrize("split_k", [None, *range(1, 17), 32, 64])
def test_partial_sums_stay_in_fp32(backend, split_k):
    values = np.repeat([1.0, -1.0], 2048)
    values[0] = 2
    w = Layer.constant(4096, 64).weight(backend.device)
    assert_equal(onchip.linear(backend.array(values), w, split_k=split_k), 1)


def test_bf16_does_not_pass_through_fp16(backend):
    x = backend.array(np.eye(128)[0] * 131072, "bfloat16")
    assert_equal(onchip.linear(x, Layer.constant(128, 64).weight(backend.device)), 131072)


def test_scales_may_be_negative(backend):
    w = Layer.constant(128, 64, code=11, scale=-0.5).weight(backend.device)
    assert_equal(onchip.linear(backend.array(np.eye(128)[5]), w), -1.5)


def test_the_row_stride_need_not_be_k(backend):
    buffer, packed = backend.poisoned(33, 576), backend.random(33, 512)
    buffer[:, :512] = packed
    w = Layer.random(512, 96).weight(backend.device)
    assert_equal(onchip.linear(buffer[:, :512], w), onchip.linear(packed, w))


@pytest.mark.parametrize(
    ("k", "n", "size"), [(10944, 128, 64), (512, 32, 128), (520, 576, 128), (64, 3, 64)]
)
@pytest.mark.parametrize("m", [1, 7, 16, 259])
def test_shapes_that_miss_the_tile_stay_within_their_buffers(backend, k, n, size, m):
    layer = Layer.random(k, n, size)
    inputs, outputs = backend.poisoned(m + 2, k + 64), backend.poisoned(m + 2, n + 32)
    x, out = inputs[1:-1, 32:-32], outputs[1:-1, 16:-16]
    x[:] = backend.random(m, k)
    onchip.linear(x, layer.weight(backend.device), out=out)
    assert_close(out, host(x) @ layer.dense().T)
    assert np.isfinite(host(outputs)).sum() == m * n


REPEAT = """
import hashlib, numpy as np, torch, onchip
random = np.random.default_rng(0)
w = onchip.quantize(random.standard_normal((1024, 4096)).astype("float16")).to("cuda")
x = torch.from_numpy(random.standard_normal((1, 4096))).to("cuda", torch.float16)
results = {onchip.linear(x, w, out_dtype="float32").cpu().numpy().tobytes() for _ in range(100)}
print(*(hashlib.sha256(result).hexdigest() for result in results))
"""


def test_bits_repeat_within_and_between_processes(gpu, child_environment):
    command = [sys.executable, "-c", REPEAT]
    runs = [subprocess.Popen(command, env=child_environment, stdout=subprocess.PIPE) for _ in "ab"]
    first, second = (run.communicate()[0].split() for run in runs)
    assert len(first) == 1
    assert first == second


@pytest.mark.parametrize(("k", "n"), [(512, 256), (8192, 4224), (2048, 33792)])
@pytest.mark.parametrize("act_order", [False, True])
def test_shared_memory_is_not_reused_early(gpu, k, n, act_order):
    w = Layer.random(k, n, act_order=act_order).weight(gpu.device)
    identity = torch.eye(k, dtype=torch.float16, device=gpu.device)
    for _ in range(3):
        rows = [onchip.linear(x, w, out_dtype="float32") for x in identity.split(16)]
        assert torch.equal(torch.cat(rows), w.dequantize().T)
        # So many parts put two blocks of the small-batch kernel on each SM.
        for split_k in (None, 16):
            whole = onchip.linear(identity, w, out_dtype="float32", split_k=split_k)
            assert torch.equal(whole, w.dequantize().T)


@pytest.mark.parametrize("split_k", [None, 1, 2])
def test_one_infinity_stays_infinite_in_every_split(backend, split_k):
    x = backend.array(np.where(np.arange(4096) == 0, np.inf, 1)[None])
    w = Layer.constant(4096, 512).weight(backend.device)
    assert_equal(onchip.linear(x, w, split_k=split_k), np.inf)


@pytest.mark.parametrize("size", [1.2e-5, 3e-5, 8.5e-5])
def test_small_inputs_beside_outliers_add_up_where_they_follow_the_weights(backend, dtype, size):
    signs = np.resize([1, -1], 4096)
    layer = Layer.constant(4096, 64)
    layer.codes[:] = 8 + signs[:, None]
    values = signs * size
    values[::128] = np.where(np.arange(32) < 17, 1, -1)
    x = backend.array(values[None], dtype)
    assert_close(onchip.linear(x, layer.weight(backend.device)), host(x) @ layer.dense().T)
