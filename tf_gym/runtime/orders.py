"""Rank 0's order, on its way to every rank, so that all take it at one iteration."""

from contextlib import nullcontext, suppress
from typing import Any

import torch
import torch.distributed as dist

from tf_gym.telemetry.messages import Grouping

_MOST_ITERATIONS_UNASKED = 1000


class Orders:
    """Broadcasts on the job's own process group, between its iterations' own collectives.

    So an order needs no connection of its own, and no rank waits for anything but rank 0.
    """

    def __init__(self, group: dist.ProcessGroup, device: torch.device) -> None:
        self._group, self._ranks, self._device = group, group.size(), device
        # Iterations until the next order, then each rank's group, then each rank's choice.
        self._order = torch.zeros(1 + 2 * self._ranks, dtype=torch.int32, device=device)
        self._arriving: dist.Work | None = None
        self._countdown = 1
        self._accelerator: Any = None if device.type == "cpu" else torch.get_device_module(device)
        self._stream = self._accelerator and self._accelerator.Stream(device)

    @property
    def is_near(self) -> bool:
        """Whether the coming iteration sends an order or receives one."""
        return self._countdown <= 1 or self._arriving is not None

    def count(self) -> bool:
        """Counts an iteration. Returns whether `send` should follow."""
        self._countdown -= 1
        return self._countdown <= 0 and self._arriving is None

    def send(self, wanted: Grouping | None, iterations: int) -> None:
        """Starts a broadcast. Only rank 0's arguments count, and None is the launch ring."""
        if dist.get_rank() == 0:
            order = torch.zeros_like(self._order, device="cpu", pin_memory=bool(self._stream))
            order.numpy()[0] = min(iterations, _MOST_ITERATIONS_UNASKED)
            if wanted is not None and len(wanted.groups) == self._ranks:
                order.numpy()[1:] = wanted.groups + wanted.choices
            self._order.copy_(order, non_blocking=True)
        self._arriving = dist.broadcast(self._order, 0, self._group, async_op=True)
        if self._stream:
            # Only the device waits, so that no other communicator starts beside this one.
            self._arriving.wait()

    def receive(self) -> tuple[list[int], list[int]] | None:
        """Each rank's group and choice, if an order is on its way."""
        if self._arriving is None:
            return None
        # On a stream of its own, the host waits for the broadcast and not for the compute since.
        with self._accelerator.stream(self._stream) if self._stream else nullcontext():
            self._arriving.wait()
            self._countdown, *asked = self._order.tolist()
        self._arriving = None
        return asked[: self._ranks], asked[self._ranks :]

    def close(self) -> None:
        """Lets the last broadcast end."""
        with suppress(RuntimeError):
            self.receive()
        self._arriving = None
        del self._group
