"""A share of a layer, behind vLLM's interface for linear methods."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor import parameter
from vllm.model_executor.layers import linear

import onchip
from onchip._checkpoint.shares import Axes, Storage
from onchip.vllm import NAME
from onchip.vllm._share import Share, load_vector


@linear.register_weight_loader_v2_supported_method
class OnchipLinearMethod(linear.LinearMethodBase):  # type: ignore[misc]
    requires_device_loading = False  # the tables stay on the host

    def __init__(self, name: str, storage: Storage, report: Callable[[], None]) -> None:
        self._name, self._storage, self._report = name, storage, report
        config = get_current_vllm_config()
        offload = config.offload_config
        if offload.uva.cpu_offload_gb > 0 or offload.prefetch.offload_group_size > 0:
            raise ValueError(f"--quantization {NAME} does not offload weights; drop one of them")
        self._cache_key = config.additional_config

    def create_weights(
        self,
        layer: Any,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        **extra_weight_attrs: Any,
    ) -> None:
        start = 0 if input_size_per_partition == input_size else layer.tp_rank
        inputs = range(start * input_size_per_partition, (start + 1) * input_size_per_partition)
        self.share = Share(
            self._name,
            self._storage,
            output_partition_sizes,
            inputs,
            (output_size, input_size),
            bool(envs.VLLM_BATCH_INVARIANT),
        )
        for part, data in self.share.allocate().items():
            if (axes := self._storage.matrices.get(part)) is not None:
                param = _matrix(data, axes, extra_weight_attrs["weight_loader"])
            else:
                param = parameter.BasevLLMParameter(data=data, weight_loader=load_vector)
            layer.register_parameter(part, param)

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        first = self.share.weight is None
        self.share.pack(layer)
        self._report()
        # Compiled graphs hold the release and each layout, and vLLM keeps them on disk.
        if first and isinstance(self._cache_key, dict):
            text = f"{onchip.__version__} {self.share.descriptor}"
            self._cache_key[NAME] = zlib.crc32(text.encode(), self._cache_key.get(NAME, 0))

    def apply(self, layer: nn.Module, x: Tensor, bias: Tensor | None = None) -> Any:
        return self.share.multiply(layer, x, bias)


def _matrix(data: Tensor, axes: Axes, loader: Any) -> Any:
    """vLLM's loaders cut a parameter along the dimensions that its class has."""
    options = {"data": data, "weight_loader": loader, "output_dim": axes.output_axis}
    packing = {"packed_dim": axes.output_axis, "packed_factor": axes.outputs_per_item}
    if axes.inputs_per_item is None:
        return parameter.PackedColumnParameter(**options, **packing)
    return parameter.PackedvLLMParameter(**options, **packing, input_dim=axes.input_axis)
