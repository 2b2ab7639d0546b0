"""4-bit weights."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from onchip import _core, _devices, _formats
from onchip._arrays import CPU, Array, as_integer, is_tensor, view

GROUP_SIZE = 128  # quantize's default


class Weight:
    """A 4-bit matrix of shape (N, K), packed for one device.

    Make one with a `from_` method or `onchip.quantize`. It lies on the device of the arrays it was
    made from, and keeps no reference to them.
    """

    __slots__ = ("__weakref__", "_buffer", "_device", "_form", "_from_torch", "_packed")

    def __init__(self, plain: _core.Plain, device: int, from_torch: bool) -> None:
        self._device = device
        self._from_torch = from_torch
        self._form = plain.form()
        layout = plain.describe(device)
        self._buffer, address = _devices.allocate(device, layout.num_bytes)
        self._packed = layout.at(address)
        self._packed.pack(plain, _devices.current_stream(device))

    @classmethod
    def from_gptq(
        cls,
        qweight: Array,
        qzeros: Array,
        scales: Array,
        g_idx: Array | None = None,
        *,
        group_size: int | None = None,
        version: int = 1,
    ) -> Weight:
        """Reads a GPTQ layer. `version` is 2 if the config's checkpoint_format is gptq_v2.

        `group_size` is the config's (-1 for a whole row). It may be left out if `g_idx` is given
        or the shapes allow only one size.
        """
        plain = _formats.from_gptq(
            qweight, qzeros, scales, g_idx, group_size=group_size, version=version
        )
        if plain.warning is not None:
            warnings.warn(plain.warning, stacklevel=2)
        return cls._beside(qweight, plain)

    @classmethod
    def from_awq(
        cls, qweight: Array, qzeros: Array, scales: Array, *, group_size: int | None = None
    ) -> Weight:
        """Reads an AWQ layer of version GEMM."""
        return cls._beside(
            qweight, _formats.from_awq(qweight, qzeros, scales, group_size=group_size)
        )

    @classmethod
    def from_compressed_tensors(
        cls,
        weight_packed: Array,
        weight_scale: Array,
        weight_zero_point: Array | None = None,
        weight_g_idx: Array | None = None,
        *,
        shape: Any = None,
        group_size: int | None = None,
    ) -> Weight:
        """Reads a pack-quantized layer. `shape` is needed if 8 does not divide K."""
        plain = _formats.from_compressed_tensors(
            weight_packed,
            weight_scale,
            weight_zero_point,
            weight_g_idx,
            shape,
            group_size=group_size,
        )
        return cls._beside(weight_packed, plain)

    @classmethod
    def from_gguf(cls, blocks: Array, type: Any, shape: Any) -> Weight:
        """Reads the uint8 blocks of a "Q4_0", "Q4_1" or "Q4_K" tensor of shape (N, K), exactly."""
        return cls._beside(blocks, _formats.from_gguf(blocks, type, shape))

    @classmethod
    def concat(cls, weights: Iterable[Weight]) -> Weight:
        """Joins weights along N, so that one call multiplies by all. They need the same groups."""
        parts = list(weights)
        plain = _core.concat(_unpacked("concat", parts))
        return cls(plain, parts[0]._device, parts[0]._from_torch)

    @classmethod
    def interleave(cls, gate: Weight, up: Weight) -> Weight:
        """Row 2i is gate's row i and row 2i + 1 is up's, as `linear`'s activations need them."""
        plain = _core.interleave(*_unpacked("interleave", [gate, up]))
        return cls(plain, gate._device, gate._from_torch)

    @property
    def shape(self) -> tuple[int, int]:
        """(N, K), as in torch.nn.Linear."""
        return self._packed.n, self._packed.k

    @property
    def device(self) -> str:
        """'cpu' or 'cuda:N'."""
        return _devices.name_of(self._device)

    @property
    def nbytes(self) -> int:
        """The memory that the packed weight takes."""
        return self._packed.num_bytes

    def to(self, device: Any) -> Weight:
        """This weight on `device`: itself if it is there already, else a copy."""
        index = _devices.resolve(device)
        return self if index == self._device else Weight(self._unpack(), index, self._from_torch)

    def shard(self, dim: int, index: int, count: int) -> Weight:
        """Part `index` of `count` equal ones along N (`dim` 0) or K (1). Cuts may split groups."""
        plain = self._unpack().shard(
            as_integer("shard", "dim", dim, bits=32),
            as_integer("shard", "index", index),
            as_integer("shard", "count", count),
        )
        return Weight(plain, self._device, self._from_torch)

    def copy_(self, other: Weight) -> Weight:
        """Takes the values of `other` and keeps its own addresses, so captured graphs stay valid.

        Both need the same shape, groups, scale type, symmetry and use of act-order.
        """
        check_weight("copy_", "other", other)
        stream = _devices.current_stream(self._device)
        if other._device == self._device:
            self._packed.copy(other._packed, stream)
        else:
            self._packed.pack(other._unpack(), stream)
        self._form = other._form
        return self

    def dequantize(self) -> Array:
        """The fp32 matrix (N, K): a tensor if the weight is on a GPU or was made from tensors."""
        dense = np.empty(self.shape, np.float32)
        self._unpack().dequantize(view("dequantize", "out", dense))
        if self._device < 0 and not self._from_torch:
            return dense
        return (
            _devices.import_torch().from_numpy(dense).to(_devices.name_of(max(self._device, CPU)))
        )

    def __repr__(self) -> str:
        return f"Weight(shape={self.shape}, device={self.device!r}, nbytes={self.nbytes})"

    def __copy__(self) -> Weight:
        """A weight with memory of its own."""
        clone = object.__new__(Weight)
        clone._device, clone._from_torch = self._device, self._from_torch
        clone._form = self._form
        clone._buffer, address = _devices.allocate(self._device, self.nbytes)
        clone._packed = self._packed.at(address)
        return clone.copy_(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Weight:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Weight cannot be pickled, as its layout may change between releases; "
            "keep the checkpoint that it was made from"
        )

    @classmethod
    def _beside(cls, source: Array, plain: _core.Plain) -> Weight:
        from_torch = is_tensor(source)
        return cls(plain, source.get_device() if from_torch else CPU, from_torch)

    @classmethod
    def _viewing(cls, buffer: Array, fields: list[int]) -> Weight:
        """For one product with a framework's copy of `_as_tensor()`. It is not settled."""
        weight = object.__new__(cls)
        weight._buffer, weight._device = buffer, buffer.get_device()
        weight._packed = _core.Packed.from_fields(
            fields,
            weight._device,
            buffer.data_ptr(),
            buffer.nbytes if buffer.is_contiguous() else 0,
        )
        return weight

    def _as_tensor(self) -> Array:
        """The packed bytes, not copied."""
        if self._device != CPU:
            return self._buffer
        start = self._packed.address - self._buffer.ctypes.data
        return _devices.import_torch().from_numpy(self._buffer[start : start + self.nbytes])

    def _unpack(self) -> _core.Plain:
        """The result may view this weight's buffer: drop it first."""
        return self._packed.unpack(_devices.current_stream(self._device))


