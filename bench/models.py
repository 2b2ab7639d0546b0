"""Times whole models with random weights: loading, attention maps and compiled generation."""

import argparse
import copy
import functools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

import onchip.torch
import onchip.transformers

GROUP_SIZE = 128
LLAMA = {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
LLAMA_8B = LLAMA | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
LLAMA_1B = LLAMA | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}


def seconds(call: Callable[[], Any], warm_ups: int, repeats: int) -> float:
    times = []
    for _ in range(warm_ups + repeats):
        start = time.perf_counter()
        call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_ups:])


def random_model(sizes: dict[str, int], device: str, args: argparse.Namespace) -> Any:
    sizes = sizes | ({"num_hidden_layers": args.layers} if args.layers else {})
    config = transformers.LlamaConfig(**sizes, max_position_embeddings=8192, eos_token_id=None)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def write_gptq(model: Any, folder: Path) -> None:
    tensors = {}
    for name, parameter in model.named_parameters():
        if not name.endswith("proj.weight"):
            tensors[name] = torch.ones(parameter.shape, dtype=parameter.dtype)
            continue
        (n, k), module = parameter.shape, name.removesuffix("weight")
        tensors[module + "qweight"] = torch.randint(2**31, (k // 8, n), dtype=torch.int32)
        tensors[module + "qzeros"] = torch.full((k // GROUP_SIZE, n // 8), 0x77777777).int()
        tensors[module + "scales"] = torch.rand(k // GROUP_SIZE, n).half()
        tensors[module + "g_idx"] = torch.arange(k).int() // GROUP_SIZE
    save_file(tensors, folder / "model.safetensors")
    options = {"quant_method": "gptq", "bits": 4, "group_size": GROUP_SIZE}
    (folder / "config.json").write_text(
        json.dumps(model.config.to_dict() | {"quantization_config": options})
    )


def load(args: argparse.Namespace) -> None:
    """A GPTQ Llama-3-8B from the page cache, in a new process to see its peak memory."""
    if args.folder is None:
        with tempfile.TemporaryDirectory() as folder:
            write_gptq(random_model(LLAMA_8B, "meta", args), Path(folder))
            command = [
                sys.executable,
                __file__,
                "load",
                "--device",
                args.device,
                "--folder",
                folder,
            ]
            subprocess.run(command, check=True)
        return
    torch.zeros(1, device=args.device)
    options = {"device": args.device, "progress": False}
    calls = {
        "load_checkpoint": lambda: onchip.load_checkpoint(
            args.folder, framework="torch", **options
        ),
        "from_pretrained": lambda: onchip.from_pretrained(args.folder, **options),
    }
    before = peak_gigabytes()
    for name, call in calls.items():
        print(
            f"{name}: first {seconds(call, 0, 1):.2f} s, then {seconds(call, 0, 3):.2f} s;", end=" "
        )
        print(f"the host's peak memory has risen by {peak_gigabytes() - before:.2f} GB")


def peak_gigabytes() -> float:
    """getrusage would count the parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-9


def attentions(args: argparse.Namespace) -> None:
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


def generate(args: argparse.Namespace) -> None:
    """A 4-bit Llama-3.2-1B with a static cache, which transformers compiles on a GPU."""
    theirs = random_model(LLAMA_1B, args.device, args)
    ours = onchip.torch.quantize_(copy.deepcopy(theirs), GROUP_SIZE)
    ours.set_attn_implementation("onchip")
    for name, module in ours.named_modules():
        if isinstance(module, onchip.torch.Linear):
            theirs.set_submodule(name, TorchInt4(theirs.get_submodule(name)))
    ids, count = torch.randint(1000, (1, 16), device=args.device), args.tokens or 256
    options = {"max_new_tokens": count, "do_sample": False, "cache_implementation": "static"}
    times = {}
    for name, model in ("PyTorch int4", theirs), ("onchip", ours):
        times[name] = seconds(functools.partial(model.generate, ids, **options), 2, 3) / count
    report(times, "ms a token")


def report(times: dict[str, float], unit: str) -> None:
    for name, each in times.items():
        print(f"{name}: {1e3 * each:.2f} {unit}, {each / times['onchip']:.2f} of onchip's")


if __name__ == "__main__":
    suites = {suite.__name__: suite for suite in (load, attentions, generate)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--layers", type=int, help="fewer than the model has")
    parser.add_argument("--tokens", type=int)
    parser.add_argument("--folder", help="for load: a checkpoint of yours")
    arguments = parser.parse_args()
    with torch.no_grad():
        suites[arguments.suite](arguments)
