"""Tiny models that transformers writes, and its logits on the weights that Decoder runs."""

import copy

import numpy as np
import torch

import onchip
from models import distance, logits_of, transformers

SIZES = {
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": 1024,
    "vocab_size": 101,
    "bos_token_id": None,
    "eos_token_id": None,
}


def write_model(folder, kind="llama", **options):
    """Gives the model with its linear layers rounded as Decoder will round them."""
    config = transformers.AutoConfig.for_model(kind, **SIZES | options)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    generator = torch.Generator().manual_seed(0)
    # Large enough for positions to matter, with norms and biases that do too.
    for name, tensor in model.named_parameters():
        tensor.data.normal_(float("norm" in name), tensor.shape[-1] ** -0.5, generator=generator)
    model.save_pretrained(folder)
    return rounded(model)


def rounded(model, stored=torch.float32):
    for name, tensor in model.named_parameters():
        if name.endswith("proj.weight"):
            tensor.data = onchip.quantize(tensor.data.to(stored)).dequantize()
    return model


def prompt_of(length, vocabulary=96):
    return np.random.default_rng(length).integers(0, vocabulary, length).tolist()


def errors_by_step(model, prompt, steps):
    """`steps` are pairs of a token and the logits that it was drawn from."""
    tokens, logits = zip(*steps, strict=True)
    expected = logits_of(model, torch.tensor([[*prompt, *tokens[:-1]]]))[0, len(prompt) - 1 :]
    return np.array([distance(*pair) for pair in zip(logits, expected, strict=True)])


def worst_distance(got, expected):
    """For a real model, whose logits are many times larger at some positions than at others."""
    return max(map(distance, got, expected))


def bound_for(dtype, model, ids, measure):
    """In 16 bits, twice what that type costs transformers."""
    if dtype == "float32":
        return 2e-5
    narrow, ids = copy.deepcopy(model), torch.tensor([ids])
    for tensor in narrow.parameters():  # but not RoPE's frequencies
        tensor.data = tensor.data.to(getattr(torch, dtype))
    return 2 * measure(logits_of(narrow, ids)[0], logits_of(model, ids)[0])


def assert_steps_match(decoder, model, prompt, steps, measure=distance):
    ids = [*prompt, *(token for token, _ in steps[:-1])]
    bound = bound_for(decoder.dtype, model, ids, measure)
    assert errors_by_step(model, prompt, steps).max() <= bound


def assert_matches(decoder, model, prompt, count=12, measure=distance):
    steps = list(decoder.generate(prompt, count, 1.0, seed=0, stop_tokens=[], return_logits=True))
    assert len(steps) == count
    assert_steps_match(decoder, model, prompt, steps, measure)
