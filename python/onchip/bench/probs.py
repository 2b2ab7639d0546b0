"""Probabilities and key scores (--shape HEADSxTOKENS). The limit is writing the result."""

from __future__ import annotations

import argparse

from rich.console import Console

import onchip
from onchip import _samples
from onchip.bench import scores
from onchip.bench.report import Row

_CPU_SHAPES = [(1, 1024), (1, 4096), (32, 256)]
_GPU_SHAPES = [(1, 1024), (1, 4096), (1, 16384), (32, 1024), (32, 4096)]

add_arguments = scores.add_arguments
plot = scores.plot


def _key_scores_us(probs: scores.Case, causal: bool) -> float:
    out = onchip.attention_key_scores(*probs.arrays, causal=causal)
    # Against the last head's probabilities, which have been checked.
    folded = _samples.to_float64(probs.out[0, -1]).sum(0)
    if not _samples.relative_error(out[0, -1], folded) <= _samples.tolerance(probs.out, folded):
        raise RuntimeError(f"onchip is wrong on key scores of {list(out.shape)}")
    return scores.Case(probs.arrays, out, probs.device).time_us(
        lambda q, k, out: onchip.attention_key_scores(q, k, causal=causal, out=out)
    )


def measure(console: Console, args: argparse.Namespace, device: str) -> list[Row]:
    def row(heads: int, tokens: int) -> Row:
        case, ours = scores.probs_case(heads, tokens, args.dtype, args.causal, device)
        key_scores_us = _key_scores_us(case, args.causal)
        scale = scores.HEAD_DIM**-0.5
        plain = scores.with_causal(lambda q, k: q * scale @ k.mT, case.out, args.causal)
        times = case.row(ours, lambda q, k, out: out.fill_(0.5), plain, args.compile)
        return {"shape": f"{heads}x{tokens}", **times, "key_scores_us": key_scores_us}

    shapes = args.shape or (_CPU_SHAPES if device == "cpu" else _GPU_SHAPES)
    return scores.show(console, "heads x tokens", [row(*shape) for shape in shapes])
