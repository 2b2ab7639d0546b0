"""`onchip inspect`: what a checkpoint holds, and whether onchip runs each layer."""

from __future__ import annotations

import collections
import itertools
import re
import warnings

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from onchip._checkpoint import open_checkpoint, tracked
from onchip._checkpoint.entries import CheckpointError, Entry

_DENSE, _REFUSED = "dense", "no: "


def run(console: Console, model: str, revision: str | None) -> bool:
    """Whether the checkpoint loads. Each 4-bit layer is read, as only that can tell."""
    checkpoint = open_checkpoint(model, revision, use_torch=False)
    # Tensors that differ only in their block's number share a row.
    rows: dict[tuple[str, ...], list[int]] = {}
    sizes: dict[str, list[int]] = collections.defaultdict(list)
    for entry in tracked(checkpoint.entries, progress=True):
        block = re.fullmatch(r"(.*?\.)(\d{1,9})(\..*)", entry.name)
        before, number, after = block.groups() if block else (entry.name, None, "")
        shape, groups, verdict = _examine(entry)
        row = before, after, entry.format, shape, groups, decimal(entry.nbytes), verdict
        rows.setdefault(row, []).extend([] if number is None else [int(number)])
        sizes["refused" if verdict.startswith(_REFUSED) else entry.format].append(entry.nbytes)

    table = Table(box=None)
    for title in "tensor", "format", "shape", "groups", "size", "runs":
        table.add_column(title, overflow="fold")
    for (before, after, *cells), numbers in rows.items():
        table.add_row(before + _ranges(numbers) + after, *cells)
    console.print(str(checkpoint.path), soft_wrap=True)
    console.print(table)
    console.print(
        ", ".join(f"{len(each)} {name} ({decimal(sum(each))})" for name, each in sizes.items())
    )
    if checkpoint.refusal:
        console.print(checkpoint.refusal)
    loads = not checkpoint.refusal and "refused" not in sizes
    console.print("onchip loads this checkpoint" if loads else "onchip cannot load this checkpoint")
    return loads


def _examine(entry: Entry) -> tuple[str, str, str]:
    """Its shape, its groups, and whether it runs."""
    shape = " x ".join(map(str, entry.shape))
    if entry.read is None:
        return shape, "", _REFUSED + entry.refusal
    if not entry.quantized:
        return shape, "", _DENSE
    try:
        with warnings.catch_warnings(record=True) as doubts:
            warnings.simplefilter("always")
            plain = entry.load()
    except CheckpointError as error:
        return shape, "", f"{_REFUSED}{error.__cause__ or error}"
    form = plain.form()
    shift = "offsets" if form.gguf_type else "zero points" if form.zero_points else "symmetric"
    groups = f"{form.group_size}, {shift}" + ", act-order" * form.act_order
    verdict = "CPU only" if form.gguf_type else "yes"
    return f"{form.n} x {form.k}", groups, f"{verdict}, but {plain.warning}" if doubts else verdict


def _ranges(numbers: list[int]) -> str:
    """[0, 1, 2, 5] gives {0-2,5}."""
    if len(numbers) < 2:
        return "".join(map(str, numbers))
    pairs = itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in run] for _, run in pairs]
    return "{" + ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs) + "}"
