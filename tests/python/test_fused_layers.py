"""The fused decoder layers of transformers models, against the same models unfused."""

import copy
import functools
import inspect
import io

import pytest
import torch
from torch import nn

import onchip
import onchip.transformers
from checkpoints import FORMATS, LINEARS, Model
from graphs import capture
from layers import Layer, assert_close, assert_equal, host, random_blocks
from models import IDS, assert_same_logits, dense_model, distance, logits_of, transformers
from onchip.torch import Linear, _state, quantize_
from onchip.torch._joint import Group, linear_for, pack_group
from onchip.transformers import _layer

FUSED = ["norm", "residual", "swiglu", "residual"]  # one layer's calls
ATTENTION_ONLY, MLP_ONLY = FUSED[:2], FUSED[2:]
FAMILIES = {
    "llama": {"attention_bias": True},
    "mistral": {"sliding_window": 8},
    "qwen2": {},
    "qwen3": {},
}
PADDING = (torch.arange(IDS.shape[1]) >= torch.tensor([[0], [5]])).long()


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield
    torch.compiler.reset()


def dense(device="cpu", family="llama", seed=0, **options):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32, "vocab_size": 96}
    counts = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 1}
    config = transformers.AutoConfig.for_model(family, **sizes | counts | options)
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="onchip")
    for each in model.parameters():
        each.normal_(0, 0.1) if each.ndim == 2 else each.uniform_(0.5, 1.5)
    model.generation_config.eos_token_id = None
    return model.to(device, torch.float32 if device == "cpu" else torch.float16).eval()


def twins(*arguments, skip=(), **options):
    """A fused model, and an unfused one with the same weights."""
    return [quantize_(dense(*arguments, **options), skip=skip, fuse=fuse) for fuse in (True, False)]


def fusions_in(call):
    calls, multiply = [], _layer.multiply

    def spy(layer, x, bias, norm=None, eps=1e-6, activation=None, residual=None):
        calls.append(activation or ("residual" if norm is None else "norm"))
        return multiply(layer, x, bias, norm, eps, activation, residual)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_layer, "multiply", spy)
        call()
    return calls


def assert_near(got, expected):
    """The unfused model rounds to its dtype some ten times in a layer."""
    assert distance(got, expected) <= max(2e-5, 5 * torch.finfo(expected.dtype).eps)


def assert_agree(model, plain, fusions=FUSED):
    ids = IDS.to(model.device)
    assert_near(model(ids).logits, plain(ids).logits)
    assert fusions_in(lambda: model(ids)) == fusions


def assert_same_state(model, plain):
    state, expected = model.state_dict(), plain.state_dict()
    assert list(state) == list(expected)
    for key, each in expected.items():
        assert state[key].dtype == each.dtype
        assert torch.equal(state[key], each)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_fused_and_keeps_its_modules(device, family):
    model, plain = twins(device, family, **FAMILIES[family])
    assert_agree(model, plain)
    assert_same_state(model, plain)
    assert sum(b.nbytes for b in model.buffers()) <= sum(b.nbytes for b in plain.buffers())
    for name, expected in plain.named_modules():
        if isinstance(expected, Linear):
            layer = model.get_submodule(name)
            x = torch.randn(3, layer.in_features).to(device, model.dtype)
            assert isinstance(layer, Linear)
            assert_equal(layer.weight.dequantize(), expected.weight.dequantize())
            assert_near(layer(x), expected(x))
            assert_equal(onchip.linear(x, layer.weight, layer.bias), expected(x))


@pytest.mark.parametrize("format", FORMATS)
def test_a_checkpoint_is_fused_where_its_groups_agree(device, format, tmp_path):
    """Each act-order layer of these checkpoints has an order of its own."""
    source = Model.random(format)
    source.put("model.layers.0.self_attn.v_proj", format="dense")
    dtype = torch.float32 if device == "cpu" else torch.float16
    load = functools.partial(onchip.from_pretrained, source.write(tmp_path), device=device)
    model = load(dtype=dtype)
    assert fusions_in(lambda: logits_of(model)) == ([] if format == "gptq_v2" else MLP_ONLY + FUSED)
    assert_same_logits(model, dense_model(source.config, source.dense))
    assert not fusions_in(lambda: logits_of(load(fuse=False)))


