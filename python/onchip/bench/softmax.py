"""Softmax along the rows of a matrix (--shape ROWSxCOLUMNS). The limit is a plain copy."""

from __future__ import annotations

import argparse

from rich.console import Console

from onchip.bench import scores
from onchip.bench.report import Row

_CPU_SHAPES = [(1024, 1024), (4096, 4096), (65536, 77), (16, 128256)]
_GPU_SHAPES = [*_CPU_SHAPES, (8192, 8192), (16384, 16384), (4096, 32768), (1024, 131072)]

add_arguments = scores.add_arguments
plot = scores.plot


def measure(console: Console, args: argparse.Namespace, device: str) -> list[Row]:
    def row(rows: int, cols: int) -> Row:
        x = scores.inputs((rows, cols), args.dtype, device)
        case, ours = scores.softmax_case(x, args.causal, device)
        plain = scores.with_causal(lambda x: x, x, args.causal)
        times = case.row(ours, lambda x, out: out.copy_(x), plain, args.compile)
        return {"shape": f"{rows}x{cols}", **times}

    shapes = args.shape or (_CPU_SHAPES if device == "cpu" else _GPU_SHAPES)
    return scores.show(console, "rows x columns", [row(*shape) for shape in shapes])
