"""Makes a transformers model with onchip's layers save as a compressed-tensors checkpoint."""

from __future__ import annotations

import functools
import sys
from typing import Any, NoReturn

from torch import nn

from onchip.torch._linear import Linear


def describe_for_saving(model: nn.Module) -> None:
    """Without a config, transformers would load the saved layers as random dense ones."""
    transformers = sys.modules.get("transformers")
    if transformers is None or not isinstance(model, transformers.PreTrainedModel):
        return
    forms = {
        name: each._weight._form for name, each in model.named_modules() if isinstance(each, Linear)
    }
    if any(form.gguf_type for form in forms.values()):
        forbid_saving(model, "Q4_1 or Q4_K layers")
        return
    targets: dict[tuple[int | None, bool, bool], list[str]] = {}
    for name, form in forms.items():
        group_size = form.group_size if form.num_groups > 1 else None
        targets.setdefault((group_size, not form.zero_points, bool(form.act_order)), []).append(
            name
        )
    # The commonest scheme is named by class, which is all that some readers understand.
    if targets:
        targets[max(targets, key=lambda scheme: len(targets[scheme]))] = ["Linear"]
        model.config.quantization_config = {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "quantization_status": "compressed",
            "ignore": [name for name, each in model.named_modules() if isinstance(each, nn.Linear)],
            "config_groups": {
                f"group_{index}": {"targets": names, "weights": _weights(*scheme)}
                for index, (scheme, names) in enumerate(targets.items())
            },
        }


def _weights(group_size: int | None, symmetric: bool, act_order: bool) -> dict[str, Any]:
    return {
        "num_bits": 4,
        "type": "int",
        "symmetric": symmetric,
        "strategy": "channel" if group_size is None else "group",
        "group_size": group_size,
        "actorder": "group" if act_order else None,
    }


def forbid_saving(model: Any, obstacle: str) -> None:
    model.save_pretrained = functools.partial(_refuse, obstacle)


def _refuse(obstacle: str, *arguments: Any, **options: Any) -> NoReturn:
    raise ValueError(
        f"save_pretrained: the model has {obstacle}, which compressed-tensors cannot hold; "
        "keep the checkpoint that it was loaded from"
    )
