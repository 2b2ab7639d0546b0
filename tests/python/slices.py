"""The slices of real checkpoints in ONCHIP_TEST_DATA."""

import json

from safetensors import safe_open

SLICES = [
    "gptq_llama32_1b",
    "gptq_falcon3_1b",
    "awq_llama32_1b",
    "awq_falcon3_1b",
    "gguf_q4_0_smollm2",
    "gguf_q4_1_smollm2",
    "gguf_q4_k_smollm2",
    "made_gptq_actorder",
    "made_ct_sym",
    "made_ct_asym_channel",
    "made_ct_asym_actorder",
]


def read_slice(folder, name):
    """A layer's tensors, its quantization config and its float32 values [K, N]."""
    with safe_open(folder / f"{name}.safetensors", "np") as file:
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        config = json.loads(file.metadata()["quantization_config"])
    return tensors, config, tensors.pop("expected")
