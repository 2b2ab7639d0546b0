"""Other libraries' kernels for the same layer. None of them is a dependency.

Peers get the easiest form of the work: K and N padded to whole tiles, and act-order undone, with x
padded and reordered before the clock starts.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from onchip import _devices
from onchip._arrays import Array, is_tensor
from onchip._samples import Layer
from onchip.bench import ggml, ort

_TILE_K = 128
_TILE_N = 128


@dataclasses.dataclass
class Prepared:
    weight: Any  # deep-copied for rotation
    num_bytes: int
    run: Callable[[Any, Array], Array]  # (weight, x) -> y
    adapt: Callable[[Array], Array]  # x, as this peer takes it


class Unpacked:
    """A layer as plain tensors on a device: codes [N, K], scales and zeros [N, groups]."""

    def __init__(self, layer: Layer, device: str, dtype: str) -> None:
        self.torch = torch = _devices.import_torch()
        spec = layer.spec
        self.dtype = getattr(torch, dtype)
        self.symmetric = not spec.zero_points
        self.order = torch.from_numpy(np.argsort(layer.g_idx, kind="stable")).to(device)
        self.k = spec.k + -spec.k % int(np.lcm(_TILE_K, max(spec.group_size, 1)))
        self.n = spec.n + -spec.n % _TILE_N
        self.group_size = self.k if spec.group_size == -1 else spec.group_size
        num_groups = self.k // self.group_size

        def nibbles(words: Array) -> Array:
            pairs = torch.from_numpy(words).to(device).contiguous().view(torch.uint8)
            return torch.stack([pairs & 15, pairs >> 4], -1).flatten(1)

        codes = nibbles(layer.qweight).unflatten(1, (spec.n, 8)).transpose(0, 1).flatten(1)
        self.codes = self._pad(codes[:, self.order], self.n, self.k)
        self.zeros = self._pad(nibbles(layer.qzeros)[:, : spec.n].T, self.n, num_groups, 8)
        self.scales = self._pad(torch.from_numpy(layer.scales).to(device).T, self.n, num_groups)
        self.num_bytes = self.n * self.k // 2

    def adapt(self, x: Array) -> Array:
        return self._pad(self.torch.as_tensor(x)[:, self.order], len(x), self.k)

    def adapt_to_numpy(self, x: Array) -> Array:
        return self.adapt(x).float().numpy()

    def pairs(self, nibbles: Array) -> Array:
        """Packs the last dimension into bytes, lowest nibble first."""
        even = self.torch.nn.functional.pad(nibbles, (0, nibbles.shape[1] % 2))
        return (even[:, 0::2] | even[:, 1::2] << 4).contiguous()

    def words(self, nibbles: Array) -> Array:
        return self.pairs(nibbles).view(self.torch.int32)

    def _pad(self, matrix: Array, rows: int, cols: int, value: int = 0) -> Array:
        padding = 0, cols - matrix.shape[1], 0, rows - matrix.shape[0]
        return self.torch.nn.functional.pad(matrix, padding, value=value).contiguous()


def _dense(layer: Unpacked) -> Prepared:
    codes = layer.codes.view(layer.n, -1, layer.group_size).half()
    weight = ((codes - layer.zeros[..., None]) * layer.scales[..., None]).flatten(1).to(layer.dtype)
    linear = layer.torch.nn.functional.linear
    return Prepared(weight, weight.nbytes, lambda weight, x: linear(x, weight), layer.adapt)


def _tinygemm(layer: Unpacked) -> Prepared:
    """PyTorch's own int4 kernels, in bfloat16: the only type on a GPU, the fastest on a CPU."""
    torch = layer.torch
    offsets = (8 - layer.zeros.float()) * layer.scales
    tables = torch.stack([layer.scales.float().T, offsets.T], -1).bfloat16().contiguous()
    if layer.codes.is_cuda:
        pairs = (layer.codes[:, 0::2] << 4 | layer.codes[:, 1::2]).contiguous()
        packed, multiply = torch._convert_weight_to_int4pack(pairs, 8), torch._weight_int4pack_mm
    else:
        packed = torch._convert_weight_to_int4pack_for_cpu(layer.codes.int(), 1)
        multiply = torch._weight_int4pack_mm_for_cpu
    return Prepared(
        (packed, tables),
        layer.num_bytes,
        lambda weight, x: multiply(x, weight[0], layer.group_size, weight[1]),
        lambda x: layer.adapt(x).bfloat16(),
    )


