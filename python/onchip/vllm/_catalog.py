"""Which of a server's layers are 4-bit in its checkpoint, and how they are stored."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from onchip._checkpoint.config import Config
from onchip._checkpoint.entries import CheckpointError
from onchip._checkpoint.layers import group_layers
from onchip._checkpoint.safetensors_files import tensor_entry
from onchip._checkpoint.shares import Storage


class Catalog:
    """From the quantization config and each tensor's safetensors header, before any is read."""

    def __init__(self, model: str, options: dict[str, Any], headers: Mapping[str, Any]) -> None:
        path = Path(model)
        config = Config.of(path / "config.json", options)
        if reason := config.refusal():
            raise CheckpointError(f"{model}: {reason}")
        if config.options.get("kv_cache_scheme"):
            raise CheckpointError(f"{model}: onchip does not load the scales of a kv_cache_scheme")
        tensors = [
            tensor_entry(name, path, header["dtype"], header["shape"])
            for name, header in headers.items()
            if name != "__metadata__"
        ]
        self._layers: dict[str, Storage | None] = {}  # None if dense
        for entry in group_layers(tensors, config):
            if entry.quantized and ".experts." in entry.name:
                raise entry.error("onchip does not run quantized experts")
            if entry.name.endswith(".weight"):
                storage = Storage.of(entry) if entry.quantized else None
                self._layers[entry.name.removesuffix(".weight")] = storage
        if not any(self._layers.values()):
            raise CheckpointError(f"{model}: onchip found no 4-bit layer in safetensors files")

    def rename(self, new_names: Callable[[list[str]], list[str]]) -> None:
        """To the model's names. A rule may need the dot after a module's name."""
        self._layers = {
            new.rpartition(".")[0]: storage
            for name, storage in self._layers.items()
            for new in new_names([f"{name}.{storage.codes if storage else 'weight'}"])
        }

    def find(self, name: str, fused: Mapping[str, list[str]]) -> Storage | None:
        """None for a dense layer. `fused` has the layers that the server joins into one."""
        if (whole := self._named(name)) is not None:
            return whole
        parent, dot, last = name.rpartition(".")
        parts = fused.get(last, [])
        found = [self._named(parent + dot + part) for part in parts]
        if any(each != found[0] for each in found):
            raise CheckpointError(
                f"{name} joins {', '.join(parts)}, but the checkpoint quantizes them differently"
            )
        return found[0] if found else None

    def _named(self, name: str) -> Storage | None:
        """A checkpoint of a base model lacks the start of each name."""
        steps = name.split(".")
        endings = (".".join(steps[start:]) for start in range(max(len(steps) - 1, 1)))
        return next((self._layers[each] for each in endings if each in self._layers), None)


def summarize(names: Iterable[str]) -> str:
    """As in 'model.layers.*.mlp.down_proj (32), lm_head'."""
    kinds = collections.defaultdict(list)
    for name in names:
        kinds[re.sub(r"\.\d+\.", ".*.", name)].append(name)
    return ", ".join(
        f"{kind} ({len(members)})" if members[1:] else members[0] for kind, members in kinds.items()
    )
