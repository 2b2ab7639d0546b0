"""Given MODEL and OUT, writes each OUT/NAME and, dequantized, OUT/NAME.safetensors."""

import sys
from pathlib import Path

import torch
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import GPTQModifier, QuantizationModifier
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, CompressedTensorsConfig

import text


def group(target, **weights):
    return {"targets": [target], "weights": {"num_bits": 4, "type": "int", **weights}}


RECIPES = {
    "compressed": GPTQModifier(
        config_groups={"all": group("Linear", strategy="group", group_size=64)}, ignore=["lm_head"]
    ),
    "compressed_mixed": QuantizationModifier(
        config_groups={
            "most": group("Linear", strategy="group", group_size=32, symmetric=False),
            "down": group("re:.*down_proj$", strategy="channel"),
        },
        ignore=["lm_head", "model.layers.0.self_attn.o_proj"],
    ),
}


def dense_form(folder):
    options = CompressedTensorsConfig(run_compressed=False)
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, quantization_config=options
    )
    return {name: each for name, each in model.named_parameters() if name.endswith(".weight")}


source, out = sys.argv[1], Path(sys.argv[2])
tokenizer = AutoTokenizer.from_pretrained(source)
for name, recipe in RECIPES.items():
    model = AutoModelForCausalLM.from_pretrained(source)
    samples = Dataset.from_list(text.samples(source))
    oneshot(model, tokenizer, recipe=recipe, dataset=samples, num_calibration_samples=len(samples))
    model.save_pretrained(out / name, save_compressed=True)
    save_file(dense_form(out / name), out / f"{name}.safetensors")
