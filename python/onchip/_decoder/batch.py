"""The memory and the progress of sequences that are generated together."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onchip import _core, _devices
from onchip._arrays import CPU, Array, optional_view, view
from onchip._decoder.model import Model

_GREEDY = 0.0, 0, 1.0, 0
_PAGE_SLOTS = 64
# Prompts go through in pieces, which bounds the scratch memory and lets Ctrl-C in.
_CPU_PIECE_TOKENS = 256
_GPU_PIECE_TOKENS = 2048

# Steps take turns to write their tokens, so that one's can be fetched while the next runs.
TURNS = 2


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
        self.device, self.size = model.device, len(capacities)
        self._piece_tokens = _CPU_PIECE_TOKENS if self.device == CPU else _GPU_PIECE_TOKENS
        table = _page_table(capacities, model.config.windows, self._piece_tokens)
        num_pages = int(table.max()) + 1
        self._cache_bytes = num_pages * model.core.page_bytes(_PAGE_SLOTS)
        memory, self._cache_address = _devices.allocate(self.device, self._cache_bytes)
        first = self._cache_address - view("Decoder", "the cache", memory).address
        self.cache = memory[first : first + self._cache_bytes].reshape(num_pages, -1)
        self._scratch_bytes = 0
        self._table = self._placed(table)
        self._stop_tokens = self._placed(stop_tokens) if stop_tokens else None
        self._tokens = [self._placed([-1] * self.size) for _ in range(TURNS)]
        self._lengths = self._placed([0] * self.size)
        shape = self.size, model.vocabulary
        self.logits = (
            _devices.place(np.empty(shape, np.float32), self.device) if keeps_logits else None
        )
        self._reserve(self.size, 1)
        self._steps = [
            views_of(
                tokens[:, None],
                self._table,
                self._lengths,
                self.logits,
                self.chosen(turn),
                self._stop_tokens,
            )
            for turn, tokens in enumerate(self._tokens)
        ]

    def prefill(self, index: int, prompt: Sequence[int]) -> None:
        """Alone, so that no work goes into padding. Its last token is left to the first step."""
        for first in range(0, len(prompt) - 1, self._piece_tokens):
            end = min(first + self._piece_tokens, len(prompt) - 1)
            tokens, lengths = self._placed([prompt[first:end]]), self._placed([end])
            self._reserve(1, end - first)
            self._run(views_of(tokens, self._table[index : index + 1], lengths))
        self.resume(index, prompt[-1], len(prompt))

    def resume(self, index: int, token: int, length: int) -> None:
        """Step 0 gives sequence `index` this token, as the last of `length`."""
        self._tokens[0][index], self._lengths[index] = token, length

    def run_step(self, index: int) -> None:
        """On the current stream. Steps of one turn are the same call."""
        self._run(self._steps[index % TURNS])

    def chosen(self, index: int) -> Array:
        """Where step `index` leaves its tokens."""
        return self._tokens[(index + 1) % TURNS]

    def run_layers(self) -> None:
        """Step 0 without the head, which moves no sequence on; for benchmarks."""
        self._run(views_of(self._tokens[0][:, None], self._table, self._lengths))

    def _reserve(self, batch: int, num_tokens: int) -> None:
        if (needed := self._model.core.scratch_bytes(batch, num_tokens)) > self._scratch_bytes:
            self._scratch, self._scratch_address = _devices.allocate(self.device, needed)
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
            _devices.current_stream(self.device),
        )

    def _placed(self, values: Array) -> Array:
        return _devices.place(np.array(values, np.int32), self.device)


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


def _page_table(capacities: Sequence[int], windows: Sequence[int], piece_tokens: int) -> Array:
    """Where every layer has a window, a sequence goes round a ring of pages."""
    most = max(windows) + piece_tokens if all(windows) else max(capacities)
    counts = -(-np.minimum(capacities, most)[:, None] // _PAGE_SLOTS)
    firsts = np.cumsum(counts, axis=0) - counts
    return firsts + np.arange(-(-max(capacities) // _PAGE_SLOTS)) % counts
