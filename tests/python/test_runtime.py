"""Graphs, streams, threads and devices."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import onchip
from graphs import capture
from layers import Layer, assert_close, assert_equal, host


@pytest.mark.parametrize("m", [1, 16, 40])
@pytest.mark.parametrize("act_order", [False, True])
def test_a_graph_sees_new_input(gpu, m, act_order):
    layer = Layer.random(1024, 512, act_order=act_order)
    x, w = gpu.random(m, 1024), layer.weight(gpu.device)
    graph, y = capture(lambda: onchip.linear(x, w))
    x.copy_(gpu.random(m, 1024, seed=9))
    graph.replay()
    assert_close(y, host(x) @ layer.dense().T)


def test_a_replay_keeps_nothing_of_the_one_before(gpu):
    x, w = gpu.poisoned(8, 4096), Layer.random(4096, 512).weight(gpu.device)
    graph, y = capture(lambda: onchip.linear(x, w, split_k=8))
    graph.replay()
    assert y.isnan().all()
    x.copy_(gpu.random(8, 4096))
    graph.replay()
    assert_equal(y, onchip.linear(x, w, split_k=8))


@pytest.mark.timeout(60, method="thread")
def test_two_streams_share_a_layer(gpu):
    w = Layer.random(4096, 1024).weight(gpu.device)
    inputs = [gpu.random(1, 4096), gpu.random(512, 4096)]
    serial = [onchip.linear(x, w) for x in inputs]
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    results = [[], []]
    torch.cuda.synchronize()
    for _ in range(1000):
        for stream, x, outputs in zip(streams, inputs, results, strict=True):
            with torch.cuda.stream(stream):
                outputs.append(onchip.linear(x, w))
    torch.cuda.synchronize()
    for expected, outputs in zip(serial, results, strict=True):
        assert (torch.stack(outputs) == expected).all()


@pytest.mark.parametrize("source", ["cpu", "cuda"])
def test_a_graph_sees_reloaded_weights(gpu, source):
    old, new = (Layer.random(1024, 512, act_order=True, seed=seed) for seed in (1, 2))
    x, w = gpu.random(4, 1024), old.weight(gpu.device)
    address = w._buffer.data_ptr()
    graph, y = capture(lambda: onchip.linear(x, w))
    w.copy_(new.weight(source))
    clutter = [torch.full((w.nbytes,), 255, dtype=torch.uint8, device=gpu.device) for _ in range(8)]
    graph.replay()
    assert_close(y, host(x) @ new.dense().T)
    assert w._buffer.data_ptr() == address
    assert all((tensor == 255).all() for tensor in clutter)


@pytest.mark.parametrize("captured", [False, True])
def test_early_loads_never_see_the_weights_before_a_copy(gpu, captured):
    x = gpu.random(1, 2048)
    sources = [Layer.random(2048, 2048, seed=seed).weight(gpu.device) for seed in (1, 2)]
    expected = torch.stack([onchip.linear(x, source) for source in sources] * 100)
    w = Layer.random(2048, 2048, seed=3).weight(gpu.device)

    def alternate():
        return torch.stack([onchip.linear(x, w.copy_(source)) for source in sources * 100])

    graph, results = capture(alternate) if captured else (None, alternate())
    if captured:
        graph.replay()
    assert torch.equal(results, expected)


@pytest.mark.parametrize("m", [1, 16, 70])
@pytest.mark.parametrize("act_order", [False, True])
def test_overlapping_calls_wait_for_their_input(gpu, m, act_order):
    shapes = [(1024, 8192), (8192, 8192), (8192, 1024), (1024, 1024)]
    weights = [Layer.random(k, n, act_order=act_order).weight(gpu.device) for k, n in shapes]
    first, bias = gpu.random(m, 1024, dtype="bfloat16"), gpu.random(1024, dtype="bfloat16")

    def chain(between):
        x = first
        for w in weights * 3:
            x = onchip.linear(x, w)
            between()
        # The kernel just before also writes the bias.
        return onchip.linear(first, weights[3], onchip.linear(x[0], weights[3], bias))

    expected = chain(torch.cuda.synchronize)
    graph, y = capture(lambda: chain(lambda: None))
    for _ in range(20):
        graph.replay()
        assert_equal(y, expected)


def test_a_weight_cannot_leave_the_host_during_capture(gpu):
    w, on_host = Layer.random(128, 16).weight(gpu.device), Layer.random(128, 16).weight()
    x = gpu.random(1, 128)

    def upload():
        with pytest.raises(RuntimeError, match="before the capture"):
            w.copy_(on_host)
        return onchip.linear(x, w)

    graph, y = capture(upload)
    graph.replay()
    assert_equal(y, onchip.linear(x, w))


def test_threads_with_different_shared_memory_needs(backend):
    repeats = 3 if backend.device == "cpu" else 500
    cases = [
        (backend.random(m, k), Layer.random(k, n, act_order=True).weight(backend.device))
        for m, k, n in [(16, 256, 64), (16, 6144, 64)]
    ]
    serial = [onchip.linear(x, w, split_k=1) for x, w in cases]

    def repeat(case):
        return [onchip.linear(*case, split_k=1) for _ in range(repeats)]

    with ThreadPoolExecutor(2) as pool:
        for expected, results in zip(serial, pool.map(repeat, cases), strict=True):
            assert all((result == expected).all() for result in results)


def test_the_tensors_device_is_used_and_the_current_one_kept(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    layer = Layer.random(512, 128)
    with torch.cuda.device(0):
        x = gpu.random(4, 512).to("cuda:1")
        y = onchip.linear(x, layer.weight("cuda:1"))
        assert torch.cuda.current_device() == 0
    assert y.device == x.device
    assert_close(y, host(x) @ layer.dense().T)


def threaded_product():
    return onchip.linear(np.ones(2048, np.float32), Layer.random(2048, 16384).weight())


@pytest.mark.timeout(60)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_threads():
    expected = threaded_product()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_equal(pool.apply(threaded_product), expected)


THREADS = """
import {imports}
import hashlib, os, numpy as np
random = np.random.default_rng(0)
dense, x = random.standard_normal((2048, 1024), "f"), random.standard_normal((9, 1024), "f")
before = len(os.listdir("/proc/self/task"))
w = onchip.quantize(dense)
y = onchip.linear(x, w)
print(len(os.listdir("/proc/self/task")) - before, hashlib.sha256(y).hexdigest(), flush=True)
torch.ones(2**22).sum()
if os.fork() == 0:
    os._exit(int(not np.array_equal(onchip.linear(x, w), y)))
