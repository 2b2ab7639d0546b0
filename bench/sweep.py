"""Times every operation on seeded random calls, through each interface, and lists the worst gaps.

"C" repeats the binding's call with its arguments ready. On a GPU "graph" is the kernels' own time;
the other times include the host's. A gap is our time over the fastest peer's, in a graph on a GPU.
"""

import argparse
import dataclasses
import functools
import json
import math
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from rich.console import Console
from torch.nn.functional import scaled_dot_product_attention

import onchip
import onchip.torch
from onchip import _core, _devices, _samples
from onchip.bench import peers, report, scores, timing
from onchip.bench.subject import Subject

PAGE_SLOTS = 16
COLUMNS = "seed", "call", "dtype", "C", "eager", "compiled", "graph", "limit", "peer", "gap"
BINDINGS = "linear", "softmax", "attention_probs", "attention", "output_head", "sample"


@dataclasses.dataclass
class Point:
    name: str
    inputs: tuple[Any, ...]
    ours: Callable[..., Any]  # (*inputs)
    traced: Callable[..., Any] | None  # the same as a custom op
    peers: dict[str, Callable[[], list[timing.Call]]]
    flops: float = 0


class Draws(random.Random):
    def __init__(self, seed: int, device: str) -> None:
        super().__init__(seed)
        self.device, self.on_cpu = device, device == "cpu"
        self.dtype = self.choice(["float16", "bfloat16", *["float32"] * self.on_cpu])
        self.most_flops, self.most_values = (4e9, 3e7) if self.on_cpu else (4e12, 1e9)

    def size(self, most: float, step: int = 1) -> int:
        """Even in its logarithm."""
        return step * round(math.exp(self.uniform(0, math.log(max(most / step, 1)))))

    def values(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, device=self.device).to(getattr(torch, self.dtype))

    def heads(self) -> tuple[int, int, int]:
        key_heads = self.choice([1, 2, 4, 8])
        return key_heads * self.choice([1, 1, 4, 7]), key_heads, self.choice([32, 64, 80, 128, 256])


def rotated(inputs: tuple[Any, ...], run: Callable[..., Any], device: str) -> list[timing.Call]:
    copies = timing.Rotation(inputs, sum(each.nbytes for each in inputs), device)
    return copies.calls(lambda each: run(*each))


def beside_torch(
    draws: Draws, op: str, name: str, inputs: tuple[Any, ...], plain: Any, **options: Any
) -> Point:
    """`plain` is the same in PyTorch: the peer, and in float32 the check."""
    ours = functools.partial(getattr(onchip, op), **options)
    exact = plain(*(each.float() if each.is_floating_point() else each for each in inputs))
    error = ((got := ours(*inputs)) - exact).norm() / exact.norm()
    if not error <= 2 * _samples.tolerance(got) + 2 * (exact.to(got) - exact).norm() / exact.norm():
        raise RuntimeError(f"onchip is wrong on {op} {name}: error {error:.1e}")
    traced = getattr(onchip.torch, op, None)
    peer = {"torch": lambda: rotated(inputs, plain, draws.device)}
    return Point(
        f"{op} {name}", inputs, ours, traced and functools.partial(traced, **options), peer
    )


def linear(draws: Draws) -> Point:
    k = draws.size(140_000, 128)
    n = draws.size(min(280_000, 2 * draws.most_values / k), 16)
    m = draws.size(draws.choice([16, min(40_000, draws.most_flops / (2 * k * n))]))
    group_size = draws.choice([128, 128, 64, 32, -1])
    spec = _samples.LayerSpec(k, n, group_size, draws.random() < 0.4, draws.random() < 0.2)
    subject = Subject(spec, m, draws.device, draws.dtype)
    subject.onchip_calls(m)  # checks them
    x, w = torch.as_tensor(subject.x), subject.weight
    layer = onchip.torch.Linear(w)
    others = {
        peer: functools.partial(subject.peer_calls, peer, m)
        for peer in peers.available(draws.device)
    }
    name = f"linear {m} x {spec}"
    return Point(name, (x, w), onchip.linear, lambda x, _: layer(x), others, 2 * m * k * n)


def softmax(draws: Draws) -> Point:
    cols = draws.size(1_500_000)
    rows, dim = draws.size(draws.most_values / cols), draws.choice([-1, -1, -1, 0])
    inputs = (draws.values(rows, cols),)
    name = f"{rows}x{cols}, dim {dim}"
    return beside_torch(draws, "softmax", name, inputs, lambda x: x.softmax(dim), dim=dim)


