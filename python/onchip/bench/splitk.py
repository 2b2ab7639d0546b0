"""The experiment of arXiv 2402.00025: K split into parts, against the data-parallel kernel."""

from __future__ import annotations

import argparse
from typing import Any

from rich.console import Console

from onchip._samples import LayerSpec
from onchip.bench import report, shapes, timing
from onchip.bench.report import Row
from onchip.bench.subject import Subject

_SQUARES = [(size, size) for size in (512, 1024, 2048, 4096, 8192, 16384)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--splits",
        type=shapes.positive,
        nargs="+",
        default=[2, 4, 8, 16, 32],
        help="split factors to try beside 1 and the planner's (default: 2 4 8 16 32)",
    )


def measure(console: Console, args: argparse.Namespace, device: str) -> list[Row]:
    batches = args.m or [1, 16]
    splits = sorted({1, *args.splits})
    rows: list[Row] = []
    for k, n in args.shape or (_SQUARES[:4] if device == "cpu" else _SQUARES):
        subject = Subject(LayerSpec(k, n), max(batches), device, args.dtype)
        for m in batches:
            times = {
                split: timing.time_us([subject.onchip_calls(m, split)], device)
                for split in [None, *splits]
            }
            planned = times.pop(None)
            row = {"layer": f"{k}x{n}", "m": m, "split_us": times, "us": planned}
            rows.append({**row, "speedup": times[1] / planned})
    rows.sort(key=lambda row: row["m"])
    headers = ["K x N", "M", *(f"split {split}" for split in splits), "planner", "over split 1"]
    lines = (
        [row["layer"], row["m"], *row["split_us"].values(), row["us"], row["speedup"]]
        for row in rows
    )
    console.print(report.table("microseconds per call", headers, lines))
    return rows


def plot(rows: list[Row]) -> Any:
    figure, panels = report.panels(rows)
    for axes, batch in panels:
        for row in batch:
            times = row["split_us"]
            speedups = [times[1] / us for us in times.values()]
            (line,) = axes.plot(list(times), speedups, "o-", label=row["layer"])
            axes.axhline(row["speedup"], color=line.get_color(), linestyle=":", linewidth=1)
        axes.set_xscale("log", base=2)
        axes.set_xticks(list(times), list(times))
        axes.set(xlabel="parts of K (dotted: the planner)", ylabel="speed-up over data parallel")
        axes.legend(title="K x N")
    return figure
