"""The CPU baselines of arXiv 2407.13885: softmax along rows, in plain C++ loops on one core."""

from __future__ import annotations

import functools
from collections.abc import Callable

from onchip import _core, _outputs
from onchip._arrays import CPU, Array, dtype_name, is_tensor, view

_OP = "the paper's softmax"


def _address(name: str, array: Array) -> int:
    matrix = view(_OP, name, array)
    if (dtype := dtype_name(array.dtype)) != "float32":
        raise TypeError(f"{_OP}: {name} is {dtype}; pass float32")
    contiguous = array.is_contiguous() if is_tensor(array) else array.flags.c_contiguous
    if matrix.device != CPU or matrix.ndim != 2 or not contiguous:
        raise ValueError(f"{_OP}: {name} is no contiguous matrix on the CPU; pass one")
    return matrix.address


def _softmax(cached: bool, x: Array, *, out: Array) -> Array:
    addresses = _address("x", x), _address("out", out)
    _outputs.check_writable(_OP, out)
    rows, cols = x.shape
    if tuple(out.shape) != (rows, cols):
        raise ValueError(f"{_OP}: out has shape {list(out.shape)}; pass x's, {[rows, cols]}")
    _core.paper_softmax(*addresses, rows, cols, cached)
    return out


# By what becomes of the exponentials. Each is called as kernel(x, out=out).
KERNELS: dict[str, Callable[..., Array]] = {
    "cached": functools.partial(_softmax, True),
    "recomputed": functools.partial(_softmax, False),
}
