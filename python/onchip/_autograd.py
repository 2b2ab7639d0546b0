"""Makes a backward pass through onchip raise, where it would otherwise give no gradient."""

from typing import Any, NoReturn

import torch


def refuse_backward(*arguments: Any) -> NoReturn:
    raise RuntimeError("onchip has no backward pass; detach its inputs or use torch.no_grad()")


class _WithoutBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, *inputs: Any) -> torch.Tensor:
        ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> NoReturn:
        refuse_backward()


def without_backward(result: torch.Tensor, *inputs: Any) -> Any:
    function: Any = _WithoutBackward  # only some versions of PyTorch give `apply` a type
    return function.apply(result, *inputs)
