"""onchip.torch: the module, the custom ops and quantizing in place."""

import copy
import io

import numpy as np
import pytest
import torch
from safetensors.torch import load, save
from torch import nn

import onchip
import onchip.torch
from graphs import capture
from layers import Layer, assert_close, assert_equal, host, random_blocks
from onchip import Weight
from onchip.torch import Linear, quantize_


@pytest.fixture(autouse=True)
def fresh_compiler():
    yield
    torch.compiler.reset()


def random(*shape, device="cpu", seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).half().to(device)


def from_blocks(kind):
    return Weight.from_gguf(random_blocks(kind, 70, 512), kind, (70, 512))


WEIGHTS = {
    "symmetric": lambda: Layer.random(512, 70, symmetric=True).weight(),
    "act-order": lambda: Layer.random(512, 70, act_order=True).weight(),
    "short group": lambda: Layer.random(224, 70).weight(),
    "odd K": lambda: Layer.random(101, 3, 1000).weight(),
    "shard": lambda: Layer.random(640, 70).weight().shard(1, 1, 2),
    "Q4_0": lambda: from_blocks("Q4_0"),
    "Q4_1": lambda: from_blocks("Q4_1"),
    "Q4_K": lambda: from_blocks("Q4_K"),
}


@pytest.fixture(params=WEIGHTS)
def layer(request, device):
    if request.param in ("Q4_1", "Q4_K") and device != "cpu":
        pytest.skip("real offsets run on the CPU only")
    weight = WEIGHTS[request.param]()
    return Linear(weight, random(weight.shape[0])).to(device)


def assert_works(module, like=None):
    like = like or module
    x = random(3, like.in_features, device=module.weight.device)
    assert_close(module(x), host(x) @ host(like.weight.dequantize()).T + host(like.bias))


def test_to_moves_the_weight_and_casts_only_the_bias(device):
    layer = Layer.random(256, 24)
    model = nn.Sequential(Linear(layer.weight(), torch.ones(24)))
    for change in device, torch.bfloat16, torch.float64, torch.float16, "cpu", device:
        model.to(change)
        assert_equal(model[0].weight.dequantize(), layer.dense())
        assert {str(each.device) for each in (*model.parameters(), *model.buffers())} == {
            model[0].weight.device
        }
    assert (model[0].weight.device, model[0].bias.dtype) == (device, torch.float16)
    assert sum(each.nbytes for each in model.buffers()) == model[0].weight.nbytes
    with pytest.raises(ValueError, match="meta"):
        model.to("meta")
    assert_works(model.share_memory()[0])


def through_a_file(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_a_file])
def test_a_copy_has_its_own_weight(layer, duplicate):
    twin = duplicate(layer)
    assert twin.weight.device == layer.weight.device
    assert twin._packed.data_ptr() != layer._packed.data_ptr()
    assert_works(twin, like=layer)


def test_state_dict_goes_through_safetensors_into_a_layer_of_any_form(layer, device):
    state = load(save(nn.Sequential(layer).state_dict()))
    other = Layer.random(layer.in_features, layer.out_features, 16, seed=3).weight()
    model = nn.Sequential(Linear(other, torch.zeros(layer.out_features))).to(device)
    model.load_state_dict(state)
    assert_equal(model[0].weight.dequantize(), layer.weight.dequantize())
    assert_works(model[0], like=layer)


@pytest.mark.parametrize("options", [{"symmetric": True}, {"act_order": True}])
def test_state_dict_is_compressed_tensors(device, options):
    layer = Layer.random(384, 21, **options)
    state, expected = Linear(layer.weight(device)).state_dict(), layer.compressed()
    assert state.keys() == expected.keys()
    for key, tensor in state.items():
        np.testing.assert_array_equal(tensor.numpy(), expected[key], strict=True)


def test_real_blocks_are_written_back_exactly(real_data):
    for kind in "Q4_1", "Q4_K":
        tensors = load((real_data / f"gguf_{kind.lower()}_smollm2.safetensors").read_bytes())
        state = Linear(Weight.from_gguf(tensors["blocks"], kind, (96, 512))).state_dict()
        again = Weight.from_gguf(state["weight_blocks"], kind, state["weight_shape"])
        assert_equal(again.dequantize(), tensors["expected"].T)


def test_offsets_that_no_format_holds_are_refused():
    cut, mixed = (
        from_blocks("Q4_K").shard(1, 0, 4),
        Weight.concat(map(from_blocks, ["Q4_K", "Q4_1"])),
    )
    for weight in cut, mixed:
        with pytest.raises(ValueError, match="Q4_K cannot hold"):
            Linear(weight).state_dict()


def test_a_wrong_state_dict_is_named_and_changes_nothing():
    layer = Layer.random(128, 16)
    module = Linear(layer.weight(), torch.zeros(16))
    state = Linear(Layer.random(128, 16, seed=1).weight(), torch.ones(16)).state_dict()
    for wrong, message in [
        (Linear(Layer.random(256, 16).weight(), torch.ones(16)).state_dict(), r"\(16, 256\)"),
        (state | {"weight_scale": torch.ones(3, 1)}, "weight_scale has shape"),
        (nn.Linear(128, 16).state_dict(), '(?s)Missing.*"weight_packed".*Unexpected.*"weight"'),
    ]:
        with pytest.raises(RuntimeError, match=message):
            module.load_state_dict(wrong)
        assert_equal(module.weight.dequantize(), layer.dense())
    with pytest.raises(ValueError, match=r"bias has shape \[15\]"):
        Linear(layer.weight(), torch.zeros(15))


