"""An operation's result: a new array or the caller's, and what autograd must know of it."""

from __future__ import annotations

import sys

import numpy as np

from onchip._arrays import Array


def new_like(x: Array, shape: tuple[int, ...], float32: bool = False) -> Array:
    if isinstance(x, np.ndarray):
        return np.empty(shape, np.float32 if float32 else x.dtype)
    if float32:
        return x.new_empty(shape, dtype=sys.modules["torch"].float32)
    return x.new_empty(*shape)


def check_writable(op: str, out: Array | None, name: str = "out") -> None:
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError(f"{op}: {name} is read-only; pass a writable array")


def wants_gradient(op: str, out: Array | None, *inputs: Array | None) -> bool:
    """Whether the result must raise in a backward pass. Raises now where it could not then."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    forward_ad = torch.autograd.forward_ad
    if forward_ad._current_level >= 0:
        tensors = (each for each in (*inputs, out) if isinstance(each, torch.Tensor))
        if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
            raise RuntimeError(f"{op}: onchip has no forward derivative; pass primal tensors")
    if not torch.is_grad_enabled():
        return False
    for each in (*inputs, out):
        if getattr(each, "requires_grad", False):
            if out is not None or isinstance(inputs[0], np.ndarray):
                raise RuntimeError(
                    f"{op}: onchip has no backward pass; call it under torch.no_grad()"
                )
            return True
    return False


def mark_written(array: Array) -> None:
    """Autograd must notice if it saved a tensor's old values."""
    if not isinstance(array, np.ndarray):
        sys.modules["torch"].autograd.graph.increment_version(array)


def finish(result: Array, out: Array | None, gradient: bool, *inputs: Array | None) -> Array:
    if out is not None:
        mark_written(out)
    if gradient:
        from onchip._autograd import without_backward

        return without_backward(result, *inputs)
    return result
