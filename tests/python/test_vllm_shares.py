"""What lies under the vLLM plugin, without vLLM; on a GPU in CUDA graphs. See tests/vllm too."""

import json
import logging
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import onchip
import onchip.vllm
from checkpoints import FORMATS, LINEARS, UP, Model, refusal
from graphs import capture
from layers import assert_close, host
from onchip.vllm._catalog import Catalog
from onchip.vllm._share import Share, load_vector
from produce import FOLDERS

FUSED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}
LAYERS = "self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj"
DOWN = "model.layers.1.mlp.down_proj"


def catalog_of(folder):
    data = (folder / "model.safetensors").read_bytes()
    headers = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    options = json.loads((folder / "config.json").read_text())["quantization_config"]
    return Catalog(str(folder), options, headers)


class Rank(nn.Module):
    """A layer that is made, filled and called as a server's is."""

    def __init__(self, folder, name, device="cpu", rank=0, count=1):
        super().__init__()
        parent, _, last = name.rpartition(".")
        self.modules_joined = [f"{parent}.{each}" for each in FUSED.get(last, [last])]
        self.place, self.by_rows = (rank, count), last not in FUSED
        whole = self.whole(folder)
        k = whole[0].shape[1]
        outputs = [len(each) // (1 if self.by_rows else count) for each in whole]
        inputs = range(rank * k // count, (rank + 1) * k // count) if self.by_rows else range(k)
        storage = catalog_of(folder).find(name, FUSED)
        self.share = Share(name, storage, outputs, inputs, (sum(map(len, whole)), k))
        with torch.device(device):
            blank = self.share.allocate()
        for part, data in blank.items():
            self.register_parameter(part, nn.Parameter(data, requires_grad=False))
        self.load(folder)

    def whole(self, folder):
        weights = onchip.load_checkpoint(folder, framework="torch", progress=False)
        return [weights[f"{each}.weight"].dequantize() for each in self.modules_joined]

    def cut(self, tensor, axis):
        return tensor.chunk(self.place[1], axis)[self.place[0]]

    def exact(self, folder):
        return host(torch.cat([self.cut(each, int(self.by_rows)) for each in self.whole(folder)]))

    def load(self, folder):
        stored = load_file(folder / "model.safetensors")
        for part, param in self.named_parameters():
            tensors = [stored[f"{each}.{part}"] for each in self.modules_joined]
            if (axes := self.share.storage.matrices.get(part)) is None:
                for place, tensor in enumerate(tensors):
                    load_vector(param, tensor, place)
                continue
            if not self.by_rows:
                tensors = [self.cut(each, axes.output_axis) for each in tensors]
            elif axes.inputs_per_item:
                tensors = [self.cut(each, axes.input_axis) for each in tensors]
            joined = torch.cat(tensors, axes.output_axis)
            # A reload writes over the packed weight.
            param.data = param.data.flatten().view(joined.dtype)[: joined.numel()].view_as(joined)
            param.data.copy_(joined)
        self.share.pack(self)

    def forward(self, x, bias=None):
        return self.share.multiply(self, x, bias)


def runner(layer, x, bias=None):
    """A call that gives the product of what x and the layer hold by then."""
    if not x.is_cuda:
        return lambda: layer(x, bias)
    layer(x, bias)
    graph, y = capture(lambda: layer(x, bias))
    return lambda: (graph.replay(), y)[1]


def check(layer, exact, device, dtype, tokens=(1, 16, 70)):
    torch.manual_seed(0)
    like = {"device": device, "dtype": getattr(torch, dtype)}
    bias = torch.randn(len(exact), **like) / 10
    for m in tokens:
        run = runner(layer, x := torch.zeros(m, exact.shape[1], **like), bias)
        x.normal_()
        assert_close(run(), host(x) @ exact.T + host(bias))


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("name", FOLDERS)
@pytest.mark.parametrize("place", [(0, 1), (0, 2), (1, 2)], ids=str)
def test_shares_of_real_checkpoints(produced, device, name, place):
    for last in LAYERS:
        layer = Rank(produced / name, f"model.layers.1.{last}", device, *place)
        exact = layer.exact(produced / name)
        for dtype in "float16", "bfloat16":
            check(layer, exact, device, dtype)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("count", [8, 64])
def test_a_share_may_be_part_of_a_group(tmp_path, device, format, count):
    folder = (model := Model.random(format)).write(tmp_path)
    layer = Rank(folder, DOWN, device, 3, count)
    check(layer, np.split(model.dense[f"{DOWN}.weight"], count, 1)[3], device, "float16")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_reload_reaches_graphs(tmp_path, device, format, compiled):
    folder = (model := Model.random(format)).write(tmp_path / "first")
    layer = Rank(folder, DOWN, device, 1, 2)
    torch.compiler.reset()
    backend = "aot_eager" if device == "cpu" else "inductor"
    call = torch.compile(layer, fullgraph=True, backend=backend) if compiled else layer
    run = runner(call, x := torch.randn(3, 256, device=device).half())
    assert_close(run(), exact := host(x) @ layer.exact(folder).T)
    scales = next(name for name in model.tensors if name.startswith(DOWN) and "scale" in name)
    model.tensors[scales] = -model.tensors[scales]
    layer.load(model.write(tmp_path / "second"))
    assert_close(run(), -exact)
    layer.share.pack(layer)
    assert_close(run(), -exact)


@pytest.mark.parametrize("compiled", [False, True])
def test_batch_invariance_reaches_the_kernel(tmp_path, device, compiled):
    layer = Rank(Model.random().write(tmp_path), DOWN, device)
    layer.share.batch_invariant = True
    torch.compiler.reset()
    call = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer
    x = torch.randn(70, 512, device=device).half()
    with mock.patch.object(onchip, "linear", wraps=onchip.linear) as linear:
        assert torch.equal(call(x)[:1], call(x[:1]))
    assert [each.kwargs["batch_invariant"] for each in linear.call_args_list] == [True, True]


def test_only_the_packed_weight_stays_on_the_device(tmp_path, device):
    layer = Rank(Model.random().write(tmp_path), DOWN, device)
    assert layer.qweight.data_ptr() == layer.share.weight._packed.address
    assert [name for name, each in layer.named_parameters() if not each.is_cpu] in ([], ["qweight"])


def test_joined_layers_must_agree(tmp_path):
    name = "model.layers.1.mlp.gate_up_proj"
    with refusal(name, "differ in g_idx"):
        Rank(Model.random("gptq_v2").write(tmp_path), name)
    (model := Model.random()).put(UP, "dense")
    with refusal(name, "quantizes them differently"):
        catalog_of(model.write(tmp_path)).find(name, FUSED)


def test_a_cut_inside_a_word_is_refused(tmp_path):
    with pytest.raises(ValueError, match="4 inputs, but 4-bit layers are cut at multiples of 8"):
        Rank(Model.random().write(tmp_path), DOWN, count=128)


def test_the_catalog_follows_the_models_names(tmp_path):
    (model := Model.random()).put(f"vision.{UP}", "dense", (8, 8))
    catalog = catalog_of(model.write(tmp_path))
    assert catalog.find(f"vision.{UP}", FUSED) is None
    catalog.rename(lambda names: [name.replace(".down_proj.", ".out.") for name in names])
    assert catalog.find(DOWN, FUSED) is None
    assert catalog.find("text.model.layers.1.mlp.out", FUSED).group_size == 128
    assert catalog.find("", FUSED) is catalog.find("lm_head", FUSED) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.tensors.pop(f"{UP}.qzeros"), "qzeros is missing"),
        (lambda model: model.options.update(bits=3), "bits is 3"),
        (lambda model: model.options.update(quant_method="fp8"), "quant_method 'fp8'"),
        (lambda model: model.options.update(kv_cache_scheme={"num_bits": 8}), "kv_cache_scheme"),
        (lambda model: model.options.pop("group_size"), "group_size is None"),
        (lambda model: model.put("mlp.experts.0.up", shape=(8, 128)), "quantized experts"),
        (lambda model: [model.put(each, "dense") for each in LINEARS], "no 4-bit layer"),
    ],
)
def test_a_checkpoint_is_refused_by_its_headers(tmp_path, change, message):
    change(model := Model.random())
    with refusal(message):
        catalog_of(model.write(tmp_path))


def test_a_vllm_that_does_not_fit_still_starts(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "vllm", None)
    with caplog.at_level(logging.WARNING):
        onchip.vllm.register()
    assert "--quantization onchip is not available" in caplog.text
