"""Fast kernels for LLM inference: 4-bit weights times 16-bit activations, and softmax."""

from onchip import _core, reference
from onchip._attention import attention, paged_attention
from onchip._linear import linear
from onchip._scores import attention_key_scores, attention_probs, softmax
from onchip._weight import Weight, quantize

__version__ = _core.version

__all__ = [
    "Weight",
    "__version__",
    "attention",
    "attention_key_scores",
    "attention_probs",
    "linear",
    "paged_attention",
    "quantize",
    "reference",
    "softmax",
]
