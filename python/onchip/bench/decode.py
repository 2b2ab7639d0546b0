"""Whole decode steps, on random weights in the shapes of real models, with a dense output head."""

from __future__ import annotations

import argparse
import copy
import itertools
import statistics
import time
from typing import Any

import numpy as np
from rich.console import Console

from onchip import _devices, _samples, output_head, reference
from onchip._arrays import CPU, Array, numpy_dtype
from onchip._decoder import config
from onchip._decoder.batch import TURNS, Batch
from onchip._decoder.model import Layer, Model, Projection
from onchip._decoder.steps import EAGER_STEPS, steps_of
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
_CPU_DEFAULTS = "SmolLM2-135M", "Llama-3.2-1B"
_GPU_DEFAULTS = *_CPU_DEFAULTS, "Llama-3-8B"
_COLUMNS = {
    "model": "model",
    "batch": "batch",
    "us": "layer",
    "limit_us": "its limit",
    "head_us": "head",
    "head_limit_us": "its limit",
    "step_us": "step",
    "step_ratio": "/ parts",
    "tokens_per_s": "tokens/s",
}
_STEPS = 16
_GPU_WARM_UP_STEPS = EAGER_STEPS + 2 * TURNS  # until the graphs exist and the queue is full
_DISTINCT_TOKENS = 256  # the table repeats them, as drawing it all would take seconds
_ROUNDINGS = 4  # a layer rounds its activations several times
_NORM_WEIGHT = 0.25  # with 1, the mean of the random codes overflows float16 over many layers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        choices=_MODELS,
        nargs="+",
        help=f"default: {' '.join(_GPU_DEFAULTS)}, the last on a GPU only",
    )
    add("--batch", type=shapes.positive, nargs="+", default=[1, 16], help="default: 1 16")
    add("--context", type=shapes.positive, default=2048, help="tokens in the cache (2048)")
    add("--layers", type=shapes.positive, help="fewer than the model's, to save memory")


def measure(console: Console, args: argparse.Namespace, device: str) -> list[Row]:
    rate, rows = timing.read_bytes_per_us(device), []
    for name in args.model or (_CPU_DEFAULTS if device == "cpu" else _GPU_DEFAULTS):
        subject = _Subject(name, args.dtype, device)
        subject.check()
        num_layers = args.layers or _MODELS[name][0]
        model = subject.model(num_layers)
        for size in args.batch:
            layer_us, step_us = subject.times(model, size, args.context)
            head_us = subject.head_us(size)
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
                    "head_us": head_us,
                    "head_limit_us": subject.table.nbytes / rate,
                    "step_us": step_us,
                    "step_ratio": step_us / (num_layers * layer_us + head_us),
                    "tokens_per_s": 1e6 * size / step_us,
                }
            )
    title = f"microseconds at {args.context} tokens; a step's parts are its layers and the head"
    console.print(report.table_of(_COLUMNS, rows, title))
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
        self.table = self._placed(np.resize(self._rows, (vocabulary, self._hidden)))
        self._norm = self._placed(np.full(self._hidden, _NORM_WEIGHT, numpy_dtype(dtype)))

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
        table = self.table
        return Model(config.parse(content), table, layers, self._norm, table, self._device)

    def check(self) -> None:
        model, prompt = self.model(1), [3, 1, 4]
        batch = Batch(model, [len(prompt)], keeps_logits=True)
        batch.prefill(0, prompt)
        ((_, logits),) = steps_of(batch, 1)
        assert logits is not None
        exact = self._exact_logits(prompt, model.config.inv_freq)
        error = _samples.relative_error(logits[:, :_DISTINCT_TOKENS], exact)
        if not error <= _ROUNDINGS * _samples.TOLERANCES[self._dtype]:
            raise RuntimeError(f"onchip is wrong on a layer of {self._name}: error {error:.1e}")

    def times(self, model: Model, size: int, context: int) -> tuple[float, float]:
        """Microseconds for a layer, and for a whole step as the host sees it."""
        warm_up = 1 if self._device == CPU else _GPU_WARM_UP_STEPS
        batch = Batch(model, [context + warm_up + _STEPS] * size)
        page = self._random(batch.cache.shape[1] // self._rows.itemsize)
        batch.cache[:] = self._placed(page.view(np.uint8))
        for index in range(size):
            batch.resume(index, index % _DISTINCT_TOKENS, context)
        # One graph holds many passes, and all the layers of a pass share its one embedding.
        all_layers_us = timing.time_us([[batch.run_layers]], _devices.name_of(self._device))
        arrivals = []
        for tokens, _ in steps_of(batch, warm_up + _STEPS):
            arrivals.append(1e6 * time.perf_counter())
            # A sequence that has ended would cost no attention.
            if min(tokens) < 0:
                raise RuntimeError(f"the activations of {self._name} overflow {self._dtype}")
        gaps = (end - start for start, end in itertools.pairwise(arrivals[warm_up - 1 :]))
        return all_layers_us / len(model.config.windows), statistics.median(gaps)

    def head_us(self, size: int) -> float:
        x, device = self._placed(self._random(size, self._hidden)), _devices.name_of(self._device)
        tables = timing.Rotation(self.table, self.table.nbytes, device)
        return timing.time_us([tables.calls(lambda w: output_head(x, w, norm=self._norm))], device)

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