def _ggml(layer: Unpacked) -> Prepared:
    if not layer.symmetric or layer.group_size % ggml.BLOCK:
        raise ValueError(f"Q4_0 holds only symmetric groups of a multiple of {ggml.BLOCK}")
    scales = layer.scales.repeat_interleave(layer.group_size // ggml.BLOCK, 1)
    data = ggml.blocks(layer.codes.numpy(), scales.numpy())
    weight = ggml.Linear(data, layer.k, layer.n)
    return Prepared(weight, layer.num_bytes, ggml.Linear.__call__, layer.adapt_to_numpy)


def _onnxruntime(layer: Unpacked) -> Prepared:
    codes = layer.pairs(layer.codes).view(layer.n, layer.k // layer.group_size, -1)
    zeros = None if layer.symmetric else layer.pairs(layer.zeros).numpy()
    weight = ort.Linear(ort.model(codes.numpy(), layer.scales.float().numpy(), zeros))
    return Prepared(weight, layer.num_bytes, ort.Linear.__call__, layer.adapt_to_numpy)


def _humming(layer: Unpacked) -> Prepared:
    from humming.layer import HummingLayer
    from humming.tune import get_heuristics_config

    config = {"quant_method": "gptq", "bits": 4, "checkpoint_format": "gptq_v2"}
    module = HummingLayer(
        shape_n=layer.n,
        shape_k=layer.k,
        weight_config={**config, "group_size": layer.group_size, "sym": layer.symmetric},
        torch_dtype=layer.dtype,
    ).to(layer.codes.device)
    module.load_from_tensors(
        {
            "qweight": layer.words(layer.codes).T,
            "qzeros": layer.words(layer.zeros.T),
            "scales": layer.scales.T,
            "g_idx": layer.torch.arange(layer.k) // layer.group_size,
        }
    )
    module.transform()

    # Its own choice for this M; left to itself it would compile the kernels for every M.
    @functools.cache
    def tuning(m: int) -> str:
        return json.dumps(get_heuristics_config(module.humming_config, shape_m=m))

    def run(copy: Any, x: Array) -> Array:
        return copy(x, tuning_config=tuning(len(x)))

    return Prepared(module, layer.num_bytes, run, layer.adapt)


def _leave_room_after_tables(module: Any, torch: Any) -> None:
    """GemLite reads a row of scales and zeros for each part of its split, even past their end."""
    most_parts = 16
    for name in ("scales", "zeros"):
        table = getattr(module, name).data
        if table.ndim == 2:
            roomy = torch.nn.functional.pad(table, (0, 0, 0, most_parts)).contiguous()
            delattr(module, name)  # a copy of a plain tensor keeps the room; a Parameter's does not
            setattr(module, name, roomy[: len(table)])


def _gemlite(layer: Unpacked) -> Prepared:
    from gemlite import DType, GemLiteLinear

    dtype = DType.FP16 if layer.dtype == layer.torch.float16 else DType.BF16
    module = GemLiteLinear(4, layer.group_size, layer.k, layer.n, dtype, dtype)
    zeros = 8 if layer.symmetric else layer.zeros.to(layer.dtype)
    module.pack(layer.codes, layer.scales.to(layer.dtype), zeros)
    _leave_room_after_tables(module, layer.torch)
    return Prepared(module, layer.num_bytes, lambda module, x: module(x), layer.adapt)


def _dense_on_cpu(layer: Layer) -> Prepared:
    """In fp32, and without PyTorch."""
    dense = layer.weight.dequantize()
    return Prepared(
        dense,
        dense.nbytes,
        lambda dense, x: x @ dense.T,
        lambda x: x.float().numpy() if is_tensor(x) else x.astype(np.float32),
    )


_PEERS = {
    "tinygemm": _tinygemm,
    "humming": _humming,
    "gemlite": _gemlite,
    "ggml": _ggml,
    "onnxruntime": _onnxruntime,
    "dense": _dense,
}
NAMES = tuple(_PEERS)


def available(device: str) -> list[str]:
    if device != "cpu":
        return ["tinygemm", *filter(importlib.util.find_spec, ("humming", "gemlite")), "dense"]
    if not importlib.util.find_spec("torch"):
        return ["dense"]
    optional = {"ggml": ggml.library(), "onnxruntime": ort.installed()}
    return ["tinygemm", *filter(optional.get, optional), "dense"]


def prepare(name: str, layer: Layer, device: str, dtype: str) -> Prepared:
    if (name, device) == ("dense", "cpu"):
        return _dense_on_cpu(layer)
    return _PEERS[name](Unpacked(layer, device, dtype))
