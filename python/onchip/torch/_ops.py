"""onchip's operations as custom ops, which tracers record in place of the calls inside them."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import onchip
from onchip._autograd import refuse_backward
from onchip._weight import Weight

_library = torch.library.Library("onchip", "DEF")  # type: ignore[no-untyped-call]

# By address. Only these buffers are known to be settled; a copy that a framework made is not.
_weights: weakref.WeakValueDictionary[int, Weight] = weakref.WeakValueDictionary()


def operands_of(weight: Weight) -> tuple[Tensor, list[int]]:
    """The buffer and the descriptor that onchip::linear takes."""
    buffer = weight._as_tensor()
    _weights[buffer.data_ptr()] = weight
    return buffer, weight._packed.fields()


def runs_eagerly(x: Tensor) -> bool:
    """Whether a call may skip the dispatcher, which takes longer than a small kernel."""
    return not torch.compiler.is_compiling() and type(x) is Tensor


def softmax(
    x: Tensor,
    dim: int = -1,
    *,
    scale: float = 1.0,
    mask: Tensor | None = None,
    causal: bool | str = False,
) -> Tensor:
    """`onchip.softmax` as a custom op."""
    result: Tensor = torch.ops.onchip.softmax(x, mask, dim, scale, str(causal))
    return result


def attention_probs(
    q: Tensor,
    k: Tensor,
    *,
    scale: float | None = None,
    mask: Tensor | None = None,
    causal: bool | str = False,
    window: int | None = None,
    softcap: float | None = None,
) -> Tensor:
    """`onchip.attention_probs` as a custom op."""
    options = scale, str(causal), window, softcap
    result: Tensor = torch.ops.onchip.attention_probs(q, k, mask, *options)
    return result


def attention_key_scores(
    q: Tensor,
    k: Tensor,
    *,
    reduce: str = "sum",
    scale: float | None = None,
    mask: Tensor | None = None,
    causal: bool | str = False,
    window: int | None = None,
    softcap: float | None = None,
) -> Tensor:
    """`onchip.attention_key_scores` as a custom op."""
    options = scale, str(causal), window, softcap
    result: Tensor = torch.ops.onchip.attention_key_scores(q, k, mask, reduce, *options)
    return result


def _linear(x: Tensor, packed: Tensor, bias: Tensor | None, fields: list[int]) -> Any:
    weight = _weights.get(packed.data_ptr()) or Weight._viewing(packed, fields)
    return onchip.linear(x, weight, bias)


def _softmax(x: Tensor, mask: Tensor | None, dim: int, scale: float, causal: str) -> Any:
    return onchip.softmax(x, dim, scale=scale, mask=mask, causal=_causal(causal))


def _causal(text: str) -> bool | str:
    """A schema has no unions."""
    return {"False": False, "True": True}.get(text, text)


def _options(scale: float | None, causal: str, window: int | None, softcap: float | None) -> Any:
    return {"scale": scale, "causal": _causal(causal), "window": window, "softcap": softcap}


def _attention_probs(q: Tensor, k: Tensor, mask: Tensor | None, *options: Any) -> Any:
    return onchip.attention_probs(q, k, mask=mask, **_options(*options))


def _key_scores(q: Tensor, k: Tensor, mask: Tensor | None, reduce: str, *options: Any) -> Any:
    return onchip.attention_key_scores(q, k, reduce=reduce, mask=mask, **_options(*options))


def _define(schema: str, run: Callable[..., Any], allocate: Callable[..., Tensor]) -> None:
    name = _library.define(f"{schema} -> Tensor")  # type: ignore[no-untyped-call]
    _library.impl(name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"onchip::{name}", allocate, lib=_library)
    torch.library.register_autograd(
        f"onchip::{name}", _backward, setup_context=_remember, lib=_library
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.inputs = [
        (each.shape, each.dtype) if isinstance(each, Tensor) and each.requires_grad else None
        for each in inputs
    ]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """The compiler traces this even if it never runs, so the raising is an op too."""
    return tuple(each and torch.ops.onchip.no_backward(gradient, *each) for each in ctx.inputs)


_SCORE_OPTIONS = "float? scale, str causal, SymInt? window, float? softcap"
_define(
    "no_backward(Tensor gradient, SymInt[] shape, ScalarType dtype)",
    refuse_backward,
    lambda gradient, shape, dtype: gradient.new_empty(shape, dtype=dtype),
)
_define(
    "linear(Tensor x, Tensor packed, Tensor? bias, int[] fields)",
    _linear,
    lambda x, packed, bias, fields: x.new_empty((*x.shape[:-1], fields[0])),
)
_define(
    "softmax(Tensor x, Tensor? mask, int dim, float scale, str causal)",
    _softmax,
    lambda x, *_: x.new_empty(x.shape),
)
_define(
    f"attention_probs(Tensor q, Tensor k, Tensor? mask, {_SCORE_OPTIONS})",
    _attention_probs,
    lambda q, k, *_: q.new_empty((*q.shape[:3], k.shape[2])),
)
_define(
    f"attention_key_scores(Tensor q, Tensor k, Tensor? mask, str reduce, {_SCORE_OPTIONS})",
    _key_scores,
    lambda q, k, *_: q.new_empty((*q.shape[:2], k.shape[2]), dtype=torch.float32),
)
