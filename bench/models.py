"""Times whole models with random weights: loading, attention maps and compiled generation."""

import argparse
import collections
import dataclasses
import functools
import json
import multiprocessing
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from safetensors.numpy import save_file
from torch.cuda import CUDAGraph

import onchip.torch
import onchip.transformers

GROUP_SIZE = 128
NEW_TOKENS = 256
LLAMA = {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
LLAMA_8B = LLAMA | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
LLAMA_1B = LLAMA | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}


@dataclasses.dataclass(frozen=True)
class Options:
    device: str
    layers: int | None
    tokens: int | None
    prompt: int
    folder: str | None


def seconds(call: Callable[[], Any], warm_ups: int, repeats: int) -> float:
    times = []
    for _ in range(warm_ups + repeats):
        start = time.perf_counter()
        call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_ups:])


def random_model(sizes: dict[str, int], device: str, args: Options) -> Any:
    sizes = sizes | ({"num_hidden_layers": args.layers} if args.layers else {})
    config = transformers.LlamaConfig(**sizes, max_position_embeddings=8192, eos_token_id=None)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


@functools.cache
def random_layer(n: int, k: int) -> dict[str, np.ndarray]:
    random, num_groups = np.random.default_rng(0), k // GROUP_SIZE
    return {
        "qweight": random.integers(2**31, size=(k // 8, n), dtype=np.int32),
        "qzeros": np.full((num_groups, n // 8), 0x77777777, np.int32),
        "scales": random.random((num_groups, n)).astype(np.float16),
        "g_idx": np.arange(k, dtype=np.int32) // GROUP_SIZE,
    }


def write_gptq(model: Any, folder: Path) -> None:
    arrays = {}
    for name, parameter in model.named_parameters():
        if name.endswith("proj.weight"):
            for part, array in random_layer(*parameter.shape).items():
                arrays[name.removesuffix("weight") + part] = array
        else:
            arrays[name] = np.zeros(parameter.shape, np.float16)
    save_file(arrays, folder / "model.safetensors")
    options = {"quant_method": "gptq", "bits": 4, "group_size": GROUP_SIZE}
    (folder / "config.json").write_text(
        json.dumps(model.config.to_dict() | {"dtype": "float16", "quantization_config": options})
    )


def load(args: Options) -> None:
    """A GPTQ Llama-3-8B from the page cache. Starting CUDA is not counted."""
    with tempfile.TemporaryDirectory() as written:
        if args.folder is None:
            write_gptq(random_model(LLAMA_8B, "meta", args), Path(written))
        torch.zeros(1, device=args.device)
        for call in onchip.load_checkpoint, onchip.from_pretrained:
            run = functools.partial(
                call, args.folder or written, device=args.device, progress=False
            )
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before = peak_gigabytes()
            print(
                f"{call.__name__}: first {seconds(run, 0, 1):.2f} s, then {seconds(run, 0, 1):.2f}"
                f" s; the host's memory rose by at most {peak_gigabytes() - before:.2f} GB"
            )


def peak_gigabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-9


def attentions(args: Options) -> None:
    """A dense Llama-3.2-1B with output_attentions=True and the last token's logits."""
    model = random_model(LLAMA_1B, args.device, args)
    ids = torch.randint(1000, (1, args.tokens or 4096), device=args.device)
    times = {}
    for name in "eager", "onchip":
        model.set_attn_implementation(name)
        times[name] = seconds(lambda: model(ids, output_attentions=True, logits_to_keep=1), 2, 5)
    report(times, "ms")


class TorchInt4(torch.nn.Module):
    """PyTorch's int4 kernel on random codes."""

    def __init__(self, dense: torch.nn.Linear) -> None:
        super().__init__()
        (n, k), device = dense.weight.shape, dense.weight.device
        if device.type == "cpu":
            codes = torch.randint(16, (n, k), dtype=torch.int32)
            self.register_buffer("packed", torch._convert_weight_to_int4pack_for_cpu(codes, 8))
        else:
            codes = torch.randint(256, (n, k // 2), dtype=torch.uint8, device=device)
            self.register_buffer("packed", torch._convert_weight_to_int4pack(codes, 8))
        self.register_buffer("tables", dense.weight.new_full((k // GROUP_SIZE, n, 2), 0.002))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        multiply = torch._weight_int4pack_mm_for_cpu if x.is_cpu else torch._weight_int4pack_mm
        y = multiply(x.reshape(-1, x.shape[-1]), self.packed, GROUP_SIZE, self.tables)
        return y.view(*x.shape[:-1], -1)


@functools.cache
def generator(name: str, args: Options) -> tuple[Any, Callable[[], Any]]:
    model = random_model(LLAMA_1B, args.device, args)
    if name == "onchip":
        onchip.torch.quantize_(model, GROUP_SIZE).set_attn_implementation("onchip")
    else:
        for path, module in list(model.model.named_modules()):
            if isinstance(module, torch.nn.Linear):
                model.model.set_submodule(path, TorchInt4(module))
    config = transformers.CompileConfig()
    config._compile_all_devices = True
    return model, functools.partial(
        model.generate,
        torch.randint(1000, (1, args.prompt), device=args.device),
        max_new_tokens=args.tokens or NEW_TOKENS,
        do_sample=False,
        cache_implementation="static",
        compile_config=config,
    )


def compile_generation(name: str, args: Options) -> None:
    print(f"{name}: compiled in {seconds(generator(name, args)[1], 0, 1):.0f} s")


def time_token(name: str, args: Options) -> float:
    return seconds(generator(name, args)[1], 0, 1) / (args.tokens or NEW_TOKENS)


def time_step(name: str, args: Options) -> None:
    """Says where a token's time goes. The GPU idles from one token's end to the next launch."""
    model, run = generator(name, args)
    marks: dict[str, list[tuple[float, float]]] = collections.defaultdict(list)
    events = []

    def watched(owner: Any, method: str) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            start = time.perf_counter()
            result = original(*arguments, **options)
            marks[method].append((start, time.perf_counter()))
            return result

        original = getattr(owner, method)
        return mock.patch.object(owner, method, functools.wraps(original)(call))

    def replay_between_events(graph: Any) -> None:
        events.append([torch.cuda.Event(enable_timing=True) for _ in range(2)])
        events[-1][0].record()
        replay(graph)
        events[-1][1].record()

    prepare, step, replay = "prepare_inputs_for_generation", "_compiled_call", CUDAGraph.replay
    with (
        watched(model, prepare),
        watched(model, step),
        watched(CUDAGraph, "replay"),
        watched(CUDAGraph, "capture_end"),
    ):
        total = seconds(run, 0, 1)
    with mock.patch.object(CUDAGraph, "replay", replay_between_events):
        seconds(run, 0, 1)

    # The first steps may record a graph, and without CUDA graphs the whole step is the host's.
    count = len(marks[step]) // 2
    prepared, called = np.array(marks[prepare][-count:]), np.array(marks[step][-count:])
    launched = np.array(marks["replay"][-count:]) if events else called[:, [1, 1]]
    token = np.median(np.diff(prepared[:, 0]))
    parts = {
        "a token once under way": token,
        "  preparing inputs": called[:, 0] - prepared[:, 0],
        "  guards and wrappers": launched[:, 0] - called[:, 0],
        "  launching the graph": launched[:, 1] - launched[:, 0],
        "  from there to the next token": prepared[1:, 0] - launched[:-1, 1],
        "the graph on the GPU": [1e-3 * start.elapsed_time(end) for start, end in events] or 0,
        "prompt and set-up, per token": total / (len(marks[step]) + 1) - token,
    }
    counters = torch._dynamo.utils.counters
    print(
        f"{name}: graphs: {counters['stats']['unique_graphs']}, not captured: "
        f"{counters['inductor']['cudagraph_skips']}, captured again: {len(marks['capture_end'])}"
    )
    for part, times in parts.items():
        print(f"  {part:32}{1e3 * np.median(times):7.3f} ms", flush=True)


def generate(args: Options) -> None:
    """A 4-bit Llama-3.2-1B with a static cache, beside one on PyTorch's int4 kernel and SDPA.

    Two processes compile at once, and then take turns.
    """
    peer = "PyTorch int4"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        compiling = other.submit(compile_generation, peer, args)
        compile_generation("onchip", args)
        compiling.result()
        turns = [
            (other.submit(time_token, peer, args).result(), time_token("onchip", args))
            for _ in range(5)
        ]
        medians = map(statistics.median, zip(*turns, strict=True))
        report(dict(zip((peer, "onchip"), medians, strict=True)), "ms a token")
        other.submit(time_step, peer, args).result()
        time_step("onchip", args)


def report(times: dict[str, float], unit: str) -> None:
    for name, each in times.items():
        print(f"{name}: {1e3 * each:.2f} {unit}, {each / times['onchip']:.2f} of onchip's")


if __name__ == "__main__":
    suites = {suite.__name__: suite for suite in (load, attentions, generate)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=suites)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--layers", type=int, help="fewer than the model has")
    parser.add_argument("--tokens", type=int, help="to attend over, or to generate")
    parser.add_argument("--prompt", type=int, default=16, help="for generate: its tokens")
    parser.add_argument("--folder", help="for load: a checkpoint of yours")
    arguments = vars(parser.parse_args())
    with torch.no_grad():
        for suite in arguments.pop("suites"):
            suites[suite](Options(**arguments))
