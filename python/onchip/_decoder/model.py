"""A model's weights on one device, and the extension's view of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from onchip import _core, _devices
from onchip._arrays import Array, view
from onchip._decoder.config import Config
from onchip._weight import Weight


class Projection(NamedTuple):
    w: Weight
    bias: Array | None = None


class Layer(NamedTuple):
    """In the order of onchip_layer."""

    attention_norm: Array
    qkv: Sequence[Projection]
    q_norm: Array | None
    k_norm: Array | None
    o: Projection
    mlp_norm: Array
    gate_up: Projection
    down: Projection
    window: int


class Model:
    """Owns all the memory that `core` points at."""

    def __init__(
        self,
        config: Config,
        embeddings: Array,
        layers: Sequence[Layer],
        norm: Array,
        head: Weight | Array,
        device: int,
    ) -> None:
        self.config, self.device, self.vocabulary = config, device, len(embeddings)
        heads = (head, None) if isinstance(head, Weight) else (None, head)
        self._parts = embeddings, layers, norm, *heads, _devices.place(config.inv_freq, device)
        sizes = config.q_heads, config.kv_heads, config.head_dim, config.context
        self.core = _core.Decoder(
            (*_described(self._parts), config.rope_factor, config.norm_eps, *sizes)
        )


def _described(part: Any) -> Any:
    if isinstance(part, tuple | list):
        return tuple(map(_described, part))
    if isinstance(part, Weight):
        return part._packed
    return part if isinstance(part, int | None) else view("Decoder", "a tensor", part)
