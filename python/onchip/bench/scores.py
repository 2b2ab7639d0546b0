"""What the softmax and probability suites share: checked calls, timed beside PyTorch's."""

from __future__ import annotations

import argparse
import functools
import importlib.util
from collections.abc import Callable
from typing import Any

from rich.console import Console

import onchip
from onchip import _devices, _samples, _scores
from onchip._arrays import Array
from onchip.bench import report, timing
from onchip.bench.report import Row

Kernel = Callable[..., Array]  # (*inputs, out=)

HEAD_DIM = 128
_CHECKED_ROWS = 16  # the reference is too slow for all
_COLUMNS = {
    "us": "onchip",
    "pdl_off_us": "PDL off",
    "dense_us": "dense cache",
    "limit_us": "limit",
    "torch": "torch",
    "compiled": "compiled",
    "cuDNN": "cuDNN",
    "flash": "FlashAttention-2",
    "speedup": "speed-up",
    "key_scores_us": "key scores",
    "eager_us": "eager",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--causal", action="store_true", help="hide what lies past the diagonal")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too (slow)")


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def inputs(shape: tuple[int, ...], dtype: str, device: str) -> Array:
    """A tensor where there is a PyTorch to compare with."""
    if not has_torch():
        return _samples.activations(shape, dtype, device)
    torch = _devices.import_torch()
    generator = torch.Generator(device).manual_seed(1)
    return torch.randn(shape, generator=generator, device=device, dtype=getattr(torch, dtype))


def check(name: str, got: Array, exact: Array, slack: int = 1) -> None:
    error = _samples.relative_error(got, exact)
    if not error <= slack * _samples.tolerance(got, exact):
        raise RuntimeError(f"onchip is wrong on {name}: error {error:.1e}")


class Case:
    """Inputs and an output, with enough copies that no cache can serve them."""

    def __init__(self, arrays: list[Array], out: Array, device: str) -> None:
        self.arrays, self.out, self.device = arrays, out, device
        self.num_bytes = sum(each.nbytes for each in (*arrays, out))
        self._copies = timing.Rotation((arrays, out), self.num_bytes, device)

    def time_us(self, kernel: Kernel) -> float:
        calls = self._copies.calls(lambda copy: kernel(*copy[0], out=copy[1]))
        return timing.time_us([calls], self.device)

    def own_times(self, ours: Kernel) -> Row:
        """`ours` also takes `overlap`."""
        row: Row = {"us": self.time_us(ours)}
        if self.device != "cpu":
            row["pdl_off_us"] = self.time_us(functools.partial(ours, overlap=False))
            row["eager_us"] = timing.host_us(lambda: ours(*self.arrays, out=self.out), self.device)
        return row

    def row(self, ours: Kernel, limit: Kernel, plain: Callable[..., Array], compiled: bool) -> Row:
        """`plain` gives the scores in PyTorch, before the softmax."""
        row: Row = {**self.own_times(ours), "peers_us": {}}
        if has_torch():
            torch = _devices.import_torch()
            # Until something has done this, PyTorch's AVX-512 softmax can run 25 times slower.
            torch.sigmoid(torch.full((64,), -200.0))
            row["limit_us"] = self.time_us(limit)
            peers = {"torch": lambda *arrays, out: torch.softmax(plain(*arrays), -1, out=out)}
            if compiled:
                torch.compiler.reset()  # or later shapes would pass its limit on recompiling
                fused = torch.compile(lambda *arrays: plain(*arrays).softmax(-1), dynamic=False)
                peers["compiled"] = lambda *arrays, out: fused(*arrays)
            row["peers_us"] = {name: self.time_us(peer) for name, peer in peers.items()}
            row["speedup"] = min(row["peers_us"].values()) / row["us"]
        return row


def softmax_case(x: Array, causal: bool, device: str) -> tuple[Case, Kernel]:
    def kernel(x: Array, out: Array, overlap: bool = True) -> Array:
        return _scores.run_softmax(x, -1, 1.0, None, causal, out, overlap)

    out = onchip.softmax(x, causal=causal)
    last = ..., slice(-_CHECKED_ROWS, None), slice(None)
    check(
        f"softmax of {list(x.shape)}", out[last], onchip.reference.softmax(x[last], causal=causal)
    )
    return Case([x], out, device), kernel


def probs_case(
    heads: int, tokens: int, dtype: str, causal: bool, device: str
) -> tuple[Case, Kernel]:
    def kernel(q: Array, k: Array, out: Array, overlap: bool = True) -> Array:
        return _scores.run_attention(q, k, None, None, None, causal, None, None, out, overlap)

    q, k = inputs((2, 1, heads, tokens, HEAD_DIM), dtype, device)
    out = onchip.attention_probs(q, k, causal=causal)
    last = slice(None), slice(-1, None), slice(-_CHECKED_ROWS, None)
    exact = onchip.reference.attention_probs(q[last], k[:, -1:], causal=causal)
    check(f"{heads} heads of {tokens} tokens", out[last], exact)
    return Case([q, k], out, device), kernel


def with_causal(scores: Callable[..., Array], like: Array, causal: bool) -> Callable[..., Array]:
    """Hides the future as PyTorch code does, with a mask that is made once."""
    if not causal or not has_torch():
        return scores
    torch = _devices.import_torch()
    rows, cols = like.shape[-2:]
    future = like.new_ones((rows, cols), dtype=torch.bool).triu(cols - rows + 1)
    return lambda *arrays: scores(*arrays).masked_fill(future, -torch.inf)


def show(console: Console, shape_title: str, rows: list[Row]) -> list[Row]:
    columns = {"shape": shape_title, **_COLUMNS}
    console.print(report.table_of(columns, [row | row["peers_us"] for row in rows]))
    return rows


def plot(rows: list[Row]) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    report.plot_times(figure.subplots(), [row["shape"] for row in rows], rows)
    return figure
