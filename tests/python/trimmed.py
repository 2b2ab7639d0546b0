"""The first layers and tokens of a real model, in 4 bits: small enough to copy to any machine.

PYTHONPATH=python python tests/python/trimmed.py FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch

from checkpoints import GPTQ, Model
from layers import Layer
from models import transformers

NUM_LAYERS = 4
VOCABULARY = 2048
GROUP_SIZE = 64


def rounded_layer(dense):
    groups = dense.T.reshape(-1, GROUP_SIZE, len(dense))
    scales = (abs(groups).max(1) / 7).astype(np.float16)
    codes = (np.rint(groups / scales[:, None]) + 8).astype(np.uint8).reshape(dense.T.shape)
    g_idx = np.arange(len(codes), dtype=np.int32) // GROUP_SIZE
    return Layer(codes, np.full(scales.shape, 8, np.uint8), np.ascontiguousarray(scales), g_idx)


def write_trimmed(source, folder):
    whole = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    del whole.model.layers[NUM_LAYERS:]
    config = json.loads(whole.config.to_json_string()) | {
        "num_hidden_layers": NUM_LAYERS,
        "vocab_size": VOCABULARY,
        "quantization_config": GPTQ | {"group_size": GROUP_SIZE},
    }
    model = Model("gptq", config, {}, {})
    for name, tensor in whole.named_parameters():
        values = tensor.detach().numpy()
        if name.endswith("proj.weight"):
            model.replace(name.removesuffix(".weight"), rounded_layer(values).gptq(1))
        else:
            model.tensors[name] = (values[:VOCABULARY] if values.ndim == 2 else values).astype(
                np.float16
            )
    return model.write(folder)


if __name__ == "__main__":
    from produce import MODEL

    write_trimmed(MODEL, Path(sys.argv[1]))
