"""One rank of test_plugin.py: has vLLM load each model in FOLDER/cases.json, and runs it."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import torch
from vllm import distributed
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.model_loader import get_model
from vllm.model_executor.model_loader.reload.direct import reloads_directly
from vllm.model_executor.model_loader.reload.inplace import reload_weights

import onchip
from configs import config_for
from ranks import place_in

folder = Path(sys.argv[1])
init_method, rank, count = place_in(folder)


def attend(self, q, k, v):
    """In place of vLLM's attention, which needs its compiled kernels and its cache."""
    q, k, v = (each.unflatten(1, (-1, self.head_size)).transpose(0, 1) for each in (q, k, v))
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return out.transpose(0, 1).flatten(1)


def logits_of(model, forward, ids):
    rows = [forward(row, torch.arange(len(row))) for row in torch.tensor(ids)]
    return torch.stack([model.compute_logits(row) for row in rows]).float()


def addresses(model):
    return [each.data_ptr() for each in model.parameters() if each.dtype is torch.uint8]


def run(path, ids, dtype, compiled=False, reload=None, reload_mode="auto", load_format="auto"):
    os.environ["VLLM_RELOAD_MODE"] = reload_mode
    config = config_for(
        path,
        quantization="onchip",
        dtype=dtype,
        load_format=load_format,
        tensor_parallel_size=count,
        distributed_executor_backend="mp",
        enforce_eager=True,
        max_model_len=64,
        compilation_config={"custom_ops": ["none"]},
    )
    with set_current_vllm_config(config), torch.no_grad():
        if not distributed.model_parallel_is_initialized():
            distributed.init_distributed_environment(count, rank, init_method, rank, "gloo")
            distributed.initialize_model_parallel(count)
        model = get_model(vllm_config=config)
        forward = torch.compile(model, fullgraph=True, backend="aot_eager") if compiled else model
        before = addresses(model)
        if reload is not None:
            logits_of(model, forward, ids)
            reload_weights(config, model, None, reload, True)
        with mock.patch.object(onchip._core, "linear", wraps=onchip._core.linear) as kernel:
            logits = logits_of(model, forward, ids)
    return {
        "logits": logits,
        "kernel_calls": kernel.call_count,
        "addresses": (before, addresses(model)),
        "reload_mode": "direct" if reloads_directly(model) else "layerwise",
        "cache_key": config.additional_config["onchip"],
    }


Attention.forward = attend
cases = json.loads((folder / "cases.json").read_text())
torch.save({name: run(**case) for name, case in cases.items()}, folder / f"{rank}.pt")
distributed.destroy_model_parallel()
distributed.destroy_distributed_environment()
