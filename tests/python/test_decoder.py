"""Decoder against transformers, at every step."""

import functools
import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

import onchip
from checkpoints import LLAMA, UP, Model, gguf_model, refusal, values_of, write_gguf
from decoders import (
    assert_matches,
    assert_steps_match,
    errors_by_step,
    prompt_of,
    rounded,
    worst_distance,
    write_model,
)
from layers import assert_equal, random_blocks
from models import dense_model, transformers
from onchip import _samples
from onchip._decoder.batch import Batch, views_of
from trimmed import VOCABULARY, write_trimmed


def rope(kind, **options):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **options}}


SHORT = {"original_max_position_embeddings": 64}
SLIDING = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
MODELS = {
    "llama": ("llama", {}),
    "llama, biases": ("llama", {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 1e-2}),
    "llama, tied": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 6}),
    "mistral": ("mistral", {"sliding_window": None}),
    "mistral, window": ("mistral", {"sliding_window": 9}),
    "qwen2": ("qwen2", {}),
    "qwen2, window": ("qwen2", SLIDING),
    "qwen3": ("qwen3", {"head_dim": 24}),
    "linear": ("llama", rope("linear", factor=4.0)),
    "dynamic": ("llama", rope("dynamic", factor=4.0)),
    "llama3": ("llama", rope("llama3", factor=8.0, low_freq_factor=1, high_freq_factor=4, **SHORT)),
    "yarn": ("qwen3", rope("yarn", factor=16.0, **SHORT) | {"head_dim": 32}),
    "yarn, options": (
        "qwen2",
        rope(
            "yarn",
            factor=16.0,
            beta_fast=4.0,
            beta_slow=0.5,
            truncate=False,
            mscale=1.5,
            mscale_all_dim=0.5,
            **SHORT,
        ),
    ),
}


def load(folder, dtype="float32", device="cpu"):
    return onchip.Decoder(folder, dtype=dtype, device=device)


@pytest.fixture(scope="module", params=["cpu-float32", "cuda-float16", "cuda-bfloat16"])
def load_anywhere(request):
    device, dtype = request.param.split("-")
    if device == "cuda":
        device = request.getfixturevalue("gpu").device
    return functools.partial(load, dtype=dtype, device=device)


def edit_config(folder, drop=(), **changes):
    content = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(
        json.dumps({k: v for k, v in content.items() if k not in drop})
    )


@pytest.fixture(scope="module")
def llama(tmp_path_factory, load_anywhere):
    folder = tmp_path_factory.mktemp("llama")
    model = write_model(folder)
    return load_anywhere(folder), model


@pytest.mark.parametrize("name", MODELS)
def test_each_architecture_and_scaling(tmp_path, load_anywhere, name):
    model = write_model(tmp_path, MODELS[name][0], **MODELS[name][1])
    decoder = load_anywhere(tmp_path)
    assert len(decoder.quantized_on_load) == 14
    assert_matches(decoder, model, prompt_of(58))


def test_a_config_in_the_older_style(tmp_path):
    model = write_model(tmp_path, "qwen2", **SLIDING, **rope("yarn", factor=16.0, **SHORT))
    scaling = {"type": "yarn", "factor": 16.0, **SHORT}
    old = {"rope_scaling": scaling, "rope_theta": 500, "max_position_embeddings": 64}
    edit_config(tmp_path, drop=["rope_parameters", "layer_types"], **old)
    decoder = load(tmp_path)
    assert decoder.context == 1024
    assert_matches(decoder, model, prompt_of(70))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("mistral, window", {"layer_types": ["full_attention", "sliding_attention"]}),
        ("llama3", {"original_max_position_embeddings": 128}),
        ("yarn", {"original_max_position_embeddings": 16}),
    ],
)
def test_keys_that_transformers_heeds_when_it_reads_a_file(tmp_path, name, changes):
    write_model(tmp_path, MODELS[name][0], **MODELS[name][1])
    edit_config(tmp_path, **changes)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_matches(load(tmp_path), rounded(model), prompt_of(58))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bits_cost_no_more_than_twice_what_they_cost_transformers(tmp_path, dtype):
    model = write_model(tmp_path, "qwen3", head_dim=16)
    assert_matches(load(tmp_path, dtype), model, prompt_of(20))


