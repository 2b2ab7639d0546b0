"""A GGUF model in transformers' terms: its config, names and order of rows."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from onchip._arrays import Array
from onchip._checkpoint.entries import Checkpoint, Entry, blaming

_CLASSES = {"llama": "LlamaForCausalLM", "qwen2": "Qwen2ForCausalLM", "qwen3": "Qwen3ForCausalLM"}
_SETTINGS = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "max_position_embeddings": "context_length",
    "num_attention_heads": "attention.head_count",
    "num_hidden_layers": "block_count",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
}
_MODULES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
_FREQUENCIES = "rope_freqs.weight"
# A chat model ends its turn with any of these.
_END_KEYS = ("eos_token_id", "eot_token_id", "eom_token_id")


def rotary_halves(metadata: dict[str, Any], name: str, rows: Array) -> Array:
    """In a Llama, llama.cpp rotates adjacent rows, and transformers rows half a head apart."""
    if metadata["general.architecture"] != "llama" or not re.search(r"\.attn_[qk]\.", name):
        return rows
    return rows[
        np.arange(len(rows)).reshape(-1, _head_dim(metadata) // 2, 2).swapaxes(1, 2).ravel()
    ]


def translate(
    checkpoint: Checkpoint, metadata: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Entry]]:
    """The content of a config.json, and the tensors under their names there."""
    entries = {entry.name: entry for entry in checkpoint.entries}
    with blaming(checkpoint.path):
        architecture = metadata.get("general.architecture")
        if architecture not in _CLASSES:
            raise ValueError(
                f"its architecture is {architecture!r}; from_pretrained reads GGUF files of "
                f"{', '.join(_CLASSES)}"
            )
        if "token_embd.weight" not in entries or not entries["token_embd.weight"].shape:
            raise ValueError("token_embd.weight: it is missing")
        config = {name: _setting(metadata, key) for name, key in _SETTINGS.items()}
        ends = (metadata.get(f"tokenizer.ggml.{key}") for key in _END_KEYS)
        config |= {
            "model_type": architecture,
            "architectures": [_CLASSES[architecture]],
            "head_dim": _head_dim(metadata),
            "num_key_value_heads": _setting(
                metadata, "attention.head_count_kv", config["num_attention_heads"]
            ),
            "rope_parameters": _rope(metadata, entries.pop(_FREQUENCIES, None)),
            "vocab_size": entries["token_embd.weight"].shape[0],
            "tie_word_embeddings": "output.weight" not in entries,
            "bos_token_id": metadata.get("tokenizer.ggml.bos_token_id"),
            "eos_token_id": [token for token in ends if token is not None] or None,
        }
    return config, {_renamed(name): entry for name, entry in entries.items()}


def _renamed(name: str) -> str:
    parts = re.fullmatch(r"(?:blk\.(\d+)\.)?(\w+)(\.\w+)", name)
    if parts is None or parts[2] not in _MODULES:
        return name
    return (f"model.layers.{parts[1]}." if parts[1] else "") + _MODULES[parts[2]] + parts[3]


def _setting(metadata: dict[str, Any], key: str, default: Any = None) -> Any:
    key = f"{metadata['general.architecture']}.{key}"
    value = metadata.get(key, default)
    if not isinstance(value, int | float) or not value > 0:
        raise ValueError(
            f"{key} is {'missing' if value is None else repr(value)}, but must be a positive number"
        )
    return value


def _head_dim(metadata: dict[str, Any]) -> Any:
    usual = _setting(metadata, "embedding_length") // _setting(metadata, "attention.head_count")
    return _setting(metadata, "attention.key_length", usual)


def _rope(metadata: dict[str, Any], frequencies: Entry | None) -> dict[str, Any]:
    dim, base = _head_dim(metadata), _setting(metadata, "rope.freq_base", 10000.0)
    if (rotated := _setting(metadata, "rope.dimension_count", dim)) != dim:
        raise ValueError(f"it rotates {rotated} of each head's {dim} values; onchip needs all")
    kind = metadata.get(f"{metadata['general.architecture']}.rope.scaling.type", "linear")
    factor = _setting(metadata, "rope.scaling.factor", _setting(metadata, "rope.scale_linear", 1.0))
    if kind != "none" and factor != 1:
        if kind != "linear" or frequencies is not None:
            raise ValueError(f"its rotary scaling is {kind!r}; onchip reads linear and Llama 3's")
        return {"rope_type": "linear", "rope_theta": base, "factor": factor}
    if frequencies is None:
        return {"rope_type": "default", "rope_theta": base}

    # The file has a divisor for each frequency, where transformers takes Llama 3's formula.
    divisors = np.asarray(frequencies.load(), np.float64)
    factor, context, low, high = float(divisors.max()), 8192, 1.0, 4.0
    turns = context * base ** -(np.arange(0, dim, 2) / dim) / (2 * np.pi)
    kept = np.clip((turns - low) / (high - low), 0, 1)
    if divisors.shape != kept.shape or not np.allclose(
        divisors * (kept + (1 - kept) / factor), 1, 1e-3
    ):
        raise ValueError(f"{_FREQUENCIES}: onchip reads only Llama 3's rotary scaling from it")
    return {
        "rope_type": "llama3",
        "rope_theta": base,
        "factor": factor,
        "original_max_position_embeddings": context,
        "low_freq_factor": low,
        "high_freq_factor": high,
    }
