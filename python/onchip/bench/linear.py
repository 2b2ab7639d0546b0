"""The 4-bit linear layer, beside the memory limit and every peer that is installed."""

from __future__ import annotations

import argparse
import statistics
from typing import Any

from rich.console import Console

from onchip._samples import LayerSpec
from onchip.bench import peers, report, shapes, timing
from onchip.bench.report import Row
from onchip.bench.subject import Subject


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    models = [*shapes.MODELS, "all"]
    add("--model", nargs="+", choices=models, metavar="NAME", help=", ".join(models))
    add("--group-size", type=_group_size, default=128, help="-1 for whole rows (default: 128)")
    add("--zero-points", action="store_true", help="in place of symmetric weights")
    add("--act-order", action="store_true", help="scatter each group's inputs along K")
    add("--batch-invariant", action="store_true", help="time onchip with that option")
    add("--peers", nargs="*", choices=peers.NAMES, help="default: all that are installed")


def _group_size(text: str) -> int:
    return -1 if text == "-1" else shapes.positive(text)


def _layer_sets(
    args: argparse.Namespace, device: str
) -> list[tuple[str, tuple[shapes.Shape, ...]]]:
    """Each model's layers under its name, and each lone shape under none."""
    models = args.model or []
    if not models and not args.shape:
        models = ["Llama-3.2-1B" if device == "cpu" else "Llama-3-8B"]
    names = list(shapes.MODELS) if "all" in models else models
    return [(name, shapes.MODELS[name]) for name in names] + [
        ("", (shape,)) for shape in args.shape or []
    ]


class Meter:
    def __init__(
        self, console: Console, device: str, peer_names: list[str] | None, invariant: bool = False
    ) -> None:
        installed = peers.available(device)
        self._peer_names = installed if peer_names is None else peer_names
        if missing := [name for name in self._peer_names if name not in installed]:
            raise ValueError(f"{missing[0]} cannot run on {device} here; choose from {installed}")
        self._console, self._device, self._invariant = console, device, invariant
        self.bytes_per_us = timing.read_bytes_per_us(device)
        console.print(f"memory is read at {self.bytes_per_us / 1e3:.0f} GB/s")

    def row(self, name: str, subjects: list[Subject], m: int) -> Row:
        """The layers, called in turn."""
        ours = [subject.onchip_calls(m, batch_invariant=self._invariant) for subject in subjects]
        row: Row = {
            "layer": name,
            "m": m,
            "us": timing.time_us(ours, self._device),
            "limit_us": sum(subject.num_bytes for subject in subjects) / self.bytes_per_us,
            "peers_us": {peer: self._peer_us(peer, subjects, m) for peer in self._peer_names},
        }
        if self._device != "cpu":
            apart = [
                subject.onchip_calls(m, overlap=False, batch_invariant=self._invariant)
                for subject in subjects
            ]
            row["pdl_off_us"] = timing.time_us(apart, self._device)
        if self._device != "cpu" and len(subjects) == 1:
            row["eager_us"] = timing.host_us(ours[0][0], self._device)
            if row["peers_us"].get("dense"):
                dense = subjects[0].peer_calls("dense", m)[0]
                row["dense_eager_us"] = timing.host_us(dense, self._device)
        best_peer = min(filter(None, row["peers_us"].values()), default=None)
        row["speedup"] = best_peer and best_peer / row["us"]
        return row

    def print(self, rows: list[Row]) -> None:
        columns = {"gpus": "GPUs", "layer": "K x N", "m": "M", "us": "onchip"}
        columns |= {"pdl_off_us": "PDL off", "limit_us": "limit"}
        columns |= {name: name for name in self._peer_names}
        columns |= {"speedup": "speed-up", "eager_us": "eager", "dense_eager_us": "eager dense"}
        self._console.print(report.table_of(columns, [row | row["peers_us"] for row in rows]))

    def _peer_us(self, peer: str, subjects: list[Subject], m: int) -> float | None:
        try:
            return timing.time_us([each.peer_calls(peer, m) for each in subjects], self._device)
        except Exception as error:  # peers refuse shapes with every kind of exception
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            self._console.print(f"{peer} gives no time for {subjects[0].spec}, M = {m}: {reason}")
            return None


def measure(console: Console, args: argparse.Namespace, device: str) -> list[Row]:
    batches = args.m or [1, 8, 16]
    meter = Meter(console, device, args.peers, args.batch_invariant)

    rows, speedups = [], []
    for model, layer_shapes in _layer_sets(args, device):
        options = args.group_size, args.zero_points, args.act_order
        subjects = [
            Subject(LayerSpec(*shape, *options), max(batches), device, args.dtype)
            for shape in layer_shapes
        ]
        for m in batches:
            for subject in subjects:
                rows.append(meter.row(f"{subject.spec.k}x{subject.spec.n}", [subject], m))
                speedups.append((m, rows[-1]["speedup"]))
            if model:
                rows.append(meter.row(f"{model}, in turn", subjects, m))

    meter.print(rows)
    for m in batches:
        if ratios := [ratio for batch, ratio in speedups if batch == m and ratio]:
            mean = statistics.geometric_mean(ratios)
            console.print(f"M = {m}: {mean:.2f}x the best peer (geometric mean over layers)")
    return rows


def plot(rows: list[Row]) -> Any:
    figure, panels = report.panels(rows)
    for axes, batch in panels:
        layers = range(len(batch))
        axes.plot(layers, [row["limit_us"] for row in batch], "k_", markersize=20, label="limit")
        axes.plot(layers, [row["us"] for row in batch], "o", label="onchip")
        for peer in batch[0]["peers_us"]:
            axes.plot(layers, [row["peers_us"][peer] for row in batch], "x", label=peer)
        axes.set_xticks(layers, [row["layer"] for row in batch], rotation=45, ha="right")
        axes.set(yscale="log", ylabel="microseconds per call")
        axes.legend()
    return figure
