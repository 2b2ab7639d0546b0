"""`onchip check`: what this machine has, and every operation against the reference."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

import onchip
from onchip import _core, _devices, _samples
from onchip._arrays import Array
from onchip._samples import Layer, LayerSpec

Results = Iterator[tuple[str, str, Array, Array]]  # operation, case, result, exact result

_DTYPES = {
    "cpu": ("float16", "float32"),
    "cuda": ("float16", "bfloat16"),
    "tenstorrent": ("bfloat16",),
}

_LINEAR_CASES = (
    (1, LayerSpec(2048, 1024)),
    (16, LayerSpec(1024, 2304, 32, zero_points=True)),
    (2, LayerSpec(1024, 512, zero_points=True, act_order=True)),
    (9, LayerSpec(1024, 512, 64, act_order=True)),
    (40, LayerSpec(1000, 300, -1)),
)


def run(console: Console, device: str | None) -> bool:
    """Whether all is well on `device`, or on every device that onchip can use."""
    console.print(f"onchip {onchip.__version__}")
    devices = []
    for name in _DTYPES if device is None else [device]:
        try:
            index = _devices.resolve(name)
        except RuntimeError as reason:
            if device is not None:
                raise
            console.print(f"{name}: skipped: {reason}")
            continue
        devices.append(_devices.name_of(index))
        console.print(f"{devices[-1]}: {_core.device_name(index)}")

    table = Table("operation", "device", "dtype", "case", "error", "bound", "", box=None)
    verdicts = []
    for name in devices:
        for dtype in _DTYPES[name.partition(":")[0]]:
            for op, case, y, exact in _results(name, dtype):
                error, bound = _samples.relative_error(y, exact), _bound(name, y)
                verdicts.append("ok" if error <= bound else "FAILED")
                table.add_row(op, name, dtype, case, f"{error:.1e}", f"{bound:.0e}", verdicts[-1])
    console.print(table)
    console.print(f"{verdicts.count('ok')} of {len(verdicts)} checks are within their bound")
    return "FAILED" not in verdicts


def _bound(device: str, y: Array) -> float:
    return _samples.TENSTORRENT_TOLERANCE if device == "tenstorrent" else _samples.tolerance(y)


def _results(device: str, dtype: str) -> Results:
    if device == "tenstorrent":
        scores = _scores("cpu", dtype, ("softmax", "attention_probs"), device=device)
        return chain(_linear(device, dtype, "cpu"), scores)
    ops = "softmax", "attention_probs", "attention_key_scores", "attention"
    results = _linear(device, dtype, device), _scores(device, dtype, ops), _paged(device, dtype)
    return chain(*results, _decoding(device, dtype))


def _linear(device: str, dtype: str, memory: str) -> Results:
    for m, spec in _LINEAR_CASES:
        w = Layer(spec).weight
        x = _samples.activations((m, spec.k), dtype, memory)
        bias = _samples.activations((spec.n,), dtype, memory)
        y = onchip.linear(x, w.to(device), bias)
        yield "linear", f"M = {m}, {spec}", y, onchip.reference.linear(x, w, bias)


def _scores(memory: str, dtype: str, ops: tuple[str, ...], **options: str) -> Results:
    q, k, v = _samples.activations((3, 1, 4, 150, 64), dtype, memory)
    for op in ops:
        arrays = {"softmax": [q], "attention": [q, k, v]}.get(op, [q, k])
        y = getattr(onchip, op)(*arrays, causal=True, **options)
        yield op, "4 x 150 x 64, causal", y, getattr(onchip.reference, op)(*arrays, causal=True)


def _paged(device: str, dtype: str) -> Results:
    q = _samples.activations((2, 8, 1, 64), dtype, device)
    k, v = _samples.activations((2, 100, 2, 16, 64), dtype, device)
    table = _samples.placed(np.arange(200).reshape(2, -1) * 7 % 100, device)
    lengths = _samples.placed(np.array([1500, 13]), device)
    y, exact = (
        each.paged_attention(q, k, v, table, lengths) for each in (onchip, onchip.reference)
    )
    yield "paged_attention", "1500 and 13 keys, pages of 16", y, exact


def _decoding(device: str, dtype: str) -> Results:
    def compare(
        op: str, case: str, *arrays: Array, **options: Any
    ) -> tuple[str, str, Array, Array]:
        y, exact = (getattr(each, op)(*arrays, **options) for each in (onchip, onchip.reference))
        return op, case, y, exact

    rows = _samples.activations((303, 512), dtype, device)
    x, dense = rows[:3], rows[3:]
    w = Layer(LayerSpec(512, 1024)).weight.to(device)
    yield compare("linear", "norm", x, w, norm=dense[0])
    yield compare("linear", "SwiGLU, residual", x, w, activation="swiglu", residual=x)
    yield compare("output_head", "M = 3, 512 x 300, norm", x, dense, norm=dense[0])
    op, case, tokens, exact = compare("sample", "top-k and top-p", dense, top_k=40, top_p=0.9)
    yield op, case, _samples.to_float64(tokens).astype(np.float32), exact

    pages = _samples.activations((3, 1, 2, 16, 64), dtype, device)
    q, k, v = pages[0, :, :, :3].reshape(3, 1, 2, 1, 64)
    inv_freq = _samples.placed(np.ones(32, np.float32), device)
    table, lengths = (_samples.placed(np.array(each), device) for each in ([[0]], [12]))
    fusions = {"k": k, "v": v, "q_norm": x[0, :64], "inv_freq": inv_freq}
    yield compare("paged_attention", "norm, RoPE, append", q, *pages[1:], table, lengths, **fusions)