@pytest.mark.parametrize("format", ["gptq", "awq", "compressed"])
def test_a_quantized_checkpoint(tmp_path, load_anywhere, format):
    model = Model.random(format)
    decoder = onchip.Decoder(model.write(tmp_path, shards=2))
    assert (decoder.dtype, decoder.quantized_on_load) == ("float16", ())
    assert_matches(load_anywhere(tmp_path), dense_model(model.config, model.dense), prompt_of(9))


def test_a_gguf_file_with_a_tied_4_bit_head_and_wider_values(tmp_path, load_anywhere):
    gguf = pytest.importorskip("gguf")
    tensors, dense = gguf_model(["Q4_0", "Q4_0", "Q8_0", *["Q4_0"] * 4])
    del tensors["lm_head.weight"]
    blocks = random_blocks("Q4_0", 96, 256)
    tensors["model.embed_tokens.weight"] = blocks, "Q4_0"
    dense["model.embed_tokens.weight"] = gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q4_0)
    for name in [name for name in dense if "v_proj" in name]:
        dense[name] = onchip.quantize(dense[name]).dequantize()
    decoder = load_anywhere(write_gguf(tmp_path / "model.gguf", tensors))
    assert decoder.quantized_on_load == ("blk.0.attn_v.weight", "blk.1.attn_v.weight")
    assert decoder.stop_tokens == (5,)
    assert_matches(decoder, dense_model(LLAMA | {"tie_word_embeddings": True}, dense), prompt_of(9))


def test_a_gguf_file_with_biases(tmp_path):
    tensors, dense = gguf_model(["Q4_0"])
    for part, size in ("q", 256), ("k", 128), ("v", 128):
        for name in (f"model.layers.{i}.self_attn.{part}_proj.bias" for i in (0, 1)):
            tensors[name] = dense[name] = np.linspace(0.5, 1, size, dtype=np.float32)
    config = LLAMA | {"model_type": "qwen2"}
    decoder = load(write_gguf(tmp_path / "model.gguf", tensors, config))
    assert_matches(decoder, dense_model(config, dense), prompt_of(9))


def test_a_batch_of_different_lengths(llama):
    decoder, model = llama
    prompts = [prompt_of(length) for length in (300, 1, 64, 17)]
    steps = list(decoder.generate(prompts, 12, 1.0, seed=1, return_logits=True))
    for index, prompt in enumerate(prompts):
        own = [(tokens[index], logits[index]) for tokens, logits in steps]
        assert_steps_match(decoder, model, prompt, own)


