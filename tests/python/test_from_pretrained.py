import copy
import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import onchip
from checkpoints import FORMATS, GPTQ, LINEARS, LLAMA, UP, Model, gguf_model, refusal, write_gguf
from layers import assert_equal, host, random_blocks
from models import IDS, assert_same_logits, dense_model, distance, logits_of, transformers
from onchip.torch import Linear
from resaved import RESAVED


def load(path, device="cpu", **options):
    """In the widest type that the device has."""
    dtype = torch.float32 if device == "cpu" else torch.float16
    return onchip.from_pretrained(path, device=device, dtype=dtype, **options)


def quantized_in(model):
    return {name for name, each in model.named_modules() if isinstance(each, Linear)}


@pytest.mark.parametrize("format", FORMATS)
def test_logits_match_the_dense_model(device, format, tmp_path):
    source = Model.random(format)
    model = load(source.write(tmp_path, shards=2), device)
    assert quantized_in(model) == set(LINEARS)
    assert model.config._attn_implementation == "onchip"
    assert {str(each.device) for each in (*model.parameters(), *model.buffers())} == {device}
    assert_same_logits(model, dense_model(source.config, source.dense))


def test_the_dtype_is_the_checkpoints_unless_given(device, tmp_path):
    source = Model.random()
    for given, expected in (None, torch.float16), ("bfloat16", torch.bfloat16):
        model = onchip.from_pretrained(source.write(tmp_path), device=device, dtype=given)
        assert model.dtype == expected
        assert_same_logits(model, dense_model(source.config, source.dense))
    with pytest.raises(TypeError, match=r"dtype is float64|dtype is float32"):
        onchip.from_pretrained(
            tmp_path, device=device, dtype="float64" if device == "cpu" else "float32"
        )


@pytest.mark.parametrize("way", RESAVED)
def test_a_config_that_was_saved_again_loads_the_same(way, tmp_path):
    source = Model.random("gptq_v2")
    expected = logits_of(load(source.write(tmp_path)))
    (tmp_path / "config.json").write_bytes(RESAVED[way](source.config))
    assert_equal(logits_of(load(tmp_path)), expected)


