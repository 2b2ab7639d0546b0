"""attn_implementation="onchip": onchip's probabilities where they are needed, else SDPA."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.utils.output_capturing import _active_collector

from onchip.torch import attention_probs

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
    # transformers' SDPA would drop a softcap and sinks without a word.
    softcap, sinks = options.get("softcap"), options.get("s_aux")
    if not _wants_probabilities(options) and softcap is None and sinks is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)

    batch, heads, num_queries, _ = query.shape
    causal = options.get("is_causal")
    if causal is None:
        causal = getattr(module, "is_causal", True)
    # No mask stands for PyTorch's causal rule, or for one query that sees every key.
    causal = "top_left" if causal and attention_mask is None and num_queries > 1 else False
    mask = attention_mask
    if (bias := options.get("position_bias")) is not None:
        mask = _masked(bias, mask)
    if sinks is not None:
        key, mask, causal = *_with_sinks(query, key, mask, bool(causal), sinks), False

    probs = attention_probs(
        query, key, scale=options.get("scaling"), mask=mask, causal=causal, softcap=softcap
    )[..., : value.shape[2]]
    if options.get("dropout"):
        probs = torch.nn.functional.dropout(probs, options["dropout"], module.training)
    # The query heads that share values are rows of one product, so the values are not repeated.
    output = probs.reshape(batch, value.shape[1], -1, value.shape[2]) @ value
    return output.view(batch, heads, num_queries, -1).transpose(1, 2).contiguous(), probs


def _wants_probabilities(options: dict[str, Any]) -> bool:
    """GPT-2, OPT and others do not pass the keyword on, and only record what comes back."""
    recorded = _active_collector.get() or ()  # type: ignore[no-untyped-call]
    return bool(options.get("output_attentions")) or "attentions" in recorded


def _masked(bias: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return bias
    return bias.where(mask, -torch.inf) if mask.dtype is torch.bool else bias + mask


def _with_sinks(
    query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, sinks: Tensor
) -> tuple[Tensor, Tensor]:
    """A sink is one more key, of zeros, whose score comes from the mask."""
    rows, num_keys = query.shape[:3], key.shape[2]
    bias = sinks.new_zeros(rows[2], num_keys)
    if causal:
        bias = _masked(bias, torch.ones_like(bias, dtype=torch.bool).tril())
    columns = _masked(bias, mask).expand(*rows, -1), sinks.view(-1, 1, 1).expand(*rows, 1)
    return torch.nn.functional.pad(key, (0, 0, 0, 1)), torch.cat(columns, -1)
