"""Generating tokens with a Llama-family model, without PyTorch or transformers."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from onchip import _core, _devices
from onchip._arrays import Array, as_integer
from onchip._checkpoint import Source
from onchip._decoder.batch import Batch
from onchip._decoder.steps import Step, steps_of
from onchip._tokens import run_sample, sampling_of

_OP = "generate"


class Decoder:
    """A Llama, Mistral, Qwen2 or Qwen3 model from a folder, a file or the hub.

    Dense linear layers are rounded to 4 bits as by `onchip.quantize`; `quantized_on_load` names
    them. `dtype` is that of activations and the cache: by default bfloat16 if the config says so,
    else float16. float32 is for the CPU only.
    """

    __module__ = "onchip"

    def __init__(
        self,
        path_or_hub_id: Source,
        *,
        device: Any = "cpu",
        dtype: Any = None,
        revision: str | None = None,
        progress: bool = True,
    ) -> None:
        from onchip._decoder.loading import Loader

        index = _devices.resolve_for_torch("Decoder", device)
        _core.check_decoder_device(index)
        loader = Loader(path_or_hub_id, revision, index, dtype)
        self._model = loader.load(progress)
        self.device = _devices.name_of(index)
        self.dtype = loader.dtype
        self.context = self._model.config.context
        self.stop_tokens = loader.stop_tokens
        self.quantized_on_load = tuple(loader.quantized_on_load)

    def generate(
        self,
        ids: Iterable[Any],
        max_new_tokens: int = 256,
        temperature: float = 0.0,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_tokens: Iterable[int] | None = None,
        return_logits: bool = False,
    ) -> Iterator[Any]:
        """Yields the ids that follow `ids`, up to a stop token, which is the last, or the context.

        For a list of prompts it yields a list at each step, with None for a sequence that has
        ended. With `return_logits`, it yields pairs of that and the float32 logits.

        On a GPU, all work goes to the stream that is current when the first token is asked for.
        """
        items = _listed("ids", ids)
        batched = bool(items) and isinstance(items[0], Iterable) and not isinstance(items[0], str)
        prompts = [self._prompt(each) for each in (items if batched else [items])]
        if (most := as_integer(_OP, "max_new_tokens", max_new_tokens)) < 0:
            raise ValueError(f"{_OP}: max_new_tokens is {most}; pass 0 or more")
        stops = _listed("stop_tokens", self.stop_tokens if stop_tokens is None else stop_tokens)
        stops = [as_integer(_OP, "a stop token", token, bits=32) for token in stops]
        seed = secrets.randbits(64) if seed is None else seed
        sampling = sampling_of(_OP, temperature, top_k, top_p, seed)
        run_sample(np.empty((0, 1), np.float32), None, sampling)  # refuses now what a step would

        # The last new token is never fed back, so it needs no room.
        counts = [min(most, self.context + 1 - len(prompt)) for prompt in prompts]
        capacities = [len(p) + max(count - 1, 0) for p, count in zip(prompts, counts, strict=True)]

        def results() -> Iterator[Any]:
            if most == 0:
                return
            batch = Batch(self._model, capacities, sampling, stops, return_logits)
            for index, prompt in enumerate(prompts):
                batch.prefill(index, prompt)
            # Only the context can cut a sequence short of these steps, and the device knows it.
            with contextlib.closing(steps_of(batch, max(counts))) as steps:
                for tokens, logits in self._until_ends(steps, counts, stops):
                    result = tokens if batched else tokens[0]
                    if logits is None:
                        yield result
                    else:
                        yield result, logits if batched else logits[0]

        return results()

    def _prompt(self, ids: Any) -> list[int]:
        ids = _listed("a prompt", ids)
        if not 1 <= len(ids) <= self.context:
            raise ValueError(
                f"{_OP}: a prompt has {len(ids)} tokens; pass from 1 to {self.context}, "
                "the model's context"
            )
        prompt = [as_integer(_OP, "a token", token) for token in ids]
        for token in min(prompt), max(prompt):
            if not 0 <= token < self._model.vocabulary:
                raise ValueError(
                    f"{_OP}: a token is {token}; pass ids from 0 to {self._model.vocabulary - 1}"
                )
        return prompt

    def _until_ends(
        self, steps: Iterator[Step], counts: list[int], stops: list[int]
    ) -> Iterator[tuple[list[int | None], Array | None]]:
        """`counts` are the tokens that each sequence may still get."""
        while any(counts):
            chosen, logits = next(steps)
            tokens: list[int | None] = []
            for index, token in enumerate(chosen):
                tokens.append(token if counts[index] else None)
                if counts[index] and token < 0:
                    raise RuntimeError(
                        f"{_OP}: the logits are not finite; the weights hold a NaN, or the "
                        f"activations overflow {self.dtype} and need another dtype"
                    )
                counts[index] = 0 if token in stops else max(counts[index] - 1, 0)
            yield tokens, logits


def _listed(name: str, value: Any) -> list[Any]:
    items = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(items, Iterable):
        raise TypeError(f"{_OP}: {name} is {value!r}; pass a list of token ids")
    return list(items)
