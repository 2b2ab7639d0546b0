"""Devices, their streams and their memory. A GPU's come from PyTorch."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from onchip import _core
from onchip._arrays import CPU, Array

if TYPE_CHECKING:
    from onchip._core import View

TENSTORRENT = -2  # its arrays lie in host memory

_CACHE_LINE = 64


def import_torch() -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise RuntimeError(
            "onchip gets GPU memory and bfloat16 samples from PyTorch: pip install 'onchip[torch]'"
        ) from error
    return torch


def resolve(device: Any) -> int:
    """The index of a usable device, given as a string or a torch.device."""
    if str(device) in ("cpu", "cpu:0"):
        return CPU
    if str(device) == "tenstorrent":
        _core.device_name(TENSTORRENT)  # raises what is missing
        return TENSTORRENT
    match = re.fullmatch(r"cuda(?::(\d{1,4}))?", str(device))
    if match is None:
        raise ValueError(f"device is {device!r}; pass 'cpu', 'cuda', 'cuda:N' or 'tenstorrent'")
    if match[1] is None and _torch_has_gpu():
        index: int = import_torch().cuda.current_device()
    else:
        index = int(match[1] or 0)
    _core.device_name(index)  # raises what is missing
    if not import_torch().cuda.is_available():
        raise RuntimeError("this build of PyTorch cannot use the GPU; install one built for CUDA")
    return index


def resolve_for_torch(op: str, device: Any) -> int:
    """`resolve`, for operations that put tensors on the device."""
    if str(device) == "tenstorrent":
        raise ValueError(f"{op} does not run on tenstorrent; use 'cpu' or 'cuda'")
    return resolve(device)


def _torch_has_gpu() -> bool:
    try:
        return bool(import_torch().cuda.is_available())
    except RuntimeError:
        return False


def name_of(device: int) -> str:
    return {CPU: "cpu", TENSTORRENT: "tenstorrent"}.get(device) or f"cuda:{device}"


def sent(op: str, name: str, host: View) -> View:
    """The same memory, marked to be sent to the Tenstorrent chip."""
    if host.device != CPU:
        place = name_of(host.device)
        raise ValueError(f"{op}: {name} is on {place}; tenstorrent takes host arrays")
    return host.on(TENSTORRENT)


def best() -> str:
    """The GPU if onchip can use one, else the CPU."""
    try:
        return name_of(resolve("cuda"))
    except RuntimeError:
        return "cpu"


@functools.cache
def _stream_getter() -> Callable[[int], int]:
    # Triton and Inductor use this too: torch.cuda.current_stream() takes as long as a launch.
    getter: Callable[[int], int] = import_torch()._C._cuda_getCurrentRawStream
    return getter


def current_stream(device: int) -> int:
    return 0 if device < 0 else _stream_getter()(device)


def place(array: Array, device: int) -> Array:
    """A NumPy array's values on the device; on the CPU, the array itself."""
    return array if device < 0 else as_tensor(array).to(name_of(device))


def as_tensor(array: Array) -> Array:
    torch = import_torch()
    if not isinstance(array, np.ndarray):
        return array
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def allocate(device: int, num_bytes: int) -> tuple[Array, int]:
    """A buffer and its address."""
    if device < 0:
        array = np.empty(num_bytes + _CACHE_LINE, np.uint8)
        return array, array.ctypes.data + -array.ctypes.data % _CACHE_LINE
    torch = import_torch()
    tensor = torch.empty(num_bytes, dtype=torch.uint8, device=name_of(device))
    return tensor, tensor.data_ptr()
