"""attn_implementation="onchip": onchip's attention, and SDPA for what it cannot do."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.utils.output_capturing import _active_collector

import onchip.torch
from onchip._scores import scale_for
from onchip.torch._attention import has_kernel
from onchip.torch._library import wants_gradient
from onchip.torch._sdpa import autocast, is_native
from onchip.transformers._masks import make_mask

# Ways of choosing keys that the mask does not show.
_UNSUPPORTED = ("block_indices", "indices")


def register() -> None:
    AttentionInterface.register("onchip", attention)
    AttentionMaskInterface.register("onchip", make_mask)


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
    runs = is_native(q, k, v) and has_kernel(q, v)
    # transformers' SDPA would drop a softcap and sinks without a word.
    if not probabilities and not softcap and sinks is None:
        training = dropout or wants_gradient(q, k, v, attention_mask, bias)
        if training or not runs:
            return sdpa_attention_forward(module, query, key, value, attention_mask, **options)

    scores = {
        "scale": options.get("scaling"),
        "mask": attention_mask if bias is None else _masked(bias, attention_mask),
        "causal": _causal(module, q, attention_mask, options.get("is_causal")),
        "softcap": softcap or None,
    }
    if runs:
        # Also beside the probabilities: computing the scores again is faster than reading them.
        result = onchip.torch.attention(
            q, k, v, return_lse=sinks is not None, tokens_first=True, **scores
        )
        output, lse = (result, None) if sinks is None else result
        probs = onchip.torch.attention_probs(q, k, **scores) if probabilities or dropout else None
        if sinks is not None:
            share = _share_of_keys(lse, sinks)
            output, probs = output.mul_(share), None if probs is None else probs.mul_(share)
    else:
        probs, lse = _plain_probabilities(q, k, **scores)
        probs = (probs if sinks is None else probs * _share_of_keys(lse, sinks)).to(q.dtype)
        output = probs @ _for_each_head(v, q)
    if dropout and probs is not None:
        probs = torch.nn.functional.dropout(probs, dropout, module.training)
        output = probs @ _for_each_head(v, q)
    return output.transpose(1, 2).contiguous(), probs


def _share_of_keys(lse: Any, sinks: Tensor) -> Any:
    """A sink is one more term in each row's sum."""
    return (lse - sinks.view(-1, 1).clamp(min=torch.finfo(sinks.dtype).min)).sigmoid()[..., None]


def _for_each_head(tokens: Tensor, q: Tensor) -> Tensor:
    return tokens.repeat_interleave(q.shape[1] // tokens.shape[1], 1)


def _plain_probabilities(
    q: Tensor,
    k: Tensor,
    scale: float | None,
    mask: Tensor | None,
    causal: Any,
    softcap: float | None,
) -> tuple[Tensor, Tensor]:
    """With each row's LSE, in PyTorch, where onchip has no kernel."""
    scores = (q @ _for_each_head(k, q).mT).to(torch.promote_types(q.dtype, torch.float32))
    scores = scores * scale_for(q, scale)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    if causal:
        scores = _masked(scores, scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril())
    scores = _masked(scores, mask)
    lse = scores.logsumexp(-1)
    return scores.softmax(-1).masked_fill(lse.isneginf()[..., None], 0), lse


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
