"""Paged decoding and causal prefill (--shape BATCHxTOKENS), beside PyTorch's SDPA."""

from __future__ import annotations

import argparse
import functools
from typing import Any

import numpy as np
from rich.console import Console

import onchip
from onchip import _devices, _samples
from onchip._arrays import Array
from onchip.bench import scores, shapes, timing
from onchip.bench.report import Row

_HEADS = 32
_KEY_HEADS = 8
_PAGE_SLOTS = 16
_CHECKED_QUERIES = 2
_SHAPES = {
    "decode": [(1, 512), (1, 2048), (1, 8192), (1, 32768), (16, 2048)],
    "prefill": [(1, 128), (1, 512), (1, 2048)],
}

plot = scores.plot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--phase", choices=list(_SHAPES), nargs="+", default=list(_SHAPES))
    add("--head-dim", type=shapes.positive, default=scores.HEAD_DIM)


def _paged(tokens: Array, order: Array) -> Array:
    """[pages, slots, heads, dim] in memory, as servers keep it; page i goes to order[i]."""
    by_page = tokens.swapaxes(1, 2).reshape(-1, _PAGE_SLOTS, _KEY_HEADS, tokens.shape[3])
    return by_page[np.argsort(order)].swapaxes(1, 2)


def _sdpa(q: Array, k: Array, v: Array, out: Array) -> Any:
    attend = _devices.import_torch().nn.functional.scaled_dot_product_attention
    return attend(q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True)


def _row(phase: str, batch: int, tokens: int, args: argparse.Namespace, device: str) -> Row:
    slots = tokens + -tokens % _PAGE_SLOTS
    queries = 1 if phase == "decode" else tokens
    q = scores.inputs((batch, _HEADS, queries, args.head_dim), args.dtype, device)
    k, v = scores.inputs((2, batch, _KEY_HEADS, slots, args.head_dim), args.dtype, device)
    dense = [q, k[:, :, :tokens], v[:, :, :tokens]]
    arrays = dense
    kernel: scores.Kernel = functools.partial(onchip.attention, causal=True)
    if phase == "decode":
        order = np.random.default_rng(0).permutation(batch * slots // _PAGE_SLOTS)
        table = _samples.indices(order.reshape(batch, -1), device)
        lengths = _samples.indices(np.full(batch, tokens), device)
        arrays = [q, _paged(k, order), _paged(v, order), table, lengths]
        kernel = onchip.paged_attention

    name = f"{phase} {batch}x{tokens}"
    out = kernel(*arrays, out=None)
    last = slice(-1, None), slice(None), slice(-_CHECKED_QUERIES, None)
    exact = onchip.reference.attention(q[last], dense[1][-1:], dense[2][-1:], causal=True)
    scores.check(name, out[last], exact, slack=1 if args.dtype == "float32" else 2)
    case = scores.Case(arrays, out, device)
    row: Row = {"shape": name, "us": case.time_us(kernel), "peers_us": {}, "limit_us": None}
    if scores.has_torch():
        row["peers_us"]["torch"] = scores.Case(dense, out, device).time_us(_sdpa)
        row["speedup"] = row["peers_us"]["torch"] / row["us"]
    if phase == "decode":
        row["limit_us"] = case.num_bytes / timing.read_bytes_per_us(device)
    return row


def measure(console: Console, args: argparse.Namespace, device: str) -> list[Row]:
    rows = [
        _row(phase, batch, tokens, args, device)
        for phase in args.phase
        for batch, tokens in args.shape or _SHAPES[phase]
    ]
    return scores.show(console, "batch x tokens", rows)
