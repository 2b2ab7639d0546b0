"""Running a batch's steps, and bringing their tokens to the host."""

from __future__ import annotations

import threading
from collections.abc import Generator
from typing import Any

from onchip import _devices
from onchip._arrays import CPU, Array
from onchip._decoder.batch import TURNS, Batch

# Each sequence's token, or -1 if it had ended or its logits are not finite; and any logits.
Step = tuple[list[int], Array | None]

# Capturing costs several steps' time, which a short answer would never win back.
EAGER_STEPS = 8

# PyTorch's record of its graphs is not safe for two captures at once.
_CAPTURE_LOCK = threading.Lock()


def steps_of(batch: Batch, count: int) -> Generator[Step]:
    """Runs no more than `count`, all on the stream that is current at the first."""
    if batch.device == CPU:
        for index in range(count):
            batch.run_step(index)
            logits = None if batch.logits is None else batch.logits.copy()
            yield batch.chosen(index).tolist(), logits
        return

    queue = _Queue(batch)
    try:
        for index in range(min(TURNS, count)):
            queue.push(index)
        for index in range(count):
            step = queue.pop(index)
            if index + TURNS < count:
                queue.push(index + TURNS)
            yield step
    finally:
        queue.drain()


class _Queue:
    """A GPU's steps in flight, one for each turn. Tokens leave on a stream of their own, so that
    no copy stands between two steps.
    """

    def __init__(self, batch: Batch) -> None:
        torch = _devices.import_torch()
        self._batch, self._torch, self._cuda = batch, torch, torch.cuda
        self._stream = torch.cuda.current_stream(batch.device)
        self._copy_stream = torch.cuda.Stream(batch.device)
        self._computed = [torch.cuda.Event() for _ in range(TURNS)]
        self._copied = [torch.cuda.Event() for _ in range(TURNS)]
        self._graphs: list[Any] = [None] * TURNS
        self._logits: list[Array | None] = [None] * TURNS
        with torch.inference_mode(False):  # the caller may leave that mode between steps
            self._tokens = [
                torch.empty(batch.size, dtype=torch.int32, device="cpu", pin_memory=True)
                for _ in range(TURNS)
            ]

    def push(self, index: int) -> None:
        """The last step of the same turn must have been popped."""
        turn = index % TURNS
        with self._cuda.stream(self._stream):
            if index < EAGER_STEPS:
                self._batch.run_step(turn)
            else:
                self._graph(turn).replay()
            if self._batch.logits is not None:
                self._logits[turn] = self._batch.logits.clone()
            self._computed[turn].record(self._stream)

            self._cuda.set_stream(self._copy_stream)  # until the block ends
            self._copy_stream.wait_event(self._computed[turn])
            self._tokens[turn].copy_(self._batch.chosen(turn), non_blocking=True)
            self._copied[turn].record(self._copy_stream)

    def pop(self, index: int) -> Step:
        turn = index % TURNS
        self._copied[turn].synchronize()
        if (logits := self._logits[turn]) is not None:
            logits.record_stream(self._cuda.current_stream(self._batch.device))
        return self._tokens[turn].tolist(), logits

    def drain(self) -> None:
        """After this, the batch and its model may be freed, whichever stream allocated them."""
        for event in self._copied:
            event.synchronize()

    def _graph(self, turn: int) -> Any:
        if self._graphs[turn] is None:
            # Streams come from a pool for each priority, so this is no other queue's copy stream.
            stream = self._cuda.Stream(self._batch.device, priority=-1)
            with _CAPTURE_LOCK, self._cuda.stream(stream), self._torch.inference_mode(False):
                # torch.cuda.graph() would wait for the GPU and empty the allocator's cache. In a
                # stricter mode, another thread or the collector could spoil the capture.
                graph = self._cuda.CUDAGraph()
                graph.capture_begin(capture_error_mode="relaxed")
                try:
                    self._batch.run_step(turn)
                finally:
                    graph.capture_end()
            self._graphs[turn] = graph
        return self._graphs[turn]
