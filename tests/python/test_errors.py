"""Wrong input names the argument, its value and what would work, and writes nothing."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import onchip
from layers import Layer, assert_close, host
from onchip import Weight, _core, _devices

LINEAR = {
    "short x": (lambda b: {"x": b.random(2, 100)}, ValueError, r"\[2, 100\] but w has K = 128"),
    "scalar x": (lambda b: {"x": b.random()}, ValueError, r"x has shape \[\]"),
    "float64 x": (lambda b: {"x": b.random(2, 128, dtype="float64")}, TypeError, "x is float64"),
    "int8 x": (lambda b: {"x": b.random(2, 128, dtype="int8")}, TypeError, "x is int8"),
    "list x": (lambda b: {"x": [[0.0] * 128] * 2}, TypeError, "x is a list"),
    "nine dimensions": (lambda b: {"x": b.random(*[1] * 8, 128)}, ValueError, "9 dimensions"),
    "meta x": (lambda b: {"x": torch.empty(2, 128, device="meta")}, ValueError, "x is on meta"),
    "negated x": (
        lambda b: {"x": torch.ones(2, 128, dtype=torch.cfloat).conj().imag},
        ValueError,
        "resolve_neg",
    ),
    "dense w": (lambda b: {"w": b.random(16, 128)}, TypeError, "pass a Weight"),
    "short bias": (lambda b: {"bias": b.random(15)}, ValueError, r"bias has shape \[15\].*\[16\]"),
    "int bias": (lambda b: {"bias": b.random(16, dtype="int32")}, TypeError, "bias is int32"),
    "out's rows": (lambda b: {"x": b.random(3, 128)}, ValueError, r"out has shape.*\[3, 16\]"),
    "out's dtype": (
        lambda b: {"x": b.random(2, 128, dtype="bfloat16")},
        TypeError,
        "out is float16",
    ),
    "two dtypes": (lambda b: {"out_dtype": "float32"}, TypeError, "out_dtype is float32"),
    "no parts": (lambda b: {"split_k": 0}, ValueError, "split_k is 0"),
    "half a part": (lambda b: {"split_k": 1.5}, TypeError, "split_k is 1.5"),
    "too many parts": (lambda b: {"split_k": 2**40}, ValueError, "split_k is 1099511627776"),
}


@pytest.mark.parametrize("case", LINEAR)
def test_linear(backend, case):
    change, error, message = LINEAR[case]
    out = backend.poisoned(2, 16)
    arguments = {"x": backend.random(2, 128), "w": Layer.random(128, 16).weight(backend.device)}
    with pytest.raises(error, match=message):
        onchip.linear(**arguments | change(backend), out=out)
    assert np.isnan(host(out)).all()
    assert getattr(out, "_version", 0) == 0


def test_outputs_that_cannot_be_written(backend):
    x, w = backend.random(2, 128), Layer.random(128, 128).weight(backend.device)
    with pytest.raises(ValueError, match="out overlaps x"):
        onchip.linear(x, w, out=x)
    row = backend.random(128)
    with pytest.raises(ValueError, match="out overlaps bias"):
        onchip.linear(x[0], w, row, out=row)
    repeated = row.expand(2, 128) if backend.uses_torch else np.broadcast_to(row, (2, 128))
    with pytest.raises(ValueError, match=r"elements overlap|read-only"):
        onchip.linear(x, w, out=repeated)
    with pytest.raises(TypeError, match="out_dtype is int32"):
        onchip.linear(x, w, out_dtype=np.int32)


def test_the_gpus_own_limits(gpu):
    x, w = gpu.random(2, 128), Layer.random(128, 16).weight(gpu.device)
    with pytest.raises(ValueError, match="x is on cpu but this call runs on cuda:0"):
        onchip.linear(x.cpu(), w)
    with pytest.raises(ValueError, match="x is on cuda:0 but this call runs on cpu"):
        onchip.linear(x, w.to("cpu"))
    with pytest.raises(TypeError, match="x is float32; pass float16 or bfloat16"):
        onchip.linear(x.float(), w)
    with pytest.raises(ValueError, match="split_k is 17"):
        onchip.linear(x, w, split_k=17)
    with pytest.raises(RuntimeError, match="no cuda:63"):
        w.to("cuda:63")


def test_act_order_rows_too_long_for_shared_memory(gpu):
    layer = Layer.random(2**17, 8, act_order=True)
    x, w = gpu.random(2**17), layer.weight(gpu.device)
    if "portable" in _core.device_name(0):
        assert_close(onchip.linear(x, w, split_k=1), host(x) @ layer.dense().T)
        return
    with pytest.raises(RuntimeError, match=r"too long for an act-order weight.*raise split_k"):
        onchip.linear(x, w, split_k=1)


def test_a_later_matrix_is_refused_before_the_first_is_written(gpu):
    if "portable" in _core.device_name(0):
        pytest.skip("the portable kernel takes rows of any length")
    k = 2**17
    x = gpu.random(4 * k + 1).as_strided((2, 2, k), (2 * k + 1, k, 1))
    out = gpu.poisoned(2, 2, 8)
    with pytest.raises(RuntimeError, match="too long for x without 16-byte aligned rows"):
        onchip.linear(x, Layer.random(k, 8).weight(gpu.device), out=out, split_k=1)
    assert out.isnan().all()


@pytest.mark.parametrize(
    ("value", "output"),
    [("Portable", "portable kernels"), ("sm_80", "ONCHIP_CUDA_TARGET is 'sm_80'; unset it")],
)
def test_the_gpus_target_follows_its_variable(gpu, child_environment, value, output):
    command = [sys.executable, "-c", "import onchip; print(onchip._core.device_name(0))"]
    environment = child_environment | {"ONCHIP_CUDA_TARGET": value}
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert output in run.stdout + run.stderr


GPTQ = {
    "version": ({"version": 3}, ValueError, "version is 3"),
    "float codes": ({"qweight": np.zeros((32, 16), np.float32)}, TypeError, "qweight is float32"),
    "8-bit codes": ({"qweight": np.zeros((64, 16), np.int32)}, ValueError, "64 rows of qweight"),
    "AWQ's shape": ({"qweight": np.zeros((256, 2), np.int32)}, ValueError, "scales has shape"),
    "flat codes": ({"qweight": np.zeros(512, np.int32)}, ValueError, "pass a 2-D array"),
    "wide zeros": ({"qzeros": np.zeros((2, 4), np.int32)}, ValueError, r"qzeros .*\[2, 2\]"),
    "no zeros": ({"qzeros": None}, TypeError, "qzeros is a NoneType"),
    "int scales": ({"scales": np.zeros((2, 16), np.int32)}, TypeError, "scales is int32"),
    "group too high": ({"g_idx": np.full(256, 2)}, ValueError, r"g_idx\[0\] is 2"),
    "negative group": ({"g_idx": np.full(256, -1)}, ValueError, r"g_idx\[0\] is -1"),
    "size against g_idx": ({"group_size": 64}, ValueError, "more than group_size = 64"),
    "size against scales": ({"g_idx": None, "group_size": 64}, ValueError, "2 groups.*needs 4"),
    "size 0": ({"group_size": 0}, ValueError, "group_size is 0"),
    "size -2": ({"group_size": -2}, ValueError, "group_size is -2"),
}


@pytest.mark.parametrize("case", GPTQ)
def test_from_gptq(case):
    change, error, message = GPTQ[case]
    with pytest.raises(error, match=message):
        Weight.from_gptq(**Layer.random(256, 16).gptq() | {"version": 2} | change)


def test_from_awq_refuses_a_gptq_layer():
    tensors = Layer.random(256, 16).gptq()
    with pytest.raises(ValueError, match=r"from_awq: scales has shape \[2, 16\]"):
        Weight.from_awq(tensors["qweight"], tensors["qzeros"], tensors["scales"])


def test_a_weight_past_the_size_limit_is_refused_at_once():
    with pytest.raises(ValueError, match="at most 16777216"):
        onchip.quantize(np.empty((0, 2**40), np.float32))


def test_devices_that_are_unknown_or_missing():
    w = Layer.random(128, 16).weight()
    with pytest.raises(ValueError, match="device is 'mps'"):
        w.to("mps")
    if _devices.best() == "cpu":
        with pytest.raises(RuntimeError, match=r"GPU|CUDA"):
            w.to("cuda")
