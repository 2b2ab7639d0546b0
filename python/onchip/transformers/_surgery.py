"""Putting 4-bit layers into a model that transformers has loaded.

transformers is given a placeholder for each, which has the layer's shape and takes no memory.
Whatever module it ends up in is the one to replace.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from onchip._checkpoint.entries import Entry
from onchip._weight import Weight
from onchip.torch import Linear
from onchip.torch._joint import linear_for
from onchip.torch._saving import forbid_saving


def placeholder(weight: Weight, dtype: torch.dtype) -> Tensor:
    return torch.full((1, 1), torch.nan, dtype=dtype, device="cpu").expand(weight.shape)


def install(
    model: Any, weights: dict[str, Weight], tensors: dict[str, Tensor], entries: dict[str, Entry]
) -> set[str]:
    """Returns the names of any tensors that it used and transformers had no place for."""
    sources = {tensors[name].data_ptr(): name for name in weights}
    owners: dict[str, dict[str, nn.Module]] = {name: {} for name in weights}
    for name, module in model.named_modules(remove_duplicate=False):
        for parameter in module.parameters(recurse=False):
            if parameter.data_ptr() in sources:
                owners[sources[parameter.data_ptr()]][name] = module

    used = set()
    for source, modules in owners.items():
        embeddings = [each for each in modules.values() if isinstance(each, nn.Embedding)]
        if embeddings:  # and with it an output layer that is tied to it
            table = embeddings[0].weight
            table.data = weights[source].dequantize().to(table.dtype)
            continue
        for name, module in modules.items():
            if not _only_multiplies(module):
                raise entries[source].error(
                    f"it is a {type(module).__name__}; onchip runs nn.Linear"
                )
            bias: Any = module.bias
            stored = tensors.get(source.removesuffix("weight") + "bias")
            # AutoGPTQ writes zeros for a layer that has no bias.
            if bias is None and stored is not None and stored.any():
                bias = stored.to(tensors[source].dtype)
            model.set_submodule(name, linear_for(weights[source], bias))
            used.add(f"{name}.bias")

    # The rest were left out on purpose, are reported as unexpected, or were merged into others.
    lost = [source for source, modules in owners.items() if not modules]
    if lost and any(parameter.isnan().any() for parameter in model.parameters()):
        raise entries[lost[0]].error("transformers converts this layer, so it cannot stay 4-bit")
    return used | _scale_activations(model, tensors, entries)


def _only_multiplies(module: nn.Module) -> bool:
    """A router, for one, is an nn.Linear that also picks experts."""
    return type(module).forward is nn.Linear.forward or type(module).__name__ == "FalconLinear"


class ScaledActivation(nn.Module):
    """Where AWQ could not fold a layer's input scales into the weights before it."""

    scales: Tensor

    def __init__(self, activation: nn.Module, scales: Tensor) -> None:
        super().__init__()
        self.activation = activation
        self.register_buffer("scales", scales)

    def forward(self, x: Tensor) -> Any:
        return self.activation(x) / self.scales


def _scale_activations(
    model: Any, tensors: dict[str, Tensor], entries: dict[str, Entry]
) -> set[str]:
    modules, used = dict(model.named_modules(remove_duplicate=False)), set()
    for source, scales in tensors.items():
        name, _, part = source.rpartition(".")
        if part != "scales" or name not in modules or hasattr(modules[name], "scales"):
            continue
        siblings = modules[name.rpartition(".")[0]].children()
        if scales.shape not in [
            (each.in_features,) for each in siblings if isinstance(each, Linear | nn.Linear)
        ]:
            raise entries[source].error(f"its shape, {list(scales.shape)}, fits no layer beside it")
        model.set_submodule(name, ScaledActivation(modules[name], scales.to(model.dtype)))
        forbid_saving(model, "AWQ's scaled activations")
        used.add(source)
    return used
