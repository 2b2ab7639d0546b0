"""The spellings of a quantization config, its per-layer overrides, and what it rules out."""

import json

import pytest

import onchip
from checkpoints import AWQ, FORMATS, GPTQ, UP, Model, assert_holds, compressed_config, refusal
from resaved import RESAVED

OLD_AWQ = {"w_bit": 4, "q_group_size": 128, "zero_point": True, "version": "GEMM"}
V2 = {"bits": 4, "group_size": 128, "sym": False, "desc_act": True}


@pytest.mark.parametrize(
    ("format", "files"),
    [
        ("gptq", {"quantize_config.json": {"bits": 4.0, "group_size": 128.0}}),
        ("gptq", {"config.json": {"text_config": {"quantization_config": GPTQ}}}),
        ("gptq", {"quantize_config.json": GPTQ | {"desc_act": True, "static_groups": True}}),
        ("gptq", {"quantize_config.json": GPTQ | {"pack_dtype": "int32", "rotation": None}}),
        ("gptq_v2", {"quantize_config.json": V2 | {"method": "GPTQ", "format": "GPTQ_V2"}}),
        (
            "gptq_v2",
            {
                "quantize_config.json": V2,
                "config.json": {"quantization_config": GPTQ | {"checkpoint_format": "gptq_v2"}},
            },
        ),
        ("awq", {"quant_config.json": OLD_AWQ}),
        ("awq", {"quantize_config.json": AWQ | {"checkpoint_format": "gemm"}}),
        ("awq", {"config.json": {"quantization_config": {"quant_method": "AWQ"}}}),
        ("awq", {"quant_config.json": AWQ | {"zero_point": False, "modules_to_not_convert": None}}),
        ("compressed", {"config.json": {"compression_config": FORMATS["compressed"][0]}}),
    ],
)
def test_spellings(format, files, tmp_path):
    model = Model.random(format)
    (model.write(tmp_path) / "config.json").unlink()
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    assert_holds(onchip.load_checkpoint(tmp_path), model.dense)


@pytest.mark.parametrize("way", RESAVED)
@pytest.mark.parametrize("format", FORMATS)
def test_a_config_that_was_saved_again_loads_the_same(format, way, tmp_path):
    model = Model.random(format)
    (model.write(tmp_path) / "config.json").write_bytes(RESAVED[way](model.config))
    assert_holds(onchip.load_checkpoint(tmp_path), model.dense)


def test_the_first_dynamic_pattern_that_matches_from_the_start_wins(tmp_path):
    model = Model.random()
    model.options["dynamic"] = {
        "mlp": {"bits": 8},
        r"+:model\.layers\.1\.mlp\.up": {"group_size": 32},
        r".*up_proj": {"group_size": -1},
        r"-:.*1\.mlp\.down_proj": {},
    }
    model.put(UP, group_size=32)
    model.put("model.layers.0.mlp.up_proj", group_size=256)
    model.put("model.layers.1.mlp.down_proj", format="dense")
    model.put("lm_head", shape=(96, 256))
    assert_holds(onchip.load_checkpoint(model.write(tmp_path)), model.dense)


def test_names_beat_patterns_and_those_classes(tmp_path):
    model = Model.random("compressed")
    model.options["format"] = "mixed-precision"
    groups = model.options["config_groups"]
    for target, size in {"re:.*up_proj": 64, UP: 32, "re:up_proj": 16, "re:.*gate$": 16}.items():
        group = compressed_config(group_size=size)["config_groups"]["group_0"]
        groups[target] = group | {"targets": [target]}
    for group in groups.values():
        group["format"] = "pack-quantized"
    model.put(UP, group_size=32, symmetric=True)
    model.put("vision.embed_patches", shape=(8, 128))
    model.put("model.layers.0.mlp.up_proj", group_size=64, symmetric=True)
    assert_holds(onchip.load_checkpoint(model.write(tmp_path)), model.dense)