def test_biases_and_quantized_tables(tmp_path):
    source = Model.random()
    source.config |= {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"]}
    for module, (n, _) in LINEARS.items():
        has_bias = module.endswith(("q_proj", "k_proj", "v_proj"))
        source.tensors[f"{module}.bias"] = np.linspace(0, has_bias, n, dtype=np.float16)
        if has_bias:
            source.dense[f"{module}.bias"] = source.tensors[f"{module}.bias"]
    for module in "lm_head", "model.embed_tokens":
        source.put(module, shape=(96, 256))
    model = load(source.write(tmp_path))
    assert quantized_in(model) == {*LINEARS, "lm_head"}
    assert model.get_submodule(UP).bias is None
    assert_same_logits(model, dense_model(source.config, source.dense))


def test_layers_follow_transformers_renaming(tmp_path):
    source = Model.random()
    source.tensors = {name.removeprefix("model."): each for name, each in source.tensors.items()}
    assert_same_logits(load(source.write(tmp_path)), dense_model(source.config, source.dense))


def test_awq_scales_on_an_activation_divide_its_output(tmp_path):
    source, scales = Model.random("awq"), np.linspace(0.5, 2, 512, dtype=np.float16)
    source.tensors["model.layers.1.mlp.act_fn.scales"] = scales
    source.dense["model.layers.1.mlp.down_proj.weight"] /= scales
    model = load(source.write(tmp_path))
    assert_same_logits(model, dense_model(source.config, source.dense))
    with pytest.raises(ValueError, match="scaled activations"):
        model.save_pretrained(tmp_path / "copy")


def test_a_dense_checkpoint_stays_dense_unless_asked(device, tmp_path):
    source = Model.random("dense")
    model = load(source.write(tmp_path), device)
    assert not quantized_in(model)
    assert_same_logits(model, dense_model(source.config, source.dense))
    model = load(tmp_path, device, quantize=True)
    assert quantized_in(model) == set(LINEARS)
    for name in (f"{module}.weight" for module in LINEARS):
        source.dense[name] = onchip.quantize(
            torch.tensor(source.dense[name]).to(model.dtype)
        ).dequantize()
    assert_same_logits(model, dense_model(source.config, source.dense))


@pytest.mark.parametrize("format", [*FORMATS, "dense"])
def test_a_saved_model_is_a_compressed_tensors_checkpoint(device, format, tmp_path):
    source = Model.random(format)
    source.put(UP, format="dense")
    model = load(source.write(tmp_path), device, quantize=format in ("dense", "gptq"))
    copy.deepcopy(model).save_pretrained(saved := tmp_path / "saved")
    config = json.loads((saved / "config.json").read_text())["quantization_config"]
    assert config["quant_method"] == "compressed-tensors"
    assert "model.layers.0.mlp.up_proj.weight_packed" in load_file(saved / "model.safetensors")
    assert_equal(logits_of(load(saved, device)), logits_of(model))


def test_generation_follows_its_config_and_compiles_with_a_static_cache(device, tmp_path):
    (Model.random().write(tmp_path) / "generation_config.json").write_text('{"max_new_tokens": 5}')
    model, ids = load(tmp_path, device), IDS.to(device)
    eager = model.generate(ids, return_dict_in_generate=True, output_logits=True)
    assert eager.sequences.shape == (2, IDS.shape[1] + 5)

    options = transformers.CompileConfig(fullgraph=True)
    if device == "cpu":
        options = transformers.CompileConfig(fullgraph=True, backend="aot_eager", mode=None)
        options._compile_all_devices = True
    compiled = model.generate(
        ids,
        cache_implementation="static",
        compile_config=options,
        return_dict_in_generate=True,
        output_logits=True,
    )
    assert hasattr(model, "_compiled_call")
    # Each step against the dense model on the same tokens, as rounding may change a choice.
    dense = dense_model(LLAMA, Model.random().dense)
    exact = logits_of(dense, compiled.sequences.cpu())[:, -6:-1]
    rounded = logits_of(dense.to(device, model.dtype), compiled.sequences)[:, -6:-1]
    assert distance(torch.stack(compiled.logits, 1), exact) <= max(
        2e-5, 2 * distance(rounded, exact)
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda m: m.replace(UP, {}), f"model.safetensors: {UP}.weight: it is missing"),
        (lambda m: m.tensors.pop("model.norm.weight"), "model.norm.weight: it is missing"),
        (lambda m: m.tensors.pop("lm_head.weight"), "lm_head.weight: it is missing"),
        (lambda m: m.put(UP, shape=(256, 512)), f"{UP}.weight: it has shape [256, 512]"),
        (lambda m: m.config.update(vocab_size=97), "lm_head.weight: it has shape [96, 256]"),
        (lambda m: m.config.update(num_hidden_layers=1), "the config's model has no such tensor"),
        (lambda m: m.config.update(attention_bias=True), "k_proj.bias: it is missing, as are 7"),
        (lambda m: m.config.update(hidden_size="256"), "config.json: "),
        (lambda m: m.config.update(hidden_act="none"), "cannot build the model of its config"),
        (lambda m: m.put("model.layers.0.mlp.experts.0.up", shape=(8, 128)), "quantized experts"),
    ],
)
def test_nothing_is_left_at_a_random_value(change, reason, tmp_path):
    change(source := Model.random())
    with refusal(reason):
        load(source.write(tmp_path))


