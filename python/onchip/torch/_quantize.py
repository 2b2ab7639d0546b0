"""Quantizing a dense model in place."""

from __future__ import annotations

import collections
import fnmatch
from collections.abc import Iterable
from typing import TypeVar

from torch import nn

import onchip
from onchip._weight import GROUP_SIZE
from onchip.torch._linear import Linear
from onchip.torch._saving import describe_for_saving

Model = TypeVar("Model", bound=nn.Module)


def quantize_(
    model: Model, group_size: int = GROUP_SIZE, symmetric: bool = False, *, skip: Iterable[str] = ()
) -> Model:
    """Replaces the model's nn.Linear layers by rounded 4-bit ones, or raises and replaces none.

    The output layer of a transformers model and layers that share a weight stay dense, as do those
    whose names match a shell pattern in `skip`.
    """
    names = [name for name, _ in model.named_modules()]
    skipped: set[nn.Module] = set()
    for pattern in [skip] if isinstance(skip, str) else skip:
        if not (matches := fnmatch.filter(names, pattern)):
            raise ValueError(
                f"quantize_: skip has {pattern!r}, which matches no module's full name"
            )
        skipped.update(*(model.get_submodule(name).modules() for name in matches))
    skipped |= _needed_dense(model)

    layers: dict[nn.Module, Linear] = {}
    for name, module in model.named_modules():
        # A subclass may do more than multiply.
        if name and type(module) is nn.Linear and module not in skipped:
            try:
                weight = onchip.quantize(module.weight, group_size, symmetric)
            except (TypeError, ValueError) as error:
                raise type(error)(f"{name}: {error}") from None
            layers[module] = Linear(weight, module.bias).train(module.training)
    if not layers:
        raise ValueError(f"quantize_: this {type(model).__name__} holds no nn.Linear to quantize")
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in layers:
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, layers[module])
    describe_for_saving(model)
    return model


def _needed_dense(model: nn.Module) -> set[nn.Module]:
    owners = collections.Counter(id(p) for each in model.modules() for p in each.parameters(False))
    needed: set[nn.Module] = set()
    for module in model.modules():
        if isinstance(module, nn.Linear) and owners[id(module.weight)] > 1:
            needed.add(module)
        if isinstance(module, nn.TransformerEncoderLayer):  # which reads its layers' weights itself
            needed.update(module.children())
        if callable(output_layer := getattr(module, "get_output_embeddings", None)):
            needed.add(output_layer())
    return needed
