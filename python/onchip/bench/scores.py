"""What the softmax and probability suites share: checked calls, timed beside PyTorch's."""

from __future__ import annotations

import argparse
import importlib.util
from collections.abc import Callable
from typing import Any

from rich.console import Console

from onchip import _devices, _outputs, _samples
from onchip._arrays import Array
from onchip.bench import report, timing
from onchip.bench.report import Row

Kernel = Callable[..., Array]  # (*inputs, out=)


def inputs(shape: tuple[int, ...], args: argparse.Namespace, device: str) -> Array:
    """A tensor where there is a PyTorch to compare with."""
    values = _samples.activations(shape, args.dtype, device)
    return (
        _devices.import_torch().as_tensor(values) if importlib.util.find_spec("torch") else values
    )


def row(
    name: str, arrays: list[Array], exact: Array, kernels: dict[str, Kernel], device: str
) -> Row:
    """`kernels` has "onchip" and its peers, which all write to a given output."""
    out = _outputs.new_like(arrays[0], exact.shape)
    error = _samples.relative_error(kernels["onchip"](*arrays, out=out), exact)
    if not error <= _samples.tolerance(out, exact):
        raise RuntimeError(f"onchip is wrong on {name}: error {error:.1e}")
    copies = timing.Rotation((arrays, out), sum(each.nbytes for each in (*arrays, out)), device)

    def time_us(kernel: Kernel) -> float:
        return timing.time_us([copies.calls(lambda copy: kernel(*copy[0], out=copy[1]))], device)

    has_torch = importlib.util.find_spec("torch")
    times = {
        key: time_us(kernel) for key, kernel in kernels.items() if has_torch or key == "onchip"
    }
    speedup = times["torch"] / times["onchip"] if has_torch else None
    return {"shape": name, "us": times.pop("onchip"), "peers_us": times, "speedup": speedup}


def show(console: Console, shape_title: str, rows: list[Row]) -> list[Row]:
    headers = [shape_title, "onchip", *rows[0]["peers_us"], "over torch"]
    lines = ([row["shape"], row["us"], *row["peers_us"].values(), row["speedup"]] for row in rows)
    console.print(report.table("microseconds per call", headers, lines))
    return rows


def plot(rows: list[Row]) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.subplots()
    shapes = [row["shape"] for row in rows]
    axes.plot(shapes, [row["us"] for row in rows], "o", label="onchip")
    for peer in rows[0]["peers_us"]:
        axes.plot(shapes, [row["peers_us"][peer] for row in rows], "x", label=peer)
    axes.set(yscale="log", ylabel="microseconds per call")
    axes.legend()
    return figure
