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
