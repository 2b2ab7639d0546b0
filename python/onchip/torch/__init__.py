"""onchip in PyTorch models: a module, and operations that torch.compile can trace."""

from onchip.torch._linear import Linear
from onchip.torch._ops import attention_key_scores, attention_probs, softmax
from onchip.torch._quantize import quantize_

__all__ = ["Linear", "attention_key_scores", "attention_probs", "quantize_", "softmax"]
