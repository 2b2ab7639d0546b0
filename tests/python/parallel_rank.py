"""One rank of test_parallel.py. Leaves a file for each check that it passes.

Arguments: FOLDER, the device, the back end, and the folder of real checkpoints if there is one.
"""

import copy
import itertools
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

import onchip
import onchip.parallel as parallel
from graphs import capture
from layers import Layer, assert_close, assert_equal, host
from models import IDS, distance, logits_of
from produce import FOLDERS
from produce import IDS as REAL_IDS
from ranks import place_in

CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def random(*shape, dtype=torch.float16):
    """The same on every rank."""
    return torch.randn(shape).to(device, dtype)


def own(tensor, dim=-1):
    return tensor.chunk(count, dim)[rank]


def layers_of(layer, bias):
    whole = layer.weight(device)
    return (
        parallel.ColumnParallelLinear(whole.shard(0, rank, count), own(bias), gather_output=True),
        parallel.RowParallelLinear(whole.shard(1, rank, count), bias),
    )


def can_compile_gather():
    """PyTorch 2.11 crashes in a compiled all_gather of GPU tensors under gloo."""
    return device == "cpu" or backend != "gloo"


@check
def linear_layers():
    """K = 640 has five groups, so every cut splits one."""
    for act_order, dtype in itertools.product([False, True], [torch.float16, torch.bfloat16]):
        layer = Layer.random(640, 96, act_order=act_order)
        x, bias = random(2, 3, 640, dtype=dtype), random(96, dtype=dtype)
        exact = host(x) @ layer.dense().T + host(bias)
        columns, rows = layers_of(layer, bias)
        assert_close(columns(x), exact)
        assert_close(rows(own(x)), exact)
        columns.gather_output = False
        assert_close(columns(x), np.split(exact, count, -1)[rank])


@check
def partial_results_stay_float32():
    """They would overflow float16, and cancel to 1."""
    layer = Layer.constant(128 * count, 16)
    x = torch.full((1, 128), 1024.0 * (-1) ** rank * (count > 1), device=device).half()
    rows = parallel.RowParallelLinear(layer.weight(device).shard(1, rank, count), torch.ones(16))
    assert_equal(rows(x), 1)


@check
def gradients_are_refused():
    x = random(3, 640).requires_grad_()
    columns, rows = layers_of(Layer.random(640, 96), random(96))
    columns.gather_output = can_compile_gather()
    with torch.enable_grad():
        for layer, inputs in (columns, x), (rows, own(x).detach().requires_grad_()):
            for call in layer, torch.compile(layer, fullgraph=True, backend="aot_eager"):
                y = call(inputs)
                with pytest.raises(RuntimeError, match="no backward pass"):
                    y.sum().backward()
        with pytest.raises(RuntimeError, match="no backward pass"):
            parallel.attention(*[x.view(1, 1, 30, 64)] * 3)


@check
def attention():
    lengths = [20, 0, 9, 35][-count:]
    keys = slice(sum(lengths[:rank]), sum(lengths[: rank + 1]))
    k, v = random(2, 2, sum(lengths), 32), random(2, 2, sum(lengths), 16)
    rules = [{}, {"softcap": 2.0, "scale": 0.5}, {"causal": True, "lengths": lengths}]
    rules += [{"causal": each, "window": w} for each in (True, "top_left") for w in (None, 1, 12)]
    for num_queries, rule, kind in itertools.product([1, 40, 70], rules, [None, bool, float]):
        q, mask = random(2, 4, num_queries, 32), random(2, 1, num_queries, sum(lengths))
        mask = {None: None, bool: mask > 0, float: mask}[kind]
        options = {key: value for key, value in rule.items() if key != "lengths"}
        exact = onchip.reference.attention(q, k, v, mask=mask, return_lse=True, **options)
        mine = k[:, :, keys], v[:, :, keys]
        mask = None if mask is None else mask[..., keys]
        out, lse = parallel.attention(q, *mine, mask=mask, return_lse=True, **rule)
        assert_close(out, exact[0], slack=2)
        np.testing.assert_allclose(host(lse), exact[1], 1e-5, 1e-5, equal_nan=False)


@check
def only_a_visible_nan_reaches_other_ranks():
    q, k, v = random(1, 1, 2, 32), random(1, 1, 8, 32), random(1, 1, 8, 32)
    if rank == count - 1:
        k[:, :, -1] = torch.nan
    out = parallel.attention(q, k, v, causal=True)
    assert out[0, 0, 0].isfinite().all()
    assert out[0, 0, 1].isnan().all()


@check
def paged_caches_merge():
    q, k, v = random(1, 4, 1, 32), random(1, 2, 16 * count, 32), random(1, 2, 16 * count, 32)
    table, lengths = (torch.tensor(each, device=device).int() for each in ([[0]], [16]))
    parts = onchip.paged_attention(q, own(k, 2), own(v, 2), table, lengths, return_lse=True)
    assert_close(parallel.merge_attention(*parts)[0], onchip.reference.attention(q, k, v), slack=2)


