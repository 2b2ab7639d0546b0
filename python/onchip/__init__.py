"""Fast kernels for LLM inference: 4-bit weights times 16-bit activations, and softmax."""

import importlib
from typing import TYPE_CHECKING, Any

from onchip import _core, reference
from onchip._attention import attention, paged_attention
from onchip._checkpoint import load_checkpoint
from onchip._checkpoint.entries import CheckpointError
from onchip._decoder import Decoder
from onchip._linear import linear
from onchip._scores import attention_key_scores, attention_probs, softmax
from onchip._tokens import output_head, sample
from onchip._weight import Weight, quantize

if TYPE_CHECKING:
    from onchip.transformers import from_pretrained as from_pretrained

__version__ = _core.version

__all__ = [
    "CheckpointError",
    "Decoder",
    "Weight",
    "__version__",
    "attention",
    "attention_key_scores",
    "attention_probs",
    "linear",
    "load_checkpoint",
    "output_head",
    "paged_attention",
    "quantize",
    "reference",
    "sample",
    "softmax",
]


def __getattr__(name: str) -> Any:
    """What needs PyTorch is imported on first use, and so is not in __all__."""
    if name == "from_pretrained":
        return importlib.import_module("onchip.transformers").from_pretrained
    if name in ("parallel", "torch"):
        return importlib.import_module(f"onchip.{name}")
    raise AttributeError(f"module 'onchip' has no attribute {name!r}")
