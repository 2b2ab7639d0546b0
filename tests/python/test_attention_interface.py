"""attn_implementation="onchip" against transformers' eager attention in float32."""

import copy

import pytest
import torch

import onchip
from models import IDS, distance, transformers

pytest.importorskip("onchip.transformers")

SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 96}
GROUPED = {"num_key_value_heads": 2, "head_dim": 16, "intermediate_size": 64}
DECODERS = {
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 6},
    "gemma2": GROUPED
    | {"sliding_window": 6, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 4},
    "gpt_oss": GROUPED | {"num_local_experts": 2, "num_experts_per_tok": 2},  # has sinks
    "gpt2": {},  # does not pass output_attentions on
}
PADDED = (torch.arange(IDS.shape[1]) >= torch.tensor([[0], [5]])).long()


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def models_of(kind, device, auto=transformers.AutoModelForCausalLM):
    """onchip's, the exact one, and the eager one in onchip's dtype."""
    options = SIZES | DECODERS.get(kind, {"intermediate_size": 64})
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.15, **options)
    torch.manual_seed(0)
    exact = auto.from_config(config, attn_implementation="eager").eval()
    ours = auto.from_config(copy.deepcopy(config), attn_implementation="onchip").eval()
    ours.load_state_dict(exact.state_dict())
    dtype = torch.float32 if device == "cpu" else torch.float16
    return ours.to(device, dtype), exact, copy.deepcopy(exact).to(device, dtype)


def assert_agree(run, models):
    """`run` gives a model's results. In 16 bits they may be twice as far off as eager's."""
    for ours, exact, eager in zip(*map(run, models), strict=True):
        assert ours.shape == exact.shape
        assert distance(ours, exact) <= max(2e-5, 2 * distance(eager, exact))


def results(model, mask, attentions, ids=IDS, **options):
    """Only for tokens that are no padding: eager attention averages a row that sees nothing."""
    kept = torch.ones_like(ids) if mask is None else mask[:, -ids.shape[1] :]
    kept, mask = kept.bool().to(model.device), None if mask is None else mask.to(model.device)
    output = model(
        ids.to(model.device), attention_mask=mask, output_attentions=attentions, **options
    )
    assert len(output.attentions or ()) == 2 * attentions
    return [output[0][kept], *(each.transpose(1, 2)[kept] for each in output.attentions or ())]


@pytest.mark.parametrize("kind", [*DECODERS, "bert"])
def test_outputs_and_attentions(device, kind):
    models = models_of(kind, device, transformers.AutoModel)
    for mask in None, PADDED:
        for attentions in False, True:
            assert_agree(lambda model: results(model, mask, attentions), models)  # noqa: B023


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("kind", ["llama", "mistral", "gpt_oss"])
def test_caches(device, kind, static):
    def run(model, mask, attentions):
        cache = transformers.DynamicCache(config=model.config)
        if static:
            cache = transformers.StaticCache(model.config, max_cache_len=32)
        for begin, end in (0, 16), (16, 22), (22, 23), (23, 24):
            seen = None if mask is None else mask[:, :end]
            yield from results(model, seen, attentions, IDS[:, begin:end], past_key_values=cache)

    models = models_of(kind, device)
    for mask in None, PADDED:
        for attentions in False, True:
            assert_agree(lambda model: run(model, mask, attentions), models)  # noqa: B023


@pytest.fixture
def calls(monkeypatch):
    """The name and the keywords of each call to onchip's attention."""
    seen = []
    for name in "attention", "attention_probs":

        def record(*arguments, name=name, real=getattr(onchip, name), **options):  # noqa: B008
            seen.append((name, options))
            return real(*arguments, **options)

        monkeypatch.setattr(onchip, name, record)
    return seen


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_oss"])
def test_onchip_attends_and_stores_probabilities_only_when_asked(device, calls, kind):
    model = models_of(kind, device)[0]
    results(model, None, attentions=False)
    assert [name for name, _ in calls] == ["attention"] * 2
    assert all(options["out"].transpose(1, 2).is_contiguous() for _, options in calls)
    calls.clear()
    results(model, None, attentions=True)
    assert [name for name, _ in calls] == ["attention", "attention_probs"] * 2
    assert (calls[-1][1]["causal"], calls[-1][1]["mask"]) == ("top_left", None)


def test_training_gives_eager_attentions_gradients(device):
    def gradients(model):
        with torch.enable_grad():
            ids = IDS.to(model.device)
            model.train()(ids, labels=ids).loss.backward()
        return [model.model.layers[0].self_attn.q_proj.weight.grad]

    assert_agree(gradients, models_of("llama", device))


