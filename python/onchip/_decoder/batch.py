"""The memory and the progress of sequences that are generated together."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onchip import _core, _devices
from onchip._arrays import Array, optional_view
from onchip._decoder.model import Model

_GREEDY = 0.0, 0, 1.0, 0
_PAGE_SLOTS = 64
# Prompts go through in pieces, which bounds the scratch memory and lets Ctrl-C in.
_PREFILL_TOKENS = 256


class Batch:
    """Sequence b has room for capacities[b] tokens. Nothing is allocated for a step."""

    def __init__(
        self,
        model: Model,
        capacities: Sequence[int],
        sampling: _core.Sampling = _GREEDY,
        stop_tokens: Sequence[int] = (),
        keeps_logits: bool = False,
    ) -> None:
        self._model, self._sampling = model, sampling
        table = _page_table(capacities, model.config.windows)
        self._cache_bytes = (int(table.max()) + 1) * model.core.page_bytes(_PAGE_SLOTS)
        self.cache, self._cache_address = _devices.allocate(model.device, self._cache_bytes)
        self._scratch_bytes = 0
        self._table = self._placed(table)
        self._stop_tokens = self._placed(stop_tokens)
        self._tokens = self._placed([[-1]] * len(table))
        self._lengths = self._placed([0] * len(table))
        shape = len(table), model.vocabulary
        self.logits = (
            _devices.place(np.empty(shape, np.float32), model.device) if keeps_logits else None
        )
        self._reserve(len(table), 1)
        self._next = self._tokens[:, 0]
        self._step = views_of(
            self._tokens, self._table, self._lengths, self.logits, self._next, self._stop_tokens
        )

    def prefill(self, index: int, prompt: Sequence[int]) -> None:
        """Alone, so that no work goes into padding. Its last token is left to `step`."""
        for first in range(0, len(prompt) - 1, _PREFILL_TOKENS):
            end = min(first + _PREFILL_TOKENS, len(prompt) - 1)
            tokens, lengths = self._placed([prompt[first:end]]), self._placed([end])
            self._reserve(1, end - first)
            self._run(views_of(tokens, self._table[index : index + 1], lengths))
        self.resume(index, prompt[-1], len(prompt))

    def resume(self, index: int, token: int, length: int) -> None:
        """The next step gives sequence `index` this token, as the last of `length`."""
        self._tokens[index], self._lengths[index] = token, length

    def step(self) -> list[int]:
        """Each sequence's next token; -1 for one that had ended or whose logits are not finite."""
        self._run(self._step)
        result: list[int] = self._next.tolist()
        return result

    def run_layers(self) -> None:
        """A step without the head, which moves no sequence on; for benchmarks."""
        self._run(views_of(self._tokens, self._table, self._lengths))

    def _reserve(self, batch: int, num_tokens: int) -> None:
        if (needed := self._model.core.scratch_bytes(batch, num_tokens)) > self._scratch_bytes:
            self._scratch, self._scratch_address = _devices.allocate(self._model.device, needed)
            self._scratch_bytes = needed

    def _run(self, views: tuple[_core.View | None, ...]) -> None:
        self._model.core.run(
            views,
            self._cache_address,
            self._cache_bytes,
            _PAGE_SLOTS,
            self._scratch_address,
            self._scratch_bytes,
            self._sampling,
            _devices.current_stream(self._model.device),
        )

    def _placed(self, values: Array) -> Array:
        return _devices.place(np.array(values, np.int32), self._model.device)


def views_of(
    tokens: Array,
    table: Array,
    lengths: Array,
    logits: Array = None,
    chosen: Array = None,
    stop_tokens: Array = None,
) -> tuple[_core.View | None, ...]:
    """The tensors of onchip_decoder_call."""
    tensors = tokens, table, lengths, logits, chosen, stop_tokens
    return tuple(optional_view("Decoder", "a tensor", each) for each in tensors)


def _page_table(capacities: Sequence[int], windows: Sequence[int]) -> Array:
    """Where every layer has a window, a sequence goes round a ring of pages."""
    most = max(windows) + _PREFILL_TOKENS if all(windows) else max(capacities)
    counts = -(-np.minimum(capacities, most)[:, None] // _PAGE_SLOTS)
    firsts = np.cumsum(counts, axis=0) - counts
    return firsts + np.arange(-(-max(capacities) // _PAGE_SLOTS)) % counts
