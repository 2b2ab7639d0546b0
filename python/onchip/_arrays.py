"""NumPy arrays and PyTorch tensors, as the views that the extension takes."""

from __future__ import annotations

import numbers
import operator
import sys
from typing import Any

import numpy as np

from onchip import _core

Array = Any  # a numpy.ndarray or a torch.Tensor

CPU = -1  # beside the indices of GPUs

# (op, name, array). The caller keeps `array` alive for as long as it uses the result.
view = _core.view


def is_tensor(value: object) -> bool:
    """Whether it is a torch.Tensor, without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def dtype_name(dtype: Any) -> str:
    """The name of a NumPy or PyTorch dtype, given as one or by name."""
    text = str(np.dtype(dtype) if isinstance(dtype, type) else dtype)
    return text.removeprefix("torch.")


def numpy_dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def optional_view(op: str, name: str, array: Array | None) -> _core.View | None:
    return None if array is None else view(op, name, array)


def on_host(array: Array) -> Array:
    """A contiguous, aligned CPU array; a copy only if need be. Other values pass, for view()."""
    if isinstance(array, np.ndarray):
        return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
    return array.detach().cpu().contiguous() if is_tensor(array) and not array.is_meta else array


def as_real(op: str, name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{op}: {name} is {value!r}; pass a number")
    return float(as_integer(op, name, value) if isinstance(value, int) else value)


def as_integer(op: str, name: str, value: Any, bits: int = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{op}: {name} is {value!r}; pass an integer") from None
    if number.bit_length() >= bits:
        raise ValueError(f"{op}: {name} is {number}, which is out of range; pass a smaller one")
    return number