def test_an_act_order_checkpoint_is_fused_if_inputs_share_their_order(device, tmp_path):
    source = Model.random("gptq_v2")
    for module, (n, k) in LINEARS.items():
        layer = Layer.random(k, n, act_order=True, seed=list(module.encode()))
        layer.g_idx = Layer.random(k, 8, act_order=True).g_idx
        source.replace(module, layer.gptq())
        source.dense[f"{module}.weight"] = layer.dense()
    model = onchip.from_pretrained(source.write(tmp_path), device=device)
    assert fusions_in(lambda: logits_of(model)) == 2 * FUSED
    assert_same_logits(model, dense_model(source.config, source.dense))
    assert_same_state(model, onchip.from_pretrained(tmp_path, device=device, fuse=False))


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("kind", ["Q4_0", "Q4_1", "Q4_K", "odd"])
def test_a_part_keeps_its_format(kind, gated):
    def weight(seed):
        if kind == "odd":
            return Layer.random(224, 13, seed=seed).weight()
        blocks = random_blocks(kind, 26, 512).reshape(26, -1)[seed::2].copy()
        return onchip.Weight.from_gguf(blocks, kind, (13, 512))

    weights = {"a": weight(0), "b": weight(1)}
    groups = {"a": Group(tuple(weights), gated)}
    joined = pack_group(
        "a",
        groups,
        lambda name: weights[name]._unpack(),
        lambda _, plain: onchip.Weight._beside(IDS, plain),
    )
    for name, expected in weights.items():
        part, x = linear_for(joined[name], None), torch.randn(2, expected.shape[1])
        assert type(part) is not Linear
        assert_same_state(part, Linear(expected))
        assert_close(part(x), host(x) @ host(expected.dequantize()).T)


def doubled(module):
    module.register_forward_hook(lambda module, inputs, output: 2 * output)


def halved_input(module):
    module.register_forward_pre_hook(lambda module, inputs: inputs[0] / 2)


def negated(module):
    module.forward = lambda x: -type(module).forward(module, x)


def swap_keys_and_values(attention):
    attention.k_proj, attention.v_proj = attention.v_proj, attention.k_proj


def silence(attention):
    attention.register_forward_hook(lambda module, inputs, output: (0 * output[0], None))


