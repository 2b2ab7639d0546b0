"""Telling whether the installed transformers writes a family's layers as the fused one assumes."""

from __future__ import annotations

import ast
import functools
import hashlib
import importlib
import inspect
import re
import textwrap
from typing import Any, NamedTuple

from transformers.activations import ACT2CLS

NAMES = "llama", "mistral", "qwen2", "qwen3"

# What `_digest` gives for the code that `_layer` was written against. Qwen3 norms its heads.
_DIGESTS = {
    "DecoderLayer": {"f4521de72b26"},
    "Attention": {"58cbbf21688d", "b08d9a5e6e4a"},
    "MLP": {"5310b873cc8c"},
    "RMSNorm": {"f632e77429ba"},
}


class Family(NamedTuple):
    """The classes whose work the fused layer does."""

    layer: Any
    attention: Any
    mlp: Any
    norm: Any
    activation: Any


def module_of(name: str) -> str:
    return f"transformers.models.{name}.modeling_{name}"


def family_named(name: str) -> Family | None:
    """None for another family, or if this one's code was changed or patched."""
    if name not in NAMES:
        return None
    code = importlib.import_module(module_of(name))
    kinds: dict[str, Any] = {role: getattr(code, name.title() + role, None) for role in _DIGESTS}
    if all(kind and _digest(kind.forward, role) in _DIGESTS[role] for role, kind in kinds.items()):
        return Family._make([*kinds.values(), ACT2CLS["silu"]])
    return None


@functools.cache
def _digest(forward: Any, role: str) -> str | None:
    """Of a function's statements. Attention still runs, so only what touches its ends counts."""
    forward = inspect.unwrap(forward, stop=lambda each: not _is_transformers(each))
    if not _is_transformers(forward):
        return None
    try:
        source = textwrap.dedent(inspect.getsource(forward))
    except OSError:
        return None
    function: Any = ast.parse(source).body[0]
    statements = [ast.get_source_segment(source, each) or "" for each in function.body]
    if role == "Attention":
        ends = [each for each in statements if re.search("hidden_states|_proj|return", each)]
        statements = ends + statements[-2:]
    text = re.sub(r"#.*|[\s,]", "", ";".join(statements)).replace("past_key_values", "cache")
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _is_transformers(function: Any) -> bool:
    """Or of `kernels`, whose decorators it uses. A wrapper copies `__module__`, but not globals."""
    module: str = getattr(function, "__globals__", {}).get("__name__", "")
    return module.startswith(("transformers.", "kernels."))
