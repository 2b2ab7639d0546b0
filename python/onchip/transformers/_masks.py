"""Masks for a static cache's step. The GPU waits for whatever is made outside the step's graph."""

from __future__ import annotations

from typing import Any

import torch
from transformers import StaticCache
from transformers.masking_utils import (
    causal_mask_function,
    create_masks_for_generate,
    prepare_padding_mask,
    sdpa_mask,
)


def make_mask(**options: Any) -> Any:
    """SDPA's mask, in fewer launches for one query."""
    skips = options.get("allow_is_causal_skip", True) or options.get("allow_is_bidirectional_skip")
    if skips or options["q_length"] != 1 or options["mask_function"] is not causal_mask_function:
        return sdpa_mask(**options)
    first, count = options["kv_offset"], options["kv_length"]
    kept = torch.arange(first, first + count, device=options["device"]) <= options["q_offset"]
    if (padding := prepare_padding_mask(options["attention_mask"], count, first)) is not None:
        kept = (kept & padding[:, first : first + count]).contiguous()
    # as_strided makes Inductor store it once; after a view it computes it again for each layer.
    batch = options["batch_size"]
    return kept.as_strided((batch, 1, 1, count), (kept.expand(batch, count).stride(0), 0, 0, 1))


def masks_for_generate(**options: Any) -> Any:
    """For a step, only gives the padding a fixed length. The model then makes the mask itself."""
    cache = options.get("cache", options.get("past_key_values"))  # its name depends on the release
    if (
        type(cache) is StaticCache
        and options["inputs_embeds"].shape[1] == 1
        and options.get("block_sequence_ids") is None
        and options["config"]._attn_implementation == "onchip"
        and not any(cache.is_sliding)
    ):
        return prepare_padding_mask(options["attention_mask"], *cache.get_mask_sizes(1, 0))
    return create_masks_for_generate(**options)