def test_falcons_own_kind_of_linear_is_replaced(tmp_path):
    sizes = {"hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 96}
    dense = transformers.FalconForCausalLM(transformers.FalconConfig(**sizes)).eval()
    dense.save_pretrained(tmp_path)
    content = dense.config.to_dict() | {"quantization_config": GPTQ}
    source = Model("gptq", content, load_file(tmp_path / "model.safetensors"), {})
    source.put(name := "transformer.h.0.mlp.dense_h_to_4h", shape=(512, 128))
    dense.get_submodule(name).weight.data = torch.tensor(source.dense[f"{name}.weight"]).float()
    assert_same_logits(load(source.write(tmp_path)), dense)


def test_a_layer_that_is_no_linear_is_refused(tmp_path):
    config = transformers.GPT2Config(n_embd=128, n_layer=1, n_head=2, vocab_size=96)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    content = config.to_dict() | {"quantization_config": GPTQ}
    source = Model("gptq", content, load_file(tmp_path / "model.safetensors"), {})
    source.put("transformer.h.0.attn.c_proj", shape=(128, 128))
    source.tensors["transformer.h.0.attn.c_proj.bias"] = np.zeros(128, np.float16)
    with refusal("c_proj.weight: it is a Conv1D"):
        load(source.write(tmp_path))


def test_a_checkpoints_code_is_never_run(tmp_path):
    source = Model.random()
    (tmp_path / "own.py").write_text("raise SystemExit")
    source.config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    source.config["attn_implementation"] = "no_such_attention"
    assert type(load(source.write(tmp_path))) is transformers.LlamaForCausalLM
    source.config["model_type"] = "own"
    with refusal("config.json: model_type is 'own'", "does not run a checkpoint's own code"):
        load(source.write(tmp_path))


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_gguf_logits_match_the_dense_model(device, architecture, tmp_path):
    tensors, dense = gguf_model()
    extras = {"qwen2": {"q_proj.bias": 256, "k_proj.bias": 128, "v_proj.bias": 128}}
    extras["qwen3"] = {"q_norm.weight": 64, "k_norm.weight": 64}
    for part, size in extras.get(architecture, {}).items():
        for name in (f"model.layers.{i}.self_attn.{part}" for i in (0, 1)):
            tensors[name] = dense[name] = np.linspace(0.5, 1, size, dtype=np.float32)
    config = LLAMA | {"model_type": architecture, "head_dim": 64}
    model = load(write_gguf(tmp_path / "model.gguf", tensors, config), device)
    assert len(quantized_in(model)) == 8
    assert model.generation_config.eos_token_id == [5]
    assert_same_logits(model, dense_model(config, dense))


def test_gguf_with_offsets_a_tied_table_and_llama_3s_frequencies(tmp_path):
    tensors, dense = gguf_model(["Q4_K", "Q4_1", "Q5_K"])
    blocks = random_blocks("Q4_K", 96, 256)
    tensors["model.embed_tokens.weight"] = blocks, "Q4_K"
    dense["model.embed_tokens.weight"] = onchip.Weight.from_gguf(
        blocks, "Q4_K", (96, 256)
    ).dequantize()
    del tensors["lm_head.weight"]
    config = LLAMA | {
        "tie_word_embeddings": True,
        "rope_theta": 5e5,
        "max_position_embeddings": 2**17,
    }
    scaling = {"rope_type": "llama3", "factor": 32.0, "original_max_position_embeddings": 8192}
    scaling |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    expected = dense_model(config | {"rope_scaling": scaling}, dense)
    frequencies = host(expected.model.rotary_emb.inv_freq)
    tensors["rope_freqs.weight"] = np.float32(5e5 ** -(np.arange(32) / 32) / frequencies)

    model = load(write_gguf(tmp_path / "model.gguf", tensors, config))
    np.testing.assert_allclose(host(model.model.rotary_emb.inv_freq), frequencies, rtol=1e-6)
    assert_same_logits(model, expected)
    with pytest.raises(ValueError, match="Q4_1 or Q4_K layers"):
        model.save_pretrained(tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


def test_gguf_with_linear_rotary_scaling(tmp_path):
    tensors, dense = gguf_model()
    metadata = {"llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": 4.0}
    model = load(write_gguf(tmp_path / "model.gguf", tensors, metadata=metadata))
    config = LLAMA | {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}
    assert_same_logits(model, dense_model(config, dense))


@pytest.mark.parametrize(
    ("config", "metadata", "extra", "reason"),
    [
        ({"model_type": "gemma2"}, {}, {}, "architecture is 'gemma2'"),
        ({"num_hidden_layers": 0}, {}, {}, "llama.block_count is 0"),
        ({"num_hidden_layers": 1}, {}, {}, "blk.1.attn_norm.weight: the config's model has no"),
        ({}, {"llama.rope.dimension_count": 32}, {}, "rotates 32"),
        ({}, {"llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": 4.0}, {}, "yarn"),
        ({}, {}, {"rope_freqs.weight": np.full(32, 2, np.float32)}, "rope_freqs.weight"),
    ],
)
def test_gguf_models_that_would_be_wrong_are_refused(config, metadata, extra, reason, tmp_path):
    file = write_gguf(tmp_path / "model.gguf", gguf_model()[0] | extra, LLAMA | config, metadata)
    with refusal("model.gguf: ", reason):
        load(file)