def test_autocast_applies(device):
    module, x = Linear(Layer.random(128, 16).weight(device)), random(2, 128, device=device).float()
    with torch.autocast(torch.device(device).type, torch.bfloat16):
        assert_equal(module(x), module(x.bfloat16()))


def test_a_model_compiles_to_one_graph_for_any_batch_and_for_new_weights(device):
    sizes = (256, 64), (64, 24)
    model = nn.Sequential(*(Linear(Layer.random(*s).weight(), random(s[1])) for s in sizes)).to(
        device
    )
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for m in 1, 5, 9:
        x = random(2, m, 256, device=device)
        assert_equal(compiled(x), model(x))
    model[0].load_state_dict(Linear(Layer.random(256, 64, 32).weight(), random(64)).state_dict())
    assert_equal(compiled(x), model(x))


def test_every_op_runs_under_inductor(device):
    module = Linear(Layer.random(256, 64).weight(device))
    x, mask = random(1, 2, 9, 256, device=device), random(9, 9, device=device) > -1

    def call(ops):
        q = module(x)
        options = {"mask": mask, "causal": "top_left", "window": 4, "softcap": 5.0, "scale": 0.5}
        return (
            ops.softmax(q.transpose(1, 2), 1, scale=2.0),
            ops.attention_probs(q, q[:, :1], **options),
            ops.attention_key_scores(q, q, reduce="max", causal=True),
        )

    compiled = torch.compile(lambda: call(onchip.torch), fullgraph=True)
    for got, expected in zip(compiled(), call(onchip), strict=True):
        assert_equal(got, expected)


def test_the_ops_keep_pytorchs_rules(device):
    """opcheck also passes a copy of the packed bytes, as CUDA graphs may."""
    module, q = Linear(Layer.random(64, 24).weight(device)), random(1, 2, 5, 64, device=device)
    options = None, "True", None, None
    ops = torch.ops.onchip
    rest = None, module.weight._packed.fields(), onchip.__version__
    torch.library.opcheck(ops.linear, (q, module._packed, *rest))
    torch.library.opcheck(ops.softmax, (q.transpose(1, 2), None, -1, 1.0, "False"))
    torch.library.opcheck(ops.attention_probs, (q, q, None, *options))
    torch.library.opcheck(ops.attention_key_scores, (q, q, None, "sum", *options))
    assert_equal(ops.linear(q, module._packed.clone(), *rest), module(q))
    with pytest.raises(ValueError, match="resized"):
        ops.linear(q, module._packed[:-16].clone(), *rest)


@pytest.mark.parametrize("release", ["0.1.0", "7.1.0"])
def test_an_exported_model_runs_only_on_the_release_that_packed_it(monkeypatch, release):
    monkeypatch.setattr(onchip, "__version__", release)
    module, x = Linear(Layer.random(64, 24).weight(), random(24)), random(2, 64)
    torch.export.save(torch.export.export(module, (x,)), file := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert_equal(loaded(x), module(x))
    monkeypatch.setattr(onchip, "__version__", "7.2.0")
    with pytest.raises(RuntimeError, match=f"packed by onchip {release}, but this is 7.2.0"):
        loaded(x)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_backward_pass_raises_but_not_before_it_runs(compiled):
    module = Linear(Layer.random(64, 24).weight())
    call = torch.compile(module, fullgraph=True, backend="aot_eager") if compiled else module
    y = call(random(2, 64).requires_grad_())
    with pytest.raises(RuntimeError, match="no backward pass"):
        y.sum().backward()


def test_a_cuda_graph_sees_weights_that_are_loaded_later(gpu):
    old, new = (Linear(Layer.random(512, 64, act_order=True, seed=i).weight()) for i in (1, 2))
    old, x = old.to(gpu.device), random(4, 512, device=gpu.device)
    graph, y = capture(lambda: old(x))
    old.load_state_dict(new.state_dict())
    graph.replay()
    assert_equal(y, new.to(gpu.device)(x))


def test_the_compilers_cuda_graphs(gpu):
    model = nn.Sequential(*(Linear(Layer.random(256, 256, seed=i).weight()) for i in range(3)))
    compiled = torch.compile(model.to(gpu.device), fullgraph=True, mode="reduce-overhead")
    with torch.no_grad():
        for seed in range(4):
            x = random(2, 256, device=gpu.device, seed=seed)
            assert_equal(compiled(x), model(x))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def test_quantize_replaces_what_it_may(device):
    layers = {name: nn.Linear(64, 64) for name in ("first", "kept", "tied")}
    model = nn.ModuleDict(layers | {"again": layers["first"], "table": nn.Embedding(64, 64)})
    model.tied.weight = model.table.weight
    model["encoder"] = nn.TransformerEncoderLayer(64, 4, 64)
    assert quantize_(model.half().to(device), 32, symmetric=True, skip=["k*"]) is model
    assert [name for name, each in model.named_modules() if isinstance(each, Linear)] == ["first"]
    assert model.again is model.first
    expected = onchip.quantize(layers["first"].weight, 32, symmetric=True)
    assert_works(model.first, like=Linear(expected, layers["first"].bias))


def test_quantize_refuses_and_replaces_nothing():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    model[1].weight.data[2, 3] = torch.nan
    with pytest.raises(ValueError, match=r"1: quantize: dense\[2, 3\] is nan"):
        quantize_(model)
    with pytest.raises(ValueError, match="'lm_head', which matches no module"):
        quantize_(model, skip="lm_head")
    with pytest.raises(ValueError, match=r"holds no nn\.Linear"):
        quantize_(model[0])
    assert all(type(each) is nn.Linear for each in model)
