"""Masks and softmax in NumPy's fp64."""

import numpy as np
from hypothesis import strategies as st

from layers import dtype_name, host

DTYPES = st.sampled_from(["float16", "bfloat16", "float32"])
CAUSAL = st.sampled_from([False, True, "top_left"])
MASKS = st.sampled_from([None, "bool", "float16", "float32", "float64"])


def hidden_scores(scores, mask=None, causal=False, window=None):
    if mask is not None:
        is_bool = dtype_name(mask) == "bool"
        scores = scores + (np.where(host(mask), 0, -np.inf) if is_bool else host(mask))
    if causal:
        rows, cols = scores.shape[-2:]
        age = np.arange(rows)[:, None] + (cols - rows) * (causal is True) - np.arange(cols)
        scores = np.where((age >= 0) & (age < (window or np.inf)), scores, -np.inf)
    return scores


def exact_softmax(scores, dim=-1, **hiding):
    scores = hidden_scores(scores, **hiding)
    weights = np.exp(scores - scores.max(dim, keepdims=True, initial=-1e300))
    return weights / np.maximum(weights.sum(dim, keepdims=True), 1e-300)


def random_mask(backend, kind, shape, seed):
    if kind is None:
        return None
    if kind == "float64" and backend.device != "cpu":
        kind = "bfloat16"
    random = np.random.default_rng(seed)
    shape = [size if random.random() < 0.7 else 1 for size in shape[random.integers(len(shape)) :]]
    kept = random.random(shape) < 0.7
    return backend.array(
        kept if kind == "bool" else np.where(kept, random.normal(size=shape), -np.inf), kind
    )
