"""Checkpoints that GPTQModel, llm-compressor and llama.cpp wrote; see produce.py."""

import numpy as np
import pytest
import torch

import onchip
from models import distance, logits_of
from onchip.torch import Linear
from produce import FOLDERS, GGUF_TYPES, IDS


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", [*FOLDERS, *(f"{kind}.gguf" for kind in GGUF_TYPES)])
def test_logits_match_the_producers_dequantized_model(
    produced, device, name, dtype, record_property
):
    if name.endswith(".gguf"):
        pytest.importorskip("gguf")
        if not (produced / name).exists():
            pytest.skip("it needs llama-quantize or micromamba on PATH")
    if device != "cpu" and (dtype == "float32" or name.startswith(("Q4_1", "Q4_K"))):
        pytest.skip("float32 and real offsets run on the CPU only")
    model = onchip.from_pretrained(produced / name, device=device, dtype=getattr(torch, dtype))
    assert any(isinstance(each, Linear) for each in model.modules())
    dense = np.load(produced / f"{name}.npz")
    error = distance(logits_of(model, IDS), dense["float32"])
    cost_of_dtype = distance(dense[dtype], dense["float32"])
    record_property("errors", (float(error), float(cost_of_dtype)))
    assert error <= max(2e-5, 2 * cost_of_dtype)
