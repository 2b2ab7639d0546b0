"""Comparing transformers models."""

import numpy as np
import pytest
import torch

from layers import host

transformers = pytest.importorskip("transformers")

IDS = torch.randint(3, 96, (2, 24), generator=torch.Generator().manual_seed(0))


def dense_model(content, tensors):
    """transformers alone, in float32 on the CPU."""
    config = transformers.AutoConfig.for_model(
        **{key: each for key, each in content.items() if key != "quantization_config"}
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    state = {name: torch.tensor(host(each), dtype=torch.float32) for name, each in tensors.items()}
    if config.tie_word_embeddings:
        state["lm_head.weight"] = state["model.embed_tokens.weight"]
    model.load_state_dict(state)
    return model.eval()


@torch.no_grad()
def logits_of(model, ids=IDS):
    return host(model(ids.to(model.device)).logits)


def distance(got, expected):
    return np.linalg.norm(host(got) - host(expected)) / np.linalg.norm(host(expected))


def assert_same_logits(model, dense, ids=IDS):
    """In 16 bits, within twice of what that type costs the dense model, which this casts."""
    exact, bound = logits_of(dense, ids), 2e-5
    if model.dtype != torch.float32:
        bound = 2 * distance(logits_of(dense.to(model.device, model.dtype), ids), exact)
    error = distance(logits_of(model, ids), exact)
    assert error <= bound
    return error
