"""load_checkpoint and `onchip inspect` on safetensors."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import onchip
from checkpoints import FORMATS, GPTQ, LINEARS, UP, Model, assert_holds, refusal
from layers import Layer, assert_equal
from onchip.cli import main
from slices import SLICES, read_slice

INDEX = "model.safetensors.index.json"


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("format", [*FORMATS, "dense"])
def test_every_format_loads(backend, format, shards, tmp_path):
    model = Model.random(format)
    model.put("model.layers.0.mlp.down_proj", format="dense")
    model.tensors[f"{UP}.bias"] = model.dense[f"{UP}.bias"] = np.ones(512, ml_dtypes.bfloat16)
    options = {"device": backend.device, "framework": "torch" if backend.uses_torch else None}
    tensors = onchip.load_checkpoint(model.write(tmp_path, shards), **options)
    assert_holds(tensors, model.dense)
    num_weights = sum(isinstance(each, onchip.Weight) for each in tensors.values())
    assert num_weights == (0 if format == "dense" else len(LINEARS) - 1)
    assert {str(each.device) for each in tensors.values()} == {backend.device}
    assert isinstance(tensors[f"{UP}.bias"], torch.Tensor) == backend.uses_torch


@pytest.mark.parametrize("name", [name for name in SLICES if "gguf" not in name])
def test_real_slices_load_by_their_config(real_data, name, tmp_path):
    tensors, config, expected = read_slice(real_data, name)
    model = Model("", {"quantization_config": config}, {}, {"layer.weight": expected.T})
    model.replace("layer", tensors)
    assert_holds(onchip.load_checkpoint(model.write(tmp_path)), model.dense)


@pytest.mark.parametrize(("format", "stored"), [("gptq", 0x77777777), ("gptq_v2", 0x88888888)])
def test_the_config_tells_the_gptq_versions_apart(format, stored, tmp_path):
    model = Model("", {"quantization_config": GPTQ | {"checkpoint_format": format}}, {}, {})
    parts = Layer.constant(128, 8).gptq() | {"qzeros": np.uint32([[stored]]).view(np.int32)}
    model.replace("layer", parts)
    assert_equal(onchip.load_checkpoint(model.write(tmp_path))["layer.weight"].dequantize(), 1)
    model.options["checkpoint_format"] = {"gptq": "gptq_v2", "gptq_v2": "gptq"}[format]
    with refusal("model.safetensors: layer.weight", "check checkpoint_format"):
        onchip.load_checkpoint(model.write(tmp_path))


def test_zeros_that_autogptq_damaged_warn(tmp_path):
    model = Model.random()
    model.options["sym"] = False
    model.tensors[f"{UP}.qzeros"][0, 0] = -14  # 0xFFFFFFF2
    with pytest.warns(UserWarning, match=r"model\.safetensors.*AutoGPTQ"):
        onchip.load_checkpoint(model.write(tmp_path))


def test_a_file_of_any_name_or_its_folder(tmp_path):
    model = Model.random()
    file = (model.write(tmp_path) / "model.safetensors").rename(tmp_path / "4bit-128g.safetensors")
    (tmp_path / "._4bit-128g.safetensors").write_bytes(b"what macOS leaves behind")
    assert_holds(onchip.load_checkpoint(str(file)), model.dense)
    assert_holds(onchip.load_checkpoint(tmp_path), model.dense)
    (tmp_path / "other.safetensors").touch()
    with refusal("several checkpoints", "other.safetensors"):
        onchip.load_checkpoint(tmp_path)


def test_tensors_outlive_their_file(tmp_path):
    model = Model.random()
    tensors = onchip.load_checkpoint(model.write(tmp_path), framework="torch")
    with (tmp_path / "model.safetensors").open("r+b") as file:
        file.write(bytes(10**6))
    assert_holds(tensors, model.dense)


@pytest.mark.parametrize(
    ("format", "part"),
    [
        *[("gptq_v2", part) for part in ("qweight", "qzeros", "scales", "g_idx")],
        ("awq", "qweight"),
        *[("compressed", f"weight_{part}") for part in ("packed", "scale", "zero_point", "shape")],
    ],
)
def test_a_missing_tensor_is_named(format, part, tmp_path):
    model = Model.random(format)
    del model.tensors[f"{UP}.{part}"]
    with refusal("model.safetensors", f"{UP}.{part} is missing"):
        onchip.load_checkpoint(model.write(tmp_path))


@pytest.mark.parametrize("name", [f"{UP}.qweight", "model.norm.weight"])
def test_a_tensor_that_only_the_index_has_is_named(name, tmp_path):
    model = Model.random()
    del model.tensors[name]
    index = json.loads((model.write(tmp_path, shards=2) / INDEX).read_text())
    index["weight_map"][name] = "model-00002-of-00002.safetensors"
    (tmp_path / INDEX).write_text(json.dumps(index))
    with refusal("model-00002-of-00002.safetensors", name, "missing"):
        onchip.load_checkpoint(tmp_path)


def test_wrong_shards_are_named(tmp_path):
    model = Model.random()
    second = model.write(tmp_path, shards=2) / "model-00002-of-00002.safetensors"
    save_file(model.tensors, second)
    with refusal(second.name, "also in model-00001"):
        onchip.load_checkpoint(tmp_path)
    second.unlink()
    with refusal(second.name, "model.layers", "the file is missing"):
        onchip.load_checkpoint(tmp_path)
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": {"a": "../model.safetensors"}}))
    with refusal(INDEX, "same folder"):
        onchip.load_checkpoint(tmp_path)
    (tmp_path / INDEX).unlink()
    with refusal("their index"):
        onchip.load_checkpoint(tmp_path)


def test_a_truncated_file_names_the_first_tensor_that_it_lacks(tmp_path):
    file = tmp_path / "model.safetensors"
    save_file({name: np.ones(100, np.float32) for name in "abc"}, file)
    file.write_bytes(file.read_bytes()[:-500])
    with refusal("model.safetensors: b: the file is truncated"):
        onchip.load_checkpoint(tmp_path)
    for text in b"", b"version git-lfs\noid sha256:00\n":
        file.write_bytes(text)
        with refusal("model.safetensors: it is not a whole safetensors file", "Git LFS"):
            onchip.load_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("part", "tensor", "reason"),
    [
        ("scales", np.ones((2, 256), np.float16), "scales has shape [2, 256]"),
        ("qweight", np.zeros((64, 512), np.int32), "64 rows of qweight"),
        ("qzeros", np.zeros((2, 64), np.int32), "symmetric, but its zero points are not"),
        ("g_idx", np.full(256, 7, np.int32), "g_idx[0] is 7"),
        ("bias", np.ones(256, np.float16), "its bias is float16 [256], but N is 512"),
        ("weight", np.ones((512, 256), np.float16), f"{UP}.weight does not belong"),
    ],
)
def test_an_inconsistent_layer_is_named(part, tensor, reason, tmp_path):
    model = Model.random()
    model.tensors[f"{UP}.{part}"] = tensor
    with refusal(f"model.safetensors: {UP}.weight: ", reason):
        onchip.load_checkpoint(model.write(tmp_path))


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("bitsandbytes", ["weight", "weight.absmax", "weight.quant_state.bitsandbytes__nf4"]),
        ("EXL2", ["q_weight", "q_invperm", "q_groups"]),
        ("EXL3", ["trellis", "suh", "svh"]),
        ("Marlin", ["B", "s"]),
        ("Marlin", ["weight_packed", "scale_packed", "meta"]),
        ("Marlin", {"qweight": (16, 1024), "scales": (2, 512)}),
        ("MLX", ["weight", "scales", "biases"]),
        ("MXFP4", ["down_proj_blocks", "down_proj_scales"]),
        ("NVFP4", ["weight", "weight_scale", "weight_scale_2"]),
        ("NVFP4", ["weight_packed", "weight_scale", "weight_global_scale"]),
    ],
)
def test_other_formats_are_known_by_their_tensors(name, parts, tmp_path):
    model = Model.random()
    shapes = parts if isinstance(parts, dict) else dict.fromkeys(parts, (4, 4))
    model.replace(UP, {part: np.zeros(shape, np.uint8) for part, shape in shapes.items()})
    with refusal(f"model.safetensors: {UP}.weight: ", f"{name} format"):
        onchip.load_checkpoint(model.write(tmp_path))


def test_pickles_are_never_opened(tmp_path):
    torch.save({}, tmp_path / "pytorch_model.bin")
    for path in tmp_path, tmp_path / "pytorch_model.bin":
        with refusal("does not unpickle"):
            onchip.load_checkpoint(path)


def test_wrong_arguments(tmp_path):
    for path in tmp_path / "absent", str(tmp_path / "absent"), "./absent", "absent.gguf":
        with pytest.raises(FileNotFoundError, match="absent"):
            onchip.load_checkpoint(path)
    with pytest.raises(ValueError, match="framework is 'jax'"):
        onchip.load_checkpoint(tmp_path, framework="jax")


def test_loading_leaves_pytorch_alone_and_importing_the_file_libraries(child_environment, tmp_path):
    source = (
        "import sys, onchip;"
        "assert not {'gguf', 'huggingface_hub', 'rich', 'safetensors'} & set(sys.modules);"
        "onchip.load_checkpoint(sys.argv[1]);"
        "assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", source, Model.random().write(tmp_path)]
    subprocess.run(command, env=child_environment, check=True)


def test_progress_shows_on_a_terminal_only(monkeypatch, capsys, tmp_path):
    onchip.load_checkpoint(Model.random().write(tmp_path))
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    onchip.load_checkpoint(tmp_path, progress=False)
    assert capsys.readouterr() == ("", "")
    onchip.load_checkpoint(tmp_path)
    assert "Loading" in capsys.readouterr().err


def test_inspect_lists_each_layer(capsys, tmp_path):
    model = Model.random("gptq_v2")
    assert main(["inspect", str(model.write(tmp_path))]) == 0
    output = " ".join(capsys.readouterr().out.split())
    row = (
        "layers.{0-1}.mlp.up_proj.weight GPTQ v2 512 x 256 128, zero points, act-order 69.1 kB yes"
    )
    assert row in output
    assert "lm_head.weight float16 96 x 256 49.2 kB dense" in output

    model.options["dynamic"] = {r"+:.*1\.mlp\.up_proj": {"bits": 8}}
    model.tensors["model.layers.0.mlp.up_proj.scales"] = np.ones((2, 8), np.float16)
    assert main(["inspect", str(model.write(tmp_path))]) == 1
    output = " ".join(capsys.readouterr().out.split())
    for text in "bits is 8", "scales has shape [2, 8]", "12 GPTQ v2", "2 refused", "cannot load":
        assert text in output
