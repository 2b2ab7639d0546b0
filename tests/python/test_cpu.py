"""What only the CPU back end has: targets, plans for large inputs, peers and baselines."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import onchip
from layers import assert_close, assert_equal
from onchip.bench import paper_cpu
from onchip.cli import main


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def test_a_variable_chooses_the_target(child_environment):
    def check(target):
        command = [sys.executable, "-m", "onchip", "check", "--device", "cpu"]
        environment = {**child_environment, "ONCHIP_CPU_TARGET": target}
        return subprocess.run(command, env=environment, text=True, capture_output=True)

    refusal = check("MMX")
    assert refusal.returncode == 1
    assert "ONCHIP_CPU_TARGET is 'MMX'" in refusal.stderr
    last = refusal.stderr.split("choose from:")[1].split()[-1]
    result = check(last.lower())
    assert result.returncode == 0
    assert f"Highway target {last}" in result.stdout


# Outputs that go around the cache, and weights too many to wait for their row's sum.
@pytest.mark.parametrize(
    ("shape", "dim"), [((2100, 4001), 1), ((1, 8_400_001), 1), ((33001, 259), 0)]
)
def test_large_softmax(shape, dim):
    x = normal(*shape)
    y = onchip.softmax(x, dim)
    assert_close(y, torch.from_numpy(x).double().softmax(dim).numpy())
    assert_equal(onchip.softmax(x, dim, out=x), y)


def test_the_layout_of_out_changes_no_bit():
    x = normal(700, 9, 4).transpose(1, 0, 2)
    y = onchip.softmax(x, 1, scale=-1.0)
    assert_equal(onchip.softmax(x, 1, scale=-1.0, out=x), y)


@pytest.mark.parametrize("causal", [False, True, "top_left"])
@pytest.mark.parametrize("interleaved", [False, True])
def test_segments_follow_masks_and_causality(causal, interleaved):
    x = normal(700, 300).T if interleaved else normal(5, 40000)
    keys = np.arange(x.shape[1])
    masks = None, keys % 7000 < 300, keys * np.float32(0.01), np.where(keys < 500, -1e300, -1e9)
    for mask in masks:
        options = {"mask": mask, "causal": causal, "scale": -2.0}
        assert_close(onchip.softmax(x, **options), onchip.reference.softmax(x, **options))


@pytest.mark.parametrize("name", paper_cpu.KERNELS)
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_the_papers_baselines(name, convert):
    kernel, x = paper_cpu.KERNELS[name], convert(normal(6, 300) + 200)
    out = convert(np.zeros((6, 300), np.float32))
    for bad, message in (x[:, ::2], "contiguous"), (x[0], "matrix"), (x[:3], "out has shape"):
        with pytest.raises(ValueError, match=message):
            kernel(bad, out=out)
    with pytest.raises(TypeError, match="x is float16"):
        kernel(convert(np.zeros((6, 300), np.float16)), out=out)
    assert_equal(out, 0)
    assert kernel(x, out=out) is out
    assert_close(out, onchip.reference.softmax(x))


@pytest.mark.parametrize("options", [[], ["--zero-points"]])
def test_onnx_runtime_is_a_peer(options, tmp_path):
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    data = tmp_path / "figures.json"
    layer = ["--device", "cpu", "--shape", "300x100", "--m", "3", *options]
    assert main(["bench", "linear", *layer, "--peers", "onnxruntime", "--json", str(data)]) == 0
    (row,) = json.loads(data.read_text())["rows"]
    assert row["peers_us"]["onnxruntime"] > 0
