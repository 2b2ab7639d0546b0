"""Checkpoints on disk or on the hub. Their libraries are imported on first use."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from onchip import _core, _devices
from onchip._arrays import CPU, Array
from onchip._checkpoint.entries import Checkpoint, Entry
from onchip._checkpoint.locate import locate, weights_in
from onchip._devices import as_tensor
from onchip._weight import Weight

if TYPE_CHECKING:
    from onchip._checkpoint.gguf_files import Reorder

Source = str | os.PathLike[str]
T = TypeVar("T")


def load_checkpoint(
    path_or_hub_id: Source,
    *,
    device: Any = "cpu",
    framework: str | None = None,
    revision: str | None = None,
    progress: bool = True,
) -> dict[str, Weight | Array]:
    """The tensors of a safetensors or GGUF checkpoint by name, on `device`.

    A 4-bit layer is one Weight, named as its dense weight would be. `framework` is "numpy" or
    "torch"; the default is NumPy on the CPU. Raises CheckpointError for a checkpoint that is
    damaged, inconsistent or in another format.
    """
    index = _devices.resolve_for_torch("load_checkpoint", device)
    if framework not in (None, "torch", "numpy") or (framework == "numpy" and index != CPU):
        raise ValueError(
            f"load_checkpoint: framework is {framework!r}; pass 'torch', or 'numpy' on the CPU"
        )
    use_torch = framework == "torch" or index != CPU
    checkpoint = open_checkpoint(path_or_hub_id, revision, use_torch)
    checkpoint.check()
    tensors: dict[str, Weight | Array] = {}
    for entry in tracked(checkpoint.entries, progress):
        if entry.quantized:
            tensors[entry.name] = pack(entry, entry.load(), index, use_torch)
        elif use_torch:
            # A copy even on the CPU, where the tensor would view the file.
            tensors[entry.name] = as_tensor(entry.load()).to(_devices.name_of(index), copy=True)
        else:
            tensors[entry.name] = entry.load()
    return tensors


def open_checkpoint(
    source: Source, revision: str | None, use_torch: bool, reorder: Reorder | None = None
) -> Checkpoint:
    path = weights_in(locate(source, revision))
    if path.suffix.lower() == ".gguf":
        from onchip._checkpoint.gguf_files import open_gguf

        return open_gguf(path, reorder)
    from onchip._checkpoint.safetensors_files import open_safetensors

    return open_safetensors(path, use_torch)


def pack(entry: Entry, plain: _core.Plain, device: int, use_torch: bool) -> Weight:
    try:
        plain.describe(device)
    except RuntimeError as error:
        raise entry.error(f"it is {entry.format}; {error}") from error
    return Weight(plain, device, use_torch)


def tracked(entries: Sequence[T], progress: bool) -> Iterable[T]:
    """With a progress bar, on a terminal or in a notebook."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    shown = progress and (console.is_terminal or console.is_jupyter)
    return track(entries, "Loading", console=console, transient=True, disable=not shown)
