"""`onchip bench sram --device tenstorrent`: what fits in L1 and what moves. Nothing is timed."""

from __future__ import annotations

import argparse
from typing import Any

from rich.console import Console

import onchip
from onchip import _core, _devices, _samples
from onchip.bench import report
from onchip.bench.report import Row
from onchip.bench.scores import HEAD_DIM
from onchip.bench.shapes import Shape

_CHIPS = "Grayskull", "Wormhole", "Blackhole"
_PLANNED = [(1, 2**power) for power in range(9, 16)]
_RUN = _PLANNED[:2]  # a simulator takes minutes for the long ones

_CAPACITY = {
    "chip": "chip",
    "grid": "cores",
    "free_l1_bytes": "free L1 bytes",
    "tokens_at_once": "tokens held at once",
    "tokens_in_bands": "tokens held in bands",
}
_PLAN = {
    "chip": "chip",
    "shape": "heads x tokens",
    "cores": "teams of cores",
    "bands": "bands",
    "visits": "times a score is computed",
    "l1_bytes": "L1 bytes used",
}
_TRAFFIC = {
    "fused_dram_bytes": "DRAM, fused",
    "dedicated_dram_bytes": "DRAM, dedicated",
    "fused_noc_bytes": "NoC, fused",
    "dedicated_noc_bytes": "NoC, dedicated",
}


def _plan(capacity: Row, heads: int, tokens: int) -> Row:
    plan = _core.tenstorrent_plan(capacity["chip"], heads, tokens, HEAD_DIM)
    cores = "{teams} of {team_cols}x{team_rows}".format(**plan)
    shape = {"shape": f"{heads}x{tokens}", "heads": heads, "tokens": tokens}
    return {**capacity, **shape, **plan, "cores": cores}


def _capacity(chip: str) -> Row:
    figures = _core.tenstorrent_capacity(chip, HEAD_DIM)
    return {"chip": chip, "grid": "{grid_cols}x{grid_rows}".format(**figures), **figures}


def _accuracy(heads: int, tokens: int) -> list[str]:
    q, k = _samples.activations((2, 1, heads, tokens, HEAD_DIM), "bfloat16", "cpu")
    y = onchip.attention_probs(q, k, device="tenstorrent")
    error = _samples.relative_error(y, onchip.reference.attention_probs(q, k))
    if not error <= _samples.TENSTORRENT_TOLERANCE:
        raise RuntimeError(f"onchip is wrong at {heads}x{tokens}: its error is {error:.1e}")
    sums = _samples.to_float64(y).sum(-1)
    return [f"{heads}x{tokens}", f"{error:.1e}", f"{sums.min():.4f} to {sums.max():.4f}"]


def _run(console: Console, shapes: list[Shape]) -> None:
    try:
        name = _core.device_name(_devices.TENSTORRENT)
    except RuntimeError as reason:
        console.print(f"No kernel was run: {reason}")
        return
    console.print(f"The fused kernel on {name}:")
    headers = "heads x tokens", "relative L2 error", "row sums"
    console.print(report.table("", headers, [_accuracy(*shape) for shape in shapes]))


def measure(console: Console, args: argparse.Namespace, device: str) -> list[Row]:
    if args.suite != "sram":
        raise ValueError(f"bench {args.suite} times kernels; {device} offers only bench sram")
    if args.dtype != "bfloat16":
        raise ValueError(f"--dtype is {args.dtype}; {device} takes only bfloat16")
    chips = [_capacity(chip) for chip in _CHIPS]
    rows = [_plan(chip, *shape) for chip in chips for shape in args.shape or _PLANNED]
    console.print(report.table_of(_CAPACITY, chips, f"one head of size {HEAD_DIM}"))
    console.print(report.table_of(_PLAN, rows, "the fused kernel's plans"))
    lines = ([row["chip"], row["shape"], *(row[key] / 1e6 for key in _TRAFFIC)] for row in rows)
    console.print(report.table("MB moved", ["chip", "heads x tokens", *_TRAFFIC.values()], lines))
    console.print("Grayskull, the paper's chip, is planned but cannot be run.")
    _run(console, args.shape or _RUN)
    return rows


def plot(rows: list[Row]) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 4.5), layout="constrained")
    for chip, axes in zip(_CHIPS, figure.subplots(1, len(_CHIPS), sharey=True), strict=True):
        own = [row for row in rows if row["chip"] == chip]
        for key, label in _TRAFFIC.items():
            per_score = [row[key] / (row["heads"] * row["tokens"] ** 2) for row in own]
            axes.plot([row["tokens"] for row in own], per_score, "o-", label=label)
        axes.axvline(own[0]["tokens_at_once"], color="gray", ls=":", label="bands begin")
        axes.set_xscale("log", base=2)
        axes.set(title=chip, xlabel="tokens", ylabel="bytes moved per score")
        axes.grid(alpha=0.3)
    axes.legend()
    return figure