def test_what_onchip_has_no_kernel_for_runs_on_sdpa(device, calls):
    attention, module = transformers.AttentionInterface()["onchip"], torch.nn.Module()
    sdpa = transformers.AttentionInterface()["sdpa"]
    x = torch.randn(2, 2, 5, 16, device=device).half()
    cases = [([x] * 3, {"dropout": 0.5}), ([x.double()] * 3, {}), ([x[:1], x, x], {})]
    if device != "cpu":
        cases += [([x.float()] * 3, {}), ([x.repeat(1, 1, 1, 32)] * 3, {})]
    for tokens, options in cases:
        outputs = []
        for call in attention, sdpa:
            torch.manual_seed(0)
            outputs.append(call(module, *tokens, None, **options)[0])
        assert torch.equal(*outputs)
    assert not calls


def test_dropout_reaches_the_output_beside_a_softcap_and_sinks():
    attention, module = transformers.AttentionInterface()["onchip"], torch.nn.Module()
    q, k, v = torch.randn(3, 2, 4, 24, 8, generator=torch.Generator().manual_seed(0))
    arguments = module, q, k[:, :2], v[:, :2], None
    options = {"softcap": 2.0, "s_aux": torch.arange(4.0), "is_causal": False}
    _, whole = attention(*arguments, output_attentions=True, **options)
    output, probs = attention(*arguments, dropout=0.5, **options)
    assert 0.4 < (probs == 0).float().mean() < 0.6
    assert torch.equal(probs, 2 * whole * (probs != 0))
    assert distance(output.transpose(1, 2), probs @ v[:, [0, 0, 1, 1]]) <= 2e-5


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_a_float32_model_runs_on_onchip_under_autocast(device, calls, kind):
    ours, exact, eager = models_of(kind, device)

    def run(model):
        with torch.autocast(model.device.type, torch.bfloat16, enabled=model is not exact):
            return results(model.float(), PADDED, attentions=False)

    assert_agree(run, (ours, exact, eager))
    assert [options["out"].dtype for _, options in calls] == [torch.bfloat16] * 2


def test_a_model_with_sinks_runs_with_gradients_on_until_the_backward_pass(device):
    model = models_of("gpt_oss", device)[0]
    for attentions in False, True:
        with torch.enable_grad():
            output = results(model, None, attentions)[0]
            with pytest.raises(RuntimeError, match="no backward pass"):
                output.sum().backward()
        assert torch.equal(output, results(model, None, attentions)[0])


@pytest.mark.parametrize("kind", list(DECODERS))
@pytest.mark.parametrize("padding", [None, PADDED])
def test_probabilities_come_also_where_there_is_no_kernel(calls, monkeypatch, kind, padding):
    monkeypatch.setattr("onchip.transformers._attention.has_kernel", lambda q, v: False)
    ours, exact, _ = models_of(kind, "cpu")
    got, wanted = (results(model, padding, True) for model in (ours, exact))
    assert all(distance(*pair) <= 2e-5 for pair in zip(got, wanted, strict=True))
    assert not calls


@pytest.mark.parametrize("padding", [None, PADDED[:, :9].bool()])
@pytest.mark.parametrize("first", [0, 3])
def test_the_mask_of_one_step_is_sdpas(padding, first):
    options = {"batch_size": 2, "q_length": 1, "kv_length": 12, "q_offset": torch.tensor(8)}
    options |= {"kv_offset": first, "attention_mask": padding, "allow_is_causal_skip": False}
    options |= {"mask_function": transformers.masking_utils.causal_mask_function, "device": "cpu"}
    makers = transformers.AttentionMaskInterface()
    assert torch.equal(makers["onchip"](**options), makers["sdpa"](**options))


def test_a_model_compiles_to_one_graph(device, calls):
    model = models_of("llama", device)[0]
    expected = results(model, PADDED, attentions=False)[0]
    model.compile(fullgraph=True, backend="aot_eager")
    assert torch.equal(results(model, PADDED, attentions=False)[0], expected)
    assert len(calls) == 4
    torch.compiler.reset()


@pytest.mark.parametrize("mask", [None, PADDED[:, None, None].bool(), -9.0 * PADDED[:, None, None]])
def test_a_position_bias_is_added(mask):
    attention, module = transformers.AttentionInterface()["onchip"], torch.nn.Module()
    q, k, v, bias = torch.randn(4, 2, 3, 24, 24, generator=torch.Generator().manual_seed(0))
    sdpa = transformers.AttentionInterface()["sdpa"]
    expected, _ = sdpa(module, q, k, v, mask, position_bias=bias)
    output, probs = attention(module, q, k, v, mask, position_bias=bias, output_attentions=True)
    assert distance(output, expected) <= 2e-5
    assert distance((probs @ v).transpose(1, 2), expected) <= 2e-5
    with pytest.raises(ValueError, match="does not take indices"):
        attention(module, q, k, v, mask, indices=torch.zeros(1))
