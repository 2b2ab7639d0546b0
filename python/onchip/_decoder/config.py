"""What a config.json says about a model that Decoder runs."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from onchip import _core
from onchip._arrays import Array, view

Content = dict[str, Any]

# What transformers takes for a key that a config leaves out.
_QWEN = {"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096}
_DEFAULTS: dict[str, Content] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    },
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
}
# The values of onchip_rope_scaling. Dynamic scaling begins only past the context.
_SCALINGS = {"default": 0, "dynamic": 0, "linear": 1, "llama3": 2, "yarn": 3}
# Some sizes are allocated before any tensor can contradict them.
_MOST_SIZE, _MOST_TOKENS = 2**16, 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Config:
    q_heads: int
    kv_heads: int
    head_dim: int
    context: int
    norm_eps: float
    inv_freq: Array
    rope_factor: float
    windows: list[int]  # of each layer; 0 for none
    biased: tuple[str, ...]  # the ends of the names of the linear layers that must have a bias
    norms_heads: bool
    tied: bool


def refusal(what: str) -> ValueError:
    return ValueError(f"{what}, which Decoder does not run; use onchip.from_pretrained")


def check_architecture(name: Any) -> None:
    if not isinstance(name, str) or name not in _DEFAULTS:
        raise refusal(f"its architecture is {name!r} and not one of {', '.join(_DEFAULTS)}")


def parse(content: Content) -> Config:
    kind = content.get("model_type")
    check_architecture(kind)
    content = _DEFAULTS[str(kind)] | content
    if not any(
        str(name).endswith("ForCausalLM")
        for name in content.get("architectures") or ["ForCausalLM"]
    ):
        raise refusal(f"it is a {content['architectures'][0]}")
    if (activation := content.get("hidden_act", "silu")) not in ("silu", "swish"):
        raise refusal(f"its activation is {activation!r}")
    if content.get("is_causal") is False:
        raise refusal("its attention is not causal")
    if content.get("per_layer_config"):
        raise refusal("it has a per_layer_config")
    q_heads = _count(content, "num_attention_heads")
    head_dim = _count(content, "head_dim", _count(content, "hidden_size") // q_heads)
    inv_freq, rope_factor, context = _rope(content, head_dim)
    return Config(
        q_heads=q_heads,
        kv_heads=_count(content, "num_key_value_heads", q_heads),
        head_dim=head_dim,
        context=context,
        norm_eps=_number(content, "rms_norm_eps", 1e-6),
        inv_freq=inv_freq,
        rope_factor=rope_factor,
        windows=_windows(content),
        biased=_biased(content),
        norms_heads=kind == "qwen3",
        tied=bool(content.get("tie_word_embeddings")),
    )


def _number(content: Content, key: str, default: float | None = None) -> float:
    value = default if content.get(key) is None else content[key]
    if not isinstance(value, int | float) or not 0 < value < 2**31:
        found = "missing" if value is None else repr(value)
        raise ValueError(f"{key} is {found}, but must be a positive number below 2**31")
    return value


def _count(content: Content, key: str, default: int | None = None, most: int = _MOST_SIZE) -> int:
    value = _number(content, key, default)
    if value != int(value) or value > most:
        raise ValueError(f"{key} is {value}, but must be a whole number up to {most}")
    return int(value)


def _biased(content: Content) -> tuple[str, ...]:
    kind = content["model_type"]
    names = ["q", "k", "v"] if kind == "qwen2" else []
    if kind in ("llama", "qwen3") and content.get("attention_bias"):
        names += ["q", "k", "v", "o"]
    if kind == "llama" and content.get("mlp_bias"):
        names += ["gate", "up", "down"]
    return tuple(f".{name}_proj" for name in names)


def _windows(content: Content) -> list[int]:
    kind, layers = content["model_type"], range(_count(content, "num_hidden_layers"))
    slides = kind == "mistral" or (kind != "llama" and content.get("use_sliding_window"))
    if not slides or content["sliding_window"] is None:
        return [0] * len(layers)
    window = _count(content, "sliding_window", most=_MOST_TOKENS)
    if (types := content.get("layer_types")) is None:
        first = 0 if kind == "mistral" else content.get("max_window_layers", 28)
        return [window * (i >= first) for i in layers]
    if others := set(types) - {"full_attention", "sliding_attention"}:
        raise refusal(f"it has layers of type {others.pop()!r}")
    if len(types) != len(layers):
        raise ValueError(f"layer_types has {len(types)} entries for {len(layers)} layers")
    return [window * (each == "sliding_attention") for each in types]


def _rope(content: Content, head_dim: int) -> tuple[Array, float, int]:
    """The inverse frequencies, the attention factor and the context."""
    rope = dict(content.get("rope_scaling") or content.get("rope_parameters") or {})
    kind = rope.get("rope_type", rope.get("type", "default"))
    if any(isinstance(each, dict) for each in rope.values()):
        raise refusal("its rotary settings depend on the layer")
    if kind not in _SCALINGS:
        raise refusal(f"its rotary scaling is {kind!r}")
    if (content | rope).get("partial_rotary_factor") not in (None, 1):
        raise refusal("it rotates only part of each head")
    context = _count(content, "max_position_embeddings", most=_MOST_TOKENS)
    # transformers prefers one that stands outside the rotary settings.
    key = "original_max_position_embeddings"
    original = _count(content if content.get(key) else rope, key, context, _MOST_TOKENS)
    factor = _number(rope, "factor", {"default": 1, "yarn": context / original}.get(kind))
    turns, attention_factor = (0.0, 0.0), 1.0
    if kind == "llama3":
        turns = _number(rope, "low_freq_factor"), _number(rope, "high_freq_factor")
    elif kind == "yarn":
        turns = _number(rope, "beta_slow", 1), _number(rope, "beta_fast", 32)
        attention_factor = _number(rope, "attention_factor", _yarn_factor(rope, factor))
        # Qwen's instructions add YaRN to a config and leave its context as it was.
        context = max(context, int(factor * original))
    theta = _number(rope, "rope_theta", content.get("rope_theta") or 10000)
    inv_freq = np.empty(head_dim // 2, np.float32)
    settings = theta, factor, original, *turns, _SCALINGS[kind], bool(rope.get("truncate", True))
    _core.rope_frequencies(*settings, view("Decoder", "inv_freq", inv_freq))
    return inv_freq, attention_factor, context


def _yarn_factor(rope: Content, factor: float) -> float:
    growth = 0.1 * math.log(max(factor, 1))
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        return (1 + growth * _number(rope, "mscale")) / (
            1 + growth * _number(rope, "mscale_all_dim")
        )
    return 1 + growth
