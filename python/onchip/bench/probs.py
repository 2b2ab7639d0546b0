"""Attention probabilities (--shape HEADSxTOKENS), beside PyTorch's product and softmax."""

from __future__ import annotations

import argparse

from rich.console import Console

import onchip
from onchip import _devices
from onchip.bench import scores
from onchip.bench.report import Row

_SHAPES = [(1, 1024), (1, 4096), (32, 256)]
_DIM = 128
_KERNELS: dict[str, scores.Kernel] = {
    "onchip": onchip.attention_probs,
    "torch": lambda q, k, out: _devices.import_torch().softmax(q * _DIM**-0.5 @ k.mT, -1, out=out),
}

plot = scores.plot


def measure(console: Console, args: argparse.Namespace, device: str) -> list[Row]:
    rows = []
    for heads, tokens in args.shape or _SHAPES:
        q, k = scores.inputs((2, 1, heads, tokens, _DIM), args, device)
        exact = onchip.reference.attention_probs(q, k)
        rows.append(scores.row(f"{heads}x{tokens}", [q, k], exact, _KERNELS, device))
    return scores.show(console, "heads x tokens", rows)
