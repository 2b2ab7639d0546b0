"""PyTorch's scaled_dot_product_attention, in terms of onchip's attention."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from onchip.torch._attention import attention

_OP = "scaled_dot_product_attention"


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Stands in for the function of torch.nn.functional, without dropout or a backward pass."""
    if dropout_p != 0:
        raise ValueError(f"{_OP}: dropout_p is {dropout_p}; onchip has no dropout, so pass 0")
    for name, tokens in ("query", query), ("key", key), ("value", value):
        _check_tokens(name, tokens)
    causal: bool | str = "top_left" if is_causal else False
    # By name, as importing the class would import the compiler. It holds no values.
    if type(attn_mask).__name__ == "CausalBias":
        causal, attn_mask = _rule_of(attn_mask, is_causal), None
    q, k, v, mask = autocast(query, key, value, attn_mask)

    leading = None
    if not is_native(q, k, v) or not (enable_gqa or k.shape[1] in (1, q.shape[1])):
        leading, q, k, v, mask = _broadcast(q, k, v, mask, enable_gqa)
    # As in PyTorch, heads that were split from a token's row join again without a copy.
    tokens_first = False
    if q.stride(1) < q.stride(2):
        tokens_first = True
    out: Tensor = attention(
        q, k, v, scale=scale, mask=mask, causal=causal, tokens_first=tokens_first
    )
    return out if leading is None else out.view(*leading, *out.shape[2:])


def autocast(*tensors: Tensor | None) -> Any:
    """The tensors in the dtype that autocast would give them for PyTorch's function."""
    if not torch._C._is_any_autocast_enabled():
        return tensors
    return [_cast(each) if each is not None else None for each in tensors]


def _cast(x: Tensor) -> Tensor:
    kind = x.device.type
    if x.is_floating_point() and x.dtype is not torch.float64 and torch.is_autocast_enabled(kind):
        return x.to(torch.get_autocast_dtype(kind))
    return x


def is_native(q: Tensor, k: Tensor, v: Tensor) -> bool:
    """Whether `attention` takes the batches and heads as they are."""
    if not q.ndim == k.ndim == v.ndim == 4:
        return False
    (batch, heads, _, _), (key_batch, key_heads, _, _) = q.shape, k.shape
    return batch == key_batch == v.shape[0] and 0 < key_heads == v.shape[1] <= heads


def _check_tokens(name: str, tokens: Tensor) -> None:
    if not isinstance(tokens, Tensor) or tokens.is_nested:
        kind = "nested tensor" if isinstance(tokens, Tensor) else type(tokens).__name__
        raise TypeError(f"{_OP}: {name} is a {kind}; pass an ordinary tensor")
    if tokens.ndim < 2:
        raise ValueError(f"{_OP}: {name} has shape {list(tokens.shape)}; pass [..., tokens, dim]")


def _rule_of(bias: Any, is_causal: bool) -> bool | str:
    if is_causal:
        raise ValueError(f"{_OP}: attn_mask is a CausalBias and is_causal is set; pass only one")
    return True if bias.variant.name == "LOWER_RIGHT" else "top_left"


def _broadcast(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, grouped: bool) -> Any:
    """The result's leading dimensions, and then the operands with one batch and their heads."""
    heads = [each.shape[-3] if each.ndim > 2 else 1 for each in (q, k, v)]
    shapes = [tuple(each.shape[:-2]) for each in (q, k, v)]
    for index in 1, 2:
        if grouped and heads[index] > 1 and heads[0] % heads[index] == 0:
            shapes[index] = (*shapes[index][:-1], heads[0])
    leading = _common(shapes)
    if leading is None:
        raise ValueError(
            f"{_OP}: query, key and value have shapes {list(q.shape)}, {list(k.shape)} and "
            f"{list(v.shape)}; pass leading dimensions that broadcast, or heads that divide the "
            "query's and enable_gqa=True"
        )
    *batch, query_heads = leading or (1,)
    # Heads that queries share are not repeated, unless keys and values share them differently.
    key_heads = heads[1] if heads[2] in (1, heads[1]) else heads[2] if heads[1] == 1 else heads[0]
    k, v = (_flattened(each, batch, key_heads) for each in (k, v))
    if mask is not None:
        scores = (*leading, q.shape[-2], k.shape[-2])
        if _common([tuple(mask.shape), scores]) != scores:
            raise ValueError(
                f"{_OP}: attn_mask has shape {list(mask.shape)}; pass one that broadcasts to "
                f"{list(scores)}"
            )
        mask = _flattened(mask, batch, mask.shape[-3]) if mask.ndim > 3 else mask
    return leading, _flattened(q, batch, query_heads), k, v, mask


def _common(shapes: list[tuple[int, ...]]) -> tuple[int, ...] | None:
    try:
        return tuple(torch.broadcast_shapes(*shapes))  # type: ignore[no-untyped-call]
    except RuntimeError:
        return None


def _flattened(x: Tensor, batch: list[int], heads: int) -> Tensor:
    """As [batch, heads, rows, columns]: a view, unless strides cannot express it."""
    if x.ndim > 2 and x.shape[-3] not in (1, heads):
        x = x.repeat_interleave(heads // x.shape[-3], -3)
    last = heads, *x.shape[-2:]
    return x.expand(*batch, *last).reshape(math.prod(batch), *last)
