"""Whole decode steps, on random weights in the shapes of real models, with a dense output head."""

from __future__ import annotations

import argparse
import copy
import statistics
import time
from typing import Any

import numpy as np
from rich.console import Console

from onchip import _core, _devices, _samples, reference
from onchip._arrays import Array, numpy_dtype
from onchip._decoder import config
from onchip._decoder.batch import Batch
from onchip._decoder.model import Layer, Model, Projection
from onchip.bench import report, shapes, timing
from onchip.bench.report import Row

# Layers, the size of a head, and the vocabulary.
_MODELS = {
    "SmolLM2-135M": (30, 64, 49152),
    "Qwen2.5-0.5B": (24, 64, 151936),
    "Llama-3.2-1B": (16, 64, 128256),
    "Qwen3-4B": (36, 128, 151936),
    "Qwen2.5-7B": (28, 128, 152064),
    "Llama-3-8B": (32, 128, 128256),
}
_COLUMNS = {
    "model": "model",
    "batch": "batch",
    "us": "layer",
    "limit_us": "its limit",
    "step_us": "step",
    "tokens_per_s": "tokens/s",
}
_STEPS = 16
_DISTINCT_TOKENS = 256  # the table repeats them, as drawing it all would take seconds
_ROUNDINGS = 4  # a layer rounds its activations several times


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", choices=_MODELS, nargs="+", default=["SmolLM2-135M", "Llama-3.2-1B"])
    add("--batch", type=shapes.positive, nargs="+", default=[1, 16], help="default: 1 16")
    add("--context", type=shapes.positive, default=2048, help="tokens in the cache (2048)")
    add("--layers", type=shapes.positive, help="fewer than the model's, to save memory")


def measure(console: Console, args: argparse.Namespace, device: str) -> list[Row]:
    _core.check_decoder_device(_devices.resolve(device))
    rate, rows = timing.read_bytes_per_us(device), []
    for name in args.model:
        subject = _Subject(name, args.dtype, device)
        subject.check()
        num_layers = args.layers or _MODELS[name][0]
        model = subject.model(num_layers)
        for size in args.batch:
            layer_us, step_us = subject.times(model, size, args.context)
            cache_bytes = size * model.core.page_bytes(args.context) / num_layers
            rows.append(
                {
                    "model": name,
                    "layers": num_layers,
                    "batch": size,
                    "context": args.context,
                    "us": layer_us,
                    "limit_us": (sum(w.nbytes for w in subject.weights) + cache_bytes) / rate,
                    "peers_us": {},
                    "step_us": step_us,
                    "tokens_per_s": 1e6 * size / step_us,
                }
            )
    console.print(report.table_of(_COLUMNS, rows, f"microseconds at {args.context} tokens"))
    return rows


def plot(rows: list[Row]) -> Any:
    figure, panels = report.panels([row | {"m": row["batch"]} for row in rows])
    for axes, own in panels:
        report.plot_times(axes, [row["model"] for row in own], own)
    return figure


class _Subject:
    def __init__(self, name: str, dtype: str, device: str) -> None:
        self._name, self._dtype, self._device = name, dtype, _devices.resolve(device)
        _, self._dim, vocabulary = _MODELS[name]
        (self._hidden, qkv_size), (q_size, _), *_ = shapes.MODELS[name]
        self._heads = q_size // self._dim, (qkv_size - q_size) // (2 * self._dim)
        layers = (_samples.Layer(_samples.LayerSpec(k, n)) for k, n in shapes.MODELS[name])
        self.weights = [layer.weight.to(device) for layer in layers]
        self._rows = self._random(_DISTINCT_TOKENS, self._hidden)
        self._table = self._placed(np.resize(self._rows, (vocabulary, self._hidden)))
        self._norm = self._placed(np.ones(self._hidden, np.float32))

    def model(self, num_layers: int) -> Model:
        """Each layer has its own copy, so that no cache can serve it."""
        content = {
            "model_type": "llama",
            "hidden_size": self._hidden,
            "head_dim": self._dim,
            "num_attention_heads": self._heads[0],
            "num_key_value_heads": self._heads[1],
            "num_hidden_layers": num_layers,
            "max_position_embeddings": 2**30,
        }
        layers = []
        for _ in range(num_layers):
            qkv, o, gate_up, down = (Projection(copy.copy(w)) for w in self.weights)
            layers.append(Layer(self._norm, [qkv], None, None, o, self._norm, gate_up, down, 0))
        table = self._table
        return Model(config.parse(content), table, layers, self._norm, table, self._device)

    def check(self) -> None:
        model, prompt = self.model(1), [3, 1, 4]
        batch = Batch(model, [len(prompt)], keeps_logits=True)
        batch.prefill(0, prompt)
        batch.step()
        assert batch.logits is not None
        exact = self._exact_logits(prompt, model.config.inv_freq)
        error = _samples.relative_error(batch.logits[:, :_DISTINCT_TOKENS], exact)
        if not error <= _ROUNDINGS * _samples.TOLERANCES[self._dtype]:
            raise RuntimeError(f"onchip is wrong on a layer of {self._name}: error {error:.1e}")

    def times(self, model: Model, size: int, context: int) -> tuple[float, float]:
        """Microseconds for a layer, and for a whole step as the host sees it."""
        batch = Batch(model, [context + _STEPS] * size)
        batch.cache.reshape(-1, 64)[:] = self._placed(self._random(64).view(np.uint8)[:64])
        for index in range(size):
            batch.resume(index, index % _DISTINCT_TOKENS, context)
        all_layers_us = timing.time_us([[batch.run_layers]], _devices.name_of(self._device))
        times = []
        for _ in range(_STEPS):
            start = time.perf_counter()
            tokens = batch.step()
            times.append(1e6 * (time.perf_counter() - start))
            # A sequence that has ended would cost no attention.
            if min(tokens) < 0:
                raise RuntimeError(f"the activations of {self._name} overflow {self._dtype}")
        return all_layers_us / len(model.config.windows), statistics.median(times)

    def _exact_logits(self, prompt: list[int], inv_freq: Array) -> Array:
        def linear(x: Array, index: int, **fusions: Any) -> Array:
            return reference.linear(x, self.weights[index], **fusions).astype(np.float32)

        x, (q_heads, kv_heads) = self._rows[prompt], self._heads
        heads = linear(x, 0, norm=self._norm).reshape(1, len(x), -1, self._dim).swapaxes(1, 2)
        q, k, v = np.split(heads, [q_heads, q_heads + kv_heads], axis=1)
        pages = np.zeros_like(k), np.zeros_like(v), np.array([[0]]), np.array([len(x)])
        attended = reference.paged_attention(q, *pages, k=k, v=v, inv_freq=inv_freq)
        x = linear(attended[:, :, -1].reshape(1, -1).astype(np.float32), 1, residual=x[-1:])
        x = linear(linear(x, 2, norm=self._norm, activation="swiglu"), 3, residual=x)
        return reference.output_head(x, self._rows, norm=self._norm)

    def _random(self, *shape: int) -> Array:
        return _samples.activations(shape, "float32", "cpu").astype(numpy_dtype(self._dtype))

    def _placed(self, array: Array) -> Array:
        return _devices.place(array, self._device)
