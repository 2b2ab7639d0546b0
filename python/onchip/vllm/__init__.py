"""The vLLM plugin. Only `_config` and `_method` import vLLM."""

import importlib
import logging

NAME = "onchip"
LOGGER = logging.getLogger("vllm.onchip")  # under vLLM's handlers


def register() -> None:
    """Adds `--quantization onchip`. Every process of every server calls this, so it never fails."""
    try:
        config = importlib.import_module("onchip.vllm._config")
        config.register_quantization_config(NAME)(config.OnchipConfig)
    except Exception as error:  # another release may differ in any way
        LOGGER.warning("--quantization %s is not available with this vLLM: %r", NAME, error)
