"""Softmax, and attention up to its probabilities."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from onchip import _core, _devices, _outputs
from onchip._arrays import Array, as_integer, as_real, dtype_name, optional_view, view

if TYPE_CHECKING:
    from onchip._core import View

_REDUCTIONS = {"sum": 1, "max": 2}


def softmax(
    x: Array,
    dim: int = -1,
    *,
    scale: float = 1.0,
    mask: Array | None = None,
    causal: bool | str = False,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """softmax(scale * x + mask) along `dim`. `out` may be x.

    A boolean mask keeps what is true, a float mask is added, and both broadcast. `causal=True`
    aligns the last row with the last column, and "top_left" the first with the first. A row with
    nothing kept gives zeros. `device="tenstorrent"` sends bfloat16 host arrays to that chip.
    """
    check_output("softmax", out)
    return run_softmax(x, dim, scale, mask, causal, out, device=device)


def attention_probs(
    q: Array,
    k: Array,
    *,
    scale: float | None = None,
    mask: Array | None = None,
    causal: bool | str = False,
    window: int | None = None,
    softcap: float | None = None,
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """softmax(scale * q @ k.T + mask), as [batch, heads, queries, keys].

    q and k are [batch, heads, tokens, dim], and k's heads may divide q's. `scale` defaults to
    1 / sqrt(dim); `mask`, `causal` and `device` are those of `softmax`. With `causal`, `window`
    keeps that many keys up to the query's own. `softcap` bounds scaled scores by softcap * tanh.
    """
    check_output("attention_probs", out)
    return run_attention(q, k, None, scale, mask, causal, window, softcap, out, device=device)


def attention_key_scores(
    q: Array,
    k: Array,
    *,
    reduce: str = "sum",
    scale: float | None = None,
    mask: Array | None = None,
    causal: bool | str = False,
    window: int | None = None,
    softcap: float | None = None,
    out: Array | None = None,
) -> Array:
    """The "sum" or "max" of `attention_probs` over the queries, as float32 [batch, heads, keys].

    The probabilities are never stored, so memory is linear in the length.
    """
    check_output("attention_key_scores", out)
    return run_attention(q, k, reduction(reduce), scale, mask, causal, window, softcap, out)


def run_softmax(
    x: Array,
    dim: int,
    scale: float,
    mask: Array | None,
    causal: bool | str,
    out: Array | None,
    overlap: bool = True,
    device: str | None = None,
) -> Array:
    """A float64 `out` selects the reference. Only benchmarks turn `overlap` off."""
    op = "softmax"
    x_view = view(op, "x", x)
    mask_view = optional_view(op, "mask", mask)
    options = options_of(op, scale, causal, None, None, overlap)
    result = _outputs.new_like(x, x.shape or (1,)) if out is None else out
    out_view = view(op, "out", result)
    gradient = _outputs.wants_gradient(op, out, x, mask)
    if _is_sent(op, device):
        x_view, out_view = _devices.sent(op, "x", x_view), _devices.sent(op, "out", out_view)
        mask_view = mask_view and _devices.sent(op, "mask", mask_view)
    stream = _devices.current_stream(x_view.device)
    _core.softmax(x_view, as_integer(op, "dim", dim, 32), mask_view, out_view, options, stream)
    return _outputs.finish(result, out, gradient, x, mask)


def run_attention(
    q: Array,
    k: Array,
    reduce: int | None,
    scale: float | None,
    mask: Array | None,
    causal: bool | str,
    window: int | None,
    softcap: float | None,
    out: Array | None,
    overlap: bool = True,
    device: str | None = None,
) -> Array:
    """`out` and `overlap` are those of `run_softmax`."""
    op, q_view, k_view, shape = attention_operands(q, k, reduce)
    mask_view = optional_view(op, "mask", mask)
    options = options_of(op, scale_for(q, scale), causal, window, softcap, overlap)
    result = _outputs.new_like(q, shape, float32=bool(reduce)) if out is None else out
    out_view = view(op, "out", result)
    gradient = _outputs.wants_gradient(op, out, q, k, mask)
    if _is_sent(op, device):
        q_view, k_view = _devices.sent(op, "q", q_view), _devices.sent(op, "k", k_view)
        out_view = _devices.sent(op, "out", out_view)
        mask_view = mask_view and _devices.sent(op, "mask", mask_view)
    stream = _devices.current_stream(q_view.device)
    scratch = 0, 0
    if q_view.device >= 0:
        tokens = _loadable(q), _loadable(k)
        q_view = q_view if tokens[0] is q else view(op, "q", tokens[0])
        k_view = k_view if tokens[1] is k else view(op, "k", tokens[1])
        if reduce:
            buffer = q.new_empty(_core.key_scores_scratch(q_view) // q.itemsize)
            scratch = buffer.data_ptr(), buffer.nbytes
    _core.attention_probs(
        q_view, k_view, mask_view, out_view, reduce or 0, options, *scratch, stream
    )
    return _outputs.finish(result, out, gradient, q, k, mask)


def attention_operands(
    q: Array, k: Array, reduce: int | None
) -> tuple[str, View, View, tuple[int, ...]]:
    """The operation's name, the views of q and k, and the result's shape."""
    op = "attention_key_scores" if reduce else "attention_probs"
    q_view, k_view = tokens_view(op, "q", q), tokens_view(op, "k", k)
    batch, heads, queries, _ = q.shape
    keys = k.shape[2]
    return op, q_view, k_view, (batch, heads, keys) if reduce else (batch, heads, queries, keys)


def tokens_view(op: str, name: str, array: Array) -> View:
    result = view(op, name, array)
    if result.ndim != 4:
        shape = list(array.shape)
        raise ValueError(f"{op}: {name} has shape {shape}; pass [batch, heads, tokens, dim]")
    return result


def scale_for(q: Array, given: float | None) -> float:
    return float(max(q.shape[3], 1) ** -0.5) if given is None else given


def reduction(name: Any) -> int:
    if not isinstance(name, str) or name not in _REDUCTIONS:
        raise ValueError(f"attention_key_scores: reduce is {name!r}; pass 'sum' or 'max'")
    return _REDUCTIONS[name]


def _is_sent(op: str, device: Any) -> bool:
    if device is not None and str(device) != "tenstorrent":
        raise ValueError(
            f"{op}: device is {device!r}; pass 'tenstorrent', or None to run where the arrays are"
        )
    return device is not None


def _loadable(tokens: Array) -> Array:
    """A GPU's copy engine needs contiguous tokens at multiples of 16 bytes."""
    if isinstance(tokens, np.ndarray):
        return tokens
    batch, head, token, element = tokens.stride()
    if element == 1 and (batch | head | token) % 8 == 0 and tokens.data_ptr() % 16 == 0:
        return tokens
    return tokens.new_empty(tokens.shape).copy_(tokens.detach())


