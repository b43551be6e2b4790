"""Runs buckets through the stages, in one order of launches that every rank works out alike.

Time passes in *beats*. Each bucket starts one, in which every bucket in flight passes one stage. So
stages overlap by a schedule that depends on the buckets' order, and never on when they arrive.
"""

import heapq
from collections import deque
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
    stages: deque[Stage]
    finished: torch.futures.Future[torch.Tensor]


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
        self._in_flight: deque[_Bucket] = deque()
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
        bucket = _Bucket(values, scratch, deque(stages), torch.futures.Future(devices=devices))
        # DDP sees an error only if a callback raises it; it takes `set_exception` for a result.
        checked = bucket.finished.then(lambda _: self._result(values))
        self._launch(bucket, more)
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
            self._in_flight.append(bucket)
        while self._in_flight:
            stages = [(b.stages.popleft(), b.scratch) for b in self._in_flight if b.stages]
            # After one failure the rings are out of step, and each later beat would only time out.
            if self._failure is None:
                try:
                    list(_interleave([turn for stage, values in stages for turn in stage(values)]))
                except Exception as error:
                    self._failure = error
            while self._in_flight and not self._in_flight[0].stages:
                done = self._in_flight.popleft()
                if done.scratch is not done.values:
                    done.values.copy_(done.scratch[: len(done.values)])
                done.finished.set_result(done.values)
            if more:
                break

    def _result(self, values: torch.Tensor) -> torch.Tensor:
        if self._failure is not None:
            raise RuntimeError(
                "The micro-cluster all-reduce failed. Check that every rank is alive and calls "
                f"regroup() at the same iteration, then restart the job. Cause: {self._failure}"
            ) from self._failure
        return values


def _is_accelerator(device: torch.device) -> bool:
    return device.type not in ("cpu", "meta")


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
