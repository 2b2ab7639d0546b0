"""Defining custom ops, which tracers record in place of the calls inside them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from onchip._autograd import refuse_backward

SCORE_OPTIONS = "float? scale, str causal, SymInt? window, float? softcap"

_library = torch.library.Library("onchip", "DEF")  # type: ignore[no-untyped-call]
_jit: Any = torch.jit  # untyped


def runs_eagerly(x: Tensor) -> bool:
    """Whether a call may skip the dispatcher, which takes longer than a small kernel."""
    return not torch.compiler.is_compiling() and type(x) is Tensor and not _jit.is_tracing()


def wants_gradient(*inputs: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)


def causal_of(text: str) -> bool | str:
    """A schema has no unions."""
    return {"False": False, "True": True}.get(text, text)


def options_of(scale: float | None, causal: str, window: int | None, softcap: float | None) -> Any:
    """The keywords for the values of SCORE_OPTIONS."""
    return {"scale": scale, "causal": causal_of(causal), "window": window, "softcap": softcap}


def define(
    schema: str, run: Callable[..., Any], allocate: Callable[..., Any], result: str = "Tensor"
) -> None:
    name = _library.define(f"{schema} -> {result}")  # type: ignore[no-untyped-call]
    _library.impl(name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"onchip::{name}", allocate, lib=_library)
    torch.library.register_autograd(
        f"onchip::{name}", _backward, setup_context=_remember, lib=_library
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.inputs = [
        (each.shape, each.dtype) if isinstance(each, Tensor) and each.requires_grad else None
        for each in inputs
    ]


def _backward(ctx: Any, gradient: Tensor | list[Tensor]) -> tuple[Tensor | None, ...]:
    """The compiler traces this even if it never runs, so the raising is an op too."""
    if isinstance(gradient, list):  # an op that depends on no real gradient could move forward
        gradient = torch.stack([each.sum().float() for each in gradient])
    return tuple(each and torch.ops.onchip.no_backward(gradient, *each) for each in ctx.inputs)


define(
    "no_backward(Tensor gradient, SymInt[] shape, ScalarType dtype)",
    refuse_backward,
    lambda gradient, shape, dtype: gradient.new_empty(shape, dtype=dtype),
)
