"""Whole attention as custom ops."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import onchip
from onchip import _scores
from onchip.torch._library import SCORE_OPTIONS, define, options_of, runs_eagerly, wants_gradient

_GPU_DIM_MULTIPLE = 8
_GPU_MAX_DIM = 256


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    mask: Tensor | None = None,
    causal: bool | str = False,
    window: int | None = None,
    softcap: float | None = None,
    q_offsets: Tensor | None = None,
    k_offsets: Tensor | None = None,
    return_lse: bool = False,
    tokens_first: bool = False,
) -> Any:
    """`onchip.attention` as a custom op, which copies and pads what a GPU would refuse.

    With `tokens_first`, the result lies in memory as [batch, tokens, heads, dim].
    """
    direct = runs_eagerly(q) and not wants_gradient(q, k, v, mask)
    run = _attention if direct else torch.ops.onchip.attention
    options = scale, str(causal), window, softcap
    results = run(q, k, v, q_offsets, k_offsets, mask, return_lse, tokens_first, *options)
    return tuple(results) if return_lse else results[0]


def paged_attention(
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    *,
    scale: float | None = None,
    mask: Tensor | None = None,
    causal: bool | str = True,
    window: int | None = None,
    softcap: float | None = None,
    return_lse: bool = False,
    tokens_first: bool = False,
) -> Any:
    """`onchip.paged_attention` as a custom op. `tokens_first` is that of `attention`."""
    direct = runs_eagerly(q) and not wants_gradient(q, k_pages, v_pages, mask)
    run = _paged_attention if direct else torch.ops.onchip.paged_attention
    inputs = q, k_pages, v_pages, page_table, lengths, mask
    results = run(*inputs, return_lse, tokens_first, scale, str(causal), window, softcap)
    return tuple(results) if return_lse else results[0]


def has_kernel(q: Tensor, v: Tensor) -> bool:
    """Whether `attention` runs on this device with this dtype and these head sizes."""
    if q.is_cuda:
        fits = q.shape[-1] <= _GPU_MAX_DIM and v.shape[-1] <= _GPU_MAX_DIM
        return fits and q.dtype in (torch.float16, torch.bfloat16)
    return q.is_cpu and q.dtype in (torch.float16, torch.bfloat16, torch.float32)


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_offsets: Tensor | None,
    k_offsets: Tensor | None,
    mask: Tensor | None,
    return_lse: bool,
    tokens_first: bool,
    *options: Any,
) -> list[Tensor]:
    out = _new_output("attention", q, k, v, tokens_first)
    run = attend_fitted if q.is_cuda else onchip.attention
    others: Any = {"mask": mask, "q_offsets": q_offsets, "k_offsets": k_offsets}
    results = run(q, k, v, out=out, return_lse=return_lse, **others, **options_of(*options))
    return [out, results[1]] if return_lse else [out]


def attend_fitted(
    q: Tensor, k: Tensor, v: Tensor, *, out: Tensor, scale: float | None, **options: Any
) -> Any:
    """`onchip.attention` on heads as wide as a GPU needs. Zeros in a head change no score."""
    scale = _scores.scale_for(q, scale)
    if q.shape[3] == k.shape[3]:  # or padding could hide the mistake
        q, k = _padded(q), _padded(k)
    v = _padded(v)
    if v.shape[3] == out.shape[3]:
        return onchip.attention(q, k, v, scale=scale, out=out, **options)
    wide = out.new_empty(*out.shape[:3], v.shape[3])
    results = onchip.attention(q, k, v, scale=scale, out=wide, **options)
    out.copy_(wide[..., : out.shape[3]])
    return (out, results[1]) if options["return_lse"] else out


def _padded(tokens: Tensor) -> Tensor:
    missing = -tokens.shape[3] % _GPU_DIM_MULTIPLE
    return torch.nn.functional.pad(tokens, (0, missing)) if missing else tokens


def _paged_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    mask: Tensor | None,
    return_lse: bool,
    tokens_first: bool,
    *options: Any,
) -> list[Tensor]:
    out = _new_output("paged_attention", q, k, v, tokens_first)
    results = onchip.paged_attention(
        q, k, v, page_table, lengths, mask=mask, out=out, return_lse=return_lse,
        **options_of(*options),
    )  # fmt: skip
    return [out, results[1]] if return_lse else [out]


def _new_output(op: str, q: Tensor, k: Tensor, v: Tensor, tokens_first: bool) -> Tensor:
    if not q.ndim == k.ndim == v.ndim == 4:
        raise ValueError(
            f"{op}: q, k and v have shapes {list(q.shape)}, {list(k.shape)} and {list(v.shape)}; "
            "pass [batch, heads, tokens, dim]"
        )
    if q.dtype is torch.float64:  # or the error would name an `out` that the caller never passed
        raise TypeError(f"{op}: q is float64; pass float16 or bfloat16, or float32 on the CPU")
    (batch, heads, tokens, _), dim = q.shape, v.shape[3]
    if not tokens_first:
        return q.new_empty(batch, heads, tokens, dim)
    strides = tokens * heads * dim, dim, heads * dim, 1
    return q.new_empty_strided((batch, heads, tokens, dim), strides)


def _define(op: str, inputs: str, run: Any) -> None:
    def allocate(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> list[Tensor]:
        return_lse, tokens_first = others[3:5]
        out = _new_output(op, q, k, v, tokens_first)
        return [out, q.new_empty(q.shape[:3], dtype=torch.float32)] if return_lse else [out]

    others = f"Tensor? mask, bool return_lse, bool tokens_first, {SCORE_OPTIONS}"
    define(f"{op}(Tensor q, Tensor k, Tensor v, {inputs}, {others})", run, allocate, "Tensor[]")


_define("attention", "Tensor? q_offsets, Tensor? k_offsets", _attention)
_define("paged_attention", "Tensor page_table, Tensor lengths", _paged_attention)
