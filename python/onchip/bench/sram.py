"""The experiments of arXiv 2407.13885 (--shape HEADSxTOKENS): fused against dedicated softmax."""

from __future__ import annotations

import argparse
from typing import Any

from rich.console import Console

import onchip
from onchip import _core, _devices
from onchip._arrays import Array
from onchip.bench import paper_cpu, report, scores
from onchip.bench.report import Row

_CPU_SHAPES = [(1, tokens) for tokens in (512, 1024, 2048, 4096, 8192)]
# About as many scores in each, so that every length fills the GPU.
_GPU_SHAPES = [
    (max(round(2**28 / tokens**2), 1), tokens)
    for tokens in (256, 512, 1024, 2048, 3072, 4096, 5120, 6144, 8192, 16384, 32768)
]

_TIMES = {
    "us": "fused",
    "dedicated_us": "product, then softmax",
    "product_us": "product",
    "softmax_us": "dedicated softmax",
    "share_us": "softmax in fused",
    "cached_us": "paper's CPU, cached",
    "recomputed_us": "paper's CPU, recomputed",
}
_COUNTS = {
    "visits": "times a score is computed",
    "fused_mb": "MB moved, fused",
    "dedicated_mb": "MB moved, dedicated",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has only those of every suite."""


def _product(q: Array, k: Array, out: Array) -> Array:
    return _devices.import_torch().matmul(q, k.mT, out=out)


def _dedicated(q: Array, k: Array, out: Array) -> Array:
    return onchip.softmax(_product(q, k, out), scale=scores.HEAD_DIM**-0.5, out=out)


def _paper_us(heads: int, tokens: int) -> Row:
    """In float32 and on one core, whatever the other columns use."""
    case, _ = scores.softmax_case(
        scores.inputs((heads * tokens, tokens), "float32", "cpu"), False, "cpu"
    )
    exact = onchip.reference.softmax(case.arrays[0][-1:])
    for name, kernel in paper_cpu.KERNELS.items():
        scores.check(f"the {name} baseline", kernel(*case.arrays, out=case.out)[-1:], exact)
    return {f"{name}_us": case.time_us(kernel) for name, kernel in paper_cpu.KERNELS.items()}


def _row(heads: int, tokens: int, dtype: str, device: str) -> Row:
    case, fused = scores.probs_case(heads, tokens, dtype, False, device)
    row: Row = {"shape": f"{heads}x{tokens}", "heads": heads, "tokens": tokens}
    row["us"] = case.time_us(fused)
    row["dedicated_us"] = case.time_us(_dedicated)
    row["product_us"] = case.time_us(_product)
    # The two overlap inside the kernel, so the share is what it takes beyond a bare product.
    row["share_us"] = row["us"] - row["product_us"]
    alone, softmax = scores.softmax_case(case.out, False, device)
    row["softmax_us"] = alone.time_us(softmax)
    # Apart, the scores are also written and read once.
    row["fused_mb"] = case.num_bytes / 1e6
    row["dedicated_mb"] = (case.num_bytes + 2 * case.out.nbytes) / 1e6
    if device == "cpu":
        return row | _paper_us(heads, tokens)
    return row | {
        "visits": _core.score_visits(_devices.resolve(device), heads, tokens, scores.HEAD_DIM)
    }


def measure(console: Console, args: argparse.Namespace, device: str) -> list[Row]:
    if not scores.has_torch():
        raise RuntimeError("bench sram needs PyTorch for the bare product: pip install torch")
    shapes = args.shape or (_CPU_SHAPES if device == "cpu" else _GPU_SHAPES)
    rows = [_row(heads, tokens, args.dtype, device) for heads, tokens in shapes]
    console.print(report.table_of({"shape": "heads x tokens", **_TIMES}, rows))
    console.print(report.table_of({"shape": "heads x tokens", **_COUNTS}, rows, "counted"))
    return rows


def plot(rows: list[Row]) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    times, traffic = figure.subplots(1, 2)

    def draw(axes: Any, key: str, label: str, some: list[Row] = rows, style: str = "o-") -> None:
        per_score = [1e6 * row[key] / (row["heads"] * row["tokens"] ** 2) for row in some]
        axes.plot([row["tokens"] for row in some], per_score, style, label=label)

    for key, label in _TIMES.items():
        if key in rows[0] and key != "share_us":
            draw(times, key, label)
    draw(traffic, "fused_mb", _TIMES["us"])
    draw(traffic, "dedicated_mb", _TIMES["dedicated_us"])
    if again := [row for row in rows if row.get("visits", 1) > 1]:
        draw(times, "us", "fused, scores computed twice", again, "ks")
    for axes, label in (times, "picoseconds per score"), (traffic, "bytes moved per score"):
        axes.set_xscale("log", base=2)
        axes.set(xlabel="tokens", ylabel=label, ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right", fontsize="small")
    return figure
