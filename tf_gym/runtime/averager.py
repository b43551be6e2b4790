"""The three-level all-reduce under one partition after another, for the hook and for `attach`."""

import weakref
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from tf_gym.runtime.backend import backend_for
from tf_gym.runtime.collectives import Members, collective_stages, groups_needed, padded_length
from tf_gym.runtime.launch_order import LaunchOrder, fence, is_order_implicit
from tf_gym.runtime.models import divisor
from tf_gym.runtime.partition import Partition
from tf_gym.runtime.pipeline import Pipeline, Stage
from tf_gym.runtime.plan import make_plan
from tf_gym.runtime.rings import SEGMENTS, ring_stages

# A peer that is still receiving is at most a bucket behind. One that has failed never comes.
_CLOSING_WAIT = timedelta(seconds=10)
# DDP's usual bucket.
_LONGEST_PROBE = 25 * 2**20 // 4


class _Route(NamedTuple):
    """How a partition's buckets travel.

    Attributes:
        groups: The process groups that it uses: a lane of all ranks, by number, or some members.
        units: What a bucket's length must be a multiple of, if of anything.
    """

    stages: list[Stage]
    groups: list[int] | list[Members]
    units: int | None


class Averager:
    """Every rank builds one alike, and makes the same calls in the same order.

    Args:
        nodes: The ranks that share each node.
        replicas: The sets of ranks that average among themselves.
        device: Where the gradients are.
        timeout: How long a rank waits for another.
        max_warm: How many partitions keep their process groups, beside those that are pinned.
        votes: A process group of all ranks on which to agree, if not the default one.
    """

    def __init__(
        self,
        nodes: Partition,
        replicas: Partition,
        device: torch.device,
        timeout: timedelta,
        max_warm: int,
        votes: dist.ProcessGroup | None = None,
    ) -> None:
        # As a tensor names it, with its index.
        self._device = torch.empty(0, device=device).device
        self._nodes, self._replicas = nodes, replicas
        self._timeout, self._max_warm = timeout, max_warm
        self._backend = backend_for(device)
        self._overlap = self._backend == "gloo" or is_order_implicit(votes, device)
        self._pipeline = Pipeline(waits_block=self._backend == "gloo")
        self._groups: dict[int | Members, dist.ProcessGroup | None] = {}
        self._warm: OrderedDict[Partition, _Route] = OrderedDict()
        self._pinned: dict[Partition, _Route] = {}
        self._route = _Route([], [], None)
        self._launch_orders = weakref.WeakKeyDictionary[DistributedDataParallel, LaunchOrder]()

    def switch(self, partition: Partition, pin: bool = False) -> None:
        """Adopts a partition that all ranks are known to have. Only a cold one waits for them."""
        route = self._pinned.get(partition) or self._warm.pop(partition, None)
        self._route = route or self._build(partition)
        (self._pinned if pin or partition in self._pinned else self._warm)[partition] = self._route
        if route is None:
            if len(self._warm) > self._max_warm:
                self._warm.popitem(last=False)
            routes = [*self._warm.values(), *self._pinned.values()]
            self._destroy_all_but({key for route in routes for key in route.groups})

    def sum_over(
        self,
        values: torch.Tensor,
        divisor: int,
        more: bool = False,
        hold: bool = True,
        first: Sequence[Stage] = (),
    ) -> torch.futures.Future[torch.Tensor]:
        """Starts to divide a flat tensor, and to sum it over this rank's replicas, in place.

        Args:
            values, divisor: The tensor, and what to divide it by.
            more: Promises another call before this one is awaited.
            hold: Whether the caller might use another communicator before its next call.
            first: Stages to pass before the partition's own.
        """
        if values.layout != torch.strided or values.dim() != 1:
            raise ValueError(
                "Micro-clusters average flat, dense tensors. Flatten the tensor, and build "
                "embeddings with sparse=False."
            )
        if values.device != self._device and not values.is_meta:
            raise ValueError(
                f"These micro-clusters send from {self._device}, not from {values.device}. Give "
                "MicroClusterState the model or its device, and use NCCL for GPUs."
            )
        stages, _, units = self._route
        length = len(values) if units is None else padded_length(len(values), units)
        scratch = values
        if length != len(values) or not values.is_contiguous():
            scratch = values.new_empty(length)
            scratch[len(values) :] = 0
        # Dividing first, as DDP does, keeps half-precision sums from overflowing.
        torch.div(values, divisor, out=scratch[: len(values)])
        summed = self._pipeline.submit(values, [*first, *stages], more and self._overlap, scratch)
        if hold and not self._overlap:
            self._pipeline.hold_back_caller()
        return summed

    def average_bucket(
        self,
        values: torch.Tensor,
        model: DistributedDataParallel,
        bucket: dist.GradBucket,
        more: bool,
    ) -> torch.futures.Future[torch.Tensor]:
        """`sum_over` for values that stand for a DDP model's bucket."""
        ranks = divisor(model, values.device)
        if self._overlap:
            return self.sum_over(values, ranks, more)
        if model not in self._launch_orders:
            self._launch_orders[model] = LaunchOrder(model)
        hold = self._launch_orders[model].may_be_followed(model, bucket)
        return self.sum_over(values, ranks, hold=hold, first=[fence(model.process_group)])

    def drain(self) -> None:
        """Waits for everything that was started."""
        self._pipeline.drain()

    def close(self) -> None:
        """Ends its thread and process groups, also after a failure."""
        self._pipeline.close()
        if self._backend == "gloo" and (lane := self._groups.get(0)):
            # Torch raises ValueError for a group that went with the default one.
            with suppress(RuntimeError, ValueError):
                self._wait_for_peers(lane)
        self._destroy_all_but(set())
        # Gloo's threads last as long as any reference to their group.
        del self._warm, self._pinned, self._route, self._pipeline

    def _build(self, partition: Partition) -> _Route:
        plan = make_plan(partition, self._nodes, self._replicas)
        needed = None if self._backend == "gloo" else groups_needed(plan)
        # Connecting allocates on the GPU, which deadlocks with a collective that is still running.
        self.drain()
        if self._device.type != "cpu":
            torch.get_device_module(self._device).synchronize(self._device)
        if needed is None:
            # On gloo each lane is its own connections, so that stages share a link as flows do.
            keys = list(range(3 if self._backend == "gloo" else 1))
            lanes = [lane for key in keys if (lane := self._group(key))]
            self._route = _Route(ring_stages(plan, lanes, self._overlap), keys, None)
        else:
            groups = {members: group for members in needed if (group := self._group(members))}
            self._route = _Route(collective_stages(plan, groups, self._overlap), needed, plan.units)
        # NCCL connects ranks at their first exchange, for the algorithm that its size calls for.
        shortest = min(SEGMENTS * plan.units, _LONGEST_PROBE)
        for length in (shortest, _LONGEST_PROBE) if self._backend == "nccl" else (shortest,):
            self.sum_over(torch.zeros(length, device=self._device), 1).wait()
        self.drain()
        return self._route

    def _group(self, key: int | Members) -> dist.ProcessGroup | None:
        """A process group, or None if this rank is not in it. PyTorch has all ranks build each."""
        if key not in self._groups:
            ranks = None if isinstance(key, int) else list(key)
            group = dist.new_group(ranks, self._timeout, self._backend)
            self._groups[key] = group if ranks is None or dist.get_rank() in ranks else None
            if self._groups[key]:
                # All members must join NCCL's first use of a group, and a ring may have only some.
                dist.all_reduce(first := torch.zeros(1, device=self._device), group=group)
                first.item()
        return self._groups[key]

    def _destroy_all_but(self, kept: set[int | Members]) -> None:
        for key in [key for key in self._groups if key not in kept]:
            if group := self._groups.pop(key):
                with suppress(ValueError):
                    dist.destroy_process_group(group)

    def _wait_for_peers(self, lane: dist.ProcessGroup) -> None:
        """Lets peers finish their last bucket, since a closed connection drops what is unread."""
        # Unlike a barrier, a send or a receive can be given a time limit of its own.
        works = [
            move(torch.zeros(1, device="cpu"), peer, lane, SEGMENTS)
            for move in (dist.irecv, dist.isend)
            for peer in range(dist.get_world_size())
            if peer != dist.get_rank()
        ]
        for work in filter(None, works):
            work.wait(min(_CLOSING_WAIT, self._timeout))
