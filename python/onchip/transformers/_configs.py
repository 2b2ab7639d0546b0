"""A checkpoint's model class and configs, as transformers has them."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

import transformers

from onchip._checkpoint import gguf_model
from onchip._checkpoint.entries import Checkpoint, CheckpointError, Entry, blaming, read_json


def describe(checkpoint: Checkpoint) -> tuple[Any, Any, dict[str, Entry]]:
    """The model's config, its generation config if it has one, and its tensors by name."""
    if checkpoint.metadata is not None:
        content, entries = gguf_model.translate(checkpoint, checkpoint.metadata)
        return _model_config(content, checkpoint.path), None, entries
    file = checkpoint.config_file()
    config, generation = _model_config(read_json(file), file), None
    if (file := file.with_name("generation_config.json")).exists():
        with blaming(file):
            generation = transformers.GenerationConfig.from_dict(read_json(file))
    return config, generation, {entry.name: entry for entry in checkpoint.entries}


def _model_config(content: dict[str, Any], file: Path) -> Any:
    """Without its quantization, for which transformers would want another package."""
    model_type = content.get("model_type")
    if not isinstance(model_type, str) or model_type not in transformers.CONFIG_MAPPING:
        raise CheckpointError(
            f"{file}: model_type is {model_type!r}, which transformers {transformers.__version__} "
            "does not have; onchip does not run a checkpoint's own code"
        )
    # transformers interprets some values only when it reads them from a file.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(_dense(content)))
        try:
            return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # its validators raise many kinds
            raise CheckpointError(f"{file}: {error}") from error


def _dense(content: dict[str, Any]) -> dict[str, Any]:
    # Some keys would make transformers fetch code or kernels, or read other files.
    dropped = ("quantization_config", "compression_config", "auto_map", "transformers_weights")
    return {
        key: _dense(value) if isinstance(value, dict) else value
        for key, value in content.items()
        if key.lower() not in dropped and "_implementation" not in key
    }


def model_class(config: Any, path: Path) -> Any:
    """The class that saved the checkpoint, or else the usual one for its type."""
    for name in config.architectures or ():
        found = getattr(transformers, name, None)
        if isinstance(config, getattr(found, "config_class", None) or ()):
            return found
    for classes in transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_MAPPING:
        if type(config) in classes:
            return classes[type(config)]
    raise CheckpointError(f"{path}: transformers has no model for a {type(config).__name__}")