def attention_shape(draws: Draws, decodes: bool, stores: bool) -> tuple[str, list[torch.Tensor]]:
    heads, key_heads, dim = draws.heads()
    batch = draws.size(64 if decodes else 8)
    most = draws.most_flops / (4 * batch * heads * dim)
    most = min(most, draws.most_values / (batch * heads)) if stores else most
    most_keys = min(most, draws.most_values / (batch * key_heads * dim))
    keys = draws.size(most_keys if decodes else min(most_keys, most**0.5), 16 if decodes else 1)
    queries = 1 if decodes else draws.choice([keys, keys, draws.size(keys)])
    q = draws.values(batch, heads, queries, dim)
    k, v = (draws.values(batch, key_heads, keys, dim) for _ in range(2))
    return f"{batch} x {heads}/{key_heads} heads x {queries}x{keys} x {dim}", [q, k, v]


def with_flops(point: Point, keys: int, products: float) -> Point:
    return dataclasses.replace(point, flops=2 * products * point.inputs[0].numel() * keys)


def probabilities(draws: Draws, op: str) -> Point:
    name, (q, k, _) = attention_shape(draws, decodes=False, stores=True)
    causal = draws.random() < 0.5

    def products(q: Any, k: Any) -> Any:
        return q * q.shape[3] ** -0.5 @ k.repeat_interleave(q.shape[1] // k.shape[1], 1).mT

    masked = scores.with_causal(products, q.new_empty(q.shape[2], k.shape[2]), causal)

    def plain(q: Any, k: Any) -> Any:
        probs = masked(q, k).softmax(-1)
        return probs if op == "attention_probs" else probs.sum(2, dtype=torch.float32)

    point = beside_torch(draws, op, name + ", causal" * causal, (q, k), plain, causal=causal)
    return with_flops(point, k.shape[2], 0.5 if causal else 1)


def attention(draws: Draws) -> Point:
    name, (q, k, v) = attention_shape(draws, decodes=draws.random() < 0.3, stores=False)
    causal = q.shape[2] == k.shape[2] and draws.random() < 0.7
    plain = functools.partial(scaled_dot_product_attention, is_causal=causal, enable_gqa=True)
    name += ", causal" * causal
    point = beside_torch(draws, "attention", name, (q, k, v), plain, causal=causal)
    return with_flops(point, k.shape[2], 1 if causal else 2)


def paged_attention(draws: Draws) -> Point:
    """The pages are in order, so the peer reads them as a dense cache."""
    name, (q, k, v) = attention_shape(draws, decodes=True, stores=False)
    batch, _, keys, _ = k.shape
    pages = [each.transpose(1, 2).reshape(-1, PAGE_SLOTS, *k.shape[1::2]) for each in (k, v)]
    table = torch.arange(len(pages[0]), device=draws.device).view(batch, -1)

    def plain(q: Any, k: Any, v: Any, *_: Any) -> Any:
        dense = (each.transpose(1, 2).reshape(batch, keys, -1, q.shape[3]) for each in (k, v))
        return scaled_dot_product_attention(q, *(t.transpose(1, 2) for t in dense), enable_gqa=True)

    inputs = q, *(each.transpose(1, 2) for each in pages), table, table.new_full([batch], keys)
    return with_flops(beside_torch(draws, "paged_attention", name, inputs, plain), keys, 2)


def output_head(draws: Draws) -> Point:
    k = draws.size(16_384, 64)
    n, m = draws.size(min(1_500_000, 2 * draws.most_values / k)), draws.size(64)
    inputs = draws.values(m, k), draws.values(n, k)
    point = beside_torch(draws, "output_head", f"{m} x {k} x {n}", inputs, lambda x, w: x @ w.T)
    return with_flops(point, n, 1)


def sample(draws: Draws) -> Point:
    batch, vocabulary = draws.size(64), draws.size(1_500_000, 100)
    temperature, top_k = draws.choice([(0, None), (0.8, None), (0.8, 50)])

    def plain(logits: Any) -> Any:
        if temperature == 0:
            return logits.argmax(-1)
        kept = logits if top_k is None else logits.topk(top_k).values
        return torch.multinomial((kept.float() / temperature).softmax(-1), 1)

    ours = functools.partial(onchip.sample, temperature=temperature, top_k=top_k)
    inputs = (draws.values(batch, vocabulary),)
    peer = {"torch": lambda: rotated(inputs, plain, draws.device)}
    name = f"sample {batch}x{vocabulary}, temperature {temperature}, top_k {top_k}"
    return Point(name, inputs, ours, None, peer)


MAKERS = {
    "linear": linear,
    "softmax": softmax,
    "attention_probs": functools.partial(probabilities, op="attention_probs"),
    "attention_key_scores": functools.partial(probabilities, op="attention_key_scores"),
    "attention": attention,
    "paged_attention": paged_attention,
    "output_head": output_head,
    "sample": sample,
}


def binding_call(call: timing.Call) -> timing.Call:
    """It keeps the result alive, as it writes there again. PyTorch keeps the scratch memory."""
    spies = {name: mock.Mock(wraps=getattr(_core, name)) for name in BINDINGS}
    with mock.patch.multiple(_core, **spies):
        result = call()
    ((name, arguments),) = ((name, spy.call_args) for name, spy in spies.items() if spy.called)
    function = getattr(_core, name)
    return lambda: (function(*arguments.args), result)


def eager_us(calls: list[timing.Call], device: str) -> float:
    if device == "cpu":
        return timing.time_us([calls], device)
    calls = (calls * 32)[:32]
    for _ in range(2):
        torch.cuda.synchronize(device)
        start = time.perf_counter()
        for call in calls:
            call()
    torch.cuda.synchronize(device)
    return 1e6 * (time.perf_counter() - start) / len(calls)


@functools.cache
def flops_per_us(device: str) -> float:
    """Of a dense product, in the type that the device's kernels multiply in."""
    side, dtype = (1024, torch.float32) if device == "cpu" else (8192, torch.bfloat16)
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / timing.time_us([[lambda: matrix @ matrix]], device)


def peer_us(calls: Callable[[], list[timing.Call]], device: str) -> float | None:
    try:
        return timing.time_us([calls()], device)
    except Exception:  # peers refuse shapes with every kind of exception
        return None


def measure(point: Point, device: str, compiles: bool) -> report.Row:
    calls = rotated(point.inputs, point.ours, device)
    row = {"eager": eager_us(calls, device)}
    result_bytes = calls[0]().nbytes
    kept = calls[: min(128, 2**30 // result_bytes + 1)]
    row["C"] = eager_us([binding_call(call) for call in kept], device)
    if device != "cpu":
        row["graph"] = timing.time_us([calls], device)
    if compiles and point.traced is not None:
        torch.compiler.reset()
        compiled = torch.compile(lambda *inputs: point.traced(*inputs), dynamic=False)
        row["compiled"] = eager_us(rotated(point.inputs, compiled, device), device)
    num_bytes = result_bytes + sum(each.nbytes for each in point.inputs)
    times = {name: us for name, each in point.peers.items() if (us := peer_us(each, device))}
    times = times or {"none": math.inf}
    best = min(times, key=times.__getitem__)
    limits = num_bytes / timing.read_bytes_per_us(device), point.flops / flops_per_us(device)
    gap = row.get("graph", row["eager"]) / times[best]
    return row | {"limit": max(limits), "peer": best, "peer_us": times[best], "gap": gap}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default=_devices.best())
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 200], metavar=("FIRST", "END"))
    parser.add_argument("--ops", nargs="+", choices=list(MAKERS), default=list(MAKERS))
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument("--json", type=Path, help="gets a line for each call, as it is measured")
    args = parser.parse_args()
    rows = []
    for seed in range(*args.seeds):
        op, make = list(MAKERS.items())[seed % len(MAKERS)]
        if op not in args.ops:
            continue
        torch.manual_seed(seed)
        draws = Draws(seed, args.device)
        point = make(draws)
        row = {"seed": seed, "call": point.name, "dtype": draws.dtype}
        rows.append(row | measure(point, args.device, not args.no_compile))
        if args.json is not None:
            with args.json.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    rows.sort(key=lambda row: -row["gap"])
    console = Console()
    console.print(report.table_of({key: key for key in COLUMNS}, rows[:20]))
    console.print(f"{sum(row['gap'] > 1.05 for row in rows)} of {len(rows)} are over 5% behind")


if __name__ == "__main__":
    with torch.no_grad():
        main()
