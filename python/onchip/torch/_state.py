"""A weight as tensors of a standard format: compressed-tensors, or GGUF if it has real offsets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from onchip import _core, _formats
from onchip._arrays import view
from onchip._weight import Weight

_COMPRESSED = ("weight_packed", "weight_scale", "weight_shape")
_GGUF = ("weight_blocks", "weight_type", "weight_shape")
_OPTIONAL = ("weight_zero_point", "weight_g_idx")

_SCALE_DTYPES = (torch.float16, torch.bfloat16, torch.float32)  # by onchip_dtype


def keys_of(state: Mapping[str, Any]) -> list[str]:
    """Those of a weight that `state` has or should have."""
    if "weight_blocks" in state:
        return list(_GGUF)
    return [*_COMPRESSED, *(key for key in _OPTIONAL if key in state)]


def write(weight: Weight) -> dict[str, torch.Tensor]:
    """On the CPU, so that saving a model needs no room on its GPU."""
    plain, form = weight._unpack(), weight._form
    state = {"weight_shape": torch.tensor(weight.shape, device="cpu")}

    def add(key: str, dtype: torch.dtype, *shape: int) -> _core.View:
        state[key] = torch.empty(shape, dtype=dtype, device="cpu")
        return view("state_dict", key, state[key])

    if form.gguf_type:
        state["weight_type"] = torch.tensor(form.gguf_type, device="cpu")
        plain.to_gguf(add("weight_blocks", torch.uint8, form.n, form.gguf_row_bytes))
        return state
    zeros_shape = -(-form.n // 8), form.num_groups
    plain.to_compressed_tensors(
        add("weight_packed", torch.int32, form.n, -(-form.k // 8)),
        add("weight_scale", _SCALE_DTYPES[form.scale_dtype], form.n, form.num_groups),
        add("weight_zero_point", torch.int32, *zeros_shape) if form.zero_points else None,
        add("weight_g_idx", torch.int32, form.k) if form.needs_g_idx else None,
    )
    return state


def select(state: dict[str, torch.Tensor], rows: slice) -> dict[str, torch.Tensor]:
    """The tensors of some of a weight's outputs."""
    n, k = state["weight_shape"].tolist()
    part = state | {"weight_shape": torch.tensor([len(range(n)[rows]), k], device="cpu")}
    for key in state.keys() & {"weight_packed", "weight_scale", "weight_blocks"}:
        part[key] = state[key][rows].clone()
    if (words := state.get("weight_zero_point")) is not None:  # eight outputs to a word
        shifts = torch.arange(0, 32, 4, device="cpu")[:, None]
        zeros = (words[:, None] >> shifts & 15).flatten(0, 1)[:n][rows]
        zeros = torch.nn.functional.pad(zeros, (0, 0, 0, -len(zeros) % 8))
        part["weight_zero_point"] = (zeros.view(-1, 8, words.shape[1]) << shifts).sum(1).int()
    return part


def read_plain(state: Mapping[str, Any]) -> _core.Plain:
    if "weight_blocks" not in state:
        return _formats.from_compressed_tensors(**{key: state[key] for key in keys_of(state)})
    blocks, number, shape = (state[key] for key in _GGUF)
    names = {value: name for name, value in _formats.GGUF_TYPES.items()}
    return _formats.from_gguf(blocks, names.get(int(number), number), shape)


def read(state: Mapping[str, Any], device: int) -> Weight:
    return Weight(read_plain(state), device, from_torch=True)
