"""The quantization config that `--quantization onchip` selects."""

from __future__ import annotations

from typing import Any

import torch
from vllm.model_executor.layers.quantization import (
    register_quantization_config as register_quantization_config,
)
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

import onchip
from onchip.vllm import LOGGER, NAME
from onchip.vllm._catalog import Catalog, summarize


class OnchipConfig(QuantizationConfig):  # type: ignore[misc]
    """Methods import what they need, as servers that do not use onchip load this module too."""

    def __init__(self, options: dict[str, Any] | None = None) -> None:
        if options is None:
            raise ValueError(
                f"--quantization {NAME} needs a GPTQ, AWQ or compressed-tensors checkpoint, but "
                "this model's config.json has no quantization_config"
            )
        super().__init__()
        self._options = options
        self._taken: list[str] = []
        self._dense: list[str] = []

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> OnchipConfig:
        return cls(config)

    @classmethod
    def override_quantization_method(
        cls, hf_quant_cfg: dict[str, Any], user_quant: str | None, hf_config: Any = None
    ) -> str | None:
        return NAME if user_quant == NAME else None

    @classmethod
    def get_name(cls) -> str:
        return NAME

    @classmethod
    def get_supported_act_dtypes(cls) -> list[torch.dtype]:
        from vllm.platforms import current_platform

        return [torch.float16, torch.bfloat16] + [torch.float32] * current_platform.is_cpu()

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @staticmethod
    def get_checkpoint_weight_mapper() -> Any:
        """vLLM's own drops g_idx."""
        from vllm.model_executor.models.utils import WeightsMapper

        return WeightsMapper()

    def maybe_update_config(
        self, model_name: str, hf_config: Any = None, revision: str | None = None
    ) -> None:
        from vllm.transformers_utils.config import get_safetensors_params_metadata

        headers = get_safetensors_params_metadata(model_name, revision=revision)
        self._catalog = Catalog(model_name, self._options, headers)

    def apply_vllm_mapper(self, hf_to_vllm_mapper: Any) -> None:
        self._catalog.rename(hf_to_vllm_mapper.apply_list)

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
        from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

        from onchip.vllm._method import OnchipLinearMethod

        storage = self._catalog.find(prefix, self.packed_modules_mapping)
        if storage is not None:
            if not isinstance(layer, LinearBase | ParallelLMHead):
                raise onchip.CheckpointError(
                    f"{prefix} is a quantized {type(layer).__name__}; onchip runs linear layers"
                )
            self._taken.append(prefix)
            return OnchipLinearMethod(prefix, storage, self.report)
        if isinstance(layer, LinearBase):
            self._dense.append(prefix)
            return UnquantizedLinearMethod()
        return None

    def report(self) -> None:
        """Logs the layers that were made since the last call."""
        if self._taken:
            dense = f"; dense in the checkpoint: {summarize(self._dense)}" * bool(self._dense)
            LOGGER.info(
                "onchip %s runs %d linear layers: %s%s",
                *(onchip.__version__, len(self._taken), summarize(self._taken), dense),
            )
        self._taken, self._dense = [], []
