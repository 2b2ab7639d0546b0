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
    def run(model, mask):
        cache = transformers.DynamicCache(config=model.config)
        if static:
            cache = transformers.StaticCache(model.config, max_cache_len=32)
        for begin, end in (0, 16), (16, 22), (22, 23), (23, 24):
            seen = None if mask is None else mask[:, :end]
            yield from results(model, seen, True, IDS[:, begin:end], past_key_values=cache)

    models = models_of(kind, device)
    for mask in None, PADDED:
        assert_agree(lambda model: run(model, mask), models)  # noqa: B023


def test_probabilities_come_from_onchip_and_only_when_asked(device, monkeypatch):
    calls, real = [], onchip.attention_probs
    monkeypatch.setattr(onchip, "attention_probs", lambda *a, **k: calls.append(k) or real(*a, **k))
    model = models_of("llama", device)[0]
    results(model, None, attentions=False)
    assert not calls
    results(model, None, attentions=True)
    assert [(call["causal"], call["mask"]) for call in calls] == [("top_left", None)] * 2


@pytest.mark.parametrize("mask", [None, PADDED[:, None, None].bool(), -9.0 * PADDED[:, None, None]])
def test_a_position_bias_is_added(mask):
    attention, module = transformers.AttentionInterface()["onchip"], torch.nn.Module()
    q, k, v, bias = torch.randn(4, 2, 3, 24, 24, generator=torch.Generator().manual_seed(0))
    expected, _ = attention(module, q, k, v, mask, position_bias=bias)
    output, _ = attention(module, q, k, v, mask, position_bias=bias, output_attentions=True)
    assert distance(output, expected) <= 2e-5
    with pytest.raises(ValueError, match="does not take indices"):
        attention(module, q, k, v, mask, indices=torch.zeros(1))