CHANGES = {
    "hook on q": (lambda layer: doubled(layer.self_attn.q_proj), MLP_ONLY),
    "hook on attention": (lambda layer: silence(layer.self_attn), MLP_ONLY),
    "hook on a norm": (lambda layer: doubled(layer.input_layernorm), MLP_ONLY),
    "hook on the activation": (lambda layer: doubled(layer.mlp.act_fn), ATTENTION_ONLY),
    "hook on the MLP": (lambda layer: doubled(layer.mlp), ATTENTION_ONLY),
    "hook on the layer": (doubled, FUSED),
    "pre-hook on down": (lambda layer: halved_input(layer.mlp.down_proj), ATTENTION_ONLY),
    "forward of o": (lambda layer: negated(layer.self_attn.o_proj), MLP_ONLY),
    "swapped": (lambda layer: swap_keys_and_values(layer.self_attn), MLP_ONLY),
    "activation": (lambda layer: setattr(layer.mlp, "act_fn", nn.ReLU()), ATTENTION_ONLY),
    "MLP": (lambda layer: setattr(layer, "mlp", layer.self_attn.o_proj), ATTENTION_ONLY),
    "wrapped": (
        lambda layer: setattr(layer.mlp, "up_proj", nn.Sequential(layer.mlp.up_proj, nn.Tanh())),
        ATTENTION_ONLY,
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_half_calls_its_modules(device, name):
    models, (change, fusions) = twins(device), CHANGES[name]
    for model in models:
        change(model.model.layers[0])
    assert_agree(*models, fusions)


def test_a_part_of_another_model_is_not_taken_for_ones_own():
    models = twins()
    for model, other in zip(models, twins(seed=1), strict=True):
        model.model.layers[0].mlp.up_proj = other.model.layers[0].mlp.up_proj
    assert_agree(*models, ATTENTION_ONLY)


@pytest.mark.parametrize(
    ("options", "fusions"),
    [
        ({"hidden_act": "gelu"}, ATTENTION_ONLY),
        ({"mlp_bias": True}, ATTENTION_ONLY),
        ({"skip": ["*.k_proj"]}, MLP_ONLY),
        ({"skip": ["*.down_proj"]}, ATTENTION_ONLY),
        ({"family": "gemma"}, []),
    ],
)
def test_other_layers_are_left_alone(options, fusions):
    assert_agree(*twins(**options), fusions)


def test_patched_classes_and_global_hooks_are_honoured(monkeypatch):
    before = twins()
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert_agree(*before, [])
    mlp = type(before[0].model.layers[0].mlp)
    monkeypatch.setattr(mlp, "forward", lambda self, x: self.down_proj(self.up_proj(x)))
    assert_agree(*before, [])
    assert_agree(*twins(), [])


@pytest.mark.parametrize("compiled", [False, True])
def test_a_call_without_no_grad_is_fused_and_has_no_backward_pass(device, compiled):
    (model, plain), ids = twins(device, "qwen2"), IDS.to(device)
    call = torch.compile(model, fullgraph=True, backend="aot_eager") if compiled else model
    with torch.enable_grad():
        assert fusions_in(lambda: model(ids)) == FUSED
        logits = call(ids, use_cache=False).logits
        with pytest.raises(RuntimeError, match="no backward pass"):
            logits.sum().backward()
    assert_near(logits.detach(), plain(ids).logits)


def test_a_fused_layer_keeps_its_signature():
    fused, plain = (inspect.signature(each.model.layers[0].forward) for each in twins())
    assert fused == plain


def test_autocast_to_another_dtype_takes_the_modules(device):
    model, plain = twins(device)
    with torch.autocast(torch.device(device).type, torch.float16):
        assert_agree(model, plain, [] if device == "cpu" else FUSED)


@pytest.mark.parametrize("attention", ["onchip", "eager", "sdpa"])
def test_padding_attentions_and_hidden_states(device, attention):
    models, kept = twins(device, num_hidden_layers=2), PADDING.to(device).bool()
    for model in models:
        model.set_attn_implementation(attention)
    asked = {"output_hidden_states": True, "output_attentions": attention != "sdpa"}
    got, expected = (model(IDS.to(device), kept, **asked) for model in models)
    for first, second in zip(got.hidden_states, expected.hidden_states, strict=True):
        assert_near(first[kept], second[kept])
    for first, second in zip(got.attentions or (), expected.attentions or (), strict=True):
        assert_near(first.transpose(1, 2)[kept], second.transpose(1, 2)[kept])
    assert_agree(*models, 2 * FUSED)


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen3"])
@pytest.mark.parametrize("cache", ["dynamic", "static", "compiled"])
def test_generation_with_left_padding(device, family, cache):
    model, plain = twins(device, family, **FAMILIES[family])
    options = {"cache_implementation": cache, "disable_compile": True}
    if cache == "compiled":
        config = transformers.CompileConfig(fullgraph=True)
        if device == "cpu" or family != "llama":
            config = transformers.CompileConfig(fullgraph=True, backend="eager", mode=None)
        config._compile_all_devices = True
        options = {"cache_implementation": "static", "compile_config": config}
    result = model.generate(
        IDS.to(device), attention_mask=PADDING.to(device), max_new_tokens=4, output_logits=True,
        return_dict_in_generate=True, **options,
    )  # fmt: skip
    for row, start in enumerate((0, 5)):
        expected = plain(result.sequences[None, row, start:-1]).logits[0, -4:]
        assert_near(torch.stack(result.logits, 1)[row], expected)


def test_a_static_cache_without_padding(device):
    model, ids = quantize_(dense(device)), IDS.to(device)
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    result = model.generate(ids, cache_implementation="static", disable_compile=True, **options)
    assert_near(torch.stack(result.logits, 1), model(result.sequences[:, :-1]).logits[:, -3:])


def test_a_compiled_model_is_fused_and_notices_a_replaced_module(device):
    (model, plain), ids, products = twins(device), IDS.to(device), []

    def count(graph, inputs):
        products.append(sum(node.target is torch.ops.onchip.linear for node in graph.graph.nodes))
        return graph

    compiled = torch.compile(model, fullgraph=True, backend=count)
    assert_near(compiled(ids, use_cache=False).logits, plain(ids).logits)
    for each in model, plain:
        swap_keys_and_values(each.model.layers[0].self_attn)
    assert_near(compiled(ids, use_cache=False).logits, plain(ids).logits)
    assert products == [4, 6]


def test_an_exported_model_is_fused(device):
    model, ids = quantize_(dense(device)), IDS.to(device)
    program = torch.export.export(model, (ids,), {"use_cache": False})
    assert sum(node.target is torch.ops.onchip.linear.default for node in program.graph.nodes) == 4
    assert_near(program.module()(ids, use_cache=False).logits, model(ids).logits)


def pickled(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_copy_is_fused_and_has_its_own_weights(device, duplicate):
    model, plain = twins(device)
    twin = duplicate(model)
    model.load_state_dict(quantize_(dense(seed=1)).state_dict())
    assert_agree(twin, plain)


def test_to_keeps_the_fusions(device):
    assert_agree(*(model.to(device, torch.float16) for model in twins()))


@pytest.mark.parametrize("form", [{}, {"symmetric": True}, {"group_size": 64}])
def test_load_state_dict_keeps_the_fusions(device, form):
    model, other = quantize_(dense(device)), quantize_(dense(device, seed=1), **form, fuse=False)
    buffers = list(model.buffers())
    model.load_state_dict(other.state_dict())
    assert_agree(model, other)
    assert_same_state(model, other)
    assert form or [b.data_ptr() for b in model.buffers()] == [b.data_ptr() for b in buffers]


def test_load_state_dict_packs_each_shared_weight_once(monkeypatch):
    model, other = quantize_(dense()), quantize_(dense(seed=1))
    copies, copy_ = [], onchip.Weight.copy_
    monkeypatch.setattr(onchip.Weight, "copy_", lambda *pair: copies.append(copy_(*pair)))
    model.load_state_dict(other.state_dict())
    assert len(copies) == 4


def test_a_partial_or_failed_load_keeps_the_fusions():
    models, state = twins(), quantize_(dense(seed=1)).state_dict()
    state = {key: each for key, each in state.items() if "up_proj" not in key}
    state["model.layers.0.self_attn.v_proj.weight_shape"] = torch.tensor([1, 1])
    for model in models:
        with pytest.raises(RuntimeError, match="v_proj"):
            model.load_state_dict(state, strict=False)
    assert_agree(*models)
    assert_same_state(*models)


@pytest.mark.parametrize("group_size", [128, 64])
def test_a_weight_that_is_kept_acts_as_a_plain_layers(device, group_size):
    """It follows a load of the same form, and is left behind by another."""
    state = quantize_(dense(device, seed=1), group_size).state_dict()
    kept, models = [], twins(device)
    for model in models:
        layer = model.model.layers[0].self_attn.k_proj
        assert layer.weight is layer.weight
        kept.append((Linear(layer.weight), model.model.layers[0].mlp.up_proj.weight))
        model.load_state_dict(state)
    x = torch.randn(2, 128).to(device, model.dtype)
    (alias, unused), (plain_alias, plain_unused) = kept
    assert_equal(alias(x), plain_alias(x))
    assert_same_state(alias, plain_alias)
    assert unused.nbytes == plain_unused.nbytes
    assert not unused.is_packed
    assert_equal(onchip.linear(x, unused), onchip.linear(x, plain_unused))
    weight = onchip.quantize(torch.randn(256, 128).to(model.dtype) / 10)
    for each in unused, plain_unused:
        each.copy_(weight)
    assert_agree(*models)


def test_one_projection_takes_a_weight_of_any_form(device):
    models = twins(device)
    for group_size, fusions in (64, MLP_ONLY), (128, FUSED):
        state = _state.write(onchip.quantize(torch.randn(64, 128).to(models[0].dtype), group_size))
        for model in models:
            model.model.layers[0].self_attn.v_proj.load_state_dict(state)
        assert_agree(*models, fusions)
        assert_same_state(pickled(models[0]), models[1])
    weight = onchip.quantize(torch.randn(256, 128).to(models[0].dtype) / 10)
    for model in models:
        model.model.layers[0].mlp.up_proj.weight.copy_(weight)
    assert_agree(*models)


def test_a_cuda_graph_sees_joined_weights_that_are_loaded_later(gpu):
    old, new = (quantize_(dense(gpu.device, seed=seed)).model.layers[0].mlp for seed in (0, 1))
    x = torch.randn(2, 128).to(gpu.device, torch.float16)
    graph, y = capture(lambda: old(x))
    old.load_state_dict(new.state_dict())
    graph.replay()
    assert_equal(y, new(x))
