"""One rank's share of a server's linear layer: its loaded tensors, their packing, the product."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
from torch import Tensor, nn

import onchip
from onchip._checkpoint.layers import count_groups
from onchip._checkpoint.shares import WORD, Storage
from onchip._weight import Weight
from onchip.torch import _ops
from onchip.torch._library import runs_eagerly

_PLACES = {"q": 0, "k": 1, "v": 2}
_SYMMETRIC_ZEROS = {1: 0x77777777, 2: 0x88888888 - 2**32}  # a word of them, by GPTQ's version


@dataclasses.dataclass
class Share:
    """The tensors are the layer's parameters, under their names in the checkpoint."""

    name: str
    storage: Storage
    outputs: list[int]  # of each of the layers that are joined here
    inputs: range
    whole_shape: tuple[int, int]
    batch_invariant: bool = False

    def __post_init__(self) -> None:
        cut = self.outputs if self.outputs != [self.whole_shape[0]] else []
        if any(size % WORD for size in (*cut, len(self.inputs))):
            raise ValueError(
                f"{self.name}: a rank has {self.outputs} outputs and {len(self.inputs)} inputs, "
                f"but 4-bit layers are cut at multiples of {WORD}; use fewer ranks"
            )
        self.codes = self.storage.codes
        self.weight: Weight | None = None
        self.descriptor = ""

    def allocate(self) -> dict[str, Tensor]:
        """The codes on the default device, and the rest on the host, where it stays for reloads.

        Tables have all groups, since a rank's inputs may lie in any. Vectors have a row for each
        joined layer. A server that loads no weights leaves the integers as they are here.
        """
        storage, k = self.storage, self.whole_shape[1]
        sizes = sum(self.outputs), len(self.inputs), count_groups(k, storage.group_size)
        shapes = {part: axes.shape(*sizes) for part, axes in storage.matrices.items()}
        tensors = {
            part: torch.zeros(
                shapes.get(part, (len(self.outputs), k if part == storage.index else 2)),
                dtype=getattr(torch, dtype),
                device=None if part == self.codes else "cpu",
            )
            for part, dtype in storage.dtypes.items()
        }
        if storage.scheme.method == "gptq" and storage.scheme.symmetric:
            tensors["qzeros"].fill_(_SYMMETRIC_ZEROS[storage.scheme.version])
        if storage.index is not None and storage.group_size != -1:
            tensors[storage.index][:] = torch.arange(k, device="cpu") // storage.group_size
        return tensors

    def pack(self, layer: nn.Module) -> None:
        """Puts the packed weight in the codes' place. A reload keeps its address, for graphs."""
        tensors = {part: getattr(layer, part).data for part in self.storage.dtypes}
        if self.weight is not None and tensors[self.codes].dtype is torch.uint8:
            return  # nothing was loaded since
        device = tensors[self.codes].get_device()
        for part in tensors.keys() - {self.codes}:  # a reload may have made them anew
            tensors[part] = getattr(layer, part).data = tensors[part].cpu()
        try:
            if (index := self.storage.index) is not None:
                if (tensors[index] != tensors[index][0]).any():
                    raise ValueError("the layers that it joins differ in g_idx")
                tensors[index] = tensors[index][0]
            plain = self.storage.convert(tensors, sum(self.outputs), self.inputs, "the checkpoint")
            if self.weight is None:
                self.weight = Weight(plain, device, from_torch=True)
            else:
                self.weight.copy_(Weight(plain, device, from_torch=True))
        except (TypeError, ValueError) as error:
            raise onchip.CheckpointError(f"{self.name}: {error}") from error
        getattr(layer, self.codes).data, self.descriptor = _ops.operands_of(self.weight)

    def multiply(self, layer: nn.Module, x: Tensor, bias: Tensor | None) -> Any:
        if self.weight is None:
            raise RuntimeError(f"{self.name} is called before its weights are processed")
        if runs_eagerly(x):
            return onchip.linear(x, self.weight, bias, batch_invariant=self.batch_invariant)
        operands = getattr(layer, self.codes), self.descriptor, bias
        return _ops.record_linear(x, *operands, batch_invariant=self.batch_invariant)


def load_vector(param: Tensor, loaded_weight: Tensor, shard_id: Any = None) -> None:
    """Fills the rows of the joined layers that `shard_id` names, or all of them."""
    if loaded_weight.shape != param.shape[1:]:
        raise onchip.CheckpointError(
            f"a g_idx or weight_shape has shape {list(loaded_weight.shape)}, but the config's "
            f"model needs {list(param.shape[1:])}"
        )
    names = shard_id if isinstance(shard_id, tuple) else (shard_id,)
    for name in range(len(param)) if shard_id is None else names:
        param.data[_PLACES.get(name, name)].copy_(loaded_weight)  # type: ignore[arg-type]