def test_one_call_prefills_padded_prompts_and_a_refused_one_writes_nothing(tmp_path):
    types = ["sliding_attention", "full_attention"]
    model = write_model(tmp_path, "qwen2", **SLIDING, layer_types=types)
    batch = Batch(load(tmp_path)._model, [128, 128], keeps_logits=True)
    batch.cache[:] = 255  # NaN
    prompts, table = [prompt_of(100), prompt_of(3)], np.int32([[3, 0], [1, 2]])
    tokens = np.int32([[-1] * (100 - len(prompt)) + prompt for prompt in prompts])
    batch._reserve(*tokens.shape)

    def run(tokens, table, lengths):
        arrays = np.int32(tokens), np.int32(table), np.int32(lengths)
        batch._run(views_of(*arrays, batch.logits))

    for arguments, message in [
        (([[1], [1]], [[4, 0], [1, 2]], [100, 3]), r"page_table\[0, 0\] is 4"),  # for layer 1 only
        (([[1], [101]], table, [1, 1]), r"tokens\[1, 0\] is 101"),
        (([[1], [1]], table, [1, 129]), r"lengths\[1\] is 129"),
        (([[1], [1]], table, [1]), r"lengths has shape \[1\]"),
        ((np.ones((2, 128)), table, [128, 128]), "scratch has"),
        ((np.ones((2, 1025)), table, [1, 1]), "context is 1024"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(*arguments)
    assert_equal(batch.cache, 255)
    run(tokens, table, [100, 3])
    for prompt, logits in zip(prompts, batch.logits, strict=True):
        assert errors_by_step(model, prompt, [(0, logits)]).max() <= 2e-5


def test_a_window_reuses_its_pages(tmp_path, load_anywhere):
    model = write_model(tmp_path, "mistral", sliding_window=70, max_position_embeddings=8192)
    decoder = load_anywhere(tmp_path)
    num_pages = len(Batch(decoder._model, [8192]).cache)
    assert num_pages == len(Batch(decoder._model, [4096]).cache)
    assert_matches(decoder, model, prompt_of(2 * 64 * num_pages - 8), count=20)


def test_steps_keep_no_memory(tmp_path):
    write_model(tmp_path)
    steps = load(tmp_path).generate([1], 1000)
    next(steps)
    tracemalloc.start()
    try:
        assert sum(1 for _ in zip(range(900), steps, strict=False)) == 900
        assert tracemalloc.get_traced_memory()[1] < 4000
    finally:
        tracemalloc.stop()


def test_each_sequence_ends_at_its_own_stop_token(llama):
    decoder, prompts = llama[0], [prompt_of(5), prompt_of(6)]
    free = np.array(list(decoder.generate(prompts, 40, 1.0, seed=3))).T.tolist()
    # The first of each sequence's tokens, from some step on, that neither has had yet.
    stops = [
        next(row[i] for i in range(first, 40) if row[i] not in other[: i + 1] + row[:i])
        for row, other, first in ((free[0], free[1], 3), (free[1], free[0], 12))
    ]
    ends = [min(row.index(stop) for stop in stops if stop in row) + 1 for row in free]
    assert ends[0] != ends[1]
    expected = [row[:end] + [None] * (max(ends) - end) for row, end in zip(free, ends, strict=True)]
    steps = decoder.generate(prompts, 40, 1.0, seed=3, stop_tokens=stops)
    assert list(map(list, zip(*steps, strict=True))) == expected


def test_a_step_samples_as_the_operation_does(llama):
    decoder, options = llama[0], {"temperature": 0.8, "top_k": 20, "top_p": 0.9, "seed": 7}
    steps = decoder.generate(torch.tensor([4, 2]), 10, **options, return_logits=True)
    for length, (token, logits) in enumerate(steps, 2):
        counters = _samples.placed(np.array([length]), decoder.device)
        assert onchip.sample(logits[None], **options, counters=counters).tolist() == [token]
    assert length == 11
    assert list(decoder.generate([1], 20, 1.0)) != list(decoder.generate([1], 20, 1.0))


def test_generation_ends_with_the_context(llama):
    steps = list(llama[0].generate([prompt_of(1024), prompt_of(1022)], 10**12))
    assert [[token is None for token in step] for step in steps] == [[0, 0], [1, 0], [1, 0]]
    assert list(llama[0].generate([1], 0)) == []


def test_a_sequence_that_has_filled_the_context_disturbs_no_other(llama):
    decoder, model = llama
    prompts = [prompt_of(60), prompt_of(1020), prompt_of(3)]
    steps = list(decoder.generate(prompts, 20, 1.0, seed=2, return_logits=True))
    for index, count in enumerate([20, 5, 20]):
        own = [(tokens[index], logits[index]) for tokens, logits in steps]
        assert [token is not None for token, _ in own] == [i < count for i in range(20)]
        assert_steps_match(decoder, model, prompts[index], own[:count])


@pytest.mark.parametrize(
    ("ids", "options", "error", "message"),
    [
        ([1] * 1025, {}, ValueError, "1025 tokens; pass from 1 to 1024, the model's context"),
        ([], {}, ValueError, "a prompt has 0 tokens"),
        ([[1], []], {}, ValueError, "a prompt has 0 tokens"),
        ([101], {}, ValueError, "a token is 101"),
        ([-1], {}, ValueError, "a token is -1"),
        ("Hello", {}, TypeError, "a token is 'H'"),
        (5, {}, TypeError, "ids is 5"),
        ([1], {"max_new_tokens": -1}, ValueError, "max_new_tokens is -1"),
        ([1], {"top_p": 2}, ValueError, "top_p is 2"),
    ],
)
def test_generate_refuses_before_the_first_step(llama, ids, options, error, message):
    with pytest.raises(error, match=message):
        llama[0].generate(ids, **options)


def test_logits_that_are_not_finite_raise(tmp_path, load_anywhere):
    model = Model.random()
    model.tensors["model.norm.weight"][0] = np.nan
    with pytest.raises(RuntimeError, match="logits are not finite"):
        next(load_anywhere(model.write(tmp_path)).generate([1]))


@pytest.mark.parametrize(
    ("changes", "fragments"),
    [
        ({"model_type": "gemma2"}, ["'gemma2'", "use onchip.from_pretrained"]),
        ({"architectures": ["LlamaModel"]}, ["LlamaModel", "from_pretrained"]),
        ({"hidden_act": "gelu"}, ["'gelu'", "from_pretrained"]),
        (rope("longrope"), ["'longrope'", "from_pretrained"]),
        ({"is_causal": False}, ["not causal", "from_pretrained"]),
        ({"per_layer_config": {"1": {"rms_norm_eps": 0.5}}}, ["per_layer_config"]),
        ({"rope_parameters": {"full_attention": {"rope_theta": 9}}}, ["depend on the layer"]),
        ({"model_type": "mistral", "layer_types": ["chunked_attention"] * 2}, ["'chunked_att"]),
        (rope("linear"), ["factor is missing"]),
        ({"rope_theta": 1}, ["theta is 1"]),
        ({"num_attention_heads": 0}, ["num_attention_heads is 0"]),
        ({"num_key_value_heads": 4}, ["layer 0: qkv has 512 outputs", "768"]),
        ({"model_type": "qwen2", "num_key_value_heads": 2}, ["q_proj.bias: it is missing"]),
        ({"attention_bias": True}, ["q_proj.bias: it is missing"]),
        ({"mlp_bias": True}, ["gate_proj.bias: it is missing"]),
        ({"num_hidden_layers": 3}, ["model.layers.2.", "it is missing"]),
        ({"num_hidden_layers": 10**9}, ["num_hidden_layers is 1000000000"]),
        ({"num_hidden_layers": 1}, ["model.layers.1.", "no such tensor"]),
        ({"eos_token_id": "x"}, ["eos_token_id is 'x'"]),
    ],
)
def test_a_config_that_does_not_fit_is_refused(tmp_path, changes, fragments):
    edit_config(Model.random().write(tmp_path), **changes)
    with refusal(*fragments):
        load(tmp_path)


def test_biases_must_fit_their_layers_and_not_only_their_sum(tmp_path):
    model = Model.random("dense")
    for name, size in ("k", 127), ("v", 129):
        model.tensors[f"model.layers.0.self_attn.{name}_proj.bias"] = np.ones(size, np.float16)
    with refusal("k_proj.bias", "[127]", "[128]"):
        load(model.write(tmp_path))


def test_gate_and_up_must_share_their_groups(tmp_path):
    model = Model.random()
    model.put(UP, format="dense", shape=(512, 128))
    with refusal("model.layers.1", "interleave", "same K"):
        load(model.write(tmp_path))


def test_a_real_model(real_model):
    model = transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
    assert_matches(load(real_model), rounded(model, torch.bfloat16), prompt_of(20, 49152))


@pytest.fixture(scope="module")
def trimmed_model(request, tmp_path_factory):
    """A machine with no network needs a folder that trimmed.py has written."""
    if folder := os.environ.get("ONCHIP_TEST_TRIMMED_MODEL"):
        return Path(folder)
    return write_trimmed(request.getfixturevalue("real_model"), tmp_path_factory.mktemp("trimmed"))


def test_a_few_layers_of_a_real_model(load_anywhere, trimmed_model):
    config = json.loads((trimmed_model / "config.json").read_text())
    dense = {name: values_of(each) for name, each in onchip.load_checkpoint(trimmed_model).items()}
    model = dense_model(config, dense)
    decoder = load_anywhere(trimmed_model)
    assert_matches(decoder, model, prompt_of(70, VOCABULARY), count=20, measure=worst_distance)
