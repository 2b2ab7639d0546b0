"""One rank's share of a model: a narrower model, whose ranks add up what leaves each half-layer."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from typing import Any

import torch.distributed as dist
from torch import nn

from onchip._arrays import Array
from onchip._checkpoint.entries import Entry
from onchip._checkpoint.shares import WORD, Storage, check_shape, read_share
from onchip._weight import GROUP_SIZE
from onchip.parallel._linear import DenseRowParallelLinear, RowParallelLinear
from onchip.torch import Linear
from onchip.torch._saving import forbid_saving

# Those whose code takes its widths from the config, and treats each head alone.
_FAMILIES = "gemma", "gemma2", "gemma3_text", "llama", "mistral", "qwen2", "qwen3"

_PROJECTION = re.compile(r"(?:^|\.)layers\.\d+\.(?:self_attn|mlp)\.(\w+)_proj(?:\.(weight|bias))?$")
_SUMMED = "o", "down"


def split(config: Any, entries: dict[str, Entry], rank: int, count: int) -> dict[str, Entry]:
    """Narrows the config, and returns entries that read this rank's share."""
    if config.model_type not in _FAMILIES:
        raise ValueError(
            f"from_pretrained: the model's type is {config.model_type!r}; a group can split "
            f"{', '.join(_FAMILIES)}"
        )
    heads, kv_heads = config.num_attention_heads, config.num_key_value_heads
    hidden, inner = config.hidden_size, config.intermediate_size
    if count > min(heads, inner // WORD):
        raise ValueError(
            f"from_pretrained: the group has {count} ranks, but the model has {heads} heads and "
            f"an intermediate_size of {inner}; use at most {min(heads, inner // WORD)}"
        )
    dim = getattr(config, "head_dim", None) or hidden // heads
    own_heads, own_kv_heads = heads_of(rank, count, heads, kv_heads)
    own_inner = _inner_of(rank, count, inner, entries)
    queries = heads * dim, _times(own_heads, dim)
    keys = kv_heads * dim, _times(own_kv_heads, dim)
    cuts = {"q": queries, "k": keys, "v": keys, "o": queries}
    cuts |= dict.fromkeys(("gate", "up", "down"), (inner, own_inner))

    shares = dict(entries)
    for name, entry in entries.items():
        if not (match := _PROJECTION.search(name)) or match[1] not in cuts:
            continue
        (size, own), summed = cuts[match[1]], match[1] in _SUMMED
        if match[2] == "weight":
            shape = (hidden, size) if summed else (size, hidden)
            spans = (range(hidden), own) if summed else (own, range(hidden))
            read = functools.partial(read_share, entry, shape, *spans)
        elif match[2] == "bias" and not summed:
            read = functools.partial(_read_bias, entry, size, own)
        else:
            continue
        shares[name] = dataclasses.replace(entry, read=read)
    config.head_dim, config.intermediate_size = dim, len(own_inner)
    config.num_attention_heads, config.num_key_value_heads = len(own_heads), len(own_kv_heads)
    return shares


def connect(model: Any, group: dist.ProcessGroup) -> None:
    for name, layer in list(model.named_modules()):
        if (match := _PROJECTION.search(name)) and match[1] in _SUMMED:
            summed: nn.Module
            if isinstance(layer, Linear):
                summed = RowParallelLinear(layer.weight, layer.bias, group=group)
            else:
                summed = DenseRowParallelLinear(layer, group)
            model.set_submodule(name, summed)
    forbid_saving(model, "a rank's share of each layer")


def heads_of(rank: int, count: int, heads: int, kv_heads: int) -> tuple[range, range]:
    """Whole key heads with their queries; or, with more ranks, some queries of one key head."""
    per_key = heads // kv_heads
    if count <= kv_heads:
        own = _part(rank, count, kv_heads)
        return _times(own, per_key), own
    key = next(each for each in range(kv_heads) if rank in _part(each, kv_heads, count))
    ranks = _part(key, kv_heads, count)
    own = _part(ranks.index(rank), len(ranks), per_key)
    return range(key * per_key + own.start, key * per_key + own.stop), range(key, key + 1)


def _inner_of(rank: int, count: int, inner: int, entries: dict[str, Entry]) -> range:
    """Cut between groups if there are enough, since a cut group needs more scales."""
    sizes = [Storage.of(each).group_size for each in entries.values() if each.quantized]
    unit = math.lcm(GROUP_SIZE, *(size for size in sizes if size > 0))
    unit = unit if inner // unit >= count else WORD
    own = _times(_part(rank, count, inner // unit), unit)
    return range(own.start, inner if rank == count - 1 else own.stop)


def _read_bias(entry: Entry, size: int, own: range) -> Array:
    check_shape("it", entry, (size,))
    return entry.load()[own.start : own.stop]


def _part(index: int, count: int, total: int) -> range:
    return range(index * total // count, (index + 1) * total // count)


def _times(items: range, size: int) -> range:
    return range(items.start * size, items.stop * size)
