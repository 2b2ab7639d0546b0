"""Multiplies by one layer of a GPTQ or AWQ checkpoint.

pip install safetensors ml_dtypes
python multiply_layer.py model.safetensors gptq model.layers.0.mlp.gate_proj
"""

import argparse

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16, which some checkpoints' scales are)
import numpy as np
from safetensors import safe_open

import onchip

parser = argparse.ArgumentParser(description="Multiplies by one layer of a checkpoint.")
parser.add_argument("file")
parser.add_argument("format", choices=["gptq", "gptq_v2", "awq"], help="as the config names it")
parser.add_argument("layer", nargs="?", default="", help="the tensors' prefix, if they have one")
parser.add_argument("--group-size", type=int, help="the config's, if the shapes leave it open")
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

prefix = f"{args.layer}." if args.layer else ""
with safe_open(args.file, "np") as file:
    names = ["qweight", "qzeros", "scales"]
    if prefix + "g_idx" in set(file.keys()):
        names.append("g_idx")
    tensors = [file.get_tensor(prefix + name) for name in names]

if args.format == "awq":
    w = onchip.Weight.from_awq(*tensors, group_size=args.group_size)
else:
    version = 2 if args.format == "gptq_v2" else 1
    w = onchip.Weight.from_gptq(*tensors, group_size=args.group_size, version=version)

n, k = w.shape
x = np.resize(np.float16([1, -2, 0.5]), (1, k))
if args.device == "cpu":
    y = onchip.linear(x, w, out_dtype="float32")
else:
    import torch

    y = onchip.linear(torch.from_numpy(x).to(args.device), w.to(args.device), out_dtype="float32")
print(f"N = {n}, K = {k}, y =", *(f"{value:.4f}" for value in y[0, :4].tolist()))
