"""llama.cpp's CPU kernel for Q4_0 weights, through the C API of an installed libggml-cpu."""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
import weakref
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from onchip._arrays import Array
from onchip.bench import timing

BLOCK = 32
_F32, _Q4_0 = 0, 2
_NO_LOG = ctypes.CFUNCTYPE(None, c_int, c_void_p, c_void_p)(lambda *_: None)


class _Arena(ctypes.Structure):
    _fields_ = (("num_bytes", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


@functools.cache
def library() -> ctypes.CDLL | None:
    name = ctypes.util.find_library("ggml-cpu")
    return None if name is None else ctypes.CDLL(name)


@functools.cache
def _function(name: str) -> Any:
    function = getattr(library(), name)
    function.restype = c_void_p
    return function


def _call(name: str, *arguments: Any) -> c_void_p:
    return c_void_p(_function(name)(*arguments))


@functools.cache
def _backend() -> c_void_p:
    backend = _call("ggml_backend_cpu_init")
    _call("ggml_backend_cpu_set_n_threads", backend, c_int(timing.cpu_threads()))
    return backend


def blocks(codes: Array, scales: Array) -> Array:
    """Q4_0 bytes, from codes [N, K] and a float16 scale for every 32 of them."""
    halves = codes.reshape(-1, 2, BLOCK // 2)
    scale_bytes = np.ascontiguousarray(scales).reshape(-1, 1).view(np.uint8)
    return np.hstack([scale_bytes, halves[:, 0] | halves[:, 1] << 4])


class Linear:
    """A weight in the repacked layout that llama.cpp runs."""

    def __init__(self, data: Array, k: int, n: int) -> None:
        _call("ggml_log_set", _NO_LOG, None)  # it reports every weight that it repacks
        self._source = data, k, n
        self._graphs: dict[int, tuple[c_void_p, Array, Array]] = {}
        arena = self._arena(0, no_alloc=True)
        self._weight = _call("ggml_new_tensor_2d", arena, c_int(_Q4_0), c_int64(k), c_int64(n))
        repacked = _call("_Z35ggml_backend_cpu_repack_buffer_typev")
        buffer = _call("ggml_backend_alloc_ctx_tensors_from_buft", arena, repacked)
        weakref.finalize(self, _call, "ggml_backend_buffer_free", buffer)
        source = c_void_p(data.ctypes.data)
        _call("ggml_backend_tensor_set", self._weight, source, c_size_t(0), c_size_t(data.nbytes))

    def __deepcopy__(self, memo: dict[int, Any]) -> Linear:
        return Linear(*self._source)

    def __call__(self, x: Array) -> Array:
        if len(x) not in self._graphs:
            self._graphs[len(x)] = self._graph(len(x))
        graph, inputs, outputs = self._graphs[len(x)]
        inputs[:] = x
        _call("ggml_backend_graph_compute", _backend(), graph)
        return outputs

    def _arena(self, num_bytes: int, no_alloc: bool = False) -> c_void_p:
        arena = _call("ggml_init", _Arena(num_bytes + 2**18, None, no_alloc))
        weakref.finalize(self, _call, "ggml_free", arena)
        return arena

    def _graph(self, m: int) -> tuple[c_void_p, Array, Array]:
        _, k, n = self._source
        arena = self._arena(4 * m * (k + n))
        x = _call("ggml_new_tensor_2d", arena, c_int(_F32), c_int64(k), c_int64(m))
        y = _call("ggml_mul_mat", arena, self._weight, x)
        graph = _call("ggml_new_graph", arena)
        _call("ggml_build_forward_expand", graph, y)

        def view(tensor: c_void_p, cols: int) -> Array:
            data = ctypes.cast(_call("ggml_get_data", tensor), ctypes.POINTER(ctypes.c_float))
            return np.ctypeslib.as_array(data, (m, cols))

        return graph, view(x, k), view(y, n)
