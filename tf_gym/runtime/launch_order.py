"""When a backward pass must wait for a bucket, so that its own collectives come in one order.

Unless `NCCL_LAUNCH_ORDER_IMPLICIT` is set, two communicators that are at work on one GPU may
deadlock. Our own take turns on one stream. That stream waits for whatever the model's own process
group has running, and whatever the group runs next must be made to wait for that stream.
"""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from tf_gym.runtime.backend import backend_for, collectives_so_far, gather_texts
from tf_gym.runtime.models import has_irregular_passes, may_skip_buckets
from tf_gym.runtime.pipeline import Stage, Turn

_FIRST_NCCL = (2, 26)


def is_order_implicit(group: dist.ProcessGroup | None, device: torch.device) -> bool:
    """Whether NCCL orders communicators by their launches on the host. All ranks ask together.

    The answer decides the order of our launches, so it is yes only if it is on every rank.
    """
    is_set = os.getenv("NCCL_LAUNCH_ORDER_IMPLICIT") == "1"
    if backend_for(device) == "nccl":
        is_set = is_set and torch.cuda.nccl.version() >= _FIRST_NCCL
    return all(gather_texts("yes" * is_set, group, device))


def fence(group: dist.ProcessGroup) -> Stage:
    """A stage that waits for what a group has running, such as another DDP model's buckets."""

    def stage(values: torch.Tensor) -> list[Turn]:
        # A communicator runs its collectives in order, whichever streams they were launched on.
        dist.all_reduce(values.new_zeros(1), group=group)
        return []

    return stage


class LaunchOrder:
    """Watches one model. Compute overlaps its buckets only once that is seen to be safe."""

    def __init__(self, model: DistributedDataParallel) -> None:
        has_norms = any(isinstance(module, nn.SyncBatchNorm) for module in model.modules())
        self._is_shared = has_norms or may_skip_buckets(model)
        self._is_seen = False
        self._count: int | None = None

    def may_be_followed(self, model: DistributedDataParallel, bucket: dist.GradBucket) -> bool:
        """Whether other collectives may come before the next bucket. Ask before its `fence`."""
        if has_irregular_passes(model):
            return True
        count = collectives_so_far(model.process_group)
        if bucket.index() == 0:
            self._count = count
        elif count is None or count - bucket.index() != self._count:  # Less our own fences.
            self._is_shared = True
        elif bucket.is_last():
            self._is_seen = True
        # After the last, DDP all-reduces its map of unused parameters, and nothing is left to hide.
        return self._is_shared or not self._is_seen or bucket.is_last()
