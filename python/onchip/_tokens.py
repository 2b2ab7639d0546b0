"""From a model's last activations to its next tokens."""

from __future__ import annotations

import numpy as np

from onchip import _core, _devices, _outputs
from onchip._arrays import Array, as_integer, as_real, optional_view, view


def output_head(x: Array, w: Array, *, norm: Array | None = None, norm_eps: float = 1e-6) -> Array:
    """rms_norm(x) @ w.T as float32 [batch, N], for x of [batch, K] and a dense w of [N, K]."""
    return run_head(x, w, norm, norm_eps, exact=False)


def sample(
    logits: Array,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = 0,
    counters: Array | None = None,
) -> Array:
    """An int32 token for each row of logits [batch, vocabulary]; -1 if it has a NaN.

    A temperature of 0 takes the likeliest. Row b's random number depends only on `seed`, b and
    counters[b], so pass other counters, such as the sequences' lengths, at each step.
    """
    return run_sample(logits, counters, sampling_of("sample", temperature, top_k, top_p, seed))


def run_head(x: Array, w: Array, norm: Array | None, norm_eps: float, exact: bool) -> Array:
    op = "output_head"
    inputs = view(op, "x", x), view(op, "w", w), optional_view(op, "norm", norm)
    shape = (*x.shape[:1], *w.shape[:1])
    out = np.empty(shape, np.float64) if exact else _outputs.new_like(x, shape, float32=True)
    gradient = _outputs.wants_gradient(op, None, x, w, norm)
    eps, stream = as_real(op, "norm_eps", norm_eps), _devices.current_stream(inputs[0].device)
    _core.output_head((*inputs, view(op, "out", out)), eps, stream)
    return _outputs.finish(out, None, gradient, x, w, norm)


def run_sample(
    logits: Array, counters: Array | None, sampling: _core.Sampling, exact: bool = False
) -> Array:
    op = "sample"
    inputs = view(op, "logits", logits), optional_view(op, "counters", counters)
    if exact or isinstance(logits, np.ndarray):
        out = np.empty(logits.shape[:1], np.int32)
    else:
        out = logits.new_empty(logits.shape[:1], dtype=_devices.import_torch().int32)
    stream = _devices.current_stream(inputs[0].device)
    _core.sample((*inputs, view(op, "out", out)), sampling, exact, stream)
    return out


def sampling_of(
    op: str, temperature: float, top_k: int | None, top_p: float | None, seed: int
) -> _core.Sampling:
    """The fields of onchip_sampling."""
    return (
        as_real(op, "temperature", temperature),
        0 if top_k is None else as_integer(op, "top_k", top_k),
        1.0 if top_p is None else as_real(op, "top_p", top_p),
        as_integer(op, "seed", seed, bits=65) % 2**64,
    )
