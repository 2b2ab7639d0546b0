"""Attention with the keys split between ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import onchip.torch
from onchip.parallel._groups import gather, group_of
from onchip.torch._library import wants_gradient


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    group: Any = None,
    lengths: Sequence[int] | None = None,
    scale: float | None = None,
    mask: Tensor | None = None,
    causal: bool | str = False,
    window: int | None = None,
    softcap: float | None = None,
    return_lse: bool = False,
) -> Any:
    """`onchip.attention` of the same q on every rank, over all ranks' keys in the order of rank.

    `mask` is for this rank's keys. `lengths` has each rank's number of keys; without it, `causal`
    makes the ranks exchange them, for which the host waits.
    """
    group = group_of("attention", group)
    options: Any = {"scale": scale, "softcap": softcap, "window": window, "return_lse": True}
    if causal in (True, "top_left") and q.ndim == k.ndim == v.ndim == 4:
        _check_before_slicing(q, k, v, mask)
        lengths = _lengths(k, lengths, group)
        first = 0 if causal == "top_left" else sum(lengths) - q.shape[2]
        out, lse = _causal(q, k, v, first - sum(lengths[: group.rank()]), mask, options)
    else:
        out, lse = onchip.torch.attention(q, k, v, mask=mask, causal=causal, **options)
    out, lse = merge_attention(out, lse, group=group)
    return (out, lse) if return_lse else out


def merge_attention(out: Tensor, lse: Tensor, *, group: Any = None) -> tuple[Tensor, Tensor]:
    """The result and the LSE over all ranks' keys, from those over each rank's own."""
    group = group_of("merge_attention", group)
    if lse.shape != out.shape[:-1] or lse.dtype is not torch.float32:
        raise ValueError(
            f"merge_attention: lse is {lse.dtype} {list(lse.shape)}; pass float32 "
            f"{list(out.shape[:-1])}, as return_lse gives it"
        )
    if wants_gradient(out, lse):
        raise RuntimeError("merge_attention: onchip has no backward pass; use torch.no_grad()")
    whole = torch.stack(gather(lse, group)).logsumexp(0)
    share = (lse - whole).exp().masked_fill(whole.isneginf(), 0)
    total = (out * share[..., None]).contiguous()
    dist.all_reduce(total, group=group)
    return total.to(out.dtype), whole


def _check_before_slicing(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> None:
    """Slices would hide these mistakes on some ranks, which would then wait for the others."""
    if v.shape[2] != k.shape[2]:
        raise ValueError(f"attention: v has {v.shape[2]} tokens but k has {k.shape[2]}")
    scores = [*q.shape[:3], k.shape[2]]
    if mask is not None:
        sizes = zip(reversed(mask.shape), reversed(scores), strict=False)
        if mask.ndim > 4 or any(size not in (1, needed) for size, needed in sizes):
            raise ValueError(
                f"attention: mask has shape {list(mask.shape)} but must broadcast to {scores}; "
                "pass the part for this rank's keys"
            )


def _lengths(k: Tensor, given: Sequence[int] | None, group: dist.ProcessGroup) -> Sequence[int]:
    if given is None:
        return torch.cat(gather(torch.tensor([k.shape[2]], device=k.device), group)).tolist()
    if len(given) != group.size() or given[group.rank()] != k.shape[2] or min(given) < 0:
        raise ValueError(
            f"attention: lengths is {list(given)}, but rank {group.rank()} of {group.size()} has "
            f"{k.shape[2]} keys; pass each rank's number of keys"
        )
    return given


def _causal(q: Tensor, k: Tensor, v: Tensor, first: int, mask: Tensor | None, options: Any) -> Any:
    """`first` is the first query's position, counted from this rank's first key."""
    num_queries, num_keys = q.shape[2], k.shape[2]
    if mask is not None:
        mask = mask.expand(*q.shape[:3], num_keys)

    def part(queries: slice, keys: slice, **rule: Any) -> Any:
        rule = options | {"mask": None if mask is None else mask[:, :, queries, keys]} | rule
        return onchip.torch.attention(q[:, :, queries], k[:, :, keys], v[:, :, keys], **rule)

    # The kernels align the last query with the last key, so queries past that key go apart.
    aligned = min(max(num_keys - first, 0), num_queries)
    # Also without a query, as this call checks the options.
    near = part(slice(aligned), slice(max(first + aligned, 0)), causal=True)
    if aligned == num_queries:
        return near
    rest, keys, rule = slice(aligned, None), slice(None), {}
    if (window := options["window"]) is not None:
        keys = slice(start := min(max(first + aligned - window + 1, 0), num_keys), None)
        positions = torch.arange(first + aligned, first + num_queries, device=q.device)
        kept = torch.arange(start, num_keys, device=q.device) > positions[:, None] - window
        rule["mask"] = kept if mask is None else _both(mask[:, :, rest, keys], kept)
    far = part(rest, keys, window=None, **rule)
    return [torch.cat(pair, 2) for pair in zip(near, far, strict=True)] if aligned else far


def _both(mask: Tensor, kept: Tensor) -> Tensor:
    return mask & kept if mask.dtype is torch.bool else mask.where(kept, -torch.inf)