def quantize(dense: Array, group_size: int = GROUP_SIZE, symmetric: bool = False) -> Weight:
    """Rounds a matrix (N, K) to the nearest 4-bit values, with one scale per `group_size` inputs.

    -1 makes each row one group. Scales take the dtype of `dense` (float32 for float64).
    """
    return Weight._beside(dense, quantize_plain(dense, group_size, symmetric))


def quantize_plain(
    dense: Array, group_size: int = GROUP_SIZE, symmetric: bool = False
) -> _core.Plain:
    op = "quantize"
    values = _formats.host_copy(op, "dense", dense)
    if str(getattr(values, "dtype", "")).endswith("float64"):
        values = values.float() if is_tensor(values) else values.astype(np.float32)
    return _core.quantize(
        view(op, "dense", values), as_integer(op, "group_size", group_size), bool(symmetric)
    )


def _unpacked(op: str, parts: list[Weight]) -> list[_core.Plain]:
    for index, part in enumerate(parts):
        check_weight(op, f"weight {index}", part)
        if part.device != parts[0].device:
            raise ValueError(
                f"{op}: weight 0 is on {parts[0].device} and weight {index} on "
                f"{part.device}; move them to one device"
            )
    return [part._unpack() for part in parts]


def check_weight(op: str, name: str, value: object) -> None:
    if not isinstance(value, Weight):
        raise TypeError(
            f"{op}: {name} is a {type(value).__name__}; pass a Weight from onchip.quantize, "
            "onchip.load_checkpoint or one of Weight's from_ methods"
        )
