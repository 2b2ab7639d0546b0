"""Finding the decoder layers that can be fused, and giving them the fused forward."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Container, Iterable, Iterator
from typing import Any

from torch import Tensor, nn

from onchip._checkpoint.entries import Entry
from onchip.torch._joint import Group, Part
from onchip.torch._linear import Linear
from onchip.transformers import _layer
from onchip.transformers._families import NAMES, Family, family_named, module_of
from onchip.transformers._masks import masks_for_generate


def groups_among(config: Any, entries: dict[str, Entry]) -> dict[str, Group]:
    """The tensors of a checkpoint to join, which is decided before there is a model."""
    if family_named(config.model_type) is None:
        return {}
    quantized = {name for name, entry in entries.items() if entry.quantized}
    layers = {match[0] for name in quantized if (match := re.match(r"(.*\.)?layers\.\d+\.", name))}
    return dict(_groups([(prefix, config) for prefix in layers], ".weight", quantized))


def groups_in(model: nn.Module, quantized: Container[str]) -> dict[str, Group]:
    """The modules to join, of those about to be quantized."""
    layers = [(f"{name}.".lstrip("."), each.self_attn.config) for name, each, _ in _layers(model)]
    return dict(_groups(layers, "", quantized))


def fuse(model: Any) -> None:
    for _, layer, fused in _layers(model):
        if any(isinstance(each, Part) for each in layer.modules()):
            layer.__class__ = fused
    known = type(model).__module__ in map(module_of, NAMES)
    if known and not hasattr(model, "create_masks_for_generate"):  # transformers' own hook
        model.create_masks_for_generate = masks_for_generate


def _groups(
    layers: Iterable[tuple[str, Any]], suffix: str, quantized: Container[str]
) -> Iterator[tuple[str, Group]]:
    """Only in a half that can be fused, as joined layers are slower when called one by one."""
    for prefix, config in layers:
        halves = {"self_attn": ["q", "k", "v", "o"]}
        if config.hidden_act == "silu" and not getattr(config, "mlp_bias", False):
            halves["mlp"] = ["gate", "up", "down"]
        for half, projections in halves.items():
            names = tuple(f"{prefix}{half}.{each}_proj{suffix}" for each in projections)
            if all(name in quantized for name in names):
                yield from ((name, Group(names[:-1], half == "mlp")) for name in names[:-1])


def _layers(model: nn.Module) -> Iterator[tuple[str, Any, type]]:
    for name, module in model.named_modules():
        if (
            (family := family_named(_family_of(type(module))))
            and type(module) in (family.layer, _fused(family))
            and type(module.self_attn) is family.attention
        ):
            yield name, module, _fused(family)


def _family_of(layer: type) -> str:
    return layer.__name__.removesuffix("DecoderLayer").lower()


@functools.cache
def _fused(family: Family) -> type:
    """A subclass with the same name, by which transformers and accelerate look for layers."""
    base = family.layer
    forwards = tuple((kind, kind.forward) for kind in (*family, Linear, Part))

    def forward(self: Any, hidden_states: Tensor, *others: Any, **options: Any) -> Any:
        patched = any(kind.forward is not known for kind, known in forwards)
        if others or patched or not _layer.may_fuse(hidden_states):
            return base.forward(self, hidden_states, *others, **options)
        return _layer.run(family, self, hidden_states, {"attention_mask": None, **options})

    def reduce(self: Any, protocol: int) -> Any:
        return _new_layer, (base,), self.__getstate__()

    def load(self: Any, *arguments: Any) -> None:
        base._load_from_state_dict(self, *arguments)
        for module in self.modules():
            if isinstance(module, Part):
                module.expect_load()

    forward.__signature__ = inspect.signature(base.forward)  # type: ignore[attr-defined]
    members = {"forward": forward, "__reduce_ex__": reduce, "_load_from_state_dict": load}
    return type(base.__name__, (base,), members | {"__module__": __name__})


def _new_layer(base: type) -> Any:
    """A pickle may be read beside another transformers."""
    family = family_named(_family_of(base))
    return object.__new__(_fused(family) if family else base)
