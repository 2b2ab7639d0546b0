"""Seeded random layers and activations, for `onchip check` and `onchip bench`."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import numpy.typing as npt

from onchip import _devices
from onchip._arrays import Array, dtype_name, is_tensor
from onchip._weight import Weight

# The bound on relative L2 error against fp64, by the result's dtype.
TOLERANCES = {"float16": 5e-4, "bfloat16": 4e-3, "float32": 2e-5}
TENSTORRENT_TOLERANCE = 1e-2


@dataclasses.dataclass(frozen=True)
class LayerSpec:
    k: int
    n: int
    group_size: int = 128
    zero_points: bool = False
    act_order: bool = False

    def __str__(self) -> str:
        groups = "whole rows" if self.group_size == -1 else f"groups of {self.group_size}"
        extras = ", zero points" * self.zero_points + ", act-order" * self.act_order
        return f"{self.k} x {self.n}, {groups}{extras}"

    @property
    def group_length(self) -> int:
        return self.k if self.group_size == -1 else self.group_size


class Layer:
    """The tensors of a GPTQ layer of version 2, and their weight on the CPU."""

    def __init__(self, spec: LayerSpec) -> None:
        random = np.random.default_rng(0)
        num_groups = -(-spec.k // spec.group_length)

        def words(*shape: int) -> npt.NDArray[np.int32]:
            return random.integers(-(2**31), 2**31, shape, np.int32)

        self.spec = spec
        self.qweight = words(-(-spec.k // 8), spec.n)
        self.qzeros = words(num_groups, -(-spec.n // 8))
        if not spec.zero_points:
            self.qzeros.view(np.uint32)[:] = 0x88888888
        self.scales = random.uniform(0.002, 0.006, (num_groups, spec.n)).astype(np.float16)
        self.g_idx = np.arange(spec.k, dtype=np.int32) // spec.group_length
        if spec.act_order:
            random.shuffle(self.g_idx)
        self.weight = Weight.from_gptq(
            self.qweight, self.qzeros, self.scales, self.g_idx, version=2
        )


def activations(shape: tuple[int, ...], dtype: str, device: str) -> Array:
    """A NumPy array where that will do, else a tensor."""
    values = np.random.default_rng(1).standard_normal(shape, np.float32)
    if device == "cpu" and dtype != "bfloat16":
        return values.astype(dtype)
    torch = _devices.import_torch()
    return torch.from_numpy(values).to(device, getattr(torch, dtype))


def placed(values: npt.NDArray[Any], device: str) -> Array:
    return _devices.place(values, _devices.resolve(device))


def to_float64(array: Array) -> npt.NDArray[np.float64]:
    return np.asarray(array.cpu().double() if is_tensor(array) else array, np.float64)


def relative_error(got: Array, exact: npt.NDArray[Any]) -> float:
    """NaN if `got` holds one, so that `error <= bound` fails."""
    return float(np.linalg.norm(to_float64(got) - exact) / np.linalg.norm(exact))


def tolerance(result: Array, exact: Array | None = None) -> float:
    """With `exact`, it allows for float16's few digits below 6e-5, as the contract does."""
    name = dtype_name(result.dtype)
    if exact is None or name != "float16":
        return TOLERANCES[name]
    return max(TOLERANCES[name], 2 * relative_error(exact.astype(name), exact))
