"""from_pretrained. transformers' own loader renames, ties and checks the tensors."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.utils.logging import set_tqdm_hook

from onchip import _devices
from onchip._arrays import CPU, dtype_name
from onchip._checkpoint import Source, gguf_model, open_checkpoint, pack, tracked
from onchip._checkpoint.entries import CheckpointError, Entry
from onchip._devices import as_tensor
from onchip._formats import WIDER_GGUF_TYPES
from onchip._weight import Weight
from onchip.parallel._groups import check_device, group_of
from onchip.torch import quantize_
from onchip.torch._joint import Group, pack_group
from onchip.torch._saving import describe_for_saving
from onchip.transformers import _configs, _fusing, _splitting, _surgery


def from_pretrained(
    path_or_hub_id: Source,
    *,
    device: Any = "cpu",
    dtype: Any = None,
    quantize: bool = False,
    fuse: bool = True,
    attn_implementation: str = "onchip",
    group: Any = None,
    revision: str | None = None,
    progress: bool = True,
) -> Any:
    """A transformers model whose 4-bit layers and attention are onchip's.

    `dtype` is that of activations and dense tensors; the default is the checkpoint's. With
    `quantize`, dense linear layers are rounded to 4 bits as by `onchip.torch.quantize_`, whose
    `fuse` this is too. With `group`, a process group or a device mesh, this rank reads and runs its
    share of each decoder layer.
    """
    index = _devices.resolve_for_torch("from_pretrained", device)
    if group is not None:
        group = group_of("from_pretrained", group)
        check_device("from_pretrained", group, _devices.name_of(index))
    checkpoint = open_checkpoint(path_or_hub_id, revision, True, gguf_model.rotary_halves)
    checkpoint.check()
    config, generation, entries = _configs.describe(checkpoint)
    for name, entry in entries.items():
        # Refused now, as transformers would first stack their placeholders into real memory.
        if entry.quantized and re.search(r"\.experts\.\d+\.", name):
            raise entry.error("from_pretrained does not run quantized experts")
    packed = any(entry.quantized for entry in entries.values())
    needs_16_bits = index != CPU and (packed or quantize)
    dtype = _choose_dtype(dtype, config.dtype, entries, needs_16_bits)
    if group is not None:
        entries = _splitting.split(config, entries, group.rank(), group.size())

    groups = _fusing.groups_among(config, entries) if fuse else {}
    weights, tensors = _read(entries, groups, index, dtype, progress)
    model, report = _build(
        checkpoint.path, config, tensors, dtype=dtype, generation_config=generation
    )
    _check_filled(report, checkpoint.path, entries)
    used = _surgery.install(model, weights, tensors, entries)
    unused = set(report["unexpected_keys"]) - used
    # A dense checkpoint may well hold the heads of other tasks.
    if unused and (packed or checkpoint.metadata is not None):
        raise _error(checkpoint.path, entries, min(unused), "the config's model has no such tensor")

    if quantize:
        quantize_(model, fuse=fuse)
    if fuse:
        _fusing.fuse(model)
    describe_for_saving(model)
    if group is not None:
        _splitting.connect(model, group)
    model.name_or_path = model.config.name_or_path = str(path_or_hub_id)
    model.set_attn_implementation(attn_implementation)
    return model.to(_devices.name_of(index)).eval()


def _choose_dtype(
    asked: Any, configured: Any, entries: dict[str, Entry], needs_16_bits: bool
) -> torch.dtype:
    usable = ["bfloat16", "float16"] + ([] if needs_16_bits else ["float32"])
    if asked is None or asked == "auto":
        stored = (entry.format for entry in entries.values() if entry.format.endswith("float16"))
        asked = dtype_name(configured or next(stored, "float32"))
        asked = asked if asked in usable else usable[0]
    if dtype_name(asked) not in usable:
        raise TypeError(
            f"from_pretrained: dtype is {dtype_name(asked)}; pass {' or '.join(usable)}"
            + " for 4-bit layers on a GPU" * needs_16_bits
        )
    dtype: torch.dtype = getattr(torch, dtype_name(asked))
    return dtype


def _read(
    entries: dict[str, Entry],
    groups: dict[str, Group],
    device: int,
    dtype: torch.dtype,
    progress: bool,
) -> tuple[dict[str, Weight], dict[str, Tensor]]:
    """The 4-bit weights on `device`, and the dense tensors and placeholders on the CPU."""
    weights: dict[str, Weight] = {}
    tensors = {}
    for name, entry in tracked(list(entries.items()), progress):
        if entry.quantized:
            if name not in weights:
                weights |= pack_group(
                    name,
                    groups,
                    lambda each: entries[each].load(),
                    lambda each, plain: pack(entries[each], plain, device, use_torch=True),
                )
            tensors[name] = _surgery.placeholder(weights[name], dtype)
        else:
            # GGUF's wider types arrive as float32, too large to keep until all are read.
            tensor = as_tensor(entry.load())
            tensors[name] = tensor.to(dtype) if entry.format in WIDER_GGUF_TYPES else tensor
    return weights, tensors


def _build(path: Path, config: Any, tensors: dict[str, Tensor], **options: Any) -> Any:
    """The model, and transformers' report on what did not fit."""
    model_class = _configs.model_class(config, path)
    # Our progress bar has shown the reading, which is what takes time.
    hook = set_tqdm_hook(lambda bar, args, settings: bar(*args, **settings | {"disable": True}))
    try:
        return model_class.from_pretrained(
            None,
            config=config,
            state_dict=dict(tensors),
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **options,
        )
    except Exception as error:  # each model fails on a wrong config in its own way
        raise CheckpointError(
            f"{path}: transformers cannot build the model of its config: {error!r}"
        ) from error
    finally:
        set_tqdm_hook(hook)


def _check_filled(report: dict[str, Any], path: Path, entries: dict[str, Entry]) -> None:
    """transformers would leave these at random values."""
    for name, found, needed in sorted(report["mismatched_keys"]):
        reason = f"it has shape {list(found)}, but the config's model needs {list(needed)}"
        raise _error(path, entries, name, reason)
    if missing := sorted(report["missing_keys"]):
        others = f", as are {len(missing) - 1} more" if missing[1:] else ""
        raise _error(path, entries, missing[0], f"it is missing{others}")


def _error(path: Path, entries: dict[str, Entry], name: str, reason: str) -> CheckpointError:
    if name in entries:
        return entries[name].error(reason)
    return CheckpointError(f"{path}: {name}: {reason}")
