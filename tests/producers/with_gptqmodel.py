"""Given MODEL and OUT, writes each OUT/NAME and, dequantized, OUT/NAME.safetensors."""

import os
import sys
from pathlib import Path

import torch
from gptqmodel import BACKEND, GPTQModel
from gptqmodel.nn_modules.qlinear import BaseQuantLinear
from gptqmodel.quantization.awq.utils.packing_utils import dequantize_gemm
from gptqmodel.quantization.config import AWQConfig, GPTQConfig
from safetensors.torch import save_file

import text

COMMON = {"bits": 4, "device": "cpu", "offload_to_disk": False}
CONFIGS = {
    "gptq": GPTQConfig(group_size=128, desc_act=False, **COMMON),
    "gptq_act_order": GPTQConfig(
        group_size=64, sym=False, desc_act=True, act_group_aware=False, **COMMON
    ),
    "awq": AWQConfig(group_size=64, sym=False, **COMMON),
}


def dense_form(folder, awq):
    backend = BACKEND.AWQ_TORCH if awq else BACKEND.GPTQ_TORCH
    # In bfloat16, its default for this model, it would round the scales.
    model = GPTQModel.load(str(folder), device="cpu", backend=backend, dtype=torch.float16).model
    tensors = {name: parameter.float() for name, parameter in model.named_parameters()}
    for name, layer in model.named_modules():
        if isinstance(layer, BaseQuantLinear):
            layer.scales = layer.scales.float()  # or the products would be rounded
            weight = (
                dequantize_gemm(layer.qweight, layer.qzeros, layer.scales, 4, layer.group_size)
                if awq
                else layer.dequantize_weight()
            )
            tensors[f"{name}.weight"] = weight.T.contiguous()
    return tensors


os.environ["GPTQMODEL_CPU_WORKERS"] = "2"  # its default is too few to start on two cores
os.environ["GPTQMODEL_DISABLE_PACK_EXT"] = "1"  # which takes longer to compile than all the rest
torch.compiler.set_stance("force_eager")  # likewise
source, out = sys.argv[1], Path(sys.argv[2])
for name, config in CONFIGS.items():
    model = GPTQModel.load(source, config)
    model.quantize(text.samples(source))
    model.save(str(out / name))
    save_file(dense_form(out / name, name == "awq"), out / f"{name}.safetensors")
