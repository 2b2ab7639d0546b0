"""A tiny Llama with random weights, written as each tool writes it."""

import copy
import dataclasses
import json
import re

import numpy as np
import pytest
from safetensors.numpy import save_file

import onchip
from layers import Layer, assert_equal, random_blocks

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "float16",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "tie_word_embeddings": False,
    "vocab_size": 96,
}
# Each layer's N and K, and its name in GGUF.
BLOCK = {
    "self_attn.q_proj": (256, 256, "attn_q"),
    "self_attn.k_proj": (128, 256, "attn_k"),
    "self_attn.v_proj": (128, 256, "attn_v"),
    "self_attn.o_proj": (256, 256, "attn_output"),
    "mlp.gate_proj": (512, 256, "ffn_gate"),
    "mlp.up_proj": (512, 256, "ffn_up"),
    "mlp.down_proj": (256, 512, "ffn_down"),
}
LINEARS = {f"model.layers.{i}.{name}": sizes[:2] for i in (0, 1) for name, sizes in BLOCK.items()}
UP = "model.layers.1.mlp.up_proj"


def compressed_config(**weights):
    weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128} | weights
    group = {"targets": ["Linear"], "input_activations": None, "weights": weights}
    return {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "ignore": ["lm_head"],
        "config_groups": {"group_0": group},
    }


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}
# The config, the layers' options, and how to write one.
FORMATS = {
    "gptq": (GPTQ, {"symmetric": True}, lambda layer: layer.gptq(1)),
    "gptq_v2": (
        GPTQ | {"sym": False, "desc_act": True, "checkpoint_format": "gptq_v2"},
        {"act_order": True},
        Layer.gptq,
    ),
    "awq": (AWQ, {}, Layer.awq),
    "compressed": (compressed_config(symmetric=False), {}, Layer.compressed),
}


def other_tensors():
    random = np.random.default_rng(0)
    norms = [f"layers.{i}.{at}_layernorm" for i in (0, 1) for at in ("input", "post_attention")]
    tensors = {f"model.{name}.weight": random.uniform(0.2, 0.4, 256) for name in [*norms, "norm"]}
    for name in "model.embed_tokens.weight", "lm_head.weight":
        tensors[name] = random.standard_normal((96, 256))
    return {name: each.astype(np.float16) for name, each in tensors.items()}


@dataclasses.dataclass
class Model:
    format: str
    config: dict
    tensors: dict
    dense: dict  # what the tensors stand for

    @classmethod
    def random(cls, format="gptq"):
        model = cls(format, dict(LLAMA), other_tensors(), other_tensors())
        if format != "dense":
            model.config["quantization_config"] = copy.deepcopy(FORMATS[format][0])
        for module in LINEARS:
            model.put(module, format=format)
        return model

    @property
    def options(self):
        return self.config["quantization_config"]

    def put(self, module, format=None, shape=None, **options):
        """Replaces a layer."""
        n, k = shape or LINEARS[module]
        _, usual, write = FORMATS.get(format or self.format, (None, {}, None))
        layer = Layer.random(k, n, **usual | options, seed=list(module.encode()))
        dense = layer.dense() if write else np.ascontiguousarray(layer.dense(), np.float16)
        self.replace(module, write(layer) if write else {"weight": dense})
        self.dense[f"{module}.weight"] = dense

    def replace(self, module, parts):
        kept = {name: each for name, each in self.tensors.items() if not name.startswith(module)}
        self.tensors = kept | {f"{module}.{part}": each for part, each in parts.items()}

    def write(self, folder, shards=1):
        """Shards take the tensors in turn, so that layers span files."""
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config, indent=2))
        if shards == 1:
            save_file(self.tensors, folder / "model.safetensors")
            return folder
        files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
        index = {name: files[i % shards] for i, name in enumerate(self.tensors)}
        for file in files:
            save_file(
                {name: self.tensors[name] for name in index if index[name] == file}, folder / file
            )
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
        return folder


def values_of(tensor):
    return tensor.dequantize() if isinstance(tensor, onchip.Weight) else tensor


def assert_holds(tensors, dense):
    assert tensors.keys() == dense.keys()
    for name, tensor in tensors.items():
        assert tuple(tensor.shape) == dense[name].shape
        assert_equal(values_of(tensor), dense[name])


def refusal(*fragments):
    """Expects a CheckpointError that has these texts, in this order."""
    return pytest.raises(onchip.CheckpointError, match=".*".join(map(re.escape, fragments)))


def gguf_name(name):
    for old, new in {
        "model.layers": "blk",
        "model.embed_tokens": "token_embd",
        "model.norm": "output_norm",
        "lm_head": "output",
        "input_layernorm": "attn_norm",
        "post_attention_layernorm": "ffn_norm",
        "self_attn.q_norm": "attn_q_norm",
        "self_attn.k_norm": "attn_k_norm",
        **{part: sizes[2] for part, sizes in BLOCK.items()},
    }.items():
        name = name.replace(old, new)
    return name


def rotary_pairs(name, rows, head_dim):
    """Row 2i + j of each head of Q and K is the original's j * head_dim / 2 + i."""
    if not re.search(r"[qk]_proj", name):
        return rows
    place = np.arange(len(rows))
    return rows[place - place % head_dim + place % 2 * (head_dim // 2) + place % head_dim // 2]


def write_gguf(file, tensors, config=LLAMA, metadata=(), **writer_options):
    """`tensors` has transformers' names, and arrays or (blocks, type)."""
    gguf = pytest.importorskip("gguf")
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(file, config["model_type"], **writer_options)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_token_list([f"<{i}>" for i in range(8)])
    writer.add_token_types([1] * 8)
    writer.add_eos_token_id(5)
    for key, value in dict(metadata).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        rows, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        if config["model_type"] == "llama":
            rows = rotary_pairs(name, rows, head_dim)
        writer.add_tensor(gguf_name(name), rows, raw_dtype=kind and gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def gguf_model(kinds=("Q4_0", "Q6_K", "Q4_0", "Q8_0", "Q4_0")):
    """Tensors for write_gguf, of these types in turn, and their values."""
    gguf = pytest.importorskip("gguf")
    tensors, dense = other_tensors(), other_tensors()
    for seed, (module, shape) in enumerate(LINEARS.items()):
        kind = kinds[seed % len(kinds)]
        blocks = random_blocks(kind, *shape, seed)
        tensors[f"{module}.weight"] = blocks, kind
        dense[f"{module}.weight"] = gguf.dequantize(blocks, gguf.GGMLQuantizationType[kind])
    return tensors, dense


def as_in_gguf(dense):
    return {gguf_name(name): rotary_pairs(name, each, 64) for name, each in dense.items()}
