"""attn_implementation="onchip": onchip's attention, and SDPA for what it cannot do."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.utils.output_capturing import _active_collector

import onchip.torch
from onchip.torch._attention import has_kernel
from onchip.torch._library import wants_gradient
from onchip.torch._sdpa import autocast, is_native

# Ways of choosing keys that the mask does not show.
_UNSUPPORTED = ("block_indices", "indices")


def register() -> None:
    AttentionInterface.register("onchip", attention)
    AttentionMaskInterface.register("onchip", sdpa_mask)


def attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> Any:
    for name in _UNSUPPORTED:
        if options.get(name) is not None:
            raise ValueError(f"onchip's attention does not take {name}; use another for this model")
    softcap, sinks, bias = (options.get(name) for name in ("softcap", "s_aux", "position_bias"))
    probabilities, dropout = _wants_probabilities(options), options.get("dropout")
    q, k, v = autocast(query, key, value)
    # transformers' SDPA would drop a softcap and sinks without a word.
    if not probabilities and softcap is None and sinks is None:
        training = dropout or wants_gradient(q, k, v, attention_mask, bias)
        if training or not (is_native(q, k, v) and has_kernel(q, v)):
            return sdpa_attention_forward(module, query, key, value, attention_mask, **options)

    scores = {
        "scale": options.get("scaling"),
        "mask": attention_mask if bias is None else _masked(bias, attention_mask),
        "causal": _causal(module, q, attention_mask, options.get("is_causal")),
        "softcap": softcap,
    }
    # Also beside the probabilities: computing the scores again is faster than reading them back.
    output = onchip.torch.attention(
        q, k, v, return_lse=sinks is not None, tokens_first=True, **scores
    )
    probs = onchip.torch.attention_probs(q, k, **scores) if probabilities or dropout else None
    if sinks is not None:
        # A sink is one more term in each row's sum, so the keys keep this share of the row.
        output, lse = output
        share = (lse - sinks.view(-1, 1)).sigmoid()[..., None]
        output, probs = output.mul_(share), None if probs is None else probs.mul_(share)
    if dropout and probs is not None:
        probs = torch.nn.functional.dropout(probs, dropout, module.training)
        output = probs @ v.repeat_interleave(q.shape[1] // v.shape[1], 1)
    return output.transpose(1, 2).contiguous(), probs


def _causal(module: torch.nn.Module, q: Tensor, mask: Tensor | None, asked: bool | None) -> Any:
    """No mask stands for PyTorch's causal rule, or for one query that sees every key."""
    causal = getattr(module, "is_causal", True) if asked is None else asked
    return "top_left" if causal and mask is None and q.shape[2] > 1 else False


def _wants_probabilities(options: dict[str, Any]) -> bool:
    """GPT-2, OPT and others do not pass the keyword on, and only record what comes back."""
    recorded = _active_collector.get() or ()  # type: ignore[no-untyped-call]
    return bool(options.get("output_attentions")) or "attentions" in recorded


def _masked(bias: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return bias
    return bias.where(mask, -torch.inf) if mask.dtype is torch.bool else bias + mask
