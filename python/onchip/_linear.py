"""The product of activations and a 4-bit weight."""

from __future__ import annotations

from typing import Any

from onchip import _core, _devices, _outputs
from onchip._arrays import Array, as_integer, dtype_name, optional_view, view
from onchip._fusions import LinearFusions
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
    norm: Array | None = None,
    norm_eps: float = 1e-6,
    activation: str | None = None,
    residual: Array | None = None,
) -> Array:
    """x @ w.dequantize().T + bias, for x of shape (..., K) on w's device.

    x is float16 or bfloat16, or float32 on the CPU, with any strides. The result has x's dtype, or
    float32 if `out_dtype` or `out` says so. `split_k` forces the number of parts that K is cut
    into. With `batch_invariant`, a row's bits depend neither on the other rows nor on their number.

    `norm` is the weights of an RMSNorm of x. `activation` is "swiglu" or "geglu", for a w from
    Weight.interleave, and halves the outputs. `residual`, which may be `out`, is added last.
    """
    fusions = None
    if norm is not None or activation is not None or residual is not None:
        fusions = LinearFusions(norm, norm_eps, activation, residual)
    return run_linear(x, w, bias, out, out_dtype, split_k, batch_invariant, True, fusions)


def run_linear(
    x: Array,
    w: Weight,
    bias: Array | None,
    out: Array | None,
    out_dtype: Any,
    split_k: int | None,
    batch_invariant: bool,
    overlap: bool,
    fusions: LinearFusions | None = None,
) -> Array:
    """`overlap` allows programmatic dependent launch; only benchmarks turn it off."""
    check_weight(_OP, "w", w)
    x_view = view(_OP, "x", x)
    bias_view = optional_view(_OP, "bias", bias)
    width, inputs = w._packed.n, [x, bias]
    if fusions is not None:
        width, inputs = fusions.width(width), [*inputs, fusions.norm, fusions.residual]
    result = _new_output(x, (*x.shape[:-1], width), out_dtype) if out is None else out
    out_view = view(_OP, "out", result)
    if out is not None:
        _check_output(out, out_dtype)
    gradient = _outputs.wants_gradient(_OP, out, *inputs)
    if w._device == _devices.TENSTORRENT:
        x_view, out_view = _devices.sent(_OP, "x", x_view), _devices.sent(_OP, "out", out_view)
        bias_view = bias_view and _devices.sent(_OP, "bias", bias_view)

    arguments = (
        x_view,
        w._packed,
        bias_view,
        () if fusions is None else fusions.fields(),
        out_view,
        0 if split_k is None else _num_parts(split_k),
        bool(batch_invariant),
        overlap,
        _devices.current_stream(w._device),
    )
    if scratch_bytes := _core.linear(*arguments, 0, 0):
        _scratch, address = _devices.allocate(w._device, scratch_bytes)
        _core.linear(*arguments, address, scratch_bytes)
    return _outputs.finish(result, out, gradient, *inputs)


def _new_output(x: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    if dtype is None or (name := dtype_name(dtype)) == dtype_name(x.dtype):
        return _outputs.new_like(x, shape)
    if name != "float32":
        raise TypeError(f"{_OP}: out_dtype is {name}; pass x's dtype or float32")
    return _outputs.new_like(x, shape, float32=True)


def _check_output(out: Array, dtype: Any) -> None:
    if dtype is not None and dtype_name(dtype) != dtype_name(out.dtype):
        raise TypeError(
            f"{_OP}: out is {dtype_name(out.dtype)} but out_dtype is {dtype_name(dtype)}; "
            "pass only one of them"
        )
    _outputs.check_writable(_OP, out)


def _num_parts(split_k: Any) -> int:
    parts = as_integer(_OP, "split_k", split_k, bits=32)
    if parts < 1:
        raise ValueError(f"{_OP}: split_k is {parts}; pass a positive number of parts, or None")
    return parts
