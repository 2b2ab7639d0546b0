"""onchip in PyTorch models: a module, and operations that torch.compile can trace."""

from onchip.torch._attention import attention, paged_attention
from onchip.torch._linear import Linear
from onchip.torch._ops import attention_key_scores, attention_probs, softmax
from onchip.torch._quantize import quantize_
from onchip.torch._sdpa import scaled_dot_product_attention

__all__ = [
    "Linear",
    "attention",
    "attention_key_scores",
    "attention_probs",
    "paged_attention",
    "quantize_",
    "scaled_dot_product_attention",
    "softmax",
]
