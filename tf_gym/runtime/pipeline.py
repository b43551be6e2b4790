"""Runs buckets through the stages, in one order of launches that every rank works out alike.

Time passes in *beats*. Each bucket starts one, in which every bucket in flight passes one stage. So
stages overlap by a schedule that depends on the buckets' order, and never on when they arrive.

At the end of a beat the newest bucket goes first, and each launches its next stage at once. So a
link has its next work before its last is awaited, and before the next bucket has come.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch

# Yields how far through a beat, from 0 to 1, it should next be resumed.
Turn = Iterator[float]
Stage = Callable[[torch.Tensor], Sequence[Turn]]


class _Bucket(NamedTuple):
    values: torch.Tensor
    scratch: torch.Tensor
    finished: torch.futures.Future[torch.Tensor]
    # Yields when it should next be resumed: in which of its beats, and how far through that.
    passage: Iterator[tuple[int, float]]


class Pipeline:
    """Takes buckets in the order submitted, which DDP makes the same on all ranks.

    Args:
        waits_block: Whether waiting for a transfer blocks the host, as on gloo. If so, a thread
            launches them. If not, the caller's own thread does, which keeps these launches in
            order with the job's others. On an accelerator they go on one lasting stream.
    """

    def __init__(self, waits_block: bool) -> None:
        self._worker = ThreadPoolExecutor(1, "micro-cluster") if waits_block else None
        self._device: torch.device | None = None
        self._stream: Any = None
        self._beat = 0
        # A heap of buckets in flight: by beat, by place in it, and by minus their first beat.
        self._due: list[tuple[int, float, int, _Bucket]] = []
        self._failure: Exception | None = None

    def submit(
        self,
        values: torch.Tensor,
        stages: Sequence[Stage],
        more: bool = False,
        scratch: torch.Tensor | None = None,
    ) -> torch.futures.Future[torch.Tensor]:
        """Returns a future for `values`, once every stage has changed it in place.

        Args:
            values, stages: A bucket, and what to do with it.
            more: Whether another bucket is sure to follow. If so, this one finishes in its beats.
            scratch: A longer copy for the stages to change, whose start then becomes `values`.
        """
        self._device, scratch = values.device, values if scratch is None else scratch
        devices: Any = [values.device] if _is_accelerator(values.device) else None
        finished: Any = torch.futures.Future(devices=devices)
        # DDP sees an error only if a callback raises it; it takes `set_exception` for a result.
        checked = finished.then(lambda _: self._result(values))
        self._launch(_Bucket(values, scratch, finished, _passage(stages, scratch)), more)
        return checked

    def hold_back_caller(self) -> None:
        """Has whatever the caller launches next wait, on the device, for what is launched here."""
        if self._stream is not None and self._device is not None:
            current = torch.get_device_module(self._device).current_stream(self._device)
            current.wait_stream(self._stream)

    def drain(self) -> None:
        """Waits for every bucket submitted so far."""
        if self._device is not None:
            self._launch(None, False)
        if self._worker is not None:
            self._worker.submit(int).result()
        if self._stream is not None:
            self._stream.synchronize()

    def close(self) -> None:
        """Finishes every bucket submitted so far, and ends the thread."""
        self.drain()
        if self._worker is not None:
            self._worker.shutdown()
        # Its traceback holds the stage that failed, and so that stage's process group.
        if self._failure is not None:
            self._failure.__traceback__ = None

    def _launch(self, bucket: _Bucket | None, more: bool) -> None:
        assert self._device is not None
        if _is_accelerator(self._device):
            accelerator = torch.get_device_module(self._device)
            self._stream = self._stream or accelerator.Stream(self._device)
            self._stream.wait_stream(accelerator.current_stream(self._device))
            # The allocator would otherwise hand out their memory while this stream still uses it.
            for tensor in bucket[:2] if bucket else ():
                tensor.record_stream(self._stream)
            with accelerator.stream(self._stream):
                self._advance(bucket, more)
        elif self._worker is not None:
            self._worker.submit(self._advance, bucket, more)
        else:
            self._advance(bucket, more)

    def _advance(self, bucket: _Bucket | None, more: bool) -> None:
        if bucket is not None:
            self._beat += 1
            heapq.heappush(self._due, (self._beat, 0.0, -self._beat, bucket))
        while self._due and not (more and self._due[0][0] > self._beat):
            *_, minus_first, due = heapq.heappop(self._due)
            if (when := self._resume(due)) is not None:
                heapq.heappush(self._due, (when[0] - minus_first, when[1], minus_first, due))
                continue
            if due.scratch is not due.values:
                due.values.copy_(due.scratch[: len(due.values)])
            due.finished.set_result(due.values)

    def _resume(self, bucket: _Bucket) -> tuple[int, float] | None:
        # After one failure the rings are out of step, and each later beat would only time out.
        if self._failure is None:
            try:
                return next(bucket.passage, None)
            except Exception as error:
                self._failure = error
        return None

    def _result(self, values: torch.Tensor) -> torch.Tensor:
        if self._failure is not None:
            raise RuntimeError(
                "The micro-cluster all-reduce failed. Check that every rank is alive and calls "
                f"regroup() at the same iteration, then restart the job. Cause: {self._failure}"
            ) from self._failure
        return values


def _is_accelerator(device: torch.device) -> bool:
    return device.type not in ("cpu", "meta")


def _passage(stages: Sequence[Stage], values: torch.Tensor) -> Iterator[tuple[int, float]]:
    for beat, stage in enumerate(stages):
        yield from ((beat, place) for place in _interleave(stage(values)))
        # A rank with no part in a stage must still start the next at the same place.
        yield beat, 1.0


def in_one_beat(first: Stage, second: Stage, split: float) -> Stage:
    """A stage that passes `first` until `split` of the way through its beat, and then `second`."""

    def turn(values: torch.Tensor) -> Turn:
        yield from (split * place for place in _interleave(first(values)))
        # A rank with no part in the first must still start the second at the same place.
        yield split
        yield from (split + (1 - split) * place for place in _interleave(second(values)))

    return lambda values: [turn(values)]


def _interleave(turns: Sequence[Turn]) -> Turn:
    """Resumes turns by their place in the beat, and then in the list.

    A rank waits only for what comes earlier in this order, so no cycle of waits can form.
    """
    due = [(0.0, index) for index in range(len(turns))]
    while due:
        now, index = heapq.heappop(due)
        if now:
            yield now
        if (place := next(turns[index], None)) is not None:
            heapq.heappush(due, (place, index))
