"""The installed plugin under vLLM's own models, parallel layers and loaders: `make test-vllm`."""

import json
import os
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers.linear import LinearBase

import onchip
import produce
from checkpoints import FORMATS, LINEARS, Model
from configs import config_for
from models import IDS, dense_model, distance, logits_of
from ranks import torchrun
from widening import widen

PRODUCED = Path(os.environ["ONCHIP_TEST_PRODUCED"])
DTYPES = "float32", "float16", "bfloat16"


def with_biases_and_one_key_head():
    """Both ranks then hold the same keys."""
    model = Model.random("awq")
    model.config |= {"attention_bias": True, "num_key_value_heads": 1}
    for module, (n, k) in LINEARS.items():
        if module.endswith(("k_proj", "v_proj")):
            model.put(module, shape=(n := 64, k))
        if "self_attn" in module:
            bias = np.random.default_rng(n).standard_normal(n).astype(np.float16)
            model.tensors[f"{module}.bias"] = model.dense[f"{module}.bias"] = bias
    return model


def phi():
    """Its checkpoint has the joined layers, here with act-order."""
    model = Model.random("gptq_v2")
    model.config |= {"architectures": ["Phi3ForCausalLM"], "model_type": "phi3", "pad_token_id": 0}
    for module in LINEARS:
        if not module.endswith(("o_proj", "down_proj")):
            model.replace(module, {})
            del model.dense[f"{module}.weight"]
    for layer in 0, 1:
        model.put(f"model.layers.{layer}.self_attn.qkv_proj", shape=(512, 256))
        model.put(f"model.layers.{layer}.mlp.gate_up_proj", shape=(1024, 256))
    return model


def with_output_layer():
    model = Model.random("compressed")
    model.put("lm_head", shape=(96, 256))
    return model


def negated(model):
    for name, tensor in model.tensors.items():
        if name.endswith(("up_proj.scales", "up_proj.weight_scale")):
            model.tensors[name] = -tensor
            model.dense[name.rpartition(".")[0] + ".weight"] *= -1
    return model


# The model, the options of rank.py, and the number of 4-bit products in a pass.
SMALL = {
    "biases": (with_biases_and_one_key_head, {}, 8),
    "joined": (phi, {}, 8),
    "output layer": (with_output_layer, {}, 9),
    "compiled": (Model.random, {"compiled": True}, 8),
}
RELOADS = [f"{mode} {format}" for mode in ("direct", "layerwise") for format in FORMATS]


def reloadable(format):
    return phi() if format == "gptq_v2" else Model.random(format)


@pytest.fixture(scope="module", params=[1, 2], ids=["tp1", "tp2"])
def job(request, tmp_path_factory):
    """What each rank gave for each case, and the log."""
    count, folder = request.param, tmp_path_factory.mktemp("job")
    cases = {}
    for name in produce.FOLDERS:
        path = PRODUCED / name if count == 1 else widen(PRODUCED / name, folder / name)
        for dtype in DTYPES:
            cases[f"{name} {dtype}"] = {"path": path, "ids": produce.IDS.tolist(), "dtype": dtype}
    small = {"ids": IDS.tolist(), "dtype": "float32"}
    for name, (make, options, _) in SMALL.items():
        cases[name] = {"path": make().write(folder / name), **small, **options}
    for name in RELOADS:
        mode, format = name.split()
        first = reloadable(format).write(folder / f"{name} first")
        second = negated(reloadable(format)).write(folder / f"{name} second")
        cases[name] = {"path": first, "reload": second, "reload_mode": mode, **small}
    cases["dummy"] = cases["direct gptq"] | {"load_format": "dummy", "reload": None}
    (folder / "cases.json").write_text(json.dumps(cases, default=str))
    done = torchrun(count, Path(__file__).with_name("rank.py"), folder)
    assert done.returncode == 0, done.stdout
    return [torch.load(folder / f"{rank}.pt") for rank in range(count)], done.stdout


def results(job, name):
    return [rank[name] for rank in job[0]]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", produce.FOLDERS)
def test_real_checkpoints_give_the_producers_logits(job, name, dtype, record_property):
    dense = np.load(PRODUCED / f"{name}.npz")
    bound = max(2e-5, 2 * distance(dense[dtype], dense["float32"]))
    for result in results(job, f"{name} {dtype}"):
        error = distance(result["logits"], dense["float32"])
        record_property("errors", (float(error), float(bound)))
        assert error <= bound
        assert result["kernel_calls"] == len(produce.IDS) * (7 if "mixed" in name else 8)


@pytest.mark.parametrize("name", SMALL)
def test_other_kinds_of_layers_and_compiling(job, name):
    make, _, products = SMALL[name]
    model = make()
    expected = logits_of(dense_model(model.config, model.dense))
    for result in results(job, name):
        assert distance(result["logits"], expected) <= 2e-5
        assert result["kernel_calls"] == len(IDS) * products


@pytest.mark.parametrize("name", RELOADS)
def test_a_reload_changes_the_values_and_keeps_the_addresses(job, name):
    model = negated(reloadable(name.split()[1]))
    expected = logits_of(dense_model(model.config, model.dense))
    for result in results(job, name):
        assert distance(result["logits"], expected) <= 2e-5
        assert result["reload_mode"] == name.split()[0]
        before, after = result["addresses"]
        assert len(before) == 8
        assert after == before


def test_dummy_weights_run(job):
    assert all(result["logits"].isfinite().all() for result in results(job, "dummy"))


def test_the_key_of_compiled_graphs_follows_the_layouts(job):
    keys = {name: result["cache_key"] for name, result in job[0][0].items()}
    assert keys["direct gptq"] == keys["layerwise gptq"] != keys["direct awq"]


def test_the_log_names_the_layers(job):
    assert (
        f"onchip {onchip.__version__} runs 7 linear layers: model.layers.*.self_attn.qkv_proj (2), "
        "model.layers.*.mlp.gate_up_proj (2), model.layers.*.mlp.down_proj (2), "
        "model.layers.1.self_attn.o_proj; dense in the checkpoint: model.layers.0.self_attn.o_proj"
    ) in job[1]


@pytest.mark.parametrize("name", ["gptq", "awq", "compressed"])
def test_only_the_switch_turns_it_on(name):
    def chosen(**options):
        return type(config_for(PRODUCED / name, **options).quant_config).__module__

    assert chosen().startswith("vllm.")
    assert chosen(quantization="onchip").startswith("onchip.")


def test_offloading_is_refused():
    config = config_for(PRODUCED / "gptq", quantization="onchip", cpu_offload_gb=1)
    with set_current_vllm_config(config), pytest.raises(ValueError, match="does not offload"):
        config.quant_config.get_quant_method(Mock(LinearBase), "model.layers.0.mlp.down_proj")


def test_other_checkpoints_are_refused(tmp_path):
    with pytest.raises(ValueError, match="has no quantization_config"):
        config_for(Model.random("dense").write(tmp_path / "dense"), quantization="onchip")
    model = Model.random()
    model.options["bits"] = 8
    with pytest.raises(ValueError, match="bits is 8"):
        config_for(model.write(tmp_path / "wide"), quantization="onchip")
