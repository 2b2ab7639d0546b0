"""vLLM cannot split the real model's three key heads between two ranks, so it gets a fourth."""

import json

import torch
from safetensors.torch import load_file, save_file

# Along which axis each tensor has a layer's outputs.
OUTPUT_AXES = {"qweight": 1, "qzeros": 1, "scales": 1, "weight": 0}
OUTPUT_AXES |= {"weight_packed": 0, "weight_scale": 0, "weight_zero_point": 0}
TABLES = "qzeros", "scales", "weight_scale", "weight_zero_point"


def widen(source, target):
    """The new head's values are zero, so the logits stay the same."""
    config = json.loads((source / "config.json").read_text())
    assert (config["num_attention_heads"], config["num_key_value_heads"]) == (9, 3)
    target.mkdir()
    heads = {"num_attention_heads": 12, "num_key_value_heads": 4}
    (target / "config.json").write_text(json.dumps(config | heads))
    tensors = load_file(source / "model.safetensors")
    save_file(
        {name: _widened(name, each).contiguous() for name, each in tensors.items()},
        target / "model.safetensors",
    )
    return target


def _widened(name, tensor):
    if ".self_attn." not in name:
        return tensor
    *_, layer, part = name.split(".")
    is_output = layer == "o_proj"
    if part == "weight_shape":
        tensor[int(is_output)] = tensor[int(is_output)] // 3 * 4
        return tensor
    if part.endswith("g_idx"):
        size = int((tensor == 0).sum())
        return torch.cat([tensor, torch.arange(576, 768).int() // size]) if is_output else tensor
    axis = OUTPUT_AXES[part] ^ is_output
    length = tensor.shape[axis]
    added = -(-length * 4 // 3) - length
    if is_output and part in TABLES:
        added = {1: 0, 5: 1}.get(length, added)  # whole rows; groups of 128, the last one short
    extra = tensor.narrow(axis, 0, added)
    silent = layer == "v_proj" and extra.is_floating_point()
    return torch.cat([tensor, torch.zeros_like(extra) if silent else extra], axis)
