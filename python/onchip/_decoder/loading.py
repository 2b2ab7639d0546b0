"""From a checkpoint to a Model, a layer at a time."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from onchip import _core, _devices
from onchip._arrays import CPU, Array, dtype_name, numpy_dtype
from onchip._checkpoint import Source, gguf_model, open_checkpoint, pack, tracked
from onchip._checkpoint.entries import Checkpoint, CheckpointError, Entry, blaming, read_json
from onchip._decoder import config as configs
from onchip._decoder.model import Layer, Model, Projection
from onchip._weight import Weight, quantize_plain

_GPU_DTYPES = "bfloat16", "float16"
_CPU_DTYPES = *_GPU_DTYPES, "float32"


class Loader:
    def __init__(self, source: Source, revision: str | None, device: int, dtype: Any) -> None:
        known = _CPU_DTYPES if device == CPU else _GPU_DTYPES
        if dtype is not None and dtype_name(dtype) not in known:
            raise TypeError(
                f"Decoder: dtype is {dtype_name(dtype)}; on {_devices.name_of(device)}, "
                f"pass {' or '.join(known)}"
            )
        checkpoint = open_checkpoint(source, revision, False, gguf_model.rotary_halves)
        self._path, self._device = checkpoint.path, device
        file, content, self._entries = _describe(checkpoint)
        with blaming(file):
            self._config = configs.parse(content)
        checkpoint.check()
        self.stop_tokens = _stop_tokens(file, content)
        stored = content.get("dtype") or content.get("torch_dtype")
        self.dtype = dtype_name(dtype or ("bfloat16" if stored == "bfloat16" else "float16"))
        self.quantized_on_load: list[str] = []

    def load(self, progress: bool) -> Model:
        numbered = list(enumerate(self._config.windows))
        layers = [
            self._layer(f"model.layers.{i}.", window) for i, window in tracked(numbered, progress)
        ]
        table = self._table("model.embed_tokens.weight")
        embeddings = table
        if isinstance(table, Weight):
            embeddings = self._activations(np.asarray(table.to("cpu").dequantize()))
        tied = self._config.tied and "lm_head.weight" not in self._entries
        head = table if tied else self._table("lm_head.weight")
        norm = self._input_norm("model.norm.weight")
        for name, entry in self._entries.items():
            if not name.endswith("rotary_emb.inv_freq"):  # old checkpoints saved it
                raise entry.error("the config's model has no such tensor")
        with blaming(self._path):
            return Model(self._config, embeddings, layers, norm, head, self._device)

    def _layer(self, prefix: str, window: int) -> Layer:
        def head_norm(name: str) -> Array | None:
            if not self._config.norms_heads:
                return None
            return self._placed(self._norm(f"{prefix}self_attn.{name}.weight"))

        def linear(*names: str) -> Projection:
            return self._projection([self._read(prefix + name) for name in names])

        with blaming(self._path, prefix[:-1]):
            return Layer(
                attention_norm=self._input_norm(f"{prefix}input_layernorm.weight"),
                qkv=self._qkv(prefix),
                q_norm=head_norm("q_norm"),
                k_norm=head_norm("k_norm"),
                o=linear("self_attn.o_proj"),
                mlp_norm=self._input_norm(f"{prefix}post_attention_layernorm.weight"),
                gate_up=linear("mlp.gate_proj", "mlp.up_proj"),
                down=linear("mlp.down_proj"),
                window=window,
            )

    def _qkv(self, prefix: str) -> list[Projection]:
        parts = [self._read(f"{prefix}self_attn.{name}_proj") for name in "qkv"]
        try:
            return [self._projection(parts)]
        except ValueError:  # their groups differ, as where GGUF gives v more bits
            return [self._projection([part]) for part in parts]

    def _projection(self, parts: list[tuple[_core.Plain, Array | None]]) -> Projection:
        """Two parts are gate and up, and three are q, k and v."""
        plains, gated = [plain for plain, _ in parts], len(parts) == 2
        joined = plains[0]
        if plains[1:]:
            joined = _core.interleave(*plains) if gated else _core.concat(plains)
        weight = Weight(joined, self._device, from_torch=False)
        if all(bias is None for _, bias in parts):
            return Projection(weight)
        biases = [
            np.zeros(plain.form().n, np.float32) if bias is None else bias.astype(np.float32)
            for plain, bias in parts
        ]
        bias = np.stack(biases, 1).ravel() if gated else np.concatenate(biases)
        return Projection(weight, self._placed(bias))

    def _read(self, module: str) -> tuple[_core.Plain, Array | None]:
        entry = self._take(f"{module}.weight")
        plain = entry.load()
        if not entry.quantized:
            with blaming(entry.file, entry.name):
                plain = quantize_plain(plain)
            self.quantized_on_load.append(entry.name)
        if f"{module}.bias" not in self._entries and not module.endswith(self._config.biased):
            return plain, None
        bias, n = self._take(f"{module}.bias"), plain.form().n
        if bias.shape != (n,):
            raise bias.error(f"it has shape {list(bias.shape)}, but its layer needs [{n}]")
        return plain, bias.load()

    def _table(self, name: str) -> Weight | Array:
        entry = self._take(name)
        if entry.quantized:
            return pack(entry, entry.load(), self._device, use_torch=False)
        return self._activations(entry.load())

    def _activations(self, array: Array) -> Array:
        return self._placed(array.astype(numpy_dtype(self.dtype), copy=False))

    def _input_norm(self, name: str) -> Array:
        """A GPU's linear fuses a norm only if it is in the type of x."""
        weights = self._norm(name)
        return weights if self._device == CPU else self._activations(weights)

    def _norm(self, name: str) -> Array:
        entry = self._take(name)
        if entry.quantized:
            raise entry.error("it is quantized, but a norm must be dense")
        return entry.load()

    def _placed(self, array: Array) -> Array:
        return _devices.place(array, self._device)

    def _take(self, name: str) -> Entry:
        if name not in self._entries:
            raise CheckpointError(f"{self._path}: {name}: it is missing")
        return self._entries.pop(name)


def _describe(checkpoint: Checkpoint) -> tuple[Path, configs.Content, dict[str, Entry]]:
    """The file that holds the config, its content, and the tensors under transformers' names."""
    if checkpoint.metadata is not None:
        with blaming(checkpoint.path):
            configs.check_architecture(checkpoint.metadata.get("general.architecture"))
        return checkpoint.path, *gguf_model.translate(checkpoint, checkpoint.metadata)
    file = checkpoint.config_file()
    return file, read_json(file), {entry.name: entry for entry in checkpoint.entries}


def _stop_tokens(file: Path, content: configs.Content) -> tuple[int, ...]:
    generation = file.with_name("generation_config.json")
    if file.suffix == ".json" and generation.exists():
        content = content | read_json(generation)
    ends = content.get("eos_token_id")
    tokens = tuple(ends) if isinstance(ends, list) else () if ends is None else (ends,)
    if not all(isinstance(token, int) for token in tokens):
        raise CheckpointError(f"{file.parent}: eos_token_id is {ends!r}, but must hold token ids")
    return tokens
