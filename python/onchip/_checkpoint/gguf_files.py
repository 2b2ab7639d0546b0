"""Checkpoints in one or several GGUF files."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np

from onchip import _formats
from onchip._arrays import Array
from onchip._checkpoint.entries import Checkpoint, CheckpointError, Entry, blaming
from onchip._checkpoint.locate import gguf_parts

# Given the metadata, a tensor's name and its rows of bytes or floats, gives the rows to use.
Reorder = Callable[[dict[str, Any], str, Array], Array]

_FLOATS = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


class _Header(gguf.GGUFReader):
    """The library's reader trusts every length, and takes seconds over a vocabulary."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        if self.byte_order == "S":
            raise ValueError("it is big-endian")
        if int(offset) + int(count) * np.dtype(dtype).itemsize > self.data.size:
            raise ValueError(f"its header is truncated or damaged at byte {offset}")
        return super()._get(offset, dtype, count, override_order)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        """An array is skipped, and reads as its length."""
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        kind = gguf.GGUFValueType(self._get(orig_offs, np.uint32)[0])
        length, end = self._get(orig_offs + 4, np.uint64), orig_offs + 12
        if kind == gguf.GGUFValueType.STRING:
            data = self.data.data
            for _ in range(int(length[0])):
                end += 8 + struct.unpack_from("<Q", data, end)[0]
        else:
            end += int(length[0]) * np.dtype(self.gguf_scalar_to_np[kind]).itemsize
        return end - orig_offs, [length], [0], [gguf.GGUFValueType.UINT64]

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        """Left to `_entries`, which names the tensor that is wrong."""
        self.records = fields


def open_gguf(path: Path, reorder: Reorder | None = None) -> Checkpoint:
    files = gguf_parts(path)
    metadata: dict[str, Any] = {}
    entries: dict[str, Entry] = {}
    for file in files:
        header, fields = _read_header(file)
        metadata.update(fields | metadata)
        for entry in _entries(file, header, reorder and functools.partial(reorder, metadata)):
            if entries.setdefault(entry.name, entry) is not entry:
                raise CheckpointError(f"{file}: {entry.name}: there are two tensors of this name")
    if (metadata.get("split.count") or 1) != len(files):
        raise CheckpointError(
            f"{path}: the model is split into {metadata.get('split.count', 1)} files, but the name "
            f"tells of {len(files)}; keep the names that llama.cpp gave them"
        )
    if (expected := metadata.get("split.tensors.count", len(entries))) != len(entries):
        raise CheckpointError(f"{path}: the files hold {len(entries)} of {expected} tensors")
    return Checkpoint(files[0], list(entries.values()), metadata)


def _read_header(file: Path) -> tuple[_Header, dict[str, Any]]:
    if not file.is_file():
        raise CheckpointError(f"{file}: the file is missing")
    try:
        header = _Header(file)
        return header, {key: field.contents() for key, field in header.fields.items()}
    except (OverflowError, struct.error) as error:
        raise CheckpointError(f"{file}: its header is truncated or damaged") from error
    except (KeyError, ValueError) as error:
        raise CheckpointError(f"{file}: it cannot be read as GGUF: {error}") from error


def _entries(
    file: Path, header: _Header, reorder: Callable[[str, Array], Array] | None
) -> Iterator[Entry]:
    expected, alignment = 0, int(header.alignment)
    for record in header.records:
        *_, dims, type_id, offset = record.parts
        shape = tuple(reversed(dims.tolist()))
        with blaming(file, record.name):
            kind = _type_of(int(type_id[0]))
            byte_shape = gguf.quant_shape_to_byte_shape(shape or (1,), kind)
            # llama.cpp leaves no gaps, so any other offset shows a damaged header.
            if offset[0] != expected:
                raise ValueError(
                    f"its data is at {offset[0]}, but the tensors before it end at {expected}"
                )
            start, nbytes = int(header.data_offset) + expected, math.prod(byte_shape)
            if (end := start + nbytes) > header.data.size:
                raise ValueError(
                    f"the file is truncated, with {header.data.size} bytes where it needs {end}"
                )
        expected += -(-nbytes // alignment) * alignment

        quantized = kind.name in _formats.GGUF_TYPES
        entry = functools.partial(Entry, record.name, file, kind.name, nbytes, quantized, shape)
        if not (quantized or kind.name in _FLOATS or kind.name in _formats.WIDER_GGUF_TYPES):
            yield entry(refusal=f"it is of type {kind.name}, which onchip does not read")
        elif quantized and len(shape) != 2:
            yield entry(
                refusal=f"it has shape {list(shape)}; onchip does not run stacks of experts"
            )
        else:
            rows = reorder and functools.partial(reorder, record.name)
            yield entry(
                read=functools.partial(_read, file, start, byte_shape, kind.name, shape, rows)
            )
    if header.data.size > int(header.data_offset) + expected:
        raise CheckpointError(f"{file}: it holds more data than its header lists")


def _type_of(number: int) -> gguf.GGMLQuantizationType:
    try:
        return gguf.GGMLQuantizationType(number)
    except ValueError:
        raise ValueError(f"it is of type {number}, which onchip does not read") from None


def _read(
    file: Path,
    start: int,
    byte_shape: tuple[int, ...],
    kind: str,
    shape: tuple[int, ...],
    reorder: Callable[[Array], Array] | None,
) -> Array:
    # A mapping of its own, so that its pages leave this process with it.
    data: Array = np.memmap(file, np.uint8, "r", start, byte_shape)
    if kind in _FLOATS:
        data = np.array(data).view(_FLOATS[kind]).reshape(shape)
    if reorder is not None:
        data = reorder(data)
    if kind in _FLOATS:
        return data
    if kind in _formats.GGUF_TYPES:
        return _formats.from_gguf(data, kind, shape)
    matrix = math.prod(shape[:-1]), shape[-1]
    return _formats.dequantize_gguf(data.reshape(-1), kind, matrix).reshape(shape)
