"""Softmax along the rows of a matrix (--shape ROWSxCOLUMNS), beside PyTorch's and a plain copy."""

from __future__ import annotations

import argparse

from rich.console import Console

import onchip
from onchip import _devices
from onchip.bench import scores
from onchip.bench.report import Row

_SHAPES = [(1024, 1024), (4096, 4096), (65536, 77), (16, 128256)]
_KERNELS: dict[str, scores.Kernel] = {
    "onchip": onchip.softmax,
    "torch": lambda x, out: _devices.import_torch().softmax(x, -1, out=out),
    "copy": lambda x, out: out.copy_(x),
}

plot = scores.plot


def measure(console: Console, args: argparse.Namespace, device: str) -> list[Row]:
    rows = []
    for shape in args.shape or _SHAPES:
        x = scores.inputs(shape, args, device)
        name = f"{shape[0]}x{shape[1]}"
        rows.append(scores.row(name, [x], onchip.reference.softmax(x), _KERNELS, device))
    return scores.show(console, "rows x columns", rows)
