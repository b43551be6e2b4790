"""The DDP hook and its state: the partition in force, and connections that serve any."""

# No `from __future__ import annotations` here: DDP compares the hook's annotations with classes.
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, Self

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from tf_gym.runtime.models import (
    HookedModels,
    awaits_only_at_the_end,
    bucket_in_hand,
    check_spans_all_ranks,
    divides_by_ranks_at_work,
    is_at_work,
)
from tf_gym.runtime.partition import Partition, parse_partition
from tf_gym.runtime.pipeline import Pipeline
from tf_gym.runtime.rings import STAGES, probe_length

_INVALID = -1
# A peer that is still receiving is at most a bucket behind. One that has failed never comes.
_CLOSING_WAIT = timedelta(seconds=10)


class MicroClusterState:
    """How a job's ranks are grouped for `micro_cluster_hook`.

    Every rank of the default process group builds one, with the same arguments, and calls `close`
    when it is done with it. A deep or pickled copy keeps `groups` and is closed: a copy of a DDP
    model runs no hook, so it has no use for connections.

    Args:
        groups: Lists of ranks that hold each rank exactly once. Their order does not matter:
            rings run in rank order.
        model: The DDP model that it will serve. Without it, the state searches Python's heap.
        max_warm: How many partitions are remembered as warm. Any other is first sent a probe.
        timeout: How long a rank waits for another before it raises an error.
        device: Where this rank's gradients are. Without it, PyTorch guesses which GPU to connect.

    Raises:
        ValueError: On every rank, if any rank's arguments are invalid or ranks disagree.
    """

    def __init__(
        self,
        groups: Iterable[Iterable[int]],
        *,
        model: DistributedDataParallel | None = None,
        max_warm: int = 5,
        timeout: timedelta = timedelta(minutes=5),
        device: torch.device | None = None,
    ) -> None:
        if not dist.is_initialized():
            raise RuntimeError(
                "Call torch.distributed.init_process_group() before making a MicroClusterState."
            )
        if model is not None:
            check_spans_all_ranks(model)
        self._max_warm = max_warm
        self._timeout = timeout
        self._closed = False
        self._models = HookedModels(model)
        self._pipeline = Pipeline(device)
        self._warm: OrderedDict[Partition, None] = OrderedDict()
        # Votes have their own group, so that one can never be matched with a DDP collective.
        self._votes = dist.new_group(backend="gloo", timeout=timeout)
        # Each stage has a group of all ranks, so that no partition ever needs one to be built.
        self._lanes = [dist.new_group(timeout=timeout) for _ in STAGES]
        # All members must join NCCL's first use of a group, and a ring may have only some.
        for lane in self._lanes:
            if device is None:
                dist.barrier(lane)
            else:
                dist.all_reduce(torch.zeros(1, device=device), group=lane)
        try:
            self.regroup(groups)
        except ValueError:
            self.close()
            raise

    def __getstate__(self) -> dict[str, Any]:
        return {"_partition": self._partition, "_closed": True}

    def __copy__(self) -> Self:
        # Two states on the same connections could not be closed one at a time.
        return self

    @property
    def groups(self) -> list[list[int]]:
        """The partition in force, sorted."""
        return [list(group) for group in self._partition]

    def regroup(self, groups: Iterable[Iterable[int]]) -> None:
        """Uses `groups` from the next backward pass. Every rank calls it between iterations.

        Raises:
            ValueError: On every rank, if any rank's partition is invalid or ranks disagree. The
                old partition stays in force, and training can go on.
            RuntimeError: If some rank has not called it within the timeout.
        """
        self._check_open()
        self._pipeline.drain()
        self._switch(self._agree(groups))
        self._pipeline.drain()

    def average(
        self, values: torch.Tensor, *, more: bool = False
    ) -> torch.futures.Future[torch.Tensor]:
        """Starts to average a flat tensor over all ranks, in place, as the hook does a bucket.

        Args:
            values: The tensor.
            more: Promises another call before this one is awaited, so that their stages overlap.
        """
        self._check_open()
        bucket = bucket_in_hand()
        model = None if bucket is None else self._models.behind(bucket)
        return self._sum_over(values, self._divisor(model), more)

    def close(self) -> None:
        """Ends the state's thread and process groups. Every rank calls it, after its last use.

        It also works after a failure, after `destroy_process_group`, and a second time.
        """
        if self._closed:
            return
        self._closed = True
        self._models.close()
        self._pipeline.close()
        # Torch raises ValueError for a group that went with the default one.
        with suppress(RuntimeError, ValueError):
            self._wait_for_peers()
        for group in (self._votes, *self._lanes):
            with suppress(ValueError):
                dist.destroy_process_group(group)
        # Gloo's threads last as long as any reference to their group.
        del self._votes, self._lanes, self._pipeline

    def _wait_for_peers(self) -> None:
        """Lets peers finish their last bucket, since a closed connection drops what is unread."""
        # Unlike a barrier, a send or a receive can be given a time limit of its own.
        works = [
            move(torch.zeros(1, device="cpu"), peer, self._votes)
            for move in (dist.irecv, dist.isend)
            for peer in range(dist.get_world_size())
            if peer != dist.get_rank()
        ]
        for work in filter(None, works):
            work.wait(min(_CLOSING_WAIT, self._timeout))

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError(
                "This MicroClusterState is closed, or is a copy. Build another on every rank with "
                "MicroClusterState(state.groups), and register it on a new DDP model."
            )

    def _switch(self, partition: Partition) -> None:
        """Adopts a partition that all ranks are known to have, without waiting for any."""
        self._partition, is_cold = partition, partition not in self._warm
        self._warm[partition] = None
        self._warm.move_to_end(partition)
        if len(self._warm) > self._max_warm:
            self._warm.popitem(last=False)
        if is_cold and self._pipeline.device is not None:
            # NCCL connects two ranks at their first exchange.
            self._sum_over(torch.zeros(probe_length(partition), device=self._pipeline.device), 1)

    def _average_bucket(self, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        self._check_open()
        model = self._models.behind(bucket)
        more = awaits_only_at_the_end(model) and not bucket.is_last()
        return self.average(bucket.buffer(), more=more)

    def _divisor(self, model: DistributedDataParallel | None) -> int:
        if not divides_by_ranks_at_work(model):
            return dist.get_world_size()
        at_work = torch.tensor([int(is_at_work())], device="cpu")
        dist.all_reduce(at_work, group=self._votes)
        return int(at_work)

    def _sum_over(
        self, values: torch.Tensor, divisor: int, more: bool = False
    ) -> torch.futures.Future[torch.Tensor]:
        if values.layout != torch.strided or values.dim() != 1:
            raise ValueError(
                "Micro-clusters average flat, dense tensors. Flatten the tensor, and build "
                "embeddings with sparse=False."
            )
        stages = [
            partial(stage, partition=self._partition, lane=lane)
            for stage, lane in zip(STAGES, self._lanes, strict=True)
        ]
        # Dividing first, as DDP does, keeps half-precision sums from overflowing.
        return self._pipeline.submit(values.div_(divisor), stages, more)

    def _agree(self, groups: Iterable[Iterable[int]]) -> Partition:
        """Checks `groups` with all ranks. One with a bad partition still votes, so none hangs."""
        world_size = dist.get_world_size()
        # A vote is the lowest rank in each rank's group, then the size of the pool.
        vote = [_INVALID] * (world_size + 1)
        try:
            if not isinstance(self._max_warm, int) or self._max_warm < 1:
                raise ValueError(f"max_warm must be a whole number from 1, not {self._max_warm}.")
            partition = parse_partition(groups, world_size)
            lowest = {rank: group[0] for group in partition for rank in group}
            vote = [*(lowest[rank] for rank in range(world_size)), self._max_warm]
        finally:
            votes = self._collect(vote)

        invalid = [rank for rank, other in enumerate(votes) if other[0] == _INVALID]
        if invalid:
            raise ValueError(f"Ranks {invalid} gave invalid arguments: their errors say why.")
        dissent = [rank for rank, other in enumerate(votes) if other != vote]
        if dissent:
            raise ValueError(
                f"Ranks disagree: rank {dist.get_rank()} has groups={list(map(list, partition))} "
                f"and max_warm={self._max_warm}, but ranks {dissent} do not. Choose on one rank "
                "and broadcast the choice."
            )
        return partition

    def _collect(self, vote: list[int]) -> list[list[int]]:
        own = torch.tensor(vote, device="cpu")
        votes = [torch.empty_like(own) for _ in range(dist.get_world_size())]
        try:
            dist.all_gather(votes, own, group=self._votes)
        except RuntimeError as error:
            raise RuntimeError(
                f"Some rank died, or did not call regroup() within {self._timeout}. Every rank "
                "must call it at the same iteration."
            ) from error
        return [other.tolist() for other in votes]


def micro_cluster_hook(
    state: MicroClusterState, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Averages a bucket of gradients by hierarchical all-reduce over `state`'s groups.

    Example:
        state = MicroClusterState(groups=[[0, 1], [2, 3, 4]])
        ddp_model.register_comm_hook(state, micro_cluster_hook)

    Raises:
        TypeError: If the caller is not DDP's own reducer.
        ValueError: If the model does not span all ranks.
    """
    if not isinstance(bucket, dist.GradBucket):
        raise TypeError(
            f"micro_cluster_hook takes DDP's buckets, not a {type(bucket).__name__}. Do not "
            "register it under FSDP, or under torch.compile's Python reducer."
        )
    return state._average_bucket(bucket)