assert os.wait()[1] == 0
"""


@pytest.mark.parametrize("imports", ["onchip, torch", "torch, onchip"])
def test_threads_follow_openmp_beside_pytorch_and_after_a_fork(imports, child_environment):
    def run(count):
        command = [sys.executable, "-W", "ignore", "-c", THREADS.format(imports=imports)]
        environment = {**child_environment, "OMP_NUM_THREADS": str(count)}
        return subprocess.check_output(command, env=environment, text=True, timeout=120).split()

    count = min(len(os.sched_getaffinity(0)), 2)
    workers, digest = run(count)
    assert int(workers) == count - 1
    assert run(1) == ["0", digest]


LATE_IMPORT = """
import os, signal, numpy as np, torch
torch.set_num_threads(2)
torch.ones(2**22).sum()
if os.fork() == 0:
    signal.alarm(60)
    import onchip
    os._exit(int(onchip.softmax(np.zeros((4096, 1024), "f")).sum() != 4096))
assert os.wait()[1] == 0
"""


def test_a_child_may_import_onchip_after_its_parent_used_openmp(child_environment):
    subprocess.run([sys.executable, "-c", LATE_IMPORT], env=child_environment, check=True)


def test_threads_flush_subnormals_as_the_caller_does():
    x, w = np.full((64, 1024), 1e-39, np.float32), onchip.quantize(np.ones((2048, 1024), "f"))
    assert onchip.linear(x, w).all()
    torch.set_flush_denormal(True)
    try:
        y = onchip.linear(x, w)
    finally:
        torch.set_flush_denormal(False)
    assert len(np.unique(y)) == 1
