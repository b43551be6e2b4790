"""The DDP hook and its state: the partition in force, on which all ranks have agreed."""

# No `from __future__ import annotations` here: DDP compares the hook's annotations with classes.
import hashlib
import socket
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from tf_gym.runtime.averager import Averager
from tf_gym.runtime.backend import backend_for, gather_texts, likeliest_device
from tf_gym.runtime.models import (
    HookedModels,
    awaits_only_at_the_end,
    bucket_in_hand,
    check_can_be_hooked,
    check_spans_all_ranks,
)
from tf_gym.runtime.partition import Partition, by_label, parse_partition

_INVALID = "invalid"


class MicroClusterState:
    """How a job's ranks are grouped for `micro_cluster_hook`.

    Every rank of the default process group builds one, with the same arguments, and calls `close`
    when it is done with it. A deep or pickled copy keeps `groups` and is closed: a copy of a DDP
    model runs no hook, so it has no use for connections.

    Args:
        groups: Lists of ranks that hold each rank exactly once. Their order does not matter:
            rings run in rank order.
        nodes: The ranks that share each node, in the same form. By default, by host name.
        model: The DDP model that it will serve. Without it, the state searches Python's heap.
        max_warm: How many partitions keep their connections. Any other must first build them.
        timeout: How long a rank waits for another. Gloo then raises an error, and NCCL aborts.
        device: Where this rank's gradients are. By default the model's, or else the current GPU.

    Raises:
        ValueError: On every rank, if any rank's arguments are invalid or ranks disagree.
    """

    def __init__(
        self,
        groups: Iterable[Iterable[int]],
        nodes: Iterable[Iterable[int]] | None = None,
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
        check_can_be_hooked(model)
        if model is not None:
            check_spans_all_ranks(model)
            device = device or next(model.parameters()).device
        self._device = torch.device(device or likeliest_device())
        self._max_warm, self._timeout, self._closed = max_warm, timeout, False
        # Votes have their own group, so that one can never be matched with a DDP collective.
        self._votes = dist.new_group(timeout=timeout, backend=backend_for(self._device))
        try:
            hosts = self._gather(socket.gethostname())
            self._nodes = self._agree(by_label(hosts) if nodes is None else nodes, "node")
            self._partition = self._agree(groups, "group")
        except ValueError:
            dist.destroy_process_group(self._votes)
            del self._votes
            raise
        everyone = (tuple(range(dist.get_world_size())),)
        self._averager = Averager(
            self._nodes, everyone, self._device, timeout, max_warm, self._votes
        )
        self._averager.switch(self._partition)
        self._models = HookedModels(model)

    def __getstate__(self) -> dict[str, Any]:
        return {"_partition": self._partition, "_nodes": self._nodes, "_closed": True}

    def __copy__(self) -> Self:
        # Two states on the same connections could not be closed one at a time.
        return self

    @property
    def groups(self) -> list[list[int]]:
        """The partition in force, sorted."""
        return [list(group) for group in self._partition]

    @property
    def nodes(self) -> list[list[int]]:
        """The ranks that share each node, sorted."""
        return [list(node) for node in self._nodes]

    def regroup(self, groups: Iterable[Iterable[int]]) -> None:
        """Uses `groups` from the next backward pass. Every rank calls it between iterations.

        Raises:
            ValueError: On every rank, if any rank's partition is invalid or ranks disagree. The
                old partition stays in force, and training can go on.
            RuntimeError: On gloo, if some rank has not called it within the timeout.
        """
        self._check_open()
        self._averager.drain()
        self._partition = self._agree(groups, "group")
        self._averager.switch(self._partition)

    def average(
        self, values: torch.Tensor, *, more: bool = False
    ) -> torch.futures.Future[torch.Tensor]:
        """Starts to average a flat tensor over all ranks, in place, as the hook does a bucket.

        Args:
            values: The tensor.
            more: Promises another call before this one is awaited, so that their stages overlap.

        Raises:
            ValueError: In a DDP hook, if the bucket's model does not span all ranks.
        """
        self._check_open()
        if (bucket := bucket_in_hand()) is None:
            return self._averager.sum_over(values, dist.get_world_size(), more)
        return self._averager.average_bucket(values, self._models.behind(bucket), bucket, more)

    def close(self) -> None:
        """Ends the state's thread and process groups. Every rank calls it, after its last use.

        It also works after a failure, after `destroy_process_group`, and a second time.
        """
        if self._closed:
            return
        self._closed = True
        self._models.close()
        self._averager.close()
        with suppress(ValueError):
            dist.destroy_process_group(self._votes)
        # Gloo's threads last as long as any reference to their group.
        del self._votes

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError(
                "This MicroClusterState is closed, or is a copy. Build another on every rank with "
                "MicroClusterState(state.groups), and register it on a new DDP model."
            )

    def _average_bucket(self, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        self._check_open()
        more = awaits_only_at_the_end(self._models.behind(bucket)) and not bucket.is_last()
        return self.average(bucket.buffer(), more=more)

    def _agree(self, parts: Iterable[Iterable[int]], kind: str) -> Partition:
        """Checks a partition with all ranks. One with a bad one still votes, so none hangs."""
        vote = _INVALID
        try:
            if not isinstance(self._max_warm, int) or self._max_warm < 1:
                raise ValueError(f"max_warm must be a whole number from 1, not {self._max_warm}.")
            partition = parse_partition(parts, dist.get_world_size(), kind)
            vote = hashlib.sha256(repr((partition, self._max_warm)).encode()).hexdigest()
        finally:
            votes = self._gather(vote)

        if invalid := [rank for rank, other in enumerate(votes) if other == _INVALID]:
            raise ValueError(f"Ranks {invalid} gave invalid arguments: their errors say why.")
        if dissent := [rank for rank, other in enumerate(votes) if other != vote]:
            raise ValueError(
                f"Ranks disagree: rank {dist.get_rank()} has {kind}s={list(map(list, partition))} "
                f"and max_warm={self._max_warm}, but ranks {dissent} do not. Choose on one rank "
                "and broadcast the choice."
            )
        return partition

    def _gather(self, text: str) -> list[str]:
        try:
            return gather_texts(text, self._votes, self._device)
        except RuntimeError as error:
            raise RuntimeError(
                f"Some rank died, or did not call regroup() within {self._timeout}. Every rank "
                "must call it at the same iteration."
            ) from error


def micro_cluster_hook(
    state: MicroClusterState, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Averages a bucket of gradients inside nodes, inside `state`'s groups, and between those.

    Example:
        state = MicroClusterState(groups=[[0, 1], [2, 3, 4]], model=ddp_model)
        ddp_model.register_comm_hook(state, micro_cluster_hook)

    Raises:
        TypeError: If the caller is not DDP's own reducer.
        ValueError: If the model does not span all ranks, or cannot be found.
    """
    if not isinstance(bucket, dist.GradBucket):
        raise TypeError(
            f"micro_cluster_hook takes DDP's buckets, not a {type(bucket).__name__}. Do not "
            "register it under FSDP, or under torch.compile's Python reducer."
        )
    return state._average_bucket(bucket)
