"""A Llama-family decoder layer as four fused products around transformers' own attention code.

Each half checks at every call that its modules are still the ones that it stands for, and calls
them if not. torch.compile turns every attribute read here into a check before each step, so the
modules' tables are read directly.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules
from transformers.utils import output_capturing

from onchip.parallel._linear import RowParallelLinear
from onchip.torch._joint import Part, with_bias
from onchip.torch._linear import Linear, multiply
from onchip.transformers._families import Family

# These only read the module that they are given. A user's own may store things on it.
_READERS = "onchip", "sdpa", "eager", "flash_attention", "flex_attention"

# What transformers records of these does not depend on attention's first result.
_RECORDS = "attentions", "hidden_states", "_hidden_states_layers"


def may_fuse(x: Tensor) -> bool:
    if torch_modules._global_forward_hooks or torch_modules._global_forward_pre_hooks:
        return False
    kind = x.device.type
    return not torch.is_autocast_enabled(kind) or torch.get_autocast_dtype(kind) is x.dtype


def run(family: Family, layer: Any, x: Tensor, options: dict[str, Any]) -> Any:
    modules = layer._modules
    x = _attend(family, x, modules["input_layernorm"], modules["self_attn"], options)
    return _feed_forward(family, x, modules["post_attention_layernorm"], modules["mlp"])


def _attend(family: Family, x: Tensor, norm: Any, attention: Any, options: dict[str, Any]) -> Any:
    if (
        _is(attention, family.attention)
        and _only_records(attention)
        and (attention.config._attn_implementation or "eager").startswith(_READERS)
    ):
        modules = attention._modules
        q, k, v, o = modules["q_proj"], modules["k_proj"], modules["v_proj"], modules["o_proj"]
        if _is_plain(norm, family.norm) and _fits(x, norm, (q, k, v), o):
            joined = multiply(q, x, None, norm._parameters["weight"], norm.variance_epsilon)
            rows = joined.split([q.out_features, k.out_features, v.out_features], -1)
            projected = _Projected(attention, tuple(map(with_bias, (q, k, v), rows)), o, x)
            results = family.attention.forward(projected, x, **options)
            for hook in attention._forward_hooks.values():
                hook(attention, (), results)
            return results[0]
    return x + attention(hidden_states=norm(x), **options)[0]


def _feed_forward(family: Family, x: Tensor, norm: Any, mlp: Any) -> Any:
    if _is_plain(mlp, family.mlp) and _is_plain(norm, family.norm):
        modules = mlp._modules
        gate, up, down = modules["gate_proj"], modules["up_proj"], modules["down_proj"]
        if (
            _fits(x, norm, (gate, up), down)
            and _is_plain(modules.get("act_fn"), family.activation)
            and gate._parameters["bias"] is None
            and up._parameters["bias"] is None
        ):
            weight, eps = norm._parameters["weight"], norm.variance_epsilon
            inner = multiply(gate, x, None, weight, eps, "swiglu")
            return _add_product(down, inner, x)
    return x + mlp(norm(x))


class _Projected:
    """An attention module whose inputs are projected already, and whose output adds `residual`."""

    def __init__(
        self, module: nn.Module, qkv: tuple[Tensor, ...], o: Linear, residual: Tensor
    ) -> None:
        self._module, self._qkv, self._o, self._residual = module, qkv, o, residual

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def q_proj(self, x: Tensor) -> Tensor:
        return self._qkv[0]

    def k_proj(self, x: Tensor) -> Tensor:
        return self._qkv[1]

    def v_proj(self, x: Tensor) -> Tensor:
        return self._qkv[2]

    def o_proj(self, x: Tensor) -> Any:
        return _add_product(self._o, x, self._residual)


def _add_product(layer: Linear, x: Tensor, residual: Tensor) -> Any:
    if isinstance(layer, RowParallelLinear):
        return layer._product(x, residual)
    return multiply(layer, x, layer._parameters["bias"], residual=residual)


def _fits(x: Tensor, norm: Any, parts: tuple[Any, ...], last: Any) -> bool:
    """Whether `parts` are one joint in its order, and nothing would miss being called."""
    for place, part in enumerate(parts):
        if not _is_plain(part, Part) or part._place != place:
            return False
        if part._buffers["_packed"] is not parts[0]._buffers["_packed"]:
            return False
    known = _is_plain(last, Linear) or _is_plain(last, RowParallelLinear)
    return known and norm._parameters["weight"].dtype is x.dtype


def _is(module: Any, kind: Any) -> bool:
    return (
        type(module) is kind
        and callable(module.forward)  # older compilers watch only attributes that are read
        and "forward" not in module.__dict__
        and not module._forward_pre_hooks
    )


def _is_plain(module: Any, kind: Any) -> bool:
    return _is(module, kind) and not module._forward_hooks


def _only_records(attention: nn.Module) -> bool:
    """transformers leaves its hook in place after a call that asks for attentions or states."""
    if not attention._forward_hooks:
        return True
    recorded = output_capturing._active_collector.get() or ()  # type: ignore[no-untyped-call]
    return all(key in _RECORDS for key in recorded) and all(
        getattr(hook, "__module__", None) == output_capturing.__name__
        for hook in attention._forward_hooks.values()
    )
