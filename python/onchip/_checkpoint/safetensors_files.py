"""Checkpoints in one or several safetensors files."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors

from onchip._arrays import Array
from onchip._checkpoint.config import read_config
from onchip._checkpoint.entries import Checkpoint, CheckpointError, Entry
from onchip._checkpoint.layers import group_layers
from onchip._checkpoint.locate import INDEX, weight_map

_DTYPES = {
    "BF16": "bfloat16",
    "BOOL": "bool",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}

# Pages count as this process's memory for as long as their file stays mapped.
_BYTES_PER_MAPPING = 128 << 20


class _Reader:
    """Keeps one file open at a time. PyTorch's tensors view it; NumPy's arrays are copies."""

    def __init__(self, use_torch: bool) -> None:
        if not use_torch:
            import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
        self._framework = "pt" if use_torch else "numpy"
        self._file: Path | None = None
        self._handle: Any = None
        self._bytes_read = 0

    def open(self, file: Path) -> Any:
        if file != self._file or self._bytes_read > _BYTES_PER_MAPPING:
            try:
                self._handle = safetensors.safe_open(file, self._framework)
            except safetensors.SafetensorError as error:
                raise CheckpointError(f"{file}: {_damage(file, error)}") from error
            self._file, self._bytes_read = file, 0
        return self._handle

    def read(self, file: Path, name: str) -> Array:
        tensor = self.open(file).get_tensor(name)
        self._bytes_read += tensor.nbytes
        return tensor


def open_safetensors(path: Path, use_torch: bool) -> Checkpoint:
    """`path` is an index or a single file."""
    config = read_config(path.parent)
    reader = _Reader(use_torch)
    tensors = _indexed(path, reader) if path.name == INDEX else _tensors_in(path, reader)
    return Checkpoint(path, list(group_layers(tensors, config)), refusal=config.refusal())


def _tensors_in(file: Path, reader: _Reader) -> list[Entry]:
    handle = reader.open(file)
    tensors = []
    for name in handle.keys():  # noqa: SIM118
        header = handle.get_slice(name)
        read = functools.partial(reader.read, file, name)
        tensors.append(tensor_entry(name, file, header.get_dtype(), header.get_shape(), read))
    return tensors


def tensor_entry(
    name: str, file: Path, dtype: str, shape: list[int], read: Callable[[], Array] | None = None
) -> Entry:
    """From the fields of a header."""
    bits = re.search(r"\d+", dtype)
    nbytes = math.prod(shape) * (int(bits[0]) if bits else 8) // 8
    entry = functools.partial(
        Entry, name, file, _DTYPES.get(dtype, dtype), nbytes, shape=tuple(shape)
    )
    if dtype in _DTYPES:
        return entry(read=read)
    return entry(refusal=f"it is {dtype}, which onchip does not read")


def _indexed(index: Path, reader: _Reader) -> list[Entry]:
    files = weight_map(index)
    tensors: dict[str, Entry] = {}
    for file, name in sorted({index.parent / file: name for name, file in files.items()}.items()):
        if not file.is_file():
            raise CheckpointError(f"{file}: {name}: {INDEX} lists it, but the file is missing")
        for tensor in _tensors_in(file, reader):
            if tensors.setdefault(tensor.name, tensor) is not tensor:
                other = tensors[tensor.name].file.name
                raise CheckpointError(f"{file}: {tensor.name}: it is also in {other}")
    for name, listed in files.items():
        if name not in tensors:
            raise CheckpointError(
                f"{index.parent / listed}: {name}: {INDEX} lists it, but it is missing"
            )
    return list(tensors.values())


def _damage(file: Path, error: Exception) -> str:
    """The library does not say which tensor a short file lacks."""
    size = file.stat().st_size
    with (
        file.open("rb") as stream,
        contextlib.suppress(AttributeError, LookupError, TypeError, ValueError),
    ):
        start = 8 + int.from_bytes(stream.read(8), "little")
        header = json.loads(stream.read(start - 8) if start <= size else b"")
        header.pop("__metadata__", None)
        ends = sorted((start + each["data_offsets"][1], name) for name, each in header.items())
        for end, name in ends:
            if end > size:
                return f"{name}: the file is truncated, with {size} of its {ends[-1][0]} bytes"
    return (
        f"it is not a whole safetensors file ({error}); download it again, with Git LFS if by Git"
    )
