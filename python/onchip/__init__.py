"""Fast kernels for LLM inference: 4-bit weights times 16-bit activations, and softmax."""

from onchip import _core, reference
from onchip._checkpoint import load_checkpoint
from onchip._checkpoint.entries import CheckpointError
from onchip._linear import linear
from onchip._scores import attention_key_scores, attention_probs, softmax
from onchip._weight import Weight, quantize

__version__ = _core.version

__all__ = [
    "CheckpointError",
    "Weight",
    "__version__",
    "attention_key_scores",
    "attention_probs",
    "linear",
    "load_checkpoint",
    "quantize",
    "reference",
    "softmax",
]
