"""The module that stands in for torch.nn.Linear."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import onchip
from onchip import _devices
from onchip._weight import Weight, check_weight
from onchip.torch import _ops, _state
from onchip.torch._library import runs_eagerly


class Linear(nn.Module):
    """x @ weight.T + bias, for a 4-bit weight, which it shares with its caller."""

    bias: nn.Parameter | None
    _packed: Tensor

    def __init__(self, weight: Weight, bias: Tensor | None = None) -> None:
        super().__init__()
        check_weight("Linear", "weight", weight)
        _devices.resolve_for_torch("Linear", weight.device)
        self.out_features, self.in_features = weight.shape
        if bias is not None:
            bias = torch.as_tensor(bias).detach().to(weight.device)
            if bias.shape != (self.out_features,):
                raise ValueError(
                    f"Linear: bias has shape {list(bias.shape)} but must be [{self.out_features}]"
                )
            bias = nn.Parameter(bias, requires_grad=False)
        self.register_parameter("bias", bias)
        self._hold(weight)

    @property
    def weight(self) -> Weight:
        return self._weight

    def forward(self, x: Tensor) -> Any:
        if x.dtype is torch.float32 and torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        return self._product(x)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, bits=4"
        )

    def _product(self, x: Tensor) -> Any:
        return multiply(self, x, self._parameters["bias"])

    def _hold(self, weight: Weight, operands: tuple[Tensor, str] | None = None) -> None:
        self._weight = weight
        packed, self._descriptor = operands or _ops.operands_of(weight)
        self.register_buffer("_packed", packed, persistent=False)

    def _move(self, weight: Weight) -> None:
        self._hold(weight)

    def _tensors(self) -> dict[str, Tensor]:
        return _state.write(self._weight)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Each device has its own layout, so `fn` only tells where the weight should go."""
        weight = self._weight.to(fn(self._packed.new_empty(0)).device)
        packed, self._buffers["_packed"] = self._packed, None
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self._packed = packed
        if weight is not self._weight:
            self._move(weight)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """For copies and pickles. An empty tensor records the device, so map_location applies."""
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        buffers = self._buffers | {"_packed": self._packed.new_empty(0)}
        return state | {"_weight": self._pickled(), "_buffers": buffers, "_descriptor": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._unpickle(state["_weight"])

    def _pickled(self) -> Any:
        return self._tensors()

    def _unpickle(self, tensors: Any) -> None:
        self._hold(_state.read(tensors, _devices.resolve(self._packed.device)))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + key: each for key, each in self._tensors().items()})
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        own = {
            key[len(prefix) :]: each for key, each in state_dict.items() if key.startswith(prefix)
        }
        keys = _state.keys_of(own)
        if absent := [prefix + key for key in keys if key not in own]:
            missing_keys += absent
        else:
            try:
                weight = _state.read(own, self._weight._device)
                if weight.shape != (shape := (self.out_features, self.in_features)):
                    raise ValueError(f"it has shape {weight.shape}, but the layer has {shape}")
                self._take(weight)
            except (TypeError, ValueError) as error:
                error_msgs.append(f"{prefix}weight: {error}")
                return
        rest = {prefix + key: each for key, each in own.items() if key not in keys}
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _take(self, weight: Weight) -> None:
        """In place if the forms agree, so that captured graphs see the new values."""
        if same_form(weight, self._weight):
            self._weight.copy_(weight)
        else:
            self._hold(weight)


def same_form(first: Weight, second: Weight) -> bool:
    return first._device == second._device and first._packed.fields() == second._packed.fields()


def multiply(
    layer: Linear,
    x: Tensor,
    bias: Tensor | None = None,
    norm: Tensor | None = None,
    norm_eps: float = 1e-6,
    activation: str | None = None,
    residual: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    """`onchip.linear` with all that the layer holds, in a way that tracers can record."""
    if runs_eagerly(x):
        return onchip.linear(
            x, layer._weight, bias, norm=norm, norm_eps=norm_eps, activation=activation,
            residual=residual, out_dtype=out_dtype,
        )  # fmt: skip
    operands: Any = layer._buffers["_packed"], layer._descriptor, bias
    return _ops.record_linear(x, *operands, norm, norm_eps, activation, residual, out_dtype)
