"""Linear layers with their outputs or their inputs split between ranks."""

from __future__ import annotations

import copy
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from onchip._weight import Weight
from onchip.parallel._groups import gather, group_of
from onchip.torch._library import define, wants_gradient
from onchip.torch._linear import Linear, multiply


class _InGroup(nn.Module):
    group: dist.ProcessGroup

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """A process group cannot be copied, so the copy shares it."""
        memo[id(self.group)] = self.group
        original: Any = self
        twin = memo[id(self)] = object.__new__(type(original))
        twin.__setstate__(copy.deepcopy(original.__getstate__(), memo))
        return twin


class ColumnParallelLinear(Linear, _InGroup):
    """This rank's outputs: `weight` is `whole.shard(0, rank, size)`, and `bias` is cut alike."""

    def __init__(
        self,
        weight: Weight,
        bias: Tensor | None = None,
        *,
        group: Any = None,
        gather_output: bool = False,
    ) -> None:
        super().__init__(weight, bias)
        self.group, self.gather_output = group_of("ColumnParallelLinear", group), gather_output

    def _product(self, x: Tensor) -> Any:
        y = super()._product(x)
        if not self.gather_output:
            return y
        return _tied(torch.cat(gather(y.detach(), self.group), -1), y)


class RowParallelLinear(Linear, _InGroup):
    """This rank's inputs: `weight` is `whole.shard(1, rank, size)`, and `bias` is whole."""

    def __init__(self, weight: Weight, bias: Tensor | None = None, *, group: Any = None) -> None:
        super().__init__(weight, bias)
        self.group = group_of("RowParallelLinear", group)

    def _product(self, x: Tensor, residual: Tensor | None = None) -> Any:
        partial = multiply(self, x, out_dtype=torch.float32)
        return _total(partial, self.group, x.dtype, self._parameters["bias"], residual)


class DenseRowParallelLinear(_InGroup):
    """The same for a layer that is not 4-bit. Its partial result has x's precision."""

    def __init__(self, share: nn.Linear, group: dist.ProcessGroup) -> None:
        super().__init__()
        self.weight, self.bias, self.group = share.weight, share.bias, group

    def forward(self, x: Tensor) -> Any:
        partial = nn.functional.linear(x, self.weight)
        return _total(partial.float(), self.group, partial.dtype, self.bias)


def _total(
    partial: Tensor, group: dist.ProcessGroup, dtype: torch.dtype, *terms: Tensor | None
) -> Any:
    """Rounded once, after the ranks' float32 results and the terms are added."""
    total = partial.detach()
    dist.all_reduce(total, group=group)
    for term in terms:
        if term is not None:
            total = total + term
    return _tied(total.to(dtype), partial)


def _copy(result: Tensor, source: Tensor) -> Tensor:
    return result.clone()


def _tied(result: Tensor, source: Tensor) -> Any:
    """Autograd does not see a collective, and would give wrong gradients in silence."""
    return torch.ops.onchip.tie(result, source) if wants_gradient(source) else result


# An op, since the compiler traces an autograd function's backward pass and would meet its error.
define("tie(Tensor result, Tensor source)", _copy, _copy)