def check_output(op: str, out: Array | None) -> None:
    if out is None:
        return
    _outputs.check_writable(op, out)
    if getattr(out, "itemsize", 0) == 8 and dtype_name(out.dtype) == "float64":
        raise TypeError(f"{op}: out is float64; pass the result's dtype, or use onchip.reference")


def options_of(
    op: str, scale: Any, causal: Any, window: Any, softcap: Any, overlap: bool
) -> tuple[float, float, int, int, bool]:
    """The fields of onchip_score_options."""
    if type(scale) is float and type(causal) is bool and window is None and softcap is None:
        return scale, 0.0, int(causal), 0, overlap  # the usual case
    if not isinstance(causal, int | str | np.bool_) or causal not in (False, True, "top_left"):
        raise ValueError(f"{op}: causal is {causal!r}; pass False, True or 'top_left'")
    for name, value in ("scale", scale), ("softcap", 1 if softcap is None else softcap):
        as_real(op, name, value)
    window = None if window is None else as_integer(op, "window", window)
    # In C, 0 means none.
    for name, value in ("window", window), ("softcap", softcap):
        if value == 0:
            raise ValueError(f"{op}: {name} is 0; pass a positive number, or None")
    alignment = 2 if causal == "top_left" else int(causal)
    return float(scale), float(softcap or 0), alignment, window or 0, overlap
