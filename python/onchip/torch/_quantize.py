"""Quantizing a dense model in place."""

from __future__ import annotations

import collections
import fnmatch
import importlib
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from torch import nn

from onchip import _core
from onchip._weight import GROUP_SIZE, Weight, quantize_plain
from onchip.torch._joint import linear_for, pack_group
from onchip.torch._linear import Linear
from onchip.torch._saving import describe_for_saving

Model = TypeVar("Model", bound=nn.Module)


def quantize_(
    model: Model,
    group_size: int = GROUP_SIZE,
    symmetric: bool = False,
    *,
    skip: Iterable[str] = (),
    fuse: bool = True,
) -> Model:
    """Replaces the model's nn.Linear layers by rounded 4-bit ones, or raises and replaces none.

    The output layer of a transformers model and layers that share a weight stay dense, as do those
    whose names match a shell pattern in `skip`. With `fuse`, the decoder layers of Llama and its
    kin run as four fused products.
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

    dense = {
        name: module
        for name, module in model.named_modules()
        # A subclass may do more than multiply.
        if name and type(module) is nn.Linear and module not in skipped
    }
    if not dense:
        raise ValueError(f"quantize_: this {type(model).__name__} holds no nn.Linear to quantize")

    def rounded(name: str) -> _core.Plain:
        try:
            return quantize_plain(dense[name].weight, group_size, symmetric)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None

    def pack(name: str, plain: _core.Plain) -> Weight:
        return Weight._beside(dense[name].weight, plain)

    fusing = _fusing() if fuse else None
    groups = fusing.groups_in(model, dense) if fusing else {}
    weights: dict[str, Weight] = {}
    layers: dict[nn.Module, Linear] = {}
    for name, linear in dense.items():
        if name not in weights:
            weights |= pack_group(name, groups, rounded, pack)
        layers[linear] = linear_for(weights[name], linear.bias).train(linear.training)
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in layers:
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, layers[module])
    if fusing:
        fusing.fuse(model)
    describe_for_saving(model)
    return model


def _fusing() -> Any:
    """None without transformers, or with a release older than onchip's adapter."""
    if "transformers" not in sys.modules:
        return None
    try:
        return importlib.import_module("onchip.transformers._fusing")
    except ImportError:
        return None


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