@check
def wrong_arguments():
    q = random(1, 1, 4, 32)
    with pytest.raises(ValueError, match=r"lengths is \[3"):
        parallel.attention(q, q, q, causal=True, lengths=[3] * count)
    with pytest.raises(ValueError, match="window"):
        parallel.attention(q, q, q, causal=True, window=0)
    with pytest.raises(ValueError, match="v has 8 tokens but k has 4"):
        parallel.attention(q, q, random(1, 1, 8, 32), causal=True)
    with pytest.raises(ValueError, match="this rank's keys"):
        parallel.attention(q, q, q, causal=True, mask=random(4, 8))
    with pytest.raises(ValueError, match="pass float32"):
        parallel.merge_attention(q, q)
    with pytest.raises(TypeError, match="group is 2"):
        load(folder / "awq", group=2)
    with pytest.raises(ValueError, match="a rank's share"):
        load(folder / "awq", group=dist.group.WORLD).save_pretrained(folder / "saved")


def load(path, **options):
    return onchip.from_pretrained(path, device=device, progress=False, **options)


def assert_like_one_process(path, group, **options):
    """In 16 bits both are as far from the exact logits, so up to twice that from each other."""
    exact = logits_of(onchip.from_pretrained(path, dtype="float32", progress=False, **options))
    alone = distance(logits_of(load(path, dtype=dtype, **options)), exact)
    model = load(path, dtype=dtype, group=group, **options)
    assert distance(logits_of(model), exact) <= max(2e-5, 2 * alone)
    return model


@check
def small_models():
    for name in "gptq_v2", "awq", "dense", "qwen2", "gemma3":
        assert_like_one_process(folder / name, dist.group.WORLD)
    assert_like_one_process(folder / "qwen2", dist.group.WORLD, fuse=False)
    assert_like_one_process(folder / "awq", dist.group.WORLD, attn_implementation="eager")
    if count <= 2:  # or o_proj's groups would differ
        assert_like_one_process(folder / "dense", dist.group.WORLD, quantize=True)


@check
def a_copy_shares_the_group():
    for name in "awq", "dense":
        model = load(folder / name, dtype=dtype, group=dist.group.WORLD)
        assert_equal(logits_of(copy.deepcopy(model)), logits_of(model))


@check
def real_checkpoints():
    """The model's nine heads and three key heads divide by neither 2 nor 4."""
    for name in FOLDERS if produced else ():
        dense = np.load(produced / f"{name}.npz")
        for each in dtype, "bfloat16":
            model = load(produced / name, dtype=each, group=dist.group.WORLD)
            error = distance(logits_of(model, REAL_IDS), dense["float32"])
            print(f"rank {rank}: {name} in {each} is off by {error:.1e}")
            assert error <= max(2e-5, 2 * distance(dense[each], dense["float32"])), name


@check
def compiled_layers():
    """gloo's collectives cannot be captured."""
    layer = Layer.random(640, 96)
    x, bias = random(3, 640), random(96)
    columns, rows = layers_of(layer, bias)
    compiler = "inductor" if backend == "nccl" else "aot_eager"
    first = columns if can_compile_gather() else lambda x: rows(own(x))
    both = torch.compile(lambda x: (first(x), rows(own(x))), fullgraph=True, backend=compiler)
    results = both(x)
    if backend == "nccl":
        graph, results = capture(lambda: both(x))
        x.copy_(random(3, 640))
        graph.replay()
    for y in results:
        assert_close(y, host(x) @ layer.dense().T + host(bias))


@check
def a_mesh_and_generation():
    shape = (2, 2) if count == 4 else (1, count)
    kind = "cuda" if backend == "nccl" else "cpu"
    mesh = init_device_mesh(kind, shape, mesh_dim_names=("dp", "tp"))
    model = assert_like_one_process(folder / "awq", mesh)
    with mock.patch.object(onchip._core, "linear", wraps=onchip._core.linear) as kernel:
        logits_of(model, IDS[:1, :2])
    assert kernel.call_count == 2 * 4  # the layers are fused
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    for cache in "dynamic", "static":
        steps = model.generate(
            IDS.to(device), cache_implementation=cache, disable_compile=backend != "nccl", **options
        )
        whole = logits_of(model, steps.sequences[:, :-1])[:, -4:]
        assert distance(torch.stack(steps.logits, 1), whole) <= (2e-5 if device == "cpu" else 1e-2)


def lose_a_rank():
    """The others then wait in a collective that it never joins."""
    model = load(folder / "awq", group=dist.group.WORLD)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # they must notice without torchrun
    dist.barrier()
    if rank == count - 1:
        os._exit(3)
    try:
        model(IDS.to(device))
    except RuntimeError:
        (folder / f"{rank}.raised").touch()
        os._exit(1)


if __name__ == "__main__":
    folder, device, backend = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
    produced = Path(sys.argv[4]) if sys.argv[4:] else None
    dtype = "float32" if device == "cpu" else "float16"
    init_method, rank, count = place_in(folder)
    dist.init_process_group(backend, init_method, rank=rank, world_size=count)
    torch.set_grad_enabled(False)
    for name, function in CHECKS.items():
        torch.manual_seed(0)
        function()
        (folder / f"{rank}.{name}").touch()
    lose_a_rank()
