"""The quantization config in its many spellings, and what it says of each layer.

Its lists of unquantized layers are not needed: a layer's tensors show whether it is quantized.
"""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path
from typing import Any

from onchip._checkpoint.entries import blaming, read_json

Options = dict[str, Any]

# The first that exists overrides config.json. It may name no method.
_SIDE_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
_SYNONYMS = {
    "w_bit": "bits",
    "q_group_size": "group_size",
    "method": "quant_method",
    "checkpoint_format": "format",
}
_KINDS = {
    bool: "true or false",
    int: "an integer",
    str: "a string",
    dict: "an object",
    list: "a list",
}


@dataclasses.dataclass(frozen=True)
class Scheme:
    """How one layer is stored."""

    method: str
    group_size: int | None
    symmetric: bool | None = None  # None if the config cannot tell
    act_order: bool = False
    version: int = 1
    trusted_zeros: bool = False  # its producer is known not to damage them


@dataclasses.dataclass(frozen=True)
class Config:
    file: Path | None
    options: Options

    @classmethod
    def of(cls, file: Path, options: Any) -> Config:
        return cls(file, _normalized(options, _SYNONYMS))

    @property
    def method(self) -> str:
        return str(self.options.get("quant_method", "")).replace("_", "-")

    def refusal(self) -> str:
        """Why no layer can run, if that is so."""
        if self.file is None:
            return ""
        if self.method not in ("gptq", "awq", "compressed-tensors"):
            return (
                f"{self.file.name} has quant_method {self.options.get('quant_method')!r}; "
                "onchip runs gptq, awq and compressed-tensors"
            )
        for key in "rotation", "transform_config":
            if self.options.get(key):
                return f"{self.file.name} has a {key}; onchip does not run rotated weights"
        return ""

    def scheme_of(self, module: str) -> Scheme:
        """Raises ValueError if onchip cannot run the layer."""
        if self.file is None:
            raise ValueError(
                "it is quantized, but the folder has no quantization_config in config.json, "
                f"and no {' or '.join(_SIDE_FILES)}"
            )
        if reason := self.refusal():
            raise ValueError(reason)
        try:
            if self.method == "compressed-tensors":
                return _compressed_scheme(self.options, module)
            options = self.options | _overrides(self.options, module)
            _require(options, "bits", 4)
            _require(options, "pack_dtype", "int32", "torch.int32")
            return (_awq_scheme if self.method == "awq" else _gptq_scheme)(options)
        except ValueError as error:
            raise ValueError(f"in the {self.method} config of {self.file.name}, {error}") from None


def read_config(folder: Path) -> Config:
    config = Config(None, {})
    if (file := folder / "config.json").exists():
        with blaming(file):
            model = _normalized(read_json(file))
            for holder in model, _normalized(_get(model, "text_config", dict, {})):
                for key in "quantization_config", "compression_config":
                    if config.file is None and (found := _get(holder, key, dict)):
                        config = Config.of(file, found)
    for name, method in _SIDE_FILES.items():
        if (file := folder / name).exists():
            with blaming(file):
                side = _normalized(read_json(file), _SYNONYMS)
                # No tensor would show which of these is right.
                for key in side.keys() & config.options.keys() & {"quant_method", "format"}:
                    if side[key] != config.options[key]:
                        raise ValueError(
                            f"{key} is {side[key]!r}, but config.json has {config.options[key]!r}"
                        )
            return Config(file, {"quant_method": method} | config.options | side)
    return config


def _normalized(options: Any, synonyms: dict[str, str] | None = None) -> Options:
    """Keys and strings in lower case, and no nulls. Lists and objects, which name layers, stay."""
    if not isinstance(options, dict):
        raise ValueError(f"{options!r} stands where an object belongs")
    result: Options = {}
    for key, value in options.items():
        key = (synonyms or {}).get(key.lower(), key.lower())
        if isinstance(value, str):
            value = value.lower()
        elif isinstance(value, float) and value.is_integer():
            value = int(value)
        if (
            value is not None
            and (first := result.setdefault(key, value)) is not value
            and first != value
        ):
            raise ValueError(f"{key} is given as both {first!r} and {value!r}")
    return result


def _get(options: Options, key: str, kind: type, default: Any = None) -> Any:
    if key in options and type(options[key]) is not kind:
        raise ValueError(f"{key} is {options[key]!r}, where {_KINDS[kind]} belongs")
    return options.get(key, default)


def _require(options: Options, key: str, *allowed: Any) -> Any:
    """The first allowed value is the default."""
    value = _get(options, key, type(allowed[0]), allowed[0])
    if value not in allowed:
        raise ValueError(f"{key} is {value!r}; onchip runs {' or '.join(map(repr, allowed))}")
    return value


def _matches(pattern: str, module: str) -> bool:
    try:
        return re.match(pattern, module) is not None
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None


def _overrides(options: Options, module: str) -> Options:
    for pattern, changes in _get(options, "dynamic", dict, {}).items():
        if not pattern.startswith("-:") and _matches(pattern.removeprefix("+:"), module):
            return _normalized(changes, _SYNONYMS)
    return {}


def _gptq_scheme(options: Options) -> Scheme:
    _require(options, "is_marlin_format", False)
    meta = options.get("meta")
    return Scheme(
        "gptq",
        _get(options, "group_size", int),
        symmetric=_get(options, "sym", bool, True),
        act_order=_get(options, "desc_act", bool, False) and not options.get("static_groups"),
        version=2 if _require(options, "format", "gptq", "gptq_v2") == "gptq_v2" else 1,
        trusted_zeros=isinstance(meta, dict) and "gptqmodel" in str(meta.get("quantizer")).lower(),
    )


def _awq_scheme(options: Options) -> Scheme:
    _require(options, "version", "gemm")
    _require(options, "format", "gemm")
    if options.get("backend") in ("llm-awq", "llm_awq"):
        raise ValueError("backend is 'llm-awq'; onchip runs AutoAWQ's version 'gemm'")
    return Scheme("awq", _get(options, "group_size", int, 128))


def _compressed_scheme(options: Options, module: str) -> Scheme:
    group = _group_of(
        [*map(_normalized, _get(options, "config_groups", dict, {}).values())], module
    )
    _require(options | group, "format", "pack-quantized")
    _require(_normalized(_get(options, "sparsity_config", dict, {})), "format", "dense")
    for key in "input_activations", "output_activations":
        if key in group:
            raise ValueError(f"{key} is set; onchip does not quantize activations")
    weights = _normalized(_get(group, "weights", dict, {}))
    _require(weights, "num_bits", 4)
    _require(weights, "type", "int")
    whole_rows = _require(weights, "strategy", "group", "channel") == "channel"
    return Scheme(
        "compressed-tensors",
        -1 if whole_rows else _get(weights, "group_size", int),
        symmetric=_get(weights, "symmetric", bool, True),
        act_order=weights.get("actorder") in (True, "group", "dynamic"),
    )


def _group_of(groups: list[Options], module: str) -> Options:
    """A layer's name beats a regular expression, and that its class, which no file records."""
    targets = {
        str(target): group for group in groups for target in _get(group, "targets", list, [])
    }
    patterns = (t for t in sorted(targets) if t.startswith("re:") and _matches(t[3:], module))
    classes = ["Embedding", "Linear"] if "embed" in module.rpartition(".")[2] else ["Linear"]
    for target in module, *patterns, *classes:
        if target in targets:
            return targets[target]
    if len(groups) == 1:
        return groups[0]
    raise ValueError("none of the config_groups targets it")
