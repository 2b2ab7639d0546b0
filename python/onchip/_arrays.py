"""NumPy arrays and PyTorch tensors, as the views that the extension takes."""

from __future__ import annotations

import functools
import numbers
import operator
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from onchip._core import View

Array = Any  # a numpy.ndarray or a torch.Tensor

CPU = -1  # beside the indices of GPUs

# The values of onchip_dtype. Packed words are unsigned whatever their array says.
_DTYPE_CODES = {
    "float16": 0,
    "bfloat16": 1,
    "float32": 2,
    "float64": 3,
    "int32": 4,
    "uint32": 4,
    "int64": 5,
    "bool": 6,
    "uint8": 7,
    "int8": 8,
}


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


@functools.cache
def _dtype_code(dtype: Any) -> int | None:
    return _DTYPE_CODES.get(dtype_name(dtype))


def view(op: str, name: str, array: Array) -> View:
    """The caller keeps `array` alive for as long as it uses the result."""
    if isinstance(array, np.ndarray):
        size = array.itemsize
        code = _dtype_code(array.dtype)
        if code is not None and not array.flags.aligned:
            raise ValueError(f"{op}: {name} is not aligned to its {size}-byte elements; copy it")
        if code is not None:
            strides = tuple(stride // size for stride in array.strides)
            return array.ctypes.data, code, CPU, array.shape, strides
    elif is_tensor(array):
        if not (array.is_cuda or array.is_cpu):
            raise ValueError(f"{op}: {name} is on {array.device}; move it to the CPU or a GPU")
        if array.is_neg():
            raise ValueError(f"{op}: {name} is a lazily negated view; pass its resolve_neg()")
        code = _dtype_code(array.dtype)
        if code is not None:
            return array.data_ptr(), code, array.get_device(), array.shape, array.stride()
    else:
        raise TypeError(
            f"{op}: {name} is a {type(array).__name__}; pass a NumPy array or a PyTorch tensor"
        )
    raise TypeError(
        f"{op}: {name} is {dtype_name(array.dtype)}; onchip takes float16, bfloat16 or float32 "
        "values, int32 codes and bool masks"
    )


def optional_view(op: str, name: str, array: Array | None) -> View | None:
    return None if array is None else view(op, name, array)


def on_host(array: Array) -> Array:
    """A contiguous, aligned CPU array; a copy only if need be. Other values pass, for view()."""
    if isinstance(array, np.ndarray):
        return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
    return array.detach().cpu().contiguous() if is_tensor(array) and not array.is_meta else array


def as_real(op: str, name: str, value: Any) -> float:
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