def test_a_short_last_group_takes_its_size_from_the_config(tmp_path):
    model = Model.random()
    model.put(UP, shape=(64, 224))
    del model.tensors[f"{UP}.g_idx"]
    assert_holds(onchip.load_checkpoint(model.write(tmp_path)), model.dense)


def with_group(**changes):
    config = compressed_config()
    config["config_groups"]["group_0"] |= changes
    return config


@pytest.mark.parametrize(
    ("format", "change", "reason"),
    [
        ("gptq", {"bits": 8}, "bits is 8"),
        ("gptq", {"bits": "4"}, "bits is '4', where an integer belongs"),
        ("gptq", {"w_bit": 3}, "bits is given as both 4 and 3"),
        ("gptq", {"group_size": 256}, "it has 4 groups"),
        ("gptq", {"group_size": 0}, "group_size is 0"),
        ("gptq", {"dynamic": {".*down_proj": {"bits": 3}}}, "bits is 3"),
        ("gptq", {"dynamic": {"(": {}}}, "'(' is not a regular expression"),
        ("gptq", {"pack_dtype": "int16"}, "pack_dtype is 'int16'"),
        *[("gptq", {"format": name}, name) for name in ("gptq_p", "bitblas", "qqq", "marlin")],
        ("gptq", {"is_marlin_format": True}, "is_marlin_format"),
        ("gptq", {"rotation": "hadamard"}, "rotated"),
        *[("gptq", {"quant_method": name}, name) for name in ("auto-round", "paroquant", "marlin")],
        ("gptq", {"quant_method": "awq"}, "g_idx does not belong"),
        ("awq", {"quant_method": "gptq"}, "scales has shape"),
        *[("awq", {"version": name}, name.lower()) for name in ("GEMV", "gemv_fast", "marlin")],
        ("awq", {"group_size": 144}, "group_size is 144, but its shapes are those of 128"),
        ("awq", {"backend": "llm-awq"}, "llm-awq"),
        ("awq", {"format": "llm-awq"}, "llm-awq"),
        ("compressed", compressed_config(num_bits=8), "num_bits is 8"),
        ("compressed", compressed_config(type="float"), "type is 'float'"),
        ("compressed", compressed_config(strategy="tensor"), "strategy is 'tensor'"),
        ("compressed", compressed_config(actorder="group"), "weight_g_idx is missing"),
        ("compressed", compressed_config(symmetric=True), "symmetric"),
        ("compressed", with_group(input_activations={"num_bits": 8}), "input_activations"),
        ("compressed", {"format": "mxfp4-pack-quantized"}, "mxfp4"),
        ("compressed", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
        ("compressed", {"transform_config": {"config_groups": {"u": {}}}}, "rotated"),
    ],
)
def test_what_cannot_run_is_refused_with_its_reason(format, change, reason, tmp_path):
    model = Model.random(format)
    model.options.update(change)
    where = "config.json" if "w_bit" in change else "model.safetensors: model.layers.0.mlp.down"
    with refusal(where, reason):
        onchip.load_checkpoint(model.write(tmp_path))


def test_an_unknown_method_is_refused_though_its_tensors_look_dense(tmp_path):
    model = Model.random("dense")
    model.config["quantization_config"] = {"quant_method": "hqq"}
    with refusal("config.json has quant_method 'hqq'"):
        onchip.load_checkpoint(model.write(tmp_path))


def test_a_config_that_is_absent_broken_or_contradicted(tmp_path):
    model = Model.random("gptq_v2")
    side = model.write(tmp_path) / "quantize_config.json"
    side.write_text(json.dumps({"checkpoint_format": "gptq"}))
    with refusal("quantize_config.json: format is 'gptq', but config.json has 'gptq_v2'"):
        onchip.load_checkpoint(tmp_path)
    side.write_text('{"bits": 4,}')
    with refusal("quantize_config.json", "line 1"):
        onchip.load_checkpoint(tmp_path)
    side.unlink()
    (tmp_path / "config.json").unlink()
    with refusal("down_proj.weight", "no quantization_config"):
        onchip.load_checkpoint(tmp_path)
