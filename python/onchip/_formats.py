"""Between a layer's tensors, as checkpoints hold them, and the plain form."""

from __future__ import annotations

from typing import Any

import numpy as np

from onchip import _core
from onchip._arrays import Array, as_integer, on_host, view

# ggml's numbers.
GGUF_TYPES = {"Q4_0": 2, "Q4_1": 3, "Q4_K": 12}
WIDER_GGUF_TYPES = {"Q5_0": 6, "Q5_1": 7, "Q8_0": 8, "Q5_K": 13, "Q6_K": 14}


def host_copy(op: str, name: str, array: Array) -> Array:
    """`on_host`, which is not spent on a weight that is too large. Only bytes may be longer."""
    shape = getattr(array, "shape", ())
    if max(shape, default=0) > _core.max_weight_dim and getattr(array, "itemsize", 1) > 1:
        raise ValueError(
            f"{op}: {name} has shape {list(shape)}; N and K must be at most {_core.max_weight_dim}"
        )
    return on_host(array)


class _Views:
    """Views of host copies, which live as long as this does."""

    def __init__(self, op: str) -> None:
        self._op = op
        self._arrays: list[Array] = []

    def __call__(self, name: str, array: Array) -> _core.View:
        self._arrays.append(host_copy(self._op, name, array))
        return view(self._op, name, self._arrays[-1])

    def optional(self, name: str, array: Array | None) -> _core.View | None:
        return None if array is None else self(name, array)


def from_gptq(
    qweight: Array,
    qzeros: Array,
    scales: Array,
    g_idx: Array | None = None,
    *,
    group_size: int | None,
    version: int,
) -> _core.Plain:
    views = _Views(op := "from_gptq")
    return _core.from_gptq(
        views("qweight", qweight),
        views("qzeros", qzeros),
        views("scales", scales),
        views.optional("g_idx", g_idx),
        _group_size(op, group_size),
        as_integer(op, "version", version, bits=32),
    )


def from_awq(
    qweight: Array, qzeros: Array, scales: Array, *, group_size: int | None
) -> _core.Plain:
    views = _Views(op := "from_awq")
    return _core.from_awq(
        views("qweight", qweight),
        views("qzeros", qzeros),
        views("scales", scales),
        _group_size(op, group_size),
    )


def from_compressed_tensors(
    weight_packed: Array,
    weight_scale: Array,
    weight_zero_point: Array | None = None,
    weight_g_idx: Array | None = None,
    weight_shape: Any = None,
    *,
    group_size: int | None = None,
) -> _core.Plain:
    views = _Views(op := "from_compressed_tensors")
    return _core.from_compressed_tensors(
        views("weight_packed", weight_packed),
        views("weight_scale", weight_scale),
        views.optional("weight_zero_point", weight_zero_point),
        views.optional("weight_g_idx", weight_g_idx),
        None if weight_shape is None else _shape(op, weight_shape),
        _group_size(op, group_size),
    )


def from_gguf(blocks: Array, block_type: Any, shape: Any) -> _core.Plain:
    views = _Views(op := "from_gguf")
    name = getattr(block_type, "name", block_type)  # the gguf package's enum has one
    if not isinstance(name, str) or name.upper() not in GGUF_TYPES:
        raise ValueError(f"{op}: type is {name!r}; pass one of {', '.join(GGUF_TYPES)}")
    return _core.from_gguf(views("blocks", blocks), GGUF_TYPES[name.upper()], *_shape(op, shape))


def dequantize_gguf(blocks: Array, block_type: str, shape: tuple[int, int]) -> Array:
    views = _Views(op := "gguf_dequantize")
    dense = np.empty(shape, np.float32)
    _core.gguf_dequantize(
        views("blocks", blocks), WIDER_GGUF_TYPES[block_type], view(op, "out", dense)
    )
    return dense


def _shape(op: str, shape: Any) -> tuple[int, int]:
    try:
        n, k = shape
    except (TypeError, ValueError):
        raise ValueError(f"{op}: shape is {shape!r}; pass (N, K)") from None
    return as_integer(op, "N", n), as_integer(op, "K", k)


def _group_size(op: str, group_size: int | None) -> int:
    """As the C API takes it, where 0 stands for None."""
    if group_size is None:
        return 0
    if group_size == 0:
        raise ValueError(f"{op}: group_size is 0; pass a positive size, or -1 for a whole row")
    return as_integer(op, "group_size", group_size)
