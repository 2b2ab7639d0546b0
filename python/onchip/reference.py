"""The operations in plain fp64 on the CPU: slow, and the oracle for tests and `onchip check`."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import numpy.typing as npt

from onchip import _attention, _core, _scores, _tokens
from onchip._arrays import Array, on_host, optional_view, view
from onchip._fusions import AttentionFusions, LinearFusions
from onchip._weight import Weight, check_weight

__all__ = [
    "attention",
    "attention_key_scores",
    "attention_probs",
    "linear",
    "output_head",
    "paged_attention",
    "sample",
    "softmax",
]


def linear(
    x: Array,
    w: Weight,
    bias: Array | None = None,
    *,
    norm: Array | None = None,
    norm_eps: float = 1e-6,
    activation: str | None = None,
    residual: Array | None = None,
) -> npt.NDArray[np.float64]:
    """`onchip.linear` without rounding, for arguments on any device."""
    op = "linear"
    check_weight(op, "w", w)
    x, bias = on_host(x), on_host(bias)
    fusions = LinearFusions(on_host(norm), norm_eps, activation, on_host(residual))
    x_view, bias_view = view(op, "x", x), optional_view(op, "bias", bias)
    exact = np.empty((*x.shape[:-1], fusions.width(w.shape[0])), np.float64)
    _core.reference_linear(x_view, w._unpack(), bias_view, fusions.fields(), view(op, "out", exact))
    return exact


def output_head(x: Array, w: Array, *, norm: Array | None = None, norm_eps: float = 1e-6) -> Array:
    """`onchip.output_head` without rounding, as a NumPy array."""
    return _tokens.run_head(on_host(x), on_host(w), on_host(norm), norm_eps, exact=True)


def sample(
    logits: Array,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = 0,
    counters: Array | None = None,
) -> Array:
    """`onchip.sample` without rounding, as a NumPy array."""
    sampling = _tokens.sampling_of("sample", temperature, top_k, top_p, seed)
    return _tokens.run_sample(on_host(logits), on_host(counters), sampling, exact=True)


def softmax(
    x: Array,
    dim: int = -1,
    *,
    scale: float = 1.0,
    mask: Array | None = None,
    causal: bool | str = False,
) -> Array:
    """`onchip.softmax` without rounding, as a NumPy array."""
    x = on_host(x)
    exact = np.empty(getattr(x, "shape", ()), np.float64)
    return _scores.run_softmax(x, dim, scale, on_host(mask), causal, exact)


def attention_probs(q: Array, k: Array, **options: Any) -> Array:
    """`onchip.attention_probs` without rounding, as a NumPy array."""
    return _probs(q, k, None, **options)


def attention_key_scores(q: Array, k: Array, *, reduce: str = "sum", **options: Any) -> Array:
    """`onchip.attention_key_scores` without rounding, as a NumPy array."""
    return _probs(q, k, _scores.reduction(reduce), **options)


def _probs(
    q: Array,
    k: Array,
    reduce: int | None,
    *,
    scale: float | None = None,
    mask: Array | None = None,
    causal: bool | str = False,
    window: int | None = None,
    softcap: float | None = None,
) -> Array:
    q, k, mask = on_host(q), on_host(k), on_host(mask)
    *_, shape = _scores.attention_operands(q, k, reduce)
    exact = np.empty(shape, np.float64)
    return _scores.run_attention(q, k, reduce, scale, mask, causal, window, softcap, exact)


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    q_offsets: Array | None = None,
    k_offsets: Array | None = None,
    **options: Any,
) -> Any:
    """`onchip.attention` without rounding, as NumPy arrays."""
    return _attend("attention", (q, k, v, q_offsets, k_offsets), **options)


def paged_attention(
    q: Array,
    k_pages: Array,
    v_pages: Array,
    page_table: Array,
    lengths: Array,
    *,
    k: Array | None = None,
    v: Array | None = None,
    q_norm: Array | None = None,
    k_norm: Array | None = None,
    norm_eps: float = 1e-6,
    inv_freq: Array | None = None,
    rope_factor: float = 1.0,
    **options: Any,
) -> Any:
    """`onchip.paged_attention` without rounding, as NumPy arrays. It appends to a copy."""
    if k is not None:
        k_pages, v_pages = (copy.deepcopy(on_host(pages)) for pages in (k_pages, v_pages))
    fusions = AttentionFusions._make(
        map(on_host, (k, v, q_norm, k_norm, norm_eps, inv_freq, rope_factor))
    )
    inputs = q, k_pages, v_pages, page_table, lengths
    return _attend("paged_attention", inputs, fusions, **{"causal": True, **options})


def _attend(
    op: str,
    inputs: tuple[Array, ...],
    fusions: AttentionFusions | None = None,
    /,
    *,
    scale: float | None = None,
    mask: Array | None = None,
    causal: bool | str = False,
    window: int | None = None,
    softcap: float | None = None,
    return_lse: bool = False,
) -> Any:
    inputs = tuple(map(on_host, (*inputs, mask)))
    return _attention.run(
        op, inputs, scale, causal, window, softcap, return_lse, None, exact=True, fusions=fusions
    )
