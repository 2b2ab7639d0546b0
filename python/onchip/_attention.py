"""Whole attention, over dense, packed or paged sequences."""

from __future__ import annotations

from typing import Any

import numpy as np

from onchip import _core, _devices, _outputs, _scores
from onchip._arrays import Array, optional_view, view
from onchip._fusions import AttentionFusions

_NAMES = {
    "attention": ("q", "k", "v", "q_offsets", "k_offsets", "mask"),
    "paged_attention": ("q", "k_pages", "v_pages", "page_table", "lengths", "mask"),
}


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    scale: float | None = None,
    mask: Array | None = None,
    causal: bool | str = False,
    window: int | None = None,
    softcap: float | None = None,
    q_offsets: Array | None = None,
    k_offsets: Array | None = None,
    return_lse: bool = False,
    out: Array | None = None,
) -> Any:
    """attention_probs(q, k) @ v, as [batch, heads, queries, v's dim], with no scores stored.

    With offsets, a batch of one holds sequences end to end: sequence i has the tokens from
    offset i up to offset i + 1. `return_lse` also gives the natural log of each row's sum of
    exponentials, as float32 [batch, heads, queries].
    """
    _scores.check_output("attention", out)
    inputs = q, k, v, q_offsets, k_offsets, mask
    return run("attention", inputs, scale, causal, window, softcap, return_lse, out)


def paged_attention(
    q: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    lengths: Array,
    *,
    scale: float | None = None,
    mask: Array | None = None,
    causal: bool | str = True,
    window: int | None = None,
    softcap: float | None = None,
    return_lse: bool = False,
    out: Array | None = None,
    k: Array | None = None,
    v: Array | None = None,
    q_norm: Array | None = None,
    k_norm: Array | None = None,
    norm_eps: float = 1e-6,
    inv_freq: Array | None = None,
    rope_factor: float = 1.0,
) -> Any:
    """`attention` against a cache of [pages, key heads, slots, dim], with any strides.

    Sequence b has lengths[b] keys, of which key j is in slot j % slots of page
    page_table[b, j // slots]. Its queries are its last tokens, so `causal` is the default.

    If given, those tokens' `k` and `v` are first stored in the cache. Before that, each head of
    q and k may get an RMSNorm, and RoPE with the inverse frequencies `inv_freq`.
    """
    _scores.check_output("paged_attention", out)
    inputs = q, k_pages, v_pages, page_table, lengths, mask
    fusions = None
    if not (k is v is q_norm is k_norm is inv_freq is None):
        fusions = AttentionFusions(k, v, q_norm, k_norm, norm_eps, inv_freq, rope_factor)
    options = scale, causal, window, softcap
    return run("paged_attention", inputs, *options, return_lse, out, fusions=fusions)


def run(
    op: str,
    inputs: tuple[Array, ...],
    scale: float | None,
    causal: bool | str,
    window: int | None,
    softcap: float | None,
    return_lse: bool,
    out: Array | None,
    exact: bool = False,
    overlap: bool = True,
    fusions: AttentionFusions | None = None,
) -> Any:
    """`exact` selects the reference."""
    paged, names = op == "paged_attention", _NAMES[op]
    q, k, v, first, second, mask = inputs
    tokens = [
        _scores.tokens_view(op, names[0], q),
        _scores.tokens_view(op, names[1], k),
        _scores.tokens_view(op, names[2], v),
    ]
    others = (
        optional_view(op, names[3], first),
        optional_view(op, names[4], second),
        optional_view(op, names[5], mask),
    )
    options = _scores.options_of(op, _scores.scale_for(q, scale), causal, window, softcap, overlap)
    batch, heads, queries, _ = q.shape
    new = _new_exact if exact else _outputs.new_like
    result = new(q, (batch, heads, queries, v.shape[3]), False) if out is None else out
    lse = new(q, (batch, heads, queries), True) if return_lse else None
    outputs = view(op, "out", result), optional_view(op, "lse", lse)
    fused: tuple[Any, ...] = ()
    written: tuple[Array, ...] = ()
    if fusions is not None:
        fused, inputs = fusions.fields(), (*inputs, *fusions)
        if fusions.k is not None:
            written = k, v
            _outputs.check_writable(op, k, names[1])
            _outputs.check_writable(op, v, names[2])
    gradient = _outputs.wants_gradient(op, out, *inputs)
    stream = _devices.current_stream(tokens[0].device)
    scratch = 0, 0
    if tokens[0].device >= 0:
        # A paged cache is too large to copy, and is refused instead.
        loaded = [_scores._loadable(array) for array in inputs[: 1 if paged else 3]]
        for index, array in enumerate(loaded):
            if array is not inputs[index]:
                tokens[index] = view(op, names[index], array)
        buffer = q.new_empty(_core.attention_scratch(tokens[0], tokens[2]) // q.itemsize)
        scratch = buffer.data_ptr(), buffer.nbytes
    _core.attention(paged, (*tokens, *others, *outputs), options, *scratch, stream, fused)
    for pages in written:
        _outputs.mark_written(pages)
    result = _outputs.finish(result, out, gradient, *inputs)
    return result if lse is None else (result, _outputs.finish(lse, None, gradient, *inputs))


def _new_exact(_x: Array, shape: tuple[int, ...], _float32: bool) -> Array:
    return np.empty(shape, np.float64)
