"""The product of activations and a 4-bit weight."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from onchip import _core, _devices
from onchip._arrays import Array, as_integer, dtype_name, view
from onchip._weight import Weight, check_weight

_OP = "linear"


def linear(
    x: Array,
    w: Weight,
    bias: Array | None = None,
    *,
    out: Array | None = None,
    out_dtype: Any = None,
    split_k: int | None = None,
    batch_invariant: bool = False,
) -> Array:
    """x @ w.dequantize().T + bias, for x of shape (..., K) on w's device.

    x is float16 or bfloat16, or float32 on the CPU, with any strides. The result has x's dtype, or
    float32 if `out_dtype` or `out` says so. `split_k` forces the number of parts that K is cut
    into. With `batch_invariant`, a row's bits depend neither on the other rows nor on their number.
    """
    return run_linear(x, w, bias, out, out_dtype, split_k, batch_invariant, overlap=True)


def run_linear(
    x: Array,
    w: Weight,
    bias: Array | None,
    out: Array | None,
    out_dtype: Any,
    split_k: int | None,
    batch_invariant: bool,
    overlap: bool,
) -> Array:
    """`overlap` allows programmatic dependent launch; only benchmarks turn it off."""
    check_weight(_OP, "w", w)
    x_view = view(_OP, "x", x)
    bias_view = None if bias is None else view(_OP, "bias", bias)
    is_numpy = isinstance(x, np.ndarray)
    if out is None:
        result = _new_output(x, (*x_view[3][:-1], w._packed.n), out_dtype, is_numpy)
    else:
        result = out
    out_view = view(_OP, "out", result)
    if out is not None:
        _check_output(out, out_dtype)
    torch = sys.modules.get("torch")
    wants_gradient = torch is not None and _wants_gradient(torch, x, bias, out)

    _core.linear(
        x_view,
        w._packed,
        bias_view,
        out_view,
        0 if split_k is None else _num_parts(split_k),
        bool(batch_invariant),
        overlap,
        _devices.current_stream(w._device),
    )
    if torch is not None and isinstance(out, torch.Tensor):
        # Autograd must notice if it saved this tensor's old values.
        torch.autograd.graph.increment_version(out)
    if wants_gradient:
        from onchip._autograd import without_backward

        return without_backward(result, x, bias)
    return result


def _new_output(x: Array, shape: tuple[int, ...], dtype: Any, is_numpy: bool) -> Array:
    if dtype is None:
        return np.empty(shape, x.dtype) if is_numpy else x.new_empty(*shape)
    name = dtype_name(dtype)
    if name == dtype_name(x.dtype):
        return _new_output(x, shape, None, is_numpy)
    if name != "float32":
        raise TypeError(f"{_OP}: out_dtype is {name}; pass x's dtype or float32")
    if is_numpy:
        return np.empty(shape, np.float32)
    return x.new_empty(shape, dtype=sys.modules["torch"].float32)


def _check_output(out: Array, dtype: Any) -> None:
    if dtype is not None and dtype_name(dtype) != dtype_name(out.dtype):
        raise TypeError(
            f"{_OP}: out is {dtype_name(out.dtype)} but out_dtype is {dtype_name(dtype)}; "
            "pass only one of them"
        )
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError(f"{_OP}: out is read-only; pass a writable array")


def _wants_gradient(torch: Any, x: Array, bias: Array | None, out: Array | None) -> bool:
    """Whether the result must raise in a backward pass. Raises now where it could not then."""
    forward_ad = torch.autograd.forward_ad
    if forward_ad._current_level >= 0:
        tensors = (each for each in (x, bias, out) if isinstance(each, torch.Tensor))
        if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
            raise RuntimeError(f"{_OP}: onchip has no forward derivative; pass primal tensors")
    # Arrays and None have no `requires_grad`.
    if not torch.is_grad_enabled() or not (
        getattr(x, "requires_grad", False)
        or getattr(bias, "requires_grad", False)
        or getattr(out, "requires_grad", False)
    ):
        return False
    if out is not None or isinstance(x, np.ndarray):
        raise RuntimeError(f"{_OP}: onchip has no backward pass; call it under torch.no_grad()")
    return True


def _num_parts(split_k: Any) -> int:
    parts = as_integer(_OP, "split_k", split_k, bits=32)
    if parts < 1:
        raise ValueError(f"{_OP}: split_k is {parts}; pass a positive number of parts, or None")
    return parts
