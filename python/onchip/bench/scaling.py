"""A block's linear layers as 1 to 8 GPUs share them: one GPU's times, and a projection."""

from __future__ import annotations

import argparse
import math
from typing import Any

from rich.console import Console

from onchip._samples import LayerSpec
from onchip.bench import linear, peers, report, shapes
from onchip.bench.report import Row
from onchip.bench.subject import Subject

_MODEL = "Llama-3-70B"
_SUM_BYTES = 4  # ranks add float32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"--shape takes a block's qkv, o, gate-up and down layers (default: {_MODEL})"
    add = parser.add_argument
    add("--gpus", type=shapes.positive, nargs="+", default=[1, 2, 4, 8], help="default: 1 2 4 8")
    add("--link", type=_amount, default=450, metavar="GB/s", help="each way (default: 450)")
    add("--latency", type=_amount, default=5, metavar="US", help="of an all-reduce (default: 5)")
    add("--peers", nargs="*", choices=peers.NAMES, help="default: all that are installed")


def _amount(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return float(text)


def all_reduce_us(num_bytes: int, gpus: int, link_gb_per_s: float, latency_us: float) -> float:
    """A reduce-scatter and an all-gather, in each of which a GPU sends all but its own part."""
    if gpus == 1:
        return 0.0
    return latency_us + 2 * (gpus - 1) / gpus * num_bytes / (1e3 * link_gb_per_s)


def _shards(block: list[shapes.Shape], gpus: int) -> list[shapes.Shape]:
    """The first and third layers are cut along N, and the others along K."""
    shards = []
    for (k, n), by_rows in zip(block, (False, True, False, True), strict=True):
        if (k if by_rows else n) % gpus:
            raise ValueError(f"{gpus} GPUs cannot split {'K' if by_rows else 'N'} of {k}x{n}")
        shards.append((k // gpus, n) if by_rows else (k, n // gpus))
    return shards


def measure(console: Console, args: argparse.Namespace, device: str) -> list[Row]:
    block = args.shape or list(shapes.MODELS[_MODEL])
    if len(block) != 4:
        raise ValueError(f"--shape has {len(block)} layers; give qkv, o, gate-up and down")
    shards = {gpus: _shards(block, gpus) for gpus in sorted(set(args.gpus))}
    batches = args.m or [1, 16]
    meter = linear.Meter(console, device, args.peers)

    layers, blocks = [], []
    for gpus, layer_shapes in shards.items():
        subjects = [
            Subject(LayerSpec(*shape), max(batches), device, args.dtype) for shape in layer_shapes
        ]
        for m in batches:
            layers += [
                meter.row(f"{each.spec.k}x{each.spec.n}", [each], m) | {"gpus": gpus}
                for each in subjects
            ]
            blocks.append(meter.row("in turn", subjects, m) | {"gpus": gpus})
        del subjects  # before the next ones take their gigabytes

    fewest: dict[int, float] = {}
    for row in blocks:
        sums = (_SUM_BYTES * row["m"] * n for _, n in block[1::2])
        row["projected_all_reduce_us"] = sum(
            all_reduce_us(size, row["gpus"], args.link, args.latency) for size in sums
        )
        row["projected_us"] = total = row["us"] + row["projected_all_reduce_us"]
        row["projected_speedup"] = fewest.setdefault(row["m"], total) / total

    meter.print(sorted(layers + blocks, key=lambda row: (row["m"], row["gpus"])))
    columns = {"gpus": "GPUs", "m": "M", "us": "measured kernels"}
    columns |= {"projected_all_reduce_us": "all-reduces", "projected_us": "total"}
    columns |= {"projected_speedup": f"over {min(shards)}"}
    blocks.sort(key=lambda row: row["m"])
    console.print(report.table_of(columns, blocks, "PROJECTION, microseconds per block"))
    console.print(
        f"No all-reduce was run. Each of a block's two is taken to cost {args.latency:g} us + "
        f"2 (GPUs - 1) / GPUs x {_SUM_BYTES} M N bytes / {args.link:g} GB/s. Attention is left out."
    )
    return layers + blocks


def plot(rows: list[Row]) -> Any:
    figure, panels = report.panels([row for row in rows if "projected_us" in row])
    for axes, batch in panels:
        gpus = [row["gpus"] for row in batch]
        axes.plot(gpus, [row["us"] for row in batch], "o-", label="onchip")
        axes.plot(gpus, [row["projected_us"] for row in batch], "k:", label="projected total")
        for peer in batch[0]["peers_us"]:
            axes.plot(gpus, [row["peers_us"][peer] for row in batch], "x-", label=peer)
        axes.set_xscale("log", base=2)
        axes.set_xticks(gpus, gpus)
        axes.set(xlabel="GPUs", yscale="log", ylabel="microseconds per block")
        axes.legend()
    return figure
