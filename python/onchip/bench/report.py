"""Tables and figures of rows of measurements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from rich.table import Column, Table

Row = dict[str, Any]


def table(title: str, headers: Iterable[str], lines: Iterable[Iterable[object]]) -> Table:
    """Floats get two decimals, and None a dash."""
    result = Table(*(Column(header, justify="right") for header in headers), title=title, box=None)
    for line in lines:
        cells = ("-" if cell is None else cell for cell in line)
        result.add_row(*(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells))
    return result


def table_of(
    columns: dict[str, str], rows: list[Row], title: str = "microseconds per call"
) -> Table:
    """`columns` maps keys to headers. Those that no row has are left out."""
    keys = [key for key in columns if any(key in row for row in rows)]
    return table(
        title, [columns[key] for key in keys], ([row.get(key) for key in keys] for row in rows)
    )


def plot_times(axes: Any, names: list[str], rows: list[Row]) -> None:
    """onchip, its peers and the limit, side by side."""
    places = range(len(rows))
    axes.plot(places, [row.get("limit_us") for row in rows], "k_", markersize=20, label="limit")
    axes.plot(places, [row["us"] for row in rows], "o", label="onchip")
    for peer in rows[0]["peers_us"]:
        axes.plot(places, [row["peers_us"].get(peer) for row in rows], "x", label=peer)
    axes.set_xticks(places, names, rotation=45, ha="right")
    axes.set(yscale="log", ylabel="microseconds per call")
    axes.legend()


def panels(rows: list[Row]) -> tuple[Any, Iterator[tuple[Any, list[Row]]]]:
    """A matplotlib figure, and for each M its axes and rows."""
    from matplotlib.figure import Figure

    batches = sorted({row["m"] for row in rows})
    figure = Figure(figsize=(5.5 * len(batches), 4.5), layout="constrained")
    all_axes = figure.subplots(1, len(batches), squeeze=False, sharey=True)[0]
    for axes, m in zip(all_axes, batches, strict=True):
        axes.set_title(f"M = {m}")
        axes.grid(alpha=0.3)
    by_batch = ([row for row in rows if row["m"] == m] for m in batches)
    return figure, zip(all_axes, by_batch, strict=True)
