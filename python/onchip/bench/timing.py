"""Microseconds per call, on inputs that no cache can serve."""

from __future__ import annotations

import copy
import ctypes
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import numpy as np

from onchip import _core, _devices

Call = Callable[[], object]
T = TypeVar("T")

# An H100's L2 cache holds 50 MB. Large layers rotate through more, since even a small share of hits
# would show against a time so close to the limit.
_ROTATED_BYTES = 320_000_000
_LONG_ROTATION_BYTES = 1_300_000_000
_LONG_ROTATION_COPIES = 128
_MAX_COPIES = 8192
_MIN_ROUNDS = 32
_CPU_SAMPLE_US = 200_000


class Rotation(Generic[T]):
    """Copies of a weight, to be used in turn."""

    def __init__(self, weight: T, num_bytes: int, device: str) -> None:
        count = max(
            min(_ROTATED_BYTES // num_bytes + 1, _MAX_COPIES),
            min(_LONG_ROTATION_BYTES // num_bytes + 1, _LONG_ROTATION_COPIES),
        )
        if device == "cpu":
            count = min(_ROTATED_BYTES // num_bytes + 1, _LONG_ROTATION_COPIES)
        self.copies = [weight] + [copy.deepcopy(weight) for _ in range(count - 1)]

    def calls(self, run: Callable[[T], object]) -> list[Call]:
        return [lambda weight=weight: run(weight) for weight in self.copies]  # type: ignore[misc]


def time_us(layers: Sequence[Sequence[Call]], device: str) -> float:
    """The time of one call of each layer in turn; a layer has a call for each of its copies."""
    if device == "cpu":
        return _cpu_us(layers)
    num_copies = min(map(len, layers))
    num_rounds = -(-_MIN_ROUNDS // num_copies) * num_copies

    def rounds(count: int) -> None:
        for index in range(count):
            for calls in layers:
                calls[index % len(calls)]()

    torch = _devices.import_torch()
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream(device)
    torch.cuda.synchronize(device)
    # torch.cuda.graph() would also empty the allocator's cache and run Python's collector.
    with torch.cuda.stream(stream):
        rounds(1)
        graph.capture_begin()
        try:
            rounds(num_rounds)
        finally:
            graph.capture_end()
        return _median_gpu_us(graph.replay) / num_rounds


def host_us(call: Call, device: str) -> float:
    """What one eager call costs the host, with the GPU never waited for."""
    count = 100
    times = []
    for _ in range(9):
        _devices.import_torch().cuda.synchronize(device)
        start = time.perf_counter()
        for _ in range(count):
            call()
        times.append(1e6 * (time.perf_counter() - start) / count)
    return statistics.median(times)


@functools.cache
def read_bytes_per_us(device: str) -> float:
    """The rate at which the device reads memory far larger than its caches."""
    if device == "cpu":
        array = np.ones(_ROTATED_BYTES // 4, np.int64)
        shares = np.array_split(array, cpu_threads())
        with ThreadPoolExecutor(len(shares)) as pool:
            return array.nbytes / _median_wall_us(lambda: list(pool.map(np.max, shares)))
    torch = _devices.import_torch()
    with torch.cuda.device(device):
        tensor = torch.rand(2 * _ROTATED_BYTES, device=device)
        return float(tensor.nbytes / _median_gpu_us(tensor.sum))


def cpu_threads() -> int:
    """As many as onchip uses."""
    return int(ctypes.CDLL(_core.__file__).omp_get_max_threads())


def _cpu_us(layers: Sequence[Sequence[Call]]) -> float:
    def run_round(index: int) -> float:
        start = time.perf_counter()
        for calls in layers:
            calls[index % len(calls)]()
        return 1e6 * (time.perf_counter() - start)

    num_copies = max(map(len, layers))
    times = [run_round(index) for index in range(num_copies)]  # a copy's first call may set it up
    num_rounds = max(round(_CPU_SAMPLE_US / statistics.median(times)), 5)
    return statistics.median(map(run_round, range(num_rounds)))


def _median_wall_us(call: Call) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        times.append(1e6 * (time.perf_counter() - start))
    return statistics.median(times)


def _median_gpu_us(call: Call) -> float:
    torch = _devices.import_torch()
    marks: list[Any] = [torch.cuda.Event(enable_timing=True) for _ in range(6)]
    for mark in marks:
        call()
        mark.record()
    marks[-1].synchronize()
    return 1e3 * float(statistics.median(map(torch.cuda.Event.elapsed_time, marks, marks[1:])))
