import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from layers import Layer

ROOT = Path(__file__).parents[2]
PREFIX = "model.layers.0.mlp.up_proj"


@pytest.fixture(params=["gptq", "gptq_v2", "awq"])
def checkpoint(request, tmp_path):
    """An example's arguments, and the first outputs that it should print."""
    form = request.param
    layer = Layer.random(384, 40, symmetric=form == "gptq", act_order=form == "gptq_v2")
    if form == "gptq":
        layer.scales = layer.scales.astype(ml_dtypes.bfloat16)
    tensors = layer.awq() if form == "awq" else layer.gptq(1 if form == "gptq" else 2)
    path = tmp_path / "model.safetensors"
    save_file({f"{PREFIX}.{name}": tensor for name, tensor in tensors.items()}, path)
    return [path, form, PREFIX], layer.dense()[:4] @ np.resize([1, -2, 0.5], 384)


def assert_prints(command, expected, environment=None):
    output = subprocess.check_output(command, env=environment, text=True)
    head, _, values = output.partition("y =")
    assert head == "N = 40, K = 384, "
    np.testing.assert_allclose(np.float64(values.split()), expected, rtol=0, atol=1e-4)


def test_python_example(checkpoint, child_environment):
    arguments, expected = checkpoint
    command = [sys.executable, ROOT / "examples/multiply_layer.py", *arguments]
    assert_prints(command, expected, child_environment)


def test_attention_map_example(backend, child_environment, tmp_path):
    picture = tmp_path / "map.png"
    command = [sys.executable, ROOT / "examples/attention_map.py", "a $_$ b c d b", picture]
    output = subprocess.check_output(
        [*command, "--device", backend.device], env=child_environment, text=True
    )
    assert output == "the last word attends most to 'c'\n"
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def c_example(build_dir, tmp_path_factory):
    """Built against the installed CMake package."""
    folder = tmp_path_factory.mktemp("c_example")
    prefix, build = folder / "prefix", folder / "build"
    for arguments in (
        ["--install", build_dir, "--prefix", prefix, "--component", "library"],
        ["-S", ROOT / "examples", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"],
        ["--build", build],
    ):
        subprocess.run(["cmake", *arguments], check=True)
    return build / "multiply_layer"


def test_c_example(checkpoint, c_example):
    arguments, expected = checkpoint
    assert_prints([c_example, *arguments], expected)


def test_c_example_refuses_a_truncated_file(checkpoint, c_example):
    arguments, _ = checkpoint
    arguments[0].write_bytes(arguments[0].read_bytes()[:-100])
    result = subprocess.run([c_example, *arguments], capture_output=True, text=True)
    assert result.returncode == 1
    assert "no qweight, qzeros and scales" in result.stderr
