"""Paged decoding and prefill (--shape BATCHxTOKENS), beside PyTorch's SDPA."""

from __future__ import annotations

import argparse
import functools
from typing import Any

import numpy as np
from rich.console import Console

import onchip
from onchip import _attention, _devices, _samples
from onchip._arrays import Array
from onchip.bench import scores, shapes, timing
from onchip.bench.report import Row

_HEADS = 32
_KEY_HEADS = 8
_PAGE_SLOTS = 16
_CHECKED_QUERIES = 2
_RAGGED_RATIO = 128  # of the first sequence's length to each other's
_CPU_SHAPES = {
    "decode": [(1, 512), (1, 2048), (1, 8192), (1, 32768), (16, 2048)],
    "ragged": [(16, 8192)],
    "prefill": [(1, 128), (1, 512), (1, 2048)],
    "full": [(1, 1024)],
}
_GPU_SHAPES = {
    "decode": [(1, 512), (1, 2048), (1, 8192), (1, 32768), (1, 131072), (16, 2048), (64, 4096)],
    "ragged": [(64, 65536)],
    "prefill": [(1, 512), (1, 2048), (1, 8192), (4, 4096)],
    "full": [(1, 8192)],
}

plot = scores.plot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    phases = "ragged decodes one long sequence among short ones, and full is prefill with no mask"
    add("--phase", choices=list(_GPU_SHAPES), nargs="+", default=list(_GPU_SHAPES), help=phases)
    add("--head-dim", type=shapes.positive, default=scores.HEAD_DIM)


def _kernel(causal: bool, *arrays: Array, out: Array | None, overlap: bool = True) -> Any:
    op = "attention" if len(arrays) == 3 else "paged_attention"
    inputs = (*arrays, None, None, None)[:6]
    return _attention.run(op, inputs, None, causal, None, None, False, out, overlap=overlap)


def _cache(lengths: list[int], args: argparse.Namespace, device: str) -> list[Array]:
    """Shuffled pages that are [pages, slots, heads, dim] in memory, as servers keep them."""
    counts = -(-np.array(lengths) // _PAGE_SLOTS)
    shape = 2, int(counts.sum()), _PAGE_SLOTS, _KEY_HEADS, args.head_dim
    table = np.zeros((len(lengths), counts.max()), int)
    table[np.arange(counts.max()) < counts[:, None]] = np.random.default_rng(0).permutation(
        shape[1]
    )
    pages = [each.swapaxes(1, 2) for each in _pair(shape, args.dtype, device)]
    return [*pages, _samples.placed(table, device), _samples.placed(np.array(lengths), device)]


def _pair(shape: tuple[int, ...], dtype: str, device: str) -> list[Array]:
    """Keys and values, apart: a copy of a tensor's view would take all of its memory along."""
    pair = scores.inputs(shape, dtype, device)
    return [each.clone() if scores.has_torch() else each for each in pair]


def _peers_us(case: scores.Case, causal: bool) -> dict[str, float]:
    torch = _devices.import_torch()

    def sdpa(q: Array, k: Array, v: Array, out: Array) -> Any:
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(q, k, v, is_causal=causal and q.shape[2] > 1, enable_gqa=True)

    if case.device == "cpu":
        return {"torch": case.time_us(sdpa)}
    kinds = torch.nn.attention.SDPBackend
    times = {}
    for name, kind in ("cuDNN", kinds.CUDNN_ATTENTION), ("flash", kinds.FLASH_ATTENTION):
        with torch.nn.attention.sdpa_kernel(kind):
            times[name] = case.time_us(sdpa)
    return times


def _row(phase: str, batch: int, tokens: int, args: argparse.Namespace, device: str) -> Row:
    name = f"{phase} {batch}x{tokens}"
    causal, paged = phase != "full", phase in ("decode", "ragged")
    q = scores.inputs((batch, _HEADS, 1 if paged else tokens, args.head_dim), args.dtype, device)
    dense = []
    if phase != "ragged":
        dense = _pair((2, batch, _KEY_HEADS, tokens, args.head_dim), args.dtype, device)
    others = -(-tokens // _RAGGED_RATIO) if phase == "ragged" else tokens
    cache = _cache([tokens] + [others] * (batch - 1), args, device) if paged else dense
    kernel = functools.partial(_kernel, causal)
    out = kernel(q, *cache, out=None)

    last = slice(-1, None), slice(None), slice(-_CHECKED_QUERIES, None)
    if paged:
        k, v, table, lengths = cache
        exact = onchip.reference.paged_attention(q[last], k, v, table[-1:], lengths[-1:])
    else:
        exact = onchip.reference.attention(q[last], dense[0][-1:], dense[1][-1:], causal=causal)
    scores.check(name, out[last], exact, slack=1 if args.dtype == "float32" else 2)

    case = scores.Case([q, *cache], out, device)
    row: Row = {"shape": name, **case.own_times(kernel), "peers_us": {}, "limit_us": None}
    if dense and paged:
        case = scores.Case([q, *dense], out, device)
        row["dense_us"] = case.time_us(kernel)
    if dense and scores.has_torch():
        row["peers_us"] = _peers_us(case, causal)
        row["speedup"] = min(row["peers_us"].values()) / row["us"]
    if paged:
        row["limit_us"] = 2 * cache[0].nbytes / timing.read_bytes_per_us(device)
    return row


def measure(console: Console, args: argparse.Namespace, device: str) -> list[Row]:
    rows = [
        _row(phase, batch, tokens, args, device)
        for phase in args.phase
        for batch, tokens in args.shape or (_CPU_SHAPES if device == "cpu" else _GPU_SHAPES)[phase]
    ]
    return scores.show(console, "batch x tokens", rows)
