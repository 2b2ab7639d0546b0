"""Some of a 4-bit layer's outputs and inputs, converted without the rest."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from onchip import _core
from onchip._arrays import Array, on_host
from onchip._checkpoint.config import Scheme
from onchip._checkpoint.entries import Entry
from onchip._checkpoint.layers import check_groups, convert, count_groups
from onchip._devices import as_tensor

WORD = 8  # codes in an int32


class Axes(NamedTuple):
    """How a stored matrix runs over a layer's outputs and inputs."""

    output_axis: int
    outputs_per_item: int
    inputs_per_item: int | None  # None in a table, which has an item for each group

    @property
    def input_axis(self) -> int:
        return 1 - self.output_axis

    def shape(self, n: int, k: int, num_groups: int) -> tuple[int, int]:
        outputs = -(-n // self.outputs_per_item)
        inputs = -(-k // self.inputs_per_item) if self.inputs_per_item else num_groups
        return (inputs, outputs) if self.output_axis else (outputs, inputs)


_TABLES = {"scales": Axes(1, 1, None), "qzeros": Axes(1, WORD, None)}
_MATRICES = {
    "gptq": {"qweight": Axes(1, 1, WORD), **_TABLES},
    "awq": {"qweight": Axes(1, WORD, 1), **_TABLES},
    "compressed-tensors": {
        "weight_packed": Axes(0, 1, WORD),
        "weight_scale": Axes(0, 1, None),
        "weight_zero_point": Axes(0, WORD, None),
    },
}


@dataclasses.dataclass(frozen=True)
class Storage:
    """What the config and the headers say of a layer, but for its shape."""

    scheme: Scheme
    group_size: int
    dtypes: dict[str, str]  # of its tensors

    @classmethod
    def of(cls, entry: Entry) -> Storage:
        if entry.scheme is None:
            raise entry.error(entry.refusal or f"{entry.format} layers cannot be read in shares")
        size = entry.scheme.group_size
        if size is None or (size < 1 and size != -1):
            raise entry.error(f"the config's group_size is {size}; set a positive size, or -1")
        return cls(entry.scheme, size, {part: each.format for part, each in entry.parts.items()})

    @property
    def matrices(self) -> dict[str, Axes]:
        """The codes first, then the tables."""
        return {
            # Old releases of compressed-tensors give each zero point a byte.
            part: axes._replace(outputs_per_item=1) if self.dtypes[part] == "int8" else axes
            for part, axes in _MATRICES[self.scheme.method].items()
            if part in self.dtypes
        }

    @property
    def codes(self) -> str:
        """The name of their tensor."""
        return next(iter(self.matrices))

    @property
    def index(self) -> str | None:
        """The name of its g_idx."""
        return next((part for part in self.dtypes if part.endswith("g_idx")), None)

    def convert(
        self, tensors: dict[str, Array], n: int, inputs: range, source: object
    ) -> _core.Plain:
        """From the codes of n outputs and `inputs`, those outputs' tables and the whole g_idx."""
        tensors = {part: tensors[part] for part in self.dtypes}
        if "weight_shape" in tensors:
            tensors["weight_shape"] = n, len(inputs)
        size = self.group_size
        if self.index is not None:
            g_idx = np.asarray(on_host(tensors.pop(self.index)))
            if _reorders(g_idx, size, may_be_unset=self.scheme.method != "gptq"):
                tensors[self.index] = g_idx[inputs.start : inputs.stop]
                # Cutting drops the groups that have no input here.
                return convert(tensors, self.scheme, source).shard(1, 0, 1)
        if size != -1:
            # After a short first group a GPU would have to rearrange x, so all are made shorter.
            size = math.gcd(inputs.start, size)
            groups = np.arange(inputs.start, inputs.stop, size) // self.group_size
            for part, axes in self.matrices.items():
                if axes.inputs_per_item is None:
                    tensors[part] = _along(tensors[part], axes.input_axis, groups)
        return convert(tensors, dataclasses.replace(self.scheme, group_size=size), source)


def read_share(entry: Entry, shape: tuple[int, int], outputs: range, inputs: range) -> Array:
    """What `entry.read` would give for part of a matrix that should have `shape`.

    PyTorch's tensors view their file, so the rest is never read.
    """
    if not entry.quantized:
        check_shape("it", entry, shape)
        share = entry.load()[outputs.start : outputs.stop, inputs.start : inputs.stop]
        return as_tensor(share).clone()
    storage, (n, k) = Storage.of(entry), shape
    if any(edge % WORD for each in (outputs, inputs) for edge in (each.start, each.stop)):
        raise ValueError(
            f"a share has outputs {outputs.start} to {outputs.stop} and inputs {inputs.start} to "
            f"{inputs.stop}, but 4-bit layers are cut at multiples of {WORD}"
        )
    num_groups = count_groups(k, storage.group_size)
    check_groups(k, num_groups, storage.group_size, storage.index is not None)
    if storage.index is not None:
        check_shape(storage.index, entry.parts[storage.index], (k,))
    tensors = {part: each.load() for part, each in entry.parts.items()}
    for part, axes in storage.matrices.items():
        check_shape(part, entry.parts[part], axes.shape(n, k, num_groups))
        tensor = _along(tensors[part], axes.output_axis, _items(outputs, axes.outputs_per_item))
        if axes.inputs_per_item is not None:
            tensor = _along(tensor, axes.input_axis, _items(inputs, axes.inputs_per_item))
        tensors[part] = tensor
    return storage.convert(tensors, len(outputs), inputs, entry.file)


def _reorders(g_idx: Array, group_size: int, may_be_unset: bool) -> bool:
    if may_be_unset and (g_idx == -1).any():
        return False
    in_order = 0 if group_size == -1 else np.arange(len(g_idx)) // group_size
    return bool((g_idx != in_order).any())


def _items(span: range, per_item: int) -> slice:
    return slice(span.start // per_item, span.stop // per_item)


def _along(matrix: Array, axis: int, index: Array) -> Array:
    return matrix[:, index] if axis else matrix[index]


def check_shape(name: str, tensor: Entry, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise ValueError(
            f"{name} has shape {list(tensor.shape)}, but the config's model needs {list(shape)}"
        )
